"""A saved policy by itself, for a program that has its own environment."""

import os
from typing import Any

import dm_env
from numpy.typing import NDArray

from drqv2.config.schema import Config, code_of
from drqv2.errors import UserError
from drqv2.experiment.resolve import config_as_recorded
from drqv2.observations import MisfitError, convert
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.specs import Spec
from drqv2.system.archive import blame
from drqv2.system.device import start_jax
from drqv2.training.policy import restore_policy


class SavedPolicy:
    """Call it with each observation, and hold its action for `action_repeat` frames."""

    def __init__(self, config: Config, saved: Saved) -> None:
        with blame(saved.path):
            self.spec = Spec.from_json(saved.header["spec"])
        self.frame, self.action_repeat = saved.frame, self.spec.action_repeat
        self._policy, self._params = restore_policy(config, self.spec, saved)
        self._step = 0

    def reset(self) -> None:
        """The next observation starts an episode."""
        self._step = 0

    def __call__(self, observation: Any) -> NDArray[Any]:
        try:
            seen = convert(observation, self.spec)
        except MisfitError as error:
            raise UserError(
                f"The observation {error}. Give it as training saw it, with no info."
            ) from None
        self._policy.observe(0, dm_env.transition(0, seen) if self._step else dm_env.restart(seen))
        (action,) = self._policy.act(self._params, self._step)
        self._step += 1
        return self.spec.scale_action(action)


def load_policy(run_dir: str | os.PathLike[str], checkpoint: str | int = "latest") -> SavedPolicy:
    """`checkpoint` is "latest", "best" or a frame. No environment is imported or made."""
    config, folder = config_as_recorded(os.fspath(run_dir)), RunFolder(os.fspath(run_dir))
    saved = Checkpoints(folder.checkpoints).load_policy(str(checkpoint))
    recorded = folder.recorded_provenance()
    provenance.report_changed_sources(recorded, code_of(config.agent))
    config = provenance.as_trained(config, recorded)
    start_jax()
    return SavedPolicy(config.updated({"num_envs": 1}), saved)
