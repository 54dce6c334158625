import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import drqv2 as package
from drqv2.agents.online.drqv2 import DrQV2
from drqv2.envs.counting import Counting
from drqv2.evaluation.episodes import Outcome
from drqv2.evaluation.evaluators import InlineEvaluator
from drqv2.modes.collector import Collector
from tests.support import runs
from tests.support.runs import (
    DRQV2,
    TINY,
    contents,
    flags,
    flip_byte,
    frames_of,
    signal_at,
    table,
    train,
    wait_for_checkpoint,
)


@pytest.fixture
def copied(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    """The tiny run, stopped at frame 250."""
    folder = tmp_path_factory.mktemp("halfway")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 250)
        train(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "frame"), [(signal.SIGINT, 14), (signal.SIGTERM, 254), (signal.SIGUSR1, 400)]
)
def test_a_signal_checkpoints_and_the_same_command_continues(
    number, frame, drqv2, tiny_run, tmp_path, monkeypatch
):
    command, handler = ["train", *flags(TINY), f"--run_dir={tmp_path}"], signal.getsignal(number)
    signal_at(monkeypatch, frame, number)
    status, _, err = drqv2(*command)
    assert status == 75 and f"{number.name} stopped the run at frame {frame}" in err
    assert frames_of(tmp_path, "state")[-1] == frame and signal.getsignal(number) == handler
    status, _, err = drqv2(*command)
    assert status == 0 and f"Continuing from frame {frame}" in err and "Warning" not in err
    runs.assert_same_run(tmp_path, tiny_run)


@pytest.mark.full
def test_a_signal_does_not_wait_for_a_restore(drqv2, halfway, tiny_run, tmp_path, monkeypatch):
    folder, resets = shutil.copytree(halfway, tmp_path / "run"), []
    with monkeypatch.context() as patch:
        patch.setattr(Collector, "restore", lambda *_: resets.append(signal.raise_signal(15)))
        status, _, err = drqv2("train", f"--run_dir={folder}")
    assert status == 75 and "SIGTERM stopped the run while it went back" in err and not resets
    assert drqv2("train", f"--run_dir={folder}")[0] == 0
    runs.assert_same_run(folder, tiny_run)


@pytest.mark.full
def test_a_finished_run_says_so_and_more_frames_extend_it(drqv2, tiny_run, tmp_path):
    train(tmp_path, {"frames": 200, "log_every": 50})
    before = contents(tmp_path)
    status, _, err = drqv2("train", f"--run_dir={tmp_path}")
    assert status == 0 and "is finished, at frame 200" in err and contents(tmp_path) == before
    assert drqv2("train", f"--run_dir={tmp_path}", "--frames=400")[0] == 0
    runs.assert_same_weights(tmp_path, tiny_run)
    for name in ("train", "eval"):
        assert runs.timeless(table(tmp_path, name)) == runs.timeless(table(tiny_run, name))
    assert json.loads((tmp_path / "config.json").read_text())["frames"] == 400


@pytest.mark.full
def test_a_real_task_resumes_exactly_in_the_middle_of_an_episode(tmp_path, monkeypatch):
    real = {"task": "reacher_easy", "preset": "quick", "frames": 1400, "eval_episodes": 0}
    real["env.action_repeat"] = 8
    whole = train(tmp_path / "whole", real)
    signal_at(monkeypatch, 1200)
    with pytest.raises(package.Preempted):
        train(tmp_path / "parts", real)
    runs.assert_same_run(train(tmp_path / "parts", real), whole)


def test_a_setting_that_defines_the_run_is_refused_by_name(refused, copied):
    before = contents(copied)
    message = refused("train", f"--run_dir={copied}", "--seed=2", "--agent.n_step=1", "--label=x")
    assert "seed from 1 to 2, agent.n_step from 3 to 1." in message
    assert contents(copied) == before


@pytest.mark.slow
def test_a_changed_mujoco_or_renderer_is_reported(drqv2, copied):
    config = json.loads((copied / "config.json").read_text())
    config["provenance"]["versions"]["mujoco"] = "2.1.0"
    config["provenance"]["renderer"] = "OpenGL: H100"
    (copied / "config.json").write_text(json.dumps(config))
    for command in (["train", "--frames=420"], ["evaluate", "--episodes=1"]):
        status, _, err = drqv2(*command, f"--run_dir={copied}")
        assert status == 0 and "mujoco '2.1.0'" in err and "renderer 'OpenGL: H100'" in err


@pytest.mark.slow
def test_an_episode_that_plays_differently_is_truncated(drqv2, halfway, tmp_path, monkeypatch):
    folder, render = shutil.copytree(halfway, tmp_path / "run"), Counting.render
    monkeypatch.setattr(Counting, "render", lambda self, size: ~render(self, size))
    status, _, err = drqv2("train", f"--run_dir={folder}")
    assert status == 0 and "so it is truncated" in err
    assert "250" in [row["frame"] for row in table(folder, "train")]


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_falls_back(drqv2, tiny_run, copied):
    flip_byte(copied / "checkpoints/state-0000000400.npz", 9000)
    status, _, err = drqv2("train", f"--run_dir={copied}")
    assert status == 0 and "state-0000000400.npz is damaged" in err and "from frame 300" in err
    runs.assert_same_run(copied, tiny_run)
    events = EventAccumulator(str(copied / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("eval/episode_reward")] == [0, 200, 400]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_run_with_no_sound_checkpoint_is_not_started_afresh(harm, drqv2, copied):
    for path in copied.glob("checkpoints/state-*"):
        harm(path)
    before = contents(copied)
    status, _, err = drqv2("train", f"--run_dir={copied}")
    assert status == 1 and "Restore" in err and contents(copied) == before


@pytest.mark.full
@pytest.mark.parametrize("where", ["image", "table", "gone"])
def test_a_damaged_chunk_is_named_and_can_be_dropped(where, drqv2, halfway, tmp_path):
    folder = shutil.copytree(halfway, tmp_path / "run")
    chunk = max(folder.glob("replay/chunk-*"))
    data = chunk.read_bytes()
    if where == "gone":
        chunk.unlink()
    else:
        flip_byte(chunk, data.index(b"images/pixels" if where == "image" else b"reward") + 200)
    for command in (["train", f"--run_dir={folder}"], ["dataset", "verify", folder]):
        status, out, err = drqv2(*command)
        assert status == 1 and chunk.name in out + err and "--drop_damaged" in err
    assert drqv2("dataset", "verify", folder / "replay", "--drop_damaged")[0] == 0
    assert chunk.with_suffix(".damaged").stat().st_size == (0 if where == "gone" else len(data))
    assert json.loads(drqv2("dataset", "info", folder, "--json")[1])["dropped_chunks"] == 1
    assert "1 set aside as damaged" in drqv2("dataset", "verify", folder)[1]
    assert drqv2("train", f"--run_dir={folder}")[0] == 0
    assert drqv2("dataset", "verify", folder)[0] == 0


@pytest.mark.slow
def test_the_latest_the_best_and_every_nth_policy_are_kept(drqv2, tmp_path, monkeypatch):
    scores, results = iter([1, 2, 9, 3, 8, 1, 1, 1, 1, 1, 1]), InlineEvaluator.results

    def scripted(self, wait):
        outcome = Outcome(next(scores), 1, False)
        return [evaluation._replace(outcomes=[outcome]) for evaluation in results(self, wait)]

    monkeypatch.setattr(InlineEvaluator, "results", scripted)
    train(tmp_path, {"eval_every": 40, "keep_every": 130})
    assert frames_of(tmp_path, "state") == [300, 400]
    assert frames_of(tmp_path, "policy") == [0, 80, 130, 260, 300, 390, 400]
    for which, frame in (("best", 80), ("latest", 400), ("260", 260)):
        command = ["evaluate", f"--run_dir={tmp_path}", f"--checkpoint={which}", "--episodes=1"]
        assert f"at frame {frame}:" in drqv2(*command)[1]


@pytest.mark.full
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failure_at_each_write_of_a_checkpoint(call, halfway, tiny_run, tmp_path, monkeypatch):
    """From the resume at frame 250 to the end of the checkpoint at frame 300."""
    original = getattr(os, call)
    for failing in itertools.count():
        folder, calls = shutil.copytree(halfway, tmp_path / str(failing)), itertools.count()

        def full_disk(*arguments, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, full_disk)
            signal_at(patch, 300)
            with pytest.raises((package.UserError, package.Preempted)) as raised:
                train(folder)
        if raised.type is package.Preempted:
            break
        assert "No space left on device" in str(raised.value)
        runs.assert_same_run(train(folder), tiny_run)
        assert not list(folder.rglob("*.partial"))
    assert failing == {"fsync": 16, "replace": 6}[call]


@pytest.mark.full
def test_a_write_that_the_system_cuts_short(tiny_run, halfway, tmp_path):
    folder = shutil.copytree(halfway, tmp_path / "run")
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000));"
    limited += "from drqv2.scripts.cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", limited, "train", f"--run_dir={folder}"]
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(command, capture_output=True, text=True, env=uncached)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "state-0000000300.npz: File too large" in done.stderr
    runs.assert_same_run(train(folder), tiny_run)


def start(folder, settings):
    command = [*DRQV2, "train", *flags(settings), f"--run_dir={folder}"]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


@pytest.mark.full
def test_beside_a_training_process_readers_work_and_a_writer_is_refused(drqv2, refused, tmp_path):
    folder = tmp_path / "run"
    process = start(folder, TINY | {"frames": 10**9})
    try:
        wait_for_checkpoint(process, folder, 200)
        assert "Another process is training" in refused("train", f"--run_dir={folder}")
        assert "Another process" in refused("dataset", "verify", folder, "--drop_damaged")
        for which in ("latest", "best"):
            assert drqv2("evaluate", f"--run_dir={folder}", f"--checkpoint={which}")[0] == 0
        assert drqv2("video", f"--run_dir={folder}", f"--output={tmp_path}/a.gif")[0] == 0
        process.send_signal(signal.SIGUSR1)
        assert process.wait(60) == 75
    finally:
        process.kill()
        process.wait()


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_sigkill_at_random_moments_changes_nothing(seed, tmp_path):
    settings, moments = TINY | {"frames": 12_000, "eval_every": 700}, random.Random(seed)
    whole, folder = train(tmp_path / "whole", settings), tmp_path / "start"
    for number, frame in enumerate(sorted(moments.sample(range(0, 9000, 1000), 5))):
        process = start(folder, settings)
        try:
            wait_for_checkpoint(process, folder, max([frame - 1, *frames_of(folder, "state")]) + 1)
            time.sleep(moments.uniform(0, 0.15))
        finally:
            process.kill()
        assert process.wait() == -signal.SIGKILL
        folder = folder.rename(tmp_path / f"moved {number}")
    assert not (folder / "replay/chunk-000000000001.npz").exists()  # Eviction was under way.
    runs.assert_same_run(train(folder, settings), whole)
    assert sorted(os.listdir(folder / "replay")) == sorted(os.listdir(whole / "replay"))


def test_a_resume_that_fails_gives_up_nothing(drqv2, copied):
    (copied / "checkpoints/state-0000000400.npz").unlink()
    shutil.rmtree(copied / "replay")
    before = contents(copied)
    assert drqv2("train", f"--run_dir={copied}", "--frames=800")[0] == 1
    assert before.items() <= contents(copied).items()


@pytest.mark.full
def test_a_metric_added_in_mid_run_joins_the_columns(halfway, tiny_run, tmp_path, monkeypatch):
    update = DrQV2.update

    def with_another(*arguments):
        state, metrics = update(*arguments)
        return state, metrics | {"another": metrics["q1"] * 0 + 1}

    monkeypatch.setattr(DrQV2, "update", with_another)
    folder = shutil.copytree(halfway, tmp_path / "run")
    train(folder)
    # Back to a checkpoint from before the header grew.
    shutil.rmtree(folder / "checkpoints")
    for part in ("checkpoints", "replay"):
        shutil.copytree(halfway / part, folder / part, dirs_exist_ok=True)
    train(folder)
    ours, unbroken = (runs.timeless(table(run, "metrics")) for run in (folder, tiny_run))
    assert [row.pop("another") for row in ours] == [None] * 4 + ["1.0"] * 3
    assert ours[:4] == unbroken[:4] and ours[-2:] == unbroken[-2:]
