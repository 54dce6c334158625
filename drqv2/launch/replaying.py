"""Replays a run in real time, and holds the result against it."""

import numpy as np

from drqv2.errors import UserError
from drqv2.launch.resolve import make_config
from drqv2.launch.train import train
from drqv2.modes.real_time.replaying import last_state
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.folder import RunFolder


def replay(run_dir: str, output: str, demos: str | None) -> int:
    """Returns the frame at which the weights are equal. `demos` is where they have moved."""
    original, frame = RunFolder(run_dir), last_state(run_dir)["frame"]
    settings = {"steps_from": run_dir, "run_dir": output, "frames": frame}
    settings |= {"eval_episodes": 0, "eval_tasks": "", "wandb_project": ""}
    settings |= {"demos": demos} if demos else {}
    if frame < original.recorded_settings()["seed_frames"]:
        raise UserError(
            f"{run_dir} stopped before its first update, so there is nothing to replay."
        )
    again = RunFolder(train(make_config(settings, original.config)))
    first, second = (
        Checkpoints(run.checkpoints).load("state", frame).under("agent")
        for run in (original, again)
    )
    if not all(np.array_equal(x, second.get(name, ())) for name, x in first.items()):
        raise UserError(
            f"The weights differ from those of {run_dir}. They are equal only with the same code, "
            f"demonstrations, packages and kind of processor. The replayed run is in {output}."
        )
    return int(frame)
