"""A state's parts are matched by name between files, datasets, policies and tasks."""

import json

import h5py
import numpy as np
import pytest

import drqv2 as package
from drqv2.matching import Layout, MisfitError, match
from drqv2.scripts import cli
from drqv2.specs import ArraySpec
from tests.support.runs import TINY_STATES, flags, scores, train_on_states
from tests.support.small_tasks import Point

POINT = "tests.support.small_tasks:Point"
CLONING = {"agent": "bc", "updates": 400, "agent.hidden_size": 32, "agent.batch_size": 32}
CLONING |= {"agent.learning_rate": 3e-3}
NEARLY_PERFECT = -0.3  # With its parts swapped, the clone scores about -2.


def layout(parts):
    return Layout({"state": ArraySpec((sum(parts.values()),), "float32")}, parts)


@pytest.mark.parametrize("seed", range(30))
def test_any_order_is_undone_and_any_other_name_or_size_is_refused(seed):
    random = np.random.default_rng(seed)
    parts = {
        f"p{i}": random.normal(size=random.integers(1, 4)) for i in range(random.integers(2, 6))
    }
    given, wanted = ({k: len(parts[k]) for k in random.permutation(list(parts))} for _ in "ab")
    unsized = layout(given)._replace(parts=dict.fromkeys(given, 0))
    state, right = (np.concatenate([parts[key] for key in order]) for order in (given, wanted))
    for side in (layout(given), unsized):
        change = match(side, layout(wanted))
        np.testing.assert_array_equal(state[change.numbers] if change else state, right)
    renamed = {key.replace("p0", "other"): size for key, size in wanted.items()}
    resized = wanted | {"p0": wanted["p0"] + 1, "p1": wanted["p1"] - 1 or 9}
    for wrong in (renamed, resized):
        with pytest.raises(MisfitError, match="p0"):
            match(layout(given), layout(wrong))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """An expert's, in the other order than the task's."""
    folder = tmp_path_factory.mktemp("parts")
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number, place in enumerate(np.linspace(-0.8, 0.8, 40)):
            rows = np.full((6, 1), place, "f")
            arrays = {"actions": rows, "rewards": rows[:, 0] * 0, "obs/goal": rows}
            for name, array in (arrays | {"obs/hand": np.full((6, 2), 0.3)}).items():
                file[f"data/demo_{number}/{name}"] = array
    for name, keys in {"goal": "goal,hand", "object": "goal=object,hand"}.items():
        words = str(folder / "demos.hdf5"), str(folder / name), f"--keys={keys}"
        assert cli.main(["dataset", "import", *words, "--action_repeat=1"]) == 0
    return folder


@pytest.fixture(scope="module")
def clone(data):
    return train_on_states(data / "clone", "", CLONING | {"dataset": data / "goal"})


@pytest.mark.parametrize(("name", "in_task"), [("goal", "goal"), ("object", "object-state")])
def test_a_dataset_is_put_in_its_tasks_order(name, in_task, data, tmp_path):
    changes = CLONING | {"dataset": data / name, "env.arguments.goal": in_task}
    assert scores(train_on_states(tmp_path, POINT, changes))[-1] > NEARLY_PERFECT


def test_a_stored_run_that_learned_the_wrong_order_is_not_continued(data, refused, tmp_path):
    train_on_states(tmp_path, POINT, CLONING | {"dataset": data / "goal", "updates": 2})
    config = json.loads((tmp_path / "config.json").read_text())
    del config["env"]["state_order"]  # As format version 1 stored it.
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "in another order" in refused("train", f"--run_dir={tmp_path}", "--updates=4")


def test_a_dataset_with_other_names_is_refused(data, refused, tmp_path):
    settings = TINY_STATES | {"task": POINT, "demos": data / "object", "run_dir": tmp_path / "a"}
    said = refused("train", *flags(settings))
    assert "(object 1, hand 2), where state 3 (hand 2, goal 1)" in said and "--keys" in said
    assert not (tmp_path / "a").exists()


def test_a_task_is_put_in_its_policys_order(clone, drqv2, refused, tmp_path):
    words = "evaluate", f"--run_dir={clone}", f"--task={POINT}", "--episodes=4"
    one, other = (
        json.loads(drqv2(*words, f"--env.arguments.order={order}", "--json")[1])["mean_return"]
        for order in ("hand,goal", "goal,hand")
    )
    assert one == other > NEARLY_PERFECT
    seen, _ = Point().reset(seed=0)
    assert package.load_policy(clone)(seen) == pytest.approx(seen["goal"], abs=0.1)
    assert "(hand 2, aim 1)" in refused(*words, "--env.arguments.goal=aim")


def test_fine_tuning_and_its_demonstrations_take_the_policys_order(clone, data, tmp_path):
    changes = {name: x for name, x in CLONING.items() if name != "updates"}
    run = train_on_states(
        tmp_path / "a", POINT, changes | {"init_from": clone, "demos": data / "goal"}
    )
    assert scores(run)[0] > NEARLY_PERFECT
    assert package.make_config({"run_dir": run}).env.state_order == "goal,hand"


def test_a_runs_own_replay_and_its_tests_are_matched_too(clone, drqv2, tmp_path):
    words = f"--run_dir={clone}", f"--task={POINT}", "--episodes=40", f"--record={tmp_path}/data"
    assert drqv2("evaluate", *words)[0] == 0
    changes = CLONING | {"dataset": tmp_path / "data", "eval_tasks": "env.arguments.steps=10"}
    assert scores(train_on_states(tmp_path / "a", POINT, changes))[-1] > 2 * NEARLY_PERFECT


def test_a_run_whose_task_has_changed_its_order_does_not_go_on(refused, tmp_path, monkeypatch):
    run = train_on_states(tmp_path / "a", POINT, {"frames": 40})
    monkeypatch.setattr(Point.__init__, "__defaults__", ("goal,hand", 5, "goal", ""))
    assert "in another order" in refused("train", f"--run_dir={run}", "--frames=80")


def test_a_users_own_arrays_are_matched_by_name(tmp_path):
    def episodes():
        for number, place in enumerate(np.linspace(-0.8, 0.8, 40)):
            rows = np.full((6, 1), place)
            seen = [("goal", rows), ("hand", np.full((6, 2), 0.3))][:: -1 if number % 2 else 1]
            yield {"observation": dict(seen), "action": rows, "reward": np.zeros(6)}

    package.write_dataset(tmp_path / "data", episodes(), action_repeat=1, action_leads=True)
    run = train_on_states(tmp_path / "a", POINT, CLONING | {"dataset": tmp_path / "data"})
    assert scores(run)[-1] > NEARLY_PERFECT
