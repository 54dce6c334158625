import json
import shutil
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drqv2 import UserError
from drqv2.agents.online.drqv2 import DrQV2
from drqv2.config.paper_tasks import PAPER_TASKS
from drqv2.envs.counting import Counting
from drqv2.errors import PhysicsError
from drqv2.replay.store.inspection import describe
from drqv2.replay.store.reading import Store
from drqv2.reporting.timer import STAGES
from tests.support import runs
from tests.support.runs import TINY, final_state, flags, frames_of, table, train


def test_the_run_folder(tiny_run):
    config = json.loads((tiny_run / "config.json").read_text())
    assert (config["task"], config["agent"]["batch_size"]) == ("counting", 8)
    recorded = {"renderer", "device", "kernels", "git_commit", "versions", "sources", "changed"}
    recorded.add("commits")
    assert config["provenance"].keys() == recorded

    evaluations = table(tiny_run, "eval")
    official = "episode,episode_length,episode_reward,frame,step,total_time"
    assert ",".join(evaluations[0]).startswith(official)
    assert [(int(r["frame"]), int(r["step"])) for r in evaluations] == [
        (0, 0),
        (200, 100),
        (400, 200),
    ]

    episodes = table(tiny_run, "train")
    assert list(episodes[0]) == ["frame", "env", "episode_reward", "episode_length"]
    lengths = [int(row["episode_length"]) for row in episodes]
    assert np.cumsum(lengths).tolist() == [int(row["frame"]) for row in episodes]
    for row, length in zip(episodes, lengths, strict=True):  # The last step may be one frame short.
        assert float(row["episode_reward"]) in (sum(range(length + 1)), sum(range(length)))

    metrics = table(tiny_run, "metrics")
    assert [int(row["frame"]) for row in metrics] == [*range(60, 400, 60), 400]
    assert [int(row["updates"]) for row in metrics] == [*range(5, 90, 15), 90]
    assert {"critic_loss", "q1", "fps", *(f"time_{stage}" for stage in STAGES)} <= metrics[0].keys()


def test_tensorboard_reads_what_the_csvs_hold(tiny_run):
    events = EventAccumulator(str(tiny_run / "tensorboard")).Reload()
    found = [(event.step, event.value) for event in events.Scalars("metrics/critic_loss")]
    expected = [(int(r["frame"]), float(r["critic_loss"])) for r in table(tiny_run, "metrics")]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.full
def test_threads_depth_evaluation_and_logging_change_nothing_learned(tiny_run, tmp_path):
    before = set(threading.enumerate())
    one = train(tmp_path / "one", {"replay.prefetch_threads": 1, "replay.prefetch_depth": 1})
    four = train(tmp_path / "four", {"replay.prefetch_threads": 4})
    runs.assert_same_run(one, four)
    changes = {"eval_episodes": 0, "log_every": 7, "checkpoint_every": 33}
    runs.assert_same_weights(train(tmp_path / "logs", changes), tiny_run)
    assert set(threading.enumerate()) <= before
    with pytest.raises(AssertionError):
        runs.assert_same_weights(train(tmp_path / "seed", {"seed": 2}), tiny_run)


@pytest.mark.slow
def test_the_default_folder_is_new_each_time(drqv2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        status, _, err = drqv2("train", *flags(TINY | {"frames": 60}))
        assert status == 0 and all(x in err for x in ("Compiling", "FPS", "evaluating", "runs/"))
        assert "\r" not in err
    assert len(list(tmp_path.glob("runs/counting_drqv2_seed1_*/config.json"))) == 2


@pytest.mark.slow
def test_a_physics_error_ends_the_episode_and_is_counted(tmp_path, monkeypatch):
    step = Counting.step

    def fragile(self, action):
        timestep = step(self, action)
        if timestep.reward == 9:
            raise PhysicsError("mjWARN_BADQACC")
        return timestep

    monkeypatch.setattr(Counting, "step", fragile)
    folder = train(tmp_path, {"replay.capacity": 1000})
    errors = int(table(folder, "metrics")[-1]["physics_errors"])
    assert max(int(row["episode_length"]) for row in table(folder, "train")) == 8
    assert errors > 10 and describe(folder / "replay")["steps"] == 200 - errors
    assert int(table(folder, "eval")[-1]["physics_errors"]) > 0


@pytest.mark.slow
def test_a_failed_video_is_a_warning(drqv2, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", shutil.which("false"))
    status, _, err = drqv2("train", *flags(TINY), "--video_size=32", f"--run_dir={tmp_path}")
    assert status == 0 and err.count("Warning: Could not write") == 3
    assert not list(tmp_path.glob("videos/*"))
    runs.assert_same_run(tmp_path, tiny_run)


@pytest.mark.slow
@pytest.mark.parametrize("poisoned", ["loss", "weights"])
def test_nan_stops_the_run_and_leaves_the_last_good_checkpoint(poisoned, tmp_path, monkeypatch):
    update = DrQV2.update

    def diverge(self, state, batch, key, step):
        poison = jnp.where(step >= 148, jnp.nan, 0.0)  # The last update before frame 300.
        if poisoned == "loss":
            return update(self, state, batch._replace(reward=batch.reward + poison), key, step)
        state, metrics = update(self, state, batch, key, step)
        state.target_critic["trunk"]["b"] += poison
        return state, metrics

    monkeypatch.setattr(DrQV2, "update", diverge)
    with pytest.raises(
        UserError, match="NaN .* in " + (".*critic_loss" if poisoned == "loss" else "a weight")
    ):
        train(tmp_path)
    assert frames_of(tmp_path, "state") == [100, 200]
    assert all(np.isfinite(array).all() for array in final_state(tmp_path).values())


@pytest.mark.slow
def test_a_prefetch_threads_error_ends_the_run_and_its_threads(tmp_path, monkeypatch):
    before = set(threading.enumerate())
    monkeypatch.setattr(Store, "images", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)
    assert set(threading.enumerate()) <= before


@pytest.mark.slow
def test_a_small_disk_is_warned_of(drqv2, tmp_path, monkeypatch):
    arguments = ["train", *flags(TINY | {"frames": 40})]
    assert "may need" not in drqv2(*arguments, f"--run_dir={tmp_path}/roomy")[2]
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "Warning: The run may need" in drqv2(*arguments, f"--run_dir={tmp_path}/tight")[2]


@pytest.mark.gl
@pytest.mark.full
@pytest.mark.parametrize("task", sorted(PAPER_TASKS))
def test_each_task_in_the_papers_table_trains(task, drqv2, tmp_path):
    """With the paper's images and networks, and a batch that a CPU takes quickly."""
    short = {"frames": 24, "seed_frames": 12, "eval_episodes": 0, "agent.batch_size": 4}
    status, _, err = drqv2("train", f"--task={task}", *flags(short), f"--run_dir={tmp_path}")
    assert status == 0 and "Renderer: OpenGL" in err
    metrics = table(tmp_path, "metrics")[-1]
    assert int(metrics["updates"]) == 3 and 0 < float(metrics["critic_loss"]) < np.inf
    assert final_state(tmp_path)["observations/pixels"].shape == (1, 84, 84, 9)
    shutil.rmtree(tmp_path)  # 250 MB of checkpoints.
