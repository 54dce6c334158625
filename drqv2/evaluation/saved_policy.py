"""A saved policy by itself, for a program that has its own environment."""

import os
from typing import Any

import dm_env
from numpy.typing import NDArray

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.evaluation.policy import Policy, params_of
from drqv2.matching import MisfitError
from drqv2.observations import convert
from drqv2.pretrained import folder_of
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.recorded import config_as_recorded
from drqv2.specs import Spec
from drqv2.storage.archive import blame
from drqv2.system.device import start_jax


class SavedPolicy:
    """A trained policy, from `load_policy`. Call it with an observation to get an action.

    It remembers the latest images, so give it every observation in order, and call `reset` before
    each new episode.

    Attributes:
        action_repeat: For how many frames to hold each action before you call the policy again.
        config: Its run's settings. `environment_of(policy.config)` gives the images that it knows.
        spec: The `Spec` of its observations and actions.
        frame: How long it had trained when it was saved, in frames, or in updates on a dataset.
    """

    def __init__(self, config: Config, spec: Spec, saved: Saved) -> None:
        self.spec, agent = spec.for_the_actor(), make_agent(config, spec)
        self.config, self.frame, self.action_repeat = config, saved.frame, self.spec.action_repeat
        self._params = params_of(agent, saved)
        self._policy = Policy(agent, self.spec, self._params, config, explore=False)
        self._step = self._episodes = 0

    def reset(self) -> None:
        """Forgets the remembered images, so that the next observation starts an episode."""
        self._step = 0

    def __call__(self, observation: Any) -> NDArray[Any]:
        """Returns the action for one observation, without exploration noise.

        Args:
            observation: One uint8 image of the training size, a task's states, or what your custom
                environment gives. Do not stack it or add a batch axis. If the policy learned from
                an environment's `render()`, give that picture, at any size.

        Returns:
            A NumPy array with the range, shape and type that the environment takes.

        Raises:
            UserError: The observation does not fit `spec`.
        """
        try:
            seen = convert(observation, self.spec)
        except MisfitError as error:
            raise UserError(
                f"The observation {error}. Give it as training saw it, and nothing beside it."
            ) from None
        if not self._step:
            self._policy.begin_episodes([self._episodes])
            self._episodes += 1
        self._policy.observe(0, dm_env.transition(0, seen) if self._step else dm_env.restart(seen))
        (action,) = self._policy.act(self._params, self._step)
        self._step += 1
        return self.spec.scale_action(action)


def load_policy(run_dir: str | os.PathLike[str], checkpoint: str | int = "latest") -> SavedPolicy:
    """Loads a run's trained policy, to act in an environment that your program steps.

        policy = drqv2.load_policy("runs/mine")
        action = policy(observation)  # Hold it for policy.action_repeat frames.
        policy.reset()  # Before the next episode.

    It needs only the run's config.json, the policy's file under checkpoints/, and the modules of
    any custom agent, encoder or augmentation, which it imports. It makes no environment.

    Args:
        run_dir: The run's folder, or "pretrained:NAME" for a policy that comes with drqv2.
        checkpoint: "latest", "best" for the one with the best evaluation, or the frame of a policy
            that the run kept.

    Returns:
        The policy. `help(policy)` says what it takes and gives.

    Raises:
        UserError: The folder holds no run, or that checkpoint is missing or damaged.
    """
    config, spec, saved = open_policy(os.fspath(run_dir), str(checkpoint))
    start_jax()
    return SavedPolicy(config.updated({"num_envs": 1}), spec, saved)


def open_policy(run_dir: str, checkpoint: str) -> tuple[Config, Spec, Saved]:
    run_dir = folder_of(run_dir)
    config, folder = config_as_recorded(run_dir), RunFolder(run_dir)
    saved = Checkpoints(folder.checkpoints).load_policy(checkpoint)
    recorded = folder.recorded_provenance()
    provenance.report_changed_sources(recorded, config, with_task=False)
    with blame(saved.path):
        return provenance.as_trained(config, recorded), Spec.from_json(saved.header["spec"]), saved
