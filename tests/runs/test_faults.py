"""Status 0 means that the work is done, and what befalls a run's files is never taken for sound."""

import csv
import io
import json
import os
import resource
import shutil
import subprocess
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import drqv2 as package
from drqv2.agents import TD3
from drqv2.reporting.logs import Logs
from drqv2.reporting.video import video_writer
from drqv2.runs import checkpoints
from drqv2.runs.checkpoints import Checkpoints
from drqv2.storage.archive import write_archive
from drqv2.training.loop import Loop
from tests.envs.test_awkward_environments import SMALL
from tests.support import runs
from tests.support.runs import DRQV2, TINY, contents, flags, frames_of, signal_at, table, train

QUITTING = SMALL | {
    "task": "tests.support.awkward_tasks:Quitting",
    "frames": 80,
    "eval_episodes": 0,
}


@pytest.mark.full
@pytest.mark.parametrize("envs", [1, 2])
def test_a_run_whose_output_nobody_reads_goes_on_to_its_end(envs, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    settings = QUITTING | {"env.arguments.what": "talk", "num_envs": envs, "run_dir": tmp_path}
    subprocess.run([*DRQV2, "train", *flags(settings)], stdout=writing, stderr=writing, check=True)
    os.close(writing)
    assert frames_of(tmp_path, "state")[-1] == 80


@pytest.mark.full
def test_an_environment_that_exits_is_a_failure(drqv2, tmp_path):
    status, _, err = drqv2(
        "train", *flags(QUITTING), "--env.arguments.what=exit", f"--run_dir={tmp_path}/a"
    )
    assert status == 1 and "called sys.exit(0). The run was at frame 49" in err
    sweep = "--grid=seed=1", "--env.arguments.what=vanish", f"--run_dir={tmp_path}/b"
    status, _, err = drqv2("sweep", *flags(QUITTING), *sweep)
    assert status == 1 and "died with status 0" in err


@pytest.mark.full
def test_a_hung_environment_yields_to_a_second_sigterm_but_not_to_an_echo(tmp_path):
    settings = QUITTING | {"env.arguments.what": "hang", "env.arguments.sign": tmp_path / "sign"}
    command = [*DRQV2, "train", *flags(settings), f"--run_dir={tmp_path}/run"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as run:
        try:
            while not (tmp_path / "sign").exists():
                assert run.poll() is None
                time.sleep(0.05)
            for _ in range(2):
                run.terminate()
                time.sleep(0.05)
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(1.5)
            run.terminate()
            assert run.wait(20) == 143
        finally:
            os.killpg(run.pid, 9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
@pytest.mark.parametrize("frames", [20, 300])
def test_a_video_that_does_not_fit_spares_the_earlier_one(name, frames, tmp_path):
    (path := tmp_path / name).write_text("earlier")
    images = np.random.default_rng(0).integers(256, size=(frames, 64, 64, 3), dtype=np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError), video_writer(path, 20) as add:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
            for image in images:
                add(image)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == {path: b"earlier"}


@pytest.mark.full
@pytest.mark.parametrize("replaced", [False, True])
def test_a_run_whose_folder_is_gone_writes_nothing(replaced, tiny_run, tmp_path, monkeypatch):
    folder, finish = tmp_path / "run", Loop.finish

    def removing(self):
        if self.frame == 150:
            shutil.rmtree(folder)
            if replaced:
                shutil.copytree(tiny_run, folder)
        return finish(self)

    monkeypatch.setattr(Loop, "finish", removing)
    with pytest.raises(package.UserError, match="was deleted, moved or replaced"):
        train(folder, {"seed": 2})
    assert folder.exists() == replaced
    assert sorted(contents(folder).values()) == sorted(contents(tiny_run).values()) * replaced


@pytest.mark.parametrize("fate", ["is damaged", "is gone"])
def test_a_lost_best_is_named_and_not_swapped(fate, tiny_run, refused, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    saved, spec = Checkpoints(folder / "checkpoints"), package.load_policy(folder).spec
    best = saved.load_policy("best")
    saved.save_policy(7, {}, spec, score=best.header["score"] - 1)
    for frame, header in saved.headers("policy").items():
        if header["score"] == best.header["score"]:
            path = folder / f"checkpoints/policy-{frame:010d}.npz"
            os.truncate(path, 1000) if fate == "is damaged" else path.unlink()
    assert fate in refused("evaluate", f"--run_dir={folder}", "--checkpoint=best")


def through_a_spreadsheet(text, delimiter=",", point=".", title=(), **options):
    header, *rows = csv.reader(io.StringIO(text))
    rows = [[cell.removesuffix(".0").replace(".", point) for cell in row] for row in rows]
    saved = io.StringIO()
    lines = [*title, [name.capitalize() for name in header], *rows, [""] * len(header)]
    csv.writer(saved, delimiter=delimiter, **options).writerows(lines)
    return "\ufeff" + saved.getvalue()


EDITS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last line end": lambda text: text.rstrip("\n"),
    "a cut row": lambda text: text + "1",
    "zeros": lambda text: text + "\0" * 9 + "\n",
    "an open quote": lambda text: text + '"ab',
    "tabs and commas": lambda text: through_a_spreadsheet(text, "\t", ","),
    "spreadsheet": through_a_spreadsheet,
    "german": lambda text: through_a_spreadsheet(text, ";", ",", [["My run"], []]),
    "quoted tabs": lambda text: through_a_spreadsheet(text, "\t", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("unvouched", [0, 3])
def test_logs_that_were_saved_again_survive_a_resume(edit, unvouched, tmp_path):
    rows = [{"frame": 1000 * (n // 2), "env": n, "reward": n / 2} for n in range(10)]
    logs = Logs(tmp_path, {})
    for number, row in enumerate(rows[: 5 + unvouched], 1):
        logs.write("train", row)
        if number == 5:  # Between two rows of one frame.
            vouched = logs.commit()
    path = tmp_path / "train.csv"
    path.write_bytes(EDITS[edit](path.read_text()).encode())
    logs = Logs(tmp_path, vouched)
    for row in rows[5:]:
        logs.write("train", row)
    assert [{k: float(v) for k, v in row.items()} for row in table(tmp_path, "train")] == rows


@pytest.mark.slow
def test_a_log_that_cannot_be_read_is_left_as_it_is(tiny_run, drqv2, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    (folder / "eval.csv").write_text(text := (folder / "eval.csv").read_text(), "utf-16")
    status, _, err = drqv2("train", f"--run_dir={folder}", "--frames=500")
    assert status == 1 and "eval.csv" in err and "Save it as CSV in UTF-8" in err
    assert (folder / "eval.csv").read_text("utf-16") == text


def test_an_open_tensorboard_follows_a_resume(tmp_path):
    def seen(board):
        return [event.step for event in board.Reload().Tensors("train/reward")]

    logs = Logs(tmp_path, {})
    logs.write("train", {"frame": 1, "reward": 1})
    board = EventAccumulator(str(tmp_path / "tensorboard"))
    for start in (2, 4, 6):  # Each time it logs five frames, and only two are vouched for.
        for frame in range(start, start + 5):
            logs.write("train", {"frame": frame, "reward": 1, f"since_{start}": 2})
            if frame == start + 1:
                vouched = logs.commit()
        restarted = EventAccumulator(str(tmp_path / "tensorboard"))
        assert seen(board) == seen(restarted) == list(range(1, start + 5))
        logs = Logs(tmp_path, vouched)


@pytest.mark.slow
def test_running_out_of_host_memory_names_the_settings(drqv2, tmp_path, monkeypatch):
    monkeypatch.setattr(Loop, "take", lambda *_: np.zeros(2**60, np.uint8))
    status, _, err = drqv2("train", *flags(TINY), f"--run_dir={tmp_path}")
    assert status == 1 and "ran out of memory" in err and "--agent.batch_size" in err


@pytest.mark.slow
def test_each_kept_policy_is_read_once(tmp_path, monkeypatch):
    opened, open_archive = [], checkpoints.open_archive
    monkeypatch.setattr(checkpoints, "open_archive", lambda p: opened.append(p) or open_archive(p))
    train(tmp_path, {"keep_every": 4, "frames": 120, "seed_frames": 120, "eval_episodes": 0})
    assert sum("policy" in path.name for path in opened) == len(frames_of(tmp_path, "policy")) == 31


class WithOtherTypes(TD3):
    def init(self, key):
        return super().init(key), jnp.ones(3, jnp.bfloat16), jax.random.key(1, impl="rbg")

    def policy_params(self, state):
        return super().policy_params(state[0]), *state[1:]

    def act(self, params, *arguments):
        return super().act(params[0], *arguments)

    def update(self, state, batch, key, step):
        inner, metrics = super().update(state[0], batch, key, step)
        own, used = jax.random.split(state[2])
        return (inner, state[1] + jax.random.normal(used, (3,), jnp.bfloat16), own), metrics


@pytest.mark.full
def test_bfloat16_arrays_and_typed_keys_resume(tmp_path, monkeypatch):
    settings = SMALL | {"agent": "tests.runs.test_faults:WithOtherTypes", "task": "counting"}
    settings |= {"frames": 200, "eval_every": 100, "env.action_repeat": 2}
    whole = package.train(package.make_config(settings | {"run_dir": tmp_path / "whole"}))
    config = package.make_config(settings | {"run_dir": tmp_path / "parts"})
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 120)
        package.train(config)
    runs.assert_same_run(whole, package.train(config))
    assert package.load_policy(whole, "best").frame <= 200


def test_bfloat16_from_a_file_with_no_record_of_types_is_read(tmp_path):
    array = np.asarray(jnp.array([1.5, -2], jnp.bfloat16))
    write_archive(tmp_path / "state-0000000000.npz", {"frame": 0, "arrays": ["a"]}, {"a": array})
    np.testing.assert_array_equal(Checkpoints(tmp_path).load("state", 0).tree("a", array), array)


def test_a_run_records_which_settings_were_changed(tiny_run):
    changed = json.loads((tiny_run / "config.json").read_text())["provenance"]["changed"]
    assert "agent.batch_size" in changed and "agent.learning_rate" not in changed


AMBIGUOUS = ["frame\tloss\n8\t1,000\n", 'frame,loss\n8,"1,000"\n', "frame;r;loss\n8;1,5;1.000\n"]


@pytest.mark.parametrize("rows", AMBIGUOUS)
def test_an_ambiguous_cell_is_refused_and_its_log_is_kept(rows, tmp_path):
    logs = Logs(tmp_path, {})
    logs.write("train", {"frame": 8, "loss": 1000})
    vouched = logs.commit()
    (tmp_path / "train.csv").write_text(rows)
    with pytest.raises(package.UserError, match=r"on line 2, loss is '1[.,]000', "):
        Logs(tmp_path, vouched)
    assert (tmp_path / "train.csv").read_text() == rows
