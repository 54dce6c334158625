"""Data whose alignment, scale or terminations could be mistaken is read rightly, or refused."""

import contextlib
import zipfile

import h5py
import numpy as np
import pytest

import drqv2 as package
from tests.datasets.test_import import BUFFER, EPISODES, dreamer, save, shards, write_hdf5
from tests.support.episodes import assert_holds, episodes, stored
from tests.support.runs import flags


def taken_from(arrays):
    return arrays | {"action": np.roll(arrays["action"], -1, axis=0)}


def test_dreamer_v3s_chunks_are_chained_and_their_actions_moved_and_clipped(drqv2, tmp_path):
    streams = [episodes([5, 2, 7], seed=seed) for seed in (1, 2)]
    (tmp_path / "in").mkdir()
    for number, stream in enumerate(streams):
        rows = [taken_from(dreamer(episode)) for episode in stream]
        rows = {key: np.concatenate([each[key] for each in rows]) for key in rows[0]}
        rows["action"] = 1.5 * rows["action"]
        for episode in stream:
            episode["action"] = np.clip(1.5 * episode["action"], -1, 1)
        for index, (start, stop) in enumerate([(0, 4), (4, 5), (4, 6), (6, 12), (12, 17)]):
            links = f"s{number}r{start}-s{number}r{stop}"
            name = f"20240101T0000{index}{number}F123-{links}-{stop - start}"
            np.savez(
                tmp_path / f"in/{name}.npz", **{k: v[start : stop + 2] for k, v in rows.items()}
            )
    status, _, err = drqv2("dataset", "import", tmp_path / "in", tmp_path / "out")
    assert (status, err) == (0, "")
    assert_holds(tmp_path / "out", streams[0] + streams[1])


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_an_action_in_a_resets_row_needs_the_users_word(kind, drqv2, refused, tmp_path):
    files, write = (BUFFER, np.savez) if kind == "npz" else (shards(cuts=()), write_hdf5)
    save(tmp_path / "shifted", [taken_from(f) for f in files], write, f"{{i}}.{kind}")
    assert "--action_leads" in refused("dataset", "import", tmp_path / "shifted", tmp_path / "out")
    junk = [f | {"action": np.where(f["action"] == 0, 0.5, f["action"])} for f in files]
    save(tmp_path / "junk", junk, write, f"{{i}}.{kind}")
    assert drqv2("dataset", "import", tmp_path / "junk", tmp_path / "out", "--action_leads")[0] == 0
    assert_holds(tmp_path / "out", EPISODES)


def test_arrays_whose_first_row_has_an_action_are_refused(tmp_path):
    full = [EPISODES[0] | {"action": np.full((6, 2), 0.5)}] * 2
    for episodes_given in ([taken_from(EPISODES[0])], full):
        with pytest.raises(package.UserError, match="Put a row of zeros first"):
            package.write_dataset(tmp_path / "out", episodes_given)
    package.write_dataset(tmp_path / "out", full, action_leads=True)
    assert len(package.StoreReader(tmp_path / "out")) == 10


@pytest.mark.parametrize("name", ["Done", "terminations", "next.done", "next/terminated", "masks"])
def test_terminations_under_another_name_are_not_dropped(name, tmp_path):
    episode = {k: v for k, v in EPISODES[0].items() if k != "discount"} | {name: np.zeros(6)}
    with pytest.raises(package.UserError, match=f"since {name} is not read"):
        package.write_dataset(tmp_path / "out", [episode])


def test_a_termination_must_agree_with_the_discount(refused, tmp_path):
    save(tmp_path / "in", [BUFFER[0] | {"terminated": np.arange(6) == 5}])
    assert "terminated is set at row 5" in refused(
        "dataset", "import", tmp_path / "in", tmp_path / "a"
    )


@pytest.mark.slow
def test_actions_in_their_own_range_are_scaled_or_warned_of(drqv2, tmp_path):
    task, raw = "tests.support.awkward_tasks:Throttle", {"action": np.full((6, 1), 0.25)}
    episode = {"observation": np.zeros((6, 2)), "reward": np.zeros(6)} | raw
    settings = {"task": task, "agent": "bc", "preset": "quick", "updates": 1, "eval_episodes": 0}
    for name, bounds, kept in (("a", None, 0.25), ("b", (0, [1]), -0.5), ("c", (-1, 1), 0.25)):
        package.write_dataset(
            tmp_path / name, [episode], task=task, action_bounds=bounds, action_leads=True
        )
        assert (stored(tmp_path / name, "state")[0]["action"][1:] == kept).all()
        places = {"dataset": tmp_path / name, "run_dir": tmp_path / f"run_{name}"}
        status, _, err = drqv2("train", *flags(settings | places))
        assert status == 0 and ("within the task's own bounds" in err) == (bounds is None)

    save(tmp_path / "in", [f | {"action": 2 * f["action"]} for f in BUFFER])
    drqv2("dataset", "import", tmp_path / "in", tmp_path / "out", "--action_bounds=-2,2")
    for found, expected in zip(stored(tmp_path / "out"), EPISODES, strict=True):
        np.testing.assert_allclose(found["action"], expected["action"], atol=1e-6)


def test_a_buffer_refuses_the_environments_own_actions(tmp_path):
    settings = {
        "task": "tests.support.awkward_tasks:Throttle",
        "agent": "sac",
        "env.arguments.high": 100,
    }
    with contextlib.closing(package.environment_of(package.make_config(settings))) as env:
        spec, seen = env.spec, env.reset().observation
    with package.ReplayBuffer(tmp_path, spec, batch_size=1) as buffer:
        buffer.add_reset(seen)
        with pytest.raises(package.UserError, match="unscale_action"):
            buffer.add_step([25.0], 0, seen)
        buffer.add_step(spec.unscale_action([25.0]), 0, seen)
    assert package.StoreReader(tmp_path, batch_size=1).sample(0).action.item() == -0.5


def test_several_rewards_in_a_row_need_a_choice_unless_they_agree(drqv2, refused, tmp_path):
    save(tmp_path / "same", [f | {"reward": f["reward"] * np.ones(4, "f")} for f in BUFFER])
    save(
        tmp_path / "four", [f | {"reward": f["reward"] * np.float32([0, 2, 1, 0])} for f in BUFFER]
    )
    command = "dataset", "import", tmp_path / "four", tmp_path / "b"
    assert "--reward_column, from 0 to 3" in refused(*command, "--skip_bad")
    drqv2(*command, "--reward_column=2")
    drqv2("dataset", "import", tmp_path / "same", tmp_path / "a")
    assert_holds(tmp_path / "a", EPISODES)
    assert_holds(tmp_path / "b", EPISODES)


def test_flags_with_one_row_more_are_cut(drqv2, refused, tmp_path):
    going_on, ending = episodes([4, 4])
    for name, episode in (("a", going_on), ("b", ending)):
        arrays = {k: v if k.startswith("is_") else v[:-1] for k, v in dreamer(episode).items()}
        save(tmp_path / name, [arrays])
    drqv2("dataset", "import", tmp_path / "a", tmp_path / "out")
    assert_holds(tmp_path / "out", [{key: array[:-1] for key, array in going_on.items()}])
    assert "terminates in a row" in refused("dataset", "import", tmp_path / "b", tmp_path / "c")


def test_each_chunk_of_a_shard_is_read_once(drqv2, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    with h5py.File(tmp_path / "in/0.hdf5", "w") as file:
        for name, array in shards(cuts=())[0].items():
            file.create_dataset(name, data=array, chunks=(7, *[1] * (array.ndim - 1)))
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda s, k: reads.append((s.name, k)) or read(s, k)
    )
    monkeypatch.setattr("drqv2.datasets.hdf5._SLICE_BYTES", 1000)
    drqv2("dataset", "import", tmp_path / "in", tmp_path / "out")
    assert [key.start for name, key in reads if name == "/observation"] == [0, 7, 14]
    assert len(reads) == 3 + 4
    assert_holds(tmp_path / "out", EPISODES)


@pytest.mark.parametrize(
    ("file", "arrays", "name"),
    [
        ("pusht.zarr.zip", [], "Zarr"),
        ("data/main_data.hdf5", ["episode_0/actions"], "Minari"),
        ("data/chunk-000/file-000.parquet", [], "LeRobot"),
        ("a-train.tfrecord-00000-of-00001", [], "RLDS"),
        ("chunk_0.pt", [], "TD-MPC2"),
    ],
)
def test_a_format_that_is_not_read_is_named(file, arrays, name, refused, tmp_path):
    (path := tmp_path / "in" / file).parent.mkdir(parents=True)
    if arrays:
        (write_hdf5 if file.endswith("5") else np.savez)(path, **dict.fromkeys(arrays, np.zeros(9)))
    else:
        zipfile.ZipFile(path, "w").close()
    for source in (path, tmp_path / "in"):
        message = refused("dataset", "import", source, tmp_path / "out")
        assert name in message and "is not read" in message


def test_the_collectors_rewards_are_not_taken_for_another_tasks(drqv2, refused, tmp_path):
    (episode,) = episodes([5], shape=(5,), actions=1)
    save(tmp_path / "in", [episode | {"physics": np.zeros((6, 4))}])
    assert (
        "own rewards are kept" in drqv2("dataset", "import", tmp_path / "in", tmp_path / "data")[2]
    )
    settings = {"task": "cartpole_swingup", "agent": "iql", "preset": "quick", "updates": 1}
    settings |= {"eval_episodes": 0, "dataset": tmp_path / "data", "run_dir": tmp_path / "run"}
    assert "for how many frames each action was held" in refused("train", *flags(settings))
    said = refused("train", *flags(settings), "--env.action_repeat=1")
    assert "rewards of the task that collected it" in said and not (tmp_path / "run").exists()
