"""With the real client, offline."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.runs import DRQV2, TINY, assert_same_run, flags, table

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def train(folder, *words, program=DRQV2, **variables):
    variables |= {f"WANDB_{kind}_DIR": f"{folder}-wandb" for kind in ("CACHE", "CONFIG", "DATA")}
    command = [
        sys.executable,
        "-m",
        "tests.support.isolated",
        *program,
        "train",
        *flags(TINY),
        *words,
    ]
    command += ["--wandb_project=pixels", f"--run_dir={folder}"]
    done = subprocess.run(command, env=os.environ | OFFLINE | variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


def records(path):
    """The client's file is a LevelDB log: blocks of 32 kB, of fragments with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield Record.FromString(pending)
            pending = b""


def items(entries):
    return {"/".join(e.nested_key) or e.key: json.loads(e.value_json) for e in entries}


@pytest.mark.full
def test_metrics_config_and_videos_go_to_one_record_across_a_resume(tmp_path):
    folder = tmp_path / "run"
    for frames in (200, 400):
        assert "failed" not in train(folder, f"--frames={frames}", "--video_size=32")
    logs = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    found = [record for path in logs for record in records(path)]
    starts = [record.run for record in found if record.HasField("run")]
    assert len(logs) == 2 and {run.run_id for run in starts} == {(folder / "wandb_id").read_text()}
    assert (starts[0].project, items(starts[0].config.update)["agent"]["channels"]) == ("pixels", 4)
    rows = [items(record.history.item) for record in found if record.HasField("history")]
    for log, column in (("eval", "episode_reward"), ("metrics", "critic_loss")):
        sent = [(row["frame"], row[key]) for row in rows if (key := f"{log}/{column}") in row]
        assert sent == [(int(row["frame"]), float(row[column])) for row in table(folder, log)]
    assert len(list(folder.glob("wandb/offline-run-*/files/media/videos/**/*.mp4"))) == 3


@pytest.mark.full
@pytest.mark.parametrize("fault", ["start", "log a row"])
def test_a_failing_client_changes_nothing_in_the_run(fault, tiny_run, tmp_path):
    broken = """
import sys, wandb
from drqv2.scripts import cli
wandb.sdk.wandb_run.Run.log = lambda *_: 1 / 0
sys.exit(cli.main(sys.argv[1:]))
"""
    variables = {"WANDB_MODE": "sideways"} if fault == "start" else {}
    err = train(tmp_path / "run", program=[sys.executable, "-c", broken], **variables)
    assert err.count(f"Weights & Biases failed to {fault}") == 1
    assert_same_run(tmp_path / "run", tiny_run)


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert 'pip install -e ".[wandb]"' in refused("train", *flags(TINY), "--wandb_project=pixels")
