"""A saved policy in its environment, for `evaluate` and `video`. It only reads the run's folder."""

from collections.abc import Mapping
from typing import Any

from drqv2.evaluation.episodes import Keep, Watch, open_for_policy, play_episodes, seeds_of
from drqv2.evaluation.outcomes import Outcome
from drqv2.evaluation.policy import restore_policy
from drqv2.launch.resolve import recorded_config
from drqv2.launch.rules import checked
from drqv2.modes import mode_of
from drqv2.pretrained import folder_of
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.folder import RunFolder
from drqv2.runs.trust import TO_PLAY, check_trusted
from drqv2.seeds import Purpose
from drqv2.specs import Spec
from drqv2.storage.archive import blame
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
        to_record: bool = False,
    ) -> None:
        """`changes` are dotted settings, such as another task, camera or seed."""
        run_dir = folder_of(run_dir)
        trained, folder = recorded_config(run_dir), RunFolder(run_dir)
        check_trusted(folder.recorded(), TO_PLAY, changes)
        mode = mode_of(trained)
        config = checked(mode.on_host(trained).updated(changes))
        self._purpose = Purpose.EVALUATION_EPISODES
        if to_record:  # Or whatever learns from them would be tested on its training starts.
            self._purpose = Purpose.RECORDED_EPISODES
        elif checkpoint == "best" and config.seed == trained.seed:
            self._purpose = Purpose.HELD_OUT_EPISODES
        recorded = folder.recorded_provenance()
        config = self.config = provenance.as_trained(config, recorded)
        saved = Checkpoints(folder.checkpoints).load_policy(checkpoint)
        self.frame, self.when = saved.frame, mode.clock(config).at(saved.frame)
        step = saved.frame // mode.clock(trained).per_step if explore else None
        start_jax("cpu" if config.device == "cpu" else "auto")  # The folder may have been moved.
        count = min(config.num_envs, most_envs)
        with blame(saved.path):
            spec = Spec.from_json(saved.header["spec"])
        self.envs = envs = open_for_policy(config, trained, spec, count)
        try:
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
        seeds = seeds_of(self.config, range(first, first + episodes), self._purpose)
        return play_episodes(self.envs, self._policy, self._params, self.config, seeds, watch, keep)

    def close(self) -> None:
        self.envs.close()
