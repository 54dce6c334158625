"""Out to DrQ-v2's files, from imports, from arrays and from a run's replay."""

import contextlib
import dataclasses
import os

import numpy as np
import pytest

from drqv2 import StoreReader, UserError, write_dataset
from drqv2.datasets import exporting
from drqv2.replay.store.inspection import drop_chunk
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from tests.support.episodes import assert_holds, assert_same, episodes, official
from tests.support.paths import DATA
from tests.support.runs import contents
from tests.support.stores import EMPTY, Model

REFERENCE = DATA / "episodes"


def loaded(folder):
    """In the official loader's order, and with the names that it parses."""
    files = []
    for number, path in enumerate(sorted(folder.iterdir())):
        with np.load(path) as file:
            files.append(dict(file))
        files[-1].pop("channels", None)  # Only grey frames have it.
        _, index, steps = path.stem.split("_")
        assert (int(index), int(steps)) == (number, len(files[-1]["reward"]) - 1)
    return files


def test_the_official_codes_episodes_come_back_equal(drqv2, tmp_path):
    assert drqv2("dataset", "import", REFERENCE, tmp_path / "store")[0] == 0
    assert drqv2("dataset", "verify", tmp_path / "store")[0] == 0
    _, out, _ = drqv2("dataset", "export", tmp_path / "store", tmp_path / "out", "--format=drqv2")
    assert "2 episodes, 19 steps" in out
    assert_same(loaded(tmp_path / "out"), loaded(REFERENCE))


@pytest.mark.parametrize("seed", range(12))
def test_any_episodes_survive_writing_export_and_import(seed, drqv2, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_ROWS_AT_A_TIME", 4)
    random = np.random.default_rng(seed)
    lengths = random.integers(1, 12, random.integers(1, 14))
    shape = (*random.integers(10, 20, 2), random.choice([1, 3]))
    given = episodes(lengths, shape, random.integers(1, 5), seed)
    if states := seed % 3 == 0:
        given = [e | {"observation": np.float32(e["observation"][:, 0, :, 0] / 7)} for e in given]
    write_dataset(tmp_path / "written", iter(given))
    assert drqv2("dataset", "export", tmp_path / "written", tmp_path / "files")[0] == 0
    assert drqv2("dataset", "import", tmp_path / "files", tmp_path / "again")[0] == 0
    assert_holds(tmp_path / "again", given, "state" if states else "pixels")
    assert Manifest.read(tmp_path / "again") == Manifest.read(tmp_path / "written")


@pytest.mark.parametrize("loss", ["none", "evicted", "dropped"])
def test_a_runs_streams_come_out_as_episodes(loss, drqv2, tmp_path):
    """Each step's action is its number in the model."""
    manifest = dataclasses.replace(EMPTY, observation={"pixels": EMPTY.observation["pixels"]})
    model = Model(seed=1)
    with contextlib.closing(StoreWriter(tmp_path / "replay", manifest)) as store:
        for number in range(90):
            model.advance(store, number % 3)
            if number % 30 == 29:
                store.commit()
        store.evict(31 if loss == "evicted" else 0)
        chunks = store.commit().chunks
    if loss == "dropped":
        drop_chunk(tmp_path / "replay" / chunks[1].file_name)
    gone = {"none": range(0), "evicted": range(30), "dropped": range(30, 60)}[loss]
    before = contents(tmp_path / "replay")
    status, _, err = drqv2("dataset", "export", tmp_path, tmp_path / "out")
    assert status == 0 and "have under 3 steps" in err
    numbers = []
    for file in loaded(tmp_path / "out"):
        episode, index = model.steps[int(file["action"][1, 0])]
        stop = index + len(file["action"]) - 1
        action, reward, discount = np.float32([(0, 0, 1), *episode.steps[index:stop]]).T
        frames = np.array([seen["pixels"] for seen in episode.observations[index : stop + 1]])
        wanted = {"observation": frames, "action": action[:, None]}
        assert_same([file], [official(wanted | {"reward": reward, "discount": discount})])
        numbers += action[1:].tolist()
    # Only a step whose observation before it is gone cannot be written.
    kept = [
        number
        for number, (episode, index) in enumerate(model.steps)
        if number not in gone and not (index and episode.steps[index - 1][0] in gone)
    ]
    assert sorted(numbers) == kept
    assert contents(tmp_path / "replay") == before


def test_arrays_may_be_lists_reused_buffers_and_several_observations(refused, tmp_path):
    def played():
        joints = np.zeros((2, 1))
        for number in (1, 2):
            joints[:] = number
            observation = {"wrist": np.full((2, 8, 8, 3), number, np.uint8), "joints": joints}
            yield {"observation": observation, "action": [0, number / 2], "reward": [0, number]}

    write_dataset(tmp_path / "data", played(), task="my_robot:make", action_repeat=4)
    reader = StoreReader(tmp_path / "data", frame_stack=1)
    (batch,) = reader.in_order()
    t = batch.n_step_transition(0.5)
    wrist, joints = t.next_observation["wrist"][:, 0, 0, 0], t.next_observation["joints"]
    found = np.column_stack([wrist, joints, t.action, t.reward, t.discount])
    assert found.tolist() == [[1, 1, 0.5, 1, 0.5], [2, 2, 1, 2, 0.5]]
    assert Manifest.read(tmp_path / "data").source == {"task": "my_robot:make", "action_repeat": 4}
    assert "has wrist, joints" in refused("dataset", "export", tmp_path / "data", tmp_path / "out")


def test_mistakes_in_arrays_name_the_episode_and_leave_nothing(tmp_path):
    (good,) = episodes([2])
    for said, given in {
        "Episode 1: its arrays differ in length": [good, good | {"action": good["action"][1:]}],
        "Episode 1: it holds pixels 12x12x3, action 1": [good, good | {"action": [0, 0, 0]}],
        "Episode 0: it lacks reward": [{"observation": [], "action": []}],
        "reward holds object": [good | {"reward": [None, 0, 0]}],
        "rows of action differ": [good | {"action": [0, [0, 0], [0, 0]]}],
        "observation action": [good | {"observation": {"action": [[0]]}}],
        "done is not read": [
            {"observation": [0, 0], "action": [0, 0], "reward": [0, 0], "done": 1}
        ],
        "terminates at row 1": [good | {"is_terminal": [0, 1, 0]}],
        "not all text": [good | {"observation": {"a": [0, 0, 0], 1: [0, 0, 0]}}],
        "Give a list of dicts": good,
        "no episode with a step": episodes([0]),
    }.items():
        with pytest.raises(UserError, match=said):
            write_dataset(tmp_path / "data", given)
    assert os.listdir(tmp_path) == []
