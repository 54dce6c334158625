"""An import equals its source and accounts for the rest, or is refused by name."""

import contextlib
import gzip
import json
import re
import shutil
import subprocess

import h5py
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import drqv2 as package
from drqv2.datasets.exporting import episode_rows
from drqv2.replay.store.reading import Store
from tests.support import random_datasets as writers
from tests.support.episodes import episodes, stored
from tests.support.paths import DATA

VECTORS = {
    "joints": ((3,), "float32"),
    "goal": ((3,), "float64"),
    "counts": ((2,), "int16"),
    "touching": ((2,), "bool"),
    "rotation": ((2, 2), "float32"),
}
CAMERAS = {"front": ((8, 10, 3), "uint8"), "wrist": ((8, 10, 3), "uint8")}
UNUSABLE = {
    "floating": ((8, 10, 3), "float32"),
    "range_map": ((16, 16), "float32"),
    "front_depth": ((8, 10), "uint16"),
    "is_success": ((1,), "bool"),
}


def some(random, kinds, least):
    names = random.permutation(list(kinds))[: random.integers(least, len(kinds) + 1)]
    return {str(name): kinds[name] for name in names}


def random_episodes(random, kinds, count):
    def array(steps, shape, dtype):
        return random.integers(0, 2 if dtype == "bool" else 200, (steps + 1, *shape)).astype(dtype)

    return [
        {
            "seen": {name: array(steps, *kind) for name, kind in kinds.items()},
            "action": random.uniform(-1, 1, (steps, 2)).astype("f"),
            "reward": random.normal(size=steps).astype("f"),
            "ends": bool(random.integers(2)),
        }
        for steps in random.integers(2, 7, count)
    ]


def assert_equal_to(directory, source, names, lacks_last):
    """`names` are the source's, by those of the store. Returns the steps that it has."""
    with contextlib.closing(Store(directory)) as store:
        keys, total = store.manifest.source.get("keys"), 0
        layout = {
            n: [names[k] for k in keys[n]] if keys else [names[n]]
            for n in store.manifest.observation
        }
        assert sorted(key for each in layout.values() for key in each) == sorted(names.values())
        for rows, episode in zip(episode_rows(store), source, strict=True):
            steps = len(episode["action"]) - (lacks_last and not episode["ends"])
            seen = np.minimum(np.arange(steps + 1), len(episode["action"]) - lacks_last)
            for name, parts in layout.items():
                wanted = np.hstack([episode["seen"][k][seen].reshape(steps + 1, -1) for k in parts])
                np.testing.assert_array_equal(
                    store.observations(name, rows).reshape(steps + 1, -1), wanted
                )
            got = {key: store.rows.get(key, rows[1:]) for key in ("action", "reward", "discount")}
            np.testing.assert_allclose(got["action"], episode["action"][:steps], atol=1e-6)
            np.testing.assert_array_equal(got["reward"], episode["reward"][:steps])
            np.testing.assert_array_equal(
                got["discount"], ~writers.last(episode, episode["ends"])[:steps]
            )
            total += steps
        return total


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "write", writers.BY_NAME + writers.WITH_ONE_ARRAY, ids=lambda x: x.__name__
)
def test_a_random_dataset_comes_out_whole_or_is_refused_by_name(write, seed, drqv2, tmp_path):
    random, by_name = np.random.default_rng(seed), write in writers.BY_NAME
    usable = some(random, CAMERAS, 1) if seed % 2 or write is writers.dreamer_v3 else {}
    usable |= some(random, VECTORS if by_name else dict(list(VECTORS.items())[:4]), 3)
    kinds = usable | some(random, UNUSABLE, 0)
    source = random_episodes(random, kinds, 4)
    first, *others = usable
    fault = ["shuffled", "renamed", "missing"][seed // 2 % 3] if by_name else "shuffled"

    def altered(seen):
        order = [*[first] * (not by_name), *map(str, random_order)]
        seen = {key: seen[key] for key in order if (fault, key) != ("missing", first)}
        return {
            "other" if (fault, key) == ("renamed", first) else key: x for key, x in seen.items()
        }

    random_order = random.permutation(list(kinds))
    (tmp_path / "in").mkdir()
    write(tmp_path / "in/part1", source[:2])
    words = write(tmp_path / "in/part2", [x | {"seen": altered(x["seen"])} for x in source[2:]])
    status, said, error = drqv2("dataset", "import", tmp_path / "in", tmp_path / "out", *words)
    if fault != "shuffled":
        assert status == 1 and first in error and not (tmp_path / "out").exists(), said
        return
    assert status == 0, error
    names = (
        {key: key for key in usable}
        if by_name
        else {"pixels" if first in CAMERAS else "state": first}
    )
    kept = assert_equal_to(tmp_path / "out", source, names, write is writers.lerobot)
    left_out = "\n".join(line for line in said.splitlines() if line.startswith("Left out"))
    assert {
        key for key in kinds if re.search(rf" {key}[,:]", left_out)
    } == kinds.keys() - names.values()
    dropped = sum(map(int, re.findall(r"Left out (\d+) step", said)))
    assert kept + dropped == sum(len(episode["action"]) for episode in source)

    if by_name:
        keys = f"--keys={others[-1]}=new,{first}"
        assert drqv2("dataset", "import", tmp_path / "in", tmp_path / "two", *words, keys)[0] == 0
        names = {"new" if first not in CAMERAS else others[-1]: others[-1], first: first}
        assert_equal_to(tmp_path / "two", source, names, write is writers.lerobot)


@pytest.fixture
def source():
    return random_episodes(np.random.default_rng(0), {"joints": VECTORS["joints"]}, 3)


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def edit_table(folder, change):
    path = folder / "data/chunk-000/file-000.parquet"
    pq.write_table(change(pq.read_table(path)), path)


def with_num_samples(folder):
    with h5py.File(folder.with_suffix(".hdf5"), "a") as file:
        file["data/demo_1"].attrs["num_samples"] = 99


@pytest.mark.parametrize(
    ("write", "damage", "said"),
    [
        (writers.robomimic, with_num_samples, "its `num_samples` says 99"),
        (
            writers.minari_hdf5,
            lambda x: edit_json(x / "data/metadata.json", lambda m: m | {"total_steps": 99}),
            "says 99",
        ),
        (
            writers.lerobot,
            lambda x: edit_json(x / "meta/info.json", lambda m: m | {"total_frames": 99}),
            "states 3 and 99",
        ),
        (
            writers.lerobot,
            lambda x: edit_table(x, lambda t: t.take([0, *range(2, len(t))])),
            "row 1 is not 1/30 s",
        ),
        (
            writers.lerobot,
            lambda x: edit_table(x, lambda t: t.take([*range(1, len(t)), 0])),
            "more than one place",
        ),
        (
            writers.rlds,
            lambda x: edit_json(
                x / "dataset_info.json",
                lambda _: {"splits": [{"name": "train", "shardLengths": ["4"]}]},
            ),
            "says 4",
        ),
    ],
)
def test_a_source_that_disagrees_with_its_own_totals_or_clocks(
    write, damage, said, source, refused, tmp_path
):
    (tmp_path / "in").mkdir()
    words = write(tmp_path / "in/one", source)
    damage(tmp_path / "in/one")
    assert said in refused("dataset", "import", tmp_path / "in", tmp_path / "out", *words)


POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n".encode()
)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.hdf5", POINTER, "git lfs pull"),
        ("a.npz", POINTER, "git lfs pull"),
        ("a.hdf5", gzip.compress(b"any"), "unpacked first"),
        ("a.npz.gz", gzip.compress(b"any"), "unpacked first"),
        ("a.npz", b"step,action\n1,0.5\n", "plain text"),
        ("a.npz", b"\x93NUMPY\x01\x00", "a single array"),
    ],
)
def test_a_sound_file_of_another_kind_is_called_by_its_name(name, content, said, refused, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes(content)
    for source in (tmp_path / "in", tmp_path / "in" / name):
        message = refused("dataset", "import", source, tmp_path / "out")
        assert said in message and "damaged" not in message


@pytest.mark.parametrize("files", ["*.parquet", "*.mp4"])
def test_a_clone_without_git_lfs_is_called_that(files, refused, tmp_path):
    for path in shutil.copytree(DATA / "formats/lerobot_v2", tmp_path / "in").rglob(files):
        path.write_bytes(POINTER)
    words = "--action_bounds=50,150", "--done=ignore"
    assert "Git LFS" in refused("dataset", "import", tmp_path / "in", tmp_path / "out", *words)


@pytest.mark.parametrize("names", [["data/a/x"], ["observations", "actions/a", "terminals"]])
def test_an_unknown_layout_is_not_called_damaged(names, refused, tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for name in names:
            file[name] = np.zeros((4, 1))
    message = refused("dataset", "import", tmp_path / "a.hdf5", tmp_path / "out")
    assert "read" in message and "damaged" not in message


def with_a_video(folder, lengths, spans, shades, times, facts):
    """Ten rows a second, and frames of one shade each. `times` is in ffmpeg's terms."""
    for name in ("data/chunk-000", "meta/episodes/chunk-000", "videos"):
        (folder / name).mkdir(parents=True)
    index = np.concatenate([np.arange(length) for length in lengths])
    rows = {"episode_index": np.cumsum(index == 0) - 1, "timestamp": np.float32(index / 10)}
    rows |= dict.fromkeys(["action", "observation.state"], np.zeros(len(index), "f"))
    pq.write_table(pa.table(rows), folder / "data/chunk-000/file-000.parquet")
    features = {name: {"dtype": "float32", "shape": [1]} for name in rows}
    features["top"] = {"dtype": "video", "shape": [16, 16, 3], "info": facts}
    info = {"codebase_version": "v3.0", "fps": 10, "chunks_size": 9, "features": features}
    info |= {
        "total_episodes": len(lengths),
        "total_frames": len(index),
        "video_path": "videos/a.mp4",
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    names = [
        f"videos/top/{x}" for x in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
    ]
    places = [
        {"episode_index": n, **dict(zip(names, (0, 0, *span), strict=True))}
        for n, span in enumerate(spans)
    ]
    pq.write_table(
        pa.Table.from_pylist(places), folder / "meta/episodes/chunk-000/file-000.parquet"
    )
    reading = "-v error -f rawvideo -pix_fmt gray -s 16x16 -r 20 -i - -fps_mode passthrough"
    writing = f"-vf setpts=round({times}/TB) -c:v libx264rgb -crf 0 {folder}/videos/a.mp4"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *reading.split(), *writing.split()]
    subprocess.run(command, input=np.repeat(np.uint8(shades), 256).tobytes(), check=True)
    return "dataset", "import", folder, folder.with_name("out"), "--action_bounds=-1,1"


@pytest.mark.parametrize(
    ("lengths", "spans", "times", "right"),
    [
        ([3, 3], [(0.0, 0.3), (0.4, 0.7)], "(N+floor(N/3))/10", [[0, 10, 20], [30, 40, 50]]),
        ([4], [(0.0, 0.4)], "N/20", [[0, 20, 40, 60]]),
        ([5, 3], [(0.0, 0.3), (0.3, 0.6)], "N/10", None),
        ([4], [(0.0, 0.4)], "N/5", None),
    ],
)
def test_a_lerobot_row_gets_the_picture_of_its_time(lengths, spans, times, right, drqv2, tmp_path):
    status, _, said = drqv2(
        *with_a_video(tmp_path / "in", lengths, spans, range(0, 90, 10), times, {})
    )
    if right is None:
        assert status == 1 and "has no frame for row" in said
        return
    with contextlib.closing(Store(tmp_path / "out")) as store:
        assert [
            store.observations("top", x)[:, 0, 0, 0].tolist() for x in episode_rows(store)
        ] == right


@pytest.mark.parametrize("flag", ["is_depth_map", "video.is_depth_map"])
def test_a_lerobot_depth_video_is_left_out(flag, drqv2, tmp_path):
    said = drqv2(
        *with_a_video(tmp_path / "in", [3], [(0.0, 0.3)], [0, 1, 2], "N/10", {flag: True})
    )[1]
    assert "Left out top: it is a depth map" in said
    assert list(package.StoreReader(tmp_path / "out").spec.observation) == ["state"]


def test_a_long_minari_episode_in_arrow_is_whole(drqv2, tmp_path):
    [episode] = random_episodes(np.random.default_rng(0), {"joints": ((1,), "float32")}, 1)
    long = {"seen": {"x": np.zeros((33_001, 1), "f")}, "action": np.zeros((33_000, 1), "f")}
    writers.minari_hdf5(tmp_path / "in", [episode | long | {"reward": np.ones(33_000)}], "arrow")
    assert (
        "1 episodes, 33000 steps"
        in drqv2("dataset", "import", tmp_path / "in", tmp_path / "out")[1]
    )


def test_an_episode_does_not_go_on_across_a_missing_shard(drqv2, tmp_path):
    [episode] = episodes([8], shape=(2,))
    episode |= {
        "observation": np.float32(episode["observation"]),
        "step_type": np.array([0] + [1] * 8),
    }
    (tmp_path / "in").mkdir()
    for number in (0, 2):
        with h5py.File(tmp_path / f"in/shard_{number}_reward_{9 - number}.hdf5", "w") as file:
            for name, array in episode.items():
                file[name] = array[3 * number :][:3]
    assert "Left out 1 step" in drqv2("dataset", "import", tmp_path / "in", tmp_path / "out")[1]
    found = [each["observation"].tolist() for each in stored(tmp_path / "out", "state")]
    assert found == [episode["observation"][rows].tolist() for rows in (slice(3), slice(6, 9))]


def test_grey_frames_that_never_move_come_back_grey(drqv2, tmp_path):
    [episode] = episodes([3], shape=(12, 12, 1))
    package.write_dataset(tmp_path / "a", [episode | {"observation": 0 * episode["observation"]}])
    drqv2("dataset", "export", tmp_path / "a", tmp_path / "b")
    drqv2("dataset", "import", tmp_path / "b", tmp_path / "c")
    assert stored(tmp_path / "c")[0]["observation"].shape == (4, 12, 12, 1)
