"""A saved policy in its environment, for `evaluate` and `video`. It only reads the run's folder."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from drqv2.agents import find_agent
from drqv2.envs.factory import make_environment
from drqv2.specs import Observation
from drqv2.training import provenance
from drqv2.training.checkpoints import Checkpoints
from drqv2.training.evaluation import Outcome, play_episode
from drqv2.training.policy import Policy
from drqv2.training.resolve import checked, recorded_config
from drqv2.training.run_folder import RunFolder


class Playback:
    def __init__(self, run_dir: str, checkpoint: str, changes: Mapping[str, Any]) -> None:
        """`changes` are dotted settings, such as another task, camera or seed."""
        config = self.config = checked(recorded_config(run_dir).updated(changes))
        folder = RunFolder(run_dir)
        saved = Checkpoints(folder.checkpoints).load_policy(checkpoint)
        self.frame = saved.frame
        self.env = make_environment(config.task, config.env, config.renderer)
        agent = find_agent(config.agent.name)(config.agent, self.env.spec)
        like = agent.policy_params(jax.eval_shape(agent.init, jax.random.PRNGKey(0)))
        self._params = jax.device_put(saved.tree("policy", like))
        provenance.report_changes(folder.recorded_provenance(), self.env.describe_renderer())
        self._policy = Policy(
            agent, self.env.spec, self._params, config.seed, False, config.deterministic
        )

    def play(self, number: int, watch: Callable[[Observation], None] = lambda _: None) -> Outcome:
        return play_episode(self.env, self._policy, self._params, self.config.seed, number, watch)

    def close(self) -> None:
        self.env.close()
