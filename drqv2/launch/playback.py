"""A saved policy in its environment, for `evaluate` and `video`. It only reads the run's folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from drqv2.envs.batch_pool import make_pool
from drqv2.errors import UserError
from drqv2.evaluation.episodes import Keep, Outcome, Watch, check_policy_fits, play_episodes
from drqv2.evaluation.policy import restore_policy
from drqv2.launch.resolve import recorded_config
from drqv2.launch.rules import checked
from drqv2.modes import mode_of
from drqv2.pretrained import folder_of
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.folder import RunFolder
from drqv2.specs import Spec
from drqv2.system.device import blame_memory, start_jax

_OUT_OF_MEMORY = "Free some of it, or set JAX_PLATFORMS=cpu."


class Playback:
    @blame_memory(_OUT_OF_MEMORY)
    def __init__(
        self,
        run_dir: str,
        checkpoint: str,
        changes: Mapping[str, Any],
        most_envs: int,
        explore: bool = False,
    ) -> None:
        """`changes` are dotted settings, such as another task, camera or seed."""
        run_dir = folder_of(run_dir)
        trained, folder = recorded_config(run_dir), RunFolder(run_dir)
        mode = mode_of(trained)
        config = checked(mode.on_host(trained).updated(changes))
        recorded = folder.recorded_provenance()
        config = self.config = provenance.as_trained(config, recorded)
        saved = Checkpoints(folder.checkpoints).load_policy(checkpoint)
        self.frame, self.when = saved.frame, mode.clock(config).at(saved.frame)
        step = saved.frame // mode.clock(trained).per_step if explore else None
        start_jax("cpu" if config.device == "cpu" else "auto")  # The folder may have been moved.
        count = min(config.num_envs, most_envs)
        self.envs = envs = make_pool(config, count)
        try:
            check_policy_fits(saved.header["spec"], envs.spec.to_json(), config.task)
            if not trained.task:
                _check_units(saved.header["spec"]["action_bounds"], envs.spec, config.task)
            provenance.report_changes(recorded, envs.renderer_description, config)
            self._policy, self._params = restore_policy(config, envs.spec, saved, step)
        except BaseException:
            self.close()
            raise

    @blame_memory(_OUT_OF_MEMORY)
    def play(
        self,
        episodes: int,
        watch: Watch = lambda _: None,
        keep: Keep = lambda *_: None,
        first: int = 0,
    ) -> list[Outcome]:
        numbers = range(first, first + episodes)
        return play_episodes(
            self.envs, self._policy, self._params, self.config, numbers, watch, keep
        )

    def close(self) -> None:
        self.envs.close()


def _check_units(bounds: list[list[float]], spec: Spec, task: str) -> None:
    """Of a policy from a dataset alone. Bounds of -1 and 1 mean that its actions were scaled."""
    if not (np.allclose(bounds, [-1, 1]) or np.allclose(bounds, spec.action_bounds)):
        raise UserError(
            f"The policy acts within its dataset's bounds, {bounds!s:.80}, and {task} has others.\n"
            "Import the data with the task's --action_bounds, or play it with drqv2.load_policy."
        )
