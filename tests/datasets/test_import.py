"""Each format, its ordinary differences and its faults, on files made to its description."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy

from drqv2.datasets import hdf5
from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.replay.store.manifest import Manifest
from tests.support.episodes import assert_holds, episodes, official, stored
from tests.support.paths import DATA
from tests.support.runs import contents

EPISODES = episodes([5, 1, 2, 7])  # Unequal, and some shorter than the n-step.
BUFFER = [official(episode) for episode in EPISODES]
KEYS = ("observation", "action", "reward", "discount")


def dreamer(episode):
    first = np.arange(len(episode["reward"])) == 0
    marks = {"is_first": first, "is_last": first[::-1], "is_terminal": episode["discount"] == 0}
    return {"image": episode["observation"]} | {k: episode[k] for k in KEYS[1:]} | marks


def save(folder, files, write=np.savez_compressed, name="20220101T000000_{i}_9.npz", start=0):
    paths = [folder / name.format(i=i, down=99 - i) for i in range(start, start + len(files))]
    for path, arrays in zip(paths, files, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, **arrays)
    return paths


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def shards(cuts=(3, 8, 9)):
    """The episodes' rows are 0-5, 6-7, 8-10 and 11-18."""
    rows = {key: np.concatenate([episode[key] for episode in EPISODES]) for key in KEYS}
    rows["observation"] = rows["observation"].transpose(0, 3, 1, 2)
    rows["step_type"] = np.concatenate([[0, *[1] * (len(e["reward"]) - 2), 2] for e in EPISODES])
    parts = zip(*(np.split(array, cuts) for array in rows.values()), strict=True)
    return [dict(zip(rows, part, strict=True)) for part in parts]


FORMATS = {
    "drqv2": (BUFFER, np.savez_compressed, "2022_{i}_9.npz"),
    "dreamer": ([dreamer(e) for e in EPISODES], np.savez_compressed, "2022-{i}-9.npz"),
    "vd4rl": (shards(), write_hdf5, "shard_{i}.hdf5"),
}


def other_channel_order(array):
    if array.ndim < 4:
        return array
    return array.transpose((0, 3, 1, 2) if array.shape[-1] == 3 else (0, 2, 3, 1))


DIFFERENCES = {
    "none": lambda a: a,
    "float64": lambda a: a.astype(np.float64),
    "flat": lambda a: a[:, 0] if a.shape[1:] == (1,) else a,
    "columns": lambda a: a[:, None] if a.ndim == 1 else a,
    "channels": other_channel_order,
    "fortran_order": np.asfortranarray,
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
}


@pytest.fixture
def imported(drqv2, tmp_path):
    def run(*flags):
        before = contents(tmp_path / "in")
        status, out, err = drqv2("dataset", "import", tmp_path / "in", tmp_path / "out", *flags)
        assert status == 0, err
        assert contents(tmp_path / "in") == before
        assert sorted(os.listdir(tmp_path)) == ["in", "out"]
        return out

    return run


@pytest.mark.parametrize("difference", DIFFERENCES)
@pytest.mark.parametrize("format", FORMATS)
def test_arrays_of_any_ordinary_type_and_layout(format, difference, imported, tmp_path):
    usual, write, name = FORMATS[format]
    files = [{k: DIFFERENCES[difference](a) for k, a in arrays.items()} for arrays in usual]
    save(tmp_path / "in", files, write, name)
    assert "4 episodes, 15 steps" in imported()
    assert_holds(tmp_path / "out", EPISODES)
    assert Manifest.read(tmp_path / "out").source == {}


@pytest.mark.parametrize("format", FORMATS)
def test_extra_keys_stray_files_nested_folders_and_numbers_past_9(format, imported, tmp_path):
    usual, write, name = FORMATS[format]
    files = [arrays | {"physics": np.zeros(2), "note": np.array([b"x"])} for arrays in usual]
    save(tmp_path / "in/run/buffer", files, write, name.replace(".hdf5", ".h5"), start=8)
    for stray in (".DS_Store", "run/buffer/._1.npz", "run/buffer/._1.h5", "run/eval.csv"):
        (tmp_path / "in" / stray).write_bytes(b"\0\5")
    (tmp_path / "in/run/loop").symlink_to(tmp_path / "in")
    imported("--task=counting", "--action_repeat=2")
    assert_holds(tmp_path / "out", EPISODES)
    assert Manifest.read(tmp_path / "out").source == {"task": "counting", "action_repeat": 2}


def test_uncompressed_files_go_by_their_names_whatever_their_folders(imported, tmp_path):
    save(tmp_path / "in", BUFFER, np.savez, "{down}/2022_{i}_9.npz")
    imported()
    assert_holds(tmp_path / "out", EPISODES)


@pytest.mark.parametrize(
    "missing", [{"discount"}, {"is_terminal"}, {"is_first", "is_last", "is_terminal"}]
)
def test_dreamers_terminations_come_from_either_array(missing, imported, tmp_path):
    files = [{k: a for k, a in dreamer(e).items() if k not in missing} for e in EPISODES]
    save(tmp_path / "in", files)
    imported()
    assert_holds(tmp_path / "out", EPISODES)
    assert [episode["discount"][-1] for episode in stored(tmp_path / "out")] == [1, 0, 1, 0]


def test_shards_are_read_in_slices_and_episodes_need_no_last_row(imported, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_SLICE_BYTES", 2 * EPISODES[0]["observation"][0].nbytes)
    (shard,) = shards(())
    (path,) = save(
        tmp_path / "in", [shard | {"step_type": shard["step_type"].clip(0, 1)}], write_hdf5, "0.h5"
    )
    assert max(len(piece.rows.reward) for piece in hdf5.read_hdf5(path, Reading(), Account())) == 2
    imported()
    assert_holds(tmp_path / "out", EPISODES)


def with_array(name, change):
    def spoil(path, arrays):
        np.savez(path, **arrays | {name: change(arrays[name].copy())})

    return spoil


def declare(shape):
    def spoil(path, arrays):
        np.savez(path, **{key: arrays[key] for key in KEYS[1:]})
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("observation.npy", header.getvalue())

    return spoil


def altered(path, arrays):
    np.savez(path, **arrays)
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)


def nan_in_row_2(array):
    array[2] = np.nan
    return array


FAULTS = {
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-40]),
    "truncated or damaged": lambda path, _: path.write_bytes(b""),
    "Bad CRC": altered,
    "differ in length (observation 3, action 3, reward 2": with_array("reward", lambda a: a[1:]),
    "reward is NaN or infinite at row 2": with_array("reward", nan_in_row_2),
    "action is NaN or infinite at row 2": with_array("action", nan_in_row_2),
    "reward is NaN or infinite at row 0": with_array("reward", lambda a: np.full(a.shape, 1e300)),
    "action holds pickled objects": with_array("action", lambda a: a.astype(object)),
    "it is a pickle": lambda path, arrays: path.write_bytes(pickle.dumps(arrays)),
    "float64 of unknown range": with_array("observation", lambda a: a / 255),
    "float32 of unknown range": with_array("observation", lambda a: np.float32(a) - 128),
    "pixels 10x10x3, action 2, but": with_array("observation", lambda a: a[..., :10, :10]),
    "pixels 12x12x3, action 1, but": with_array("action", lambda a: a[:, :1]),
    "not stacks of consecutive frames": with_array("observation", lambda a: a[:, ::-1]),
    "reach 2 in size, outside [-1, 1]": with_array("action", lambda a: -2.0 * (a != 0)),
    "discounts lie outside": with_array("discount", lambda a: a + 1),
    "reward has shape (3, 1, 1)": with_array("reward", lambda a: a[..., None]),
    "lacks observation and action": lambda path, a: np.savez(path, reward=a["reward"]),
    "several episodes": lambda path, a: np.savez(path, is_first=np.ones(3), **a),
    "declares 63,504.0 GB": declare((10**9, 9, 84, 84)),
    "disagrees with its size": declare((3, 9, 6000, 6000)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_with_its_file_or_skipped(cause, refused, imported, tmp_path):
    path = save(tmp_path / "in", BUFFER)[2]
    FAULTS[cause](path, BUFFER[2])
    tracemalloc.start()
    try:
        message = refused("dataset", "import", tmp_path / "in", tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert f"{path}: " in message and cause in message
    assert os.listdir(tmp_path) == ["in"]
    report = imported("--skip_bad")
    assert f"Left out {path}: " in report and cause in report
    assert_holds(tmp_path / "out", [*EPISODES[:2], EPISODES[3]])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_under_an_extra_key_is_never_loaded(imported, tmp_path):
    trap = np.array([Trap(tmp_path / "loaded")])
    save(tmp_path / "in", [arrays | {"info": trap} for arrays in BUFFER])
    imported()
    assert_holds(tmp_path / "out", EPISODES)


def declare_in_shard(path, arrays):
    write_hdf5(path, **{k: a for k, a in arrays.items() if k != "observation"})
    with h5py.File(path, "a") as file:
        file.create_dataset("observation", (10**9, 3, 84, 84), "uint8", chunks=(1, 3, 84, 84))


def with_column(name, values):
    return lambda path, arrays: write_hdf5(path, **arrays | {name: np.array(values)})


SHARD_FAULTS = {
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-40]),
    "reward is NaN or infinite at row 9": with_column("reward", [0] * 9 + [np.nan]),
    "differ in length": with_column("reward", [0] * 9),
    "step_type is 0.5 at row 0": with_column("step_type", [0.5] * 10),
    "an episode ends at row 0": with_column("step_type", [2] * 10),
    "declares 21,168.0 GB": declare_in_shard,
}


@pytest.mark.parametrize("cause", SHARD_FAULTS)
def test_a_bad_shard_leaves_none_of_its_steps_and_joins_nothing(cause, refused, imported, tmp_path):
    files = shards((3, 13))
    path = save(tmp_path / "in", files, write_hdf5, "shard_{i}.hdf5")[1]
    SHARD_FAULTS[cause](path, files[1])
    message = refused("dataset", "import", tmp_path / "in", tmp_path / "out")
    assert f"{path}: " in message and cause in message
    assert f"Left out {path}" in imported("--skip_bad")
    head = {key: array[:3] for key, array in EPISODES[0].items()}
    tail = {key: array[2:].copy() for key, array in EPISODES[3].items()}
    tail["action"][0] = tail["reward"][0] = 0
    assert_holds(tmp_path / "out", [head, tail])


def test_mistakes_in_the_command(refused, tmp_path, monkeypatch):
    source, out = tmp_path / "in", tmp_path / "out"
    save(source, BUFFER)
    save(tmp_path / "shards", shards(), write_hdf5, "{i}.h5")
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.npz").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    before = contents(tmp_path)
    for said, arguments in {
        "does not exist": [tmp_path / "nowhere", out],
        "holds no .npz": [tmp_path / "empty", out],
        "holds a store already": [DATA / "run_v1", out],
        "not an empty folder": [source, tmp_path / "shards"],
        "lies inside": [source, source / "out"],
        "pip install h5py": [tmp_path / "shards", out, "--skip_bad"],
        "No file in": [tmp_path / "bad.npz", out, "--skip_bad"],
        "import SRC DST": [source],
        "--json does not go with import": [source, out, "--json"],
        "are for --observation=pixels": [source, out, "--image_size=32"],
        "stored as they are": [source, out, "--observation=pixels", "--image_size=32"],
    }.items():
        assert said in refused("dataset", "import", *arguments)
    assert contents(tmp_path) == before and not out.exists()


def test_a_killed_import_leaves_no_store_and_can_be_run_again(refused, drqv2, tmp_path):
    long = episodes([600, 600, 5])  # A chunk is on the disk before the third is read.
    save(tmp_path / "in", long, np.savez)
    program = """
import os, signal, sys
from drqv2.datasets import files
from drqv2.scripts import cli
read = files.read_npz
def read_or_stop(path, *how):
    assert "jax" not in sys.modules
    if "_2_" in path.name:
        os.kill(os.getpid(), signal.SIGSTOP)
    return read(path, *how)
files.read_npz = read_or_stop
cli.main(sys.argv[1:])
"""
    command = ["dataset", "import", tmp_path / "in", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-c", program, *command]) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            assert "Another command is writing" in refused(*command)
        finally:
            process.send_signal(signal.SIGKILL)
    assert list(tmp_path.rglob("chunk-*.npz")) and not list(tmp_path.rglob("store.json"))
    assert not (tmp_path / "out").exists()
    assert drqv2(*command)[0] == 0
    assert_holds(tmp_path / "out", long)
    assert json.loads(drqv2("dataset", "info", tmp_path / "out", "--json")[1])["steps"] == 1205
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]


def test_one_odd_first_file_does_not_displace_the_rest(refused, tmp_path):
    (tmp_path / "buffer").mkdir()
    for number, episode in enumerate([*episodes([2], shape=(8, 8, 3)), *episodes([2, 2])]):
        np.savez(tmp_path / f"buffer/{number}.npz", **official(episode))
    command = ["dataset", "import", tmp_path / "buffer", tmp_path / "data", "--skip_bad"]
    assert "Most files differ" in refused(*command) and not (tmp_path / "data").exists()
