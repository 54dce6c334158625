"""Training on a dataset. The online tiny run's replay serves as one."""

import dataclasses
import json
import shutil
import subprocess

import numpy as np
import pytest

import drqv2 as package
from drqv2.config.schema import ReplayConfig
from drqv2.replay.fixed import FixedReplay, StorePart
from drqv2.replay.store.manifest import Manifest
from drqv2.sampling.draws import Draws
from drqv2.specs import BatchSpec, Spec
from tests.support import runs, stores
from tests.support.runs import DRQV2, TINY, contents, flags, frames_of, signal_at, table

OFFLINE = {
    "updates": 30,
    "eval_every": 20,
    "log_every": 10,
    "checkpoint_every": 10,
    "eval_episodes": 2,
    "video_size": 0,
    "agent.noise_steps": 90,
    **{name: value for name, value in TINY.items() if name.startswith("agent.")},
}


def command(dataset, folder, **changes):
    return ["train", *flags(OFFLINE | {"dataset": dataset, "run_dir": folder} | changes)]


def with_source(tiny_run, folder, source):
    shutil.copytree(tiny_run / "replay", folder)
    dataclasses.replace(Manifest.read(folder), source=source).write(folder)
    return folder


@pytest.fixture(scope="module")
def offline_run(tiny_run, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("offline"), contents(tiny_run)
    package.train(package.make_config(OFFLINE | {"dataset": tiny_run, "run_dir": folder}))
    assert contents(tiny_run) == before
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("device_steps", [0, 100])
def test_batches_are_the_stores_windows_and_depend_on_their_number_alone(device_steps, tmp_path):
    store, model = stores.filled(tmp_path, 100, streams=3, commit_every=30)
    store.close()
    draws = Draws.of_one(BatchSpec(4000, 3))
    arguments = ([StorePart(tmp_path, store.manifest)], Spec(stores.OBSERVATION, 1, 3), draws)
    replay = FixedReplay(*arguments, ReplayConfig(), seed=1, device_steps=device_steps)
    actions = [np.asarray(replay.take(count)["batch"].batch.action) for count in (1, 3, 3)]
    moments = replay.moments()
    replay.close()
    later = FixedReplay(*arguments, ReplayConfig(), seed=1, first=6)
    batch = later.take(1)["batch"].batch
    later.close()
    np.testing.assert_array_equal(batch.action[0], actions[2][2])
    assert not np.array_equal(actions[2][1], actions[2][2])
    host = type(batch)(
        {name: np.asarray(frames[0, :600]) for name, frames in batch.frames.items()},
        *(np.asarray(array[0, :600]) for array in batch[1:]),
    )
    drawn = set(model.check(host, 3, 100, 100))
    assert len(drawn) >= 90
    episodes = {id(episode): episode for episode, _ in model.steps}.values()
    states = [each["state"] for episode in episodes for each in episode.observations]
    assert list(moments) == ["state"]
    np.testing.assert_allclose(moments["state"], (np.mean(states, 0), np.std(states, 0)), atol=1e-5)


@pytest.mark.slow
def test_the_dataset_decides_the_task_and_the_logs_count_updates(offline_run):
    config = json.loads((offline_run / "config.json").read_text())
    assert (config["task"], config["observation"]) == ("counting", "pixels")
    assert (config["env"]["action_repeat"], config["env"]["image_size"]) == (2, 16)
    rows = table(offline_run, "eval")
    assert [(r["frame"], r["updates"], r["episode"]) for r in rows] == [
        (count, count, "0") for count in ("0", "20", "30")
    ]
    metrics = table(offline_run, "metrics")
    assert [row["updates"] for row in metrics] == ["10", "20", "30"]
    assert "fps" not in metrics[0] and float(metrics[0]["updates_per_second"]) > 0
    assert frames_of(offline_run, "state") == [20, 30] and not (offline_run / "replay").exists()


@pytest.mark.full
def test_schedules_follow_each_update_and_groups_end_where_evaluations_fall(
    drqv2, tiny_run, tmp_path
):
    assert drqv2(*command(tiny_run, tmp_path, updates_per_dispatch=8))[0] == 0
    assert [row["frame"] for row in table(tmp_path, "eval")] == ["0", "20", "30"]
    noise = [float(row["noise_scale"]) for row in table(tmp_path, "metrics")]
    assert noise == pytest.approx([1 - 0.01 * middle for middle in (4.5, 14.5, 24.5)])


@pytest.mark.slow
def test_a_stopped_run_continues_exactly_on_data_that_has_moved_and_grown(
    drqv2, offline_run, tiny_run, tmp_path, monkeypatch
):
    data, folder = shutil.copytree(tiny_run, tmp_path / "data"), tmp_path / "run"
    with monkeypatch.context() as patch:
        signal_at(patch, 13)
        status, _, err = drqv2(*command(data, folder))
    assert status == 75 and "stopped the run at update 13" in err
    data = data.rename(tmp_path / "moved")
    assert "There is no folder" in drqv2("train", f"--run_dir={folder}")[2]
    assert drqv2("train", f"--run_dir={data}", "--frames=404")[0] == 0
    again = ["--replay.location=device", f"--dataset={data}", f"--run_dir={folder}"]
    status, _, err = drqv2("train", *again)
    assert status == 0 and "Continuing from update 13" in err and "on the device" in err
    runs.assert_same_run(folder, offline_run)


@pytest.mark.full
def test_a_killed_run_continues_exactly(drqv2, tiny_run, tmp_path):
    killed, whole = (command(tiny_run, tmp_path / name, updates=400) for name in ("a", "b"))
    with subprocess.Popen([*DRQV2, *killed]) as process:
        runs.wait_for_checkpoint(process, tmp_path / "a", 20)
        process.kill()
    assert frames_of(tmp_path / "a", "state")[-1] < 400
    assert drqv2(*killed)[0] == drqv2(*whole)[0] == 0
    runs.assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_run_keeps_its_data_and_its_kind(refused, offline_run, tiny_run, tmp_path):
    other = runs.train(tmp_path / "other", {"seed": 2, "frames": 60})
    folder = shutil.copytree(offline_run, tmp_path / "run")
    before = contents(folder)
    message = refused("train", f"--run_dir={folder}", f"--dataset={other}")
    assert "does not hold the steps that this run began on" in message
    assert "cannot change dataset" in refused("train", f"--run_dir={folder}", "--dataset=")
    assert "cannot change demos" in refused("train", f"--run_dir={folder}", f"--demos={other}")
    assert "cannot change dataset" in refused("train", f"--run_dir={other}", f"--dataset={other}")
    assert contents(folder) == before


@pytest.mark.slow
def test_with_no_task_it_trains_and_its_policy_can_be_used(drqv2, refused, tiny_run, tmp_path):
    data, folder = with_source(tiny_run, tmp_path / "data", {}), tmp_path / "run"
    status, _, err = drqv2(*command(data, folder))
    assert status == 0 and "makes no evaluations" in err and not table(folder, "eval")
    assert "records no action repeat" in err
    action = package.load_policy(folder)(np.zeros((16, 16, 3), np.uint8))
    assert action.shape == (2,) and np.abs(action).max() <= 1
    assert "Name one with --task" in refused("evaluate", f"--run_dir={folder}")
    evaluate = ["evaluate", f"--run_dir={folder}", "--task=counting", "--env.action_repeat=2"]
    status, _, err = drqv2(*evaluate, f"--record={tmp_path / 'played'}")
    assert status == 0 and "Warning" not in err
    assert Manifest.read(tmp_path / "played").source["action_repeat"] == 2
    assert "which is only read" in refused(*command(data, data / "replay"))


@pytest.mark.slow
def test_a_given_task_is_evaluated_on_and_a_guessed_repeat_is_said(drqv2, tiny_run, tmp_path):
    data = with_source(tiny_run, tmp_path / "data", {"task": "cheetah_run"})
    status, _, err = drqv2(*command(data, tmp_path / "run", task="counting"))
    assert status == 0 and len(table(tmp_path / "run", "eval")) == 3
    assert "has task cheetah_run, and the run has counting" in err
    assert "records no action repeat, and is taken to have the run's, 1" in err


def test_a_dataset_cannot_choose_code_to_import(refused, tiny_run, tmp_path):
    source = {"task": "os:mkdir", "arguments": {"path": str(tmp_path / "made")}}
    data = with_source(tiny_run, tmp_path / "data", source)
    assert "names code to import" in refused(*command(data, tmp_path / "run"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env.action_repeat": 4}, "has action repeat 2, and the run has 4"),
        ({"env.image_size": 20}, "pixels 16x16x3, where pixels 20x20x3 is needed"),
        ({"observation": "state"}, "pixels 16x16x3, where state 2 is needed"),
        ({"task": "cartpole_swingup", "eval_episodes": 0}, "action size 2, and the run has 1"),
        ({"task": "", "env.action_repeat": 4}, "has action repeat 2, and the run has 4"),
        ({"frames": 1000}, "frames has no effect with --dataset"),
        ({"replay.capacity": 10}, "replay.capacity has no effect with --dataset"),
        ({"replay.backend": "reverb"}, "Leave out --replay.backend"),
        ({"exploration": "re3"}, "cannot explore"),
        ({"dataset": ""}, "updates is the length of a run on a --dataset"),
        ({"dataset": "nowhere"}, "There is no folder nowhere"),
        ({"dataset": "docs"}, "docs is not a store"),
    ],
)
def test_what_disagrees_is_refused_before_anything_is_written(
    changes, words, refused, tiny_run, tmp_path
):
    settings = OFFLINE | {"dataset": tiny_run, "run_dir": tmp_path / "run"} | changes
    assert words in refused("train", *flags(settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_profile_counts_updates(drqv2, tiny_run):
    settings = OFFLINE | {"dataset": tiny_run, "updates": 1000}
    status, out, _ = drqv2("profile", *flags(settings), "--seconds=0.2", "--json")
    report = json.loads(out)
    assert status == 0 and report["fps"] == 0 < report["updates_per_second"]
    assert set(report["stages"]) == {"waiting_for_batch", "updating"}
    assert report["seconds_per_evaluation"] > 0


def test_plots_count_updates_and_keep_datasets_apart(
    drqv2, refused, offline_run, tiny_run, tmp_path
):
    def variant(number, dataset, task="counting"):
        folder = shutil.copytree(offline_run, tmp_path / "runs" / str(number))
        config = json.loads((folder / "config.json").read_text())
        config["provenance"] |= {"dataset": dataset}
        (folder / "config.json").write_text(json.dumps(config | {"seed": number, "task": task}))

    for number, dataset in enumerate(["expert@1", "moved@1", "medium@2", "medium@3"]):
        variant(number, dataset)
    variant(4, "expert@4", task="cheetah_run")
    outputs = [f"--output={tmp_path / 'a.svg'}", f"--table={tmp_path / 'scores.csv'}"]
    status, out, _ = drqv2("plot", tmp_path / "runs", *outputs)
    assert status == 0 and "Update" in out and "unfinished" not in out
    assert [(row["task"], row["group"], row["seeds"]) for row in table(tmp_path, "scores")] == [
        ("cheetah_run", "drqv2, dataset=expert", "1"),
        ("counting", "drqv2, dataset=expert", "2"),
        ("counting", "drqv2, dataset=medium@2", "1"),
        ("counting", "drqv2, dataset=medium@3", "1"),
        ("2 tasks", "drqv2, dataset=expert", "3"),
    ]
    assert "were run with different dataset" in drqv2("plot", tmp_path / "runs/4", tiny_run)[1]
    assert "<!-- Updates -->" in (tmp_path / "a.svg").read_text()
    both = ["plot", offline_run, tiny_run, f"--output={tmp_path / 'b.svg'}"]
    assert "share no axis" in refused(*both)
    assert drqv2(*both, "--x=time")[0] == 0


@pytest.mark.slow
def test_an_offline_run_is_fine_tuned_online_from_its_first_step(offline_run, tmp_path):
    silent = {"agent.noise_start": 0, "agent.noise_end": 0, "frames": 40, "eval_episodes": 0}
    folder = runs.train(tmp_path, silent | {"init_from": offline_run})
    first = next(package.StoreReader(folder, batch_size=1).in_order())
    expected = package.load_policy(offline_run)(first.frames["pixels"][0, 0])
    np.testing.assert_allclose(first.action[0, 0], expected, atol=1e-6)


@pytest.mark.full
def test_standardised_states_are_kept_through_resuming_and_fine_tuning(
    drqv2, refused, tmp_path, monkeypatch
):
    def data(name, values):
        states = np.repeat(np.array(values, float)[:, None], 2, axis=1)
        episode = {"observation": states, "action": states * 0, "reward": states[:, 0]}
        package.write_dataset(tmp_path / name, [episode], task="counting", action_repeat=2)
        return tmp_path / name

    def train(name, *more):
        small = ["--agent=td3_bc", "--agent.hidden_size=8", "--agent.batch_size=8"]
        return drqv2("train", *small, "--eval_episodes=0", f"--run_dir={tmp_path / name}", *more)

    def moments(name):
        state = runs.final_state(tmp_path / name)
        return state["agent/mean/state"][0], state["agent/scale/state"][0]

    first, second = data("first", [1, 5, 1, 5]), data("second", [0, 9, 0, 9])
    mixed = [f"--dataset={first}", f"--demos={second}", "--updates=9"]
    with monkeypatch.context() as patch:
        signal_at(patch, 4)
        assert train("cut", *mixed)[0] == 75
    assert train("cut")[0] == train("whole", *mixed)[0] == 0
    runs.assert_same_run(tmp_path / "cut", tmp_path / "whole")
    assert moments("whole") == pytest.approx((3, 2.001))
    start = f"--init_from={tmp_path / 'whole'}"
    assert train("again", start, f"--dataset={second}", "--updates=1")[0] == 0
    online = [start, "--task=counting", "--frames=30", "--seed_frames=20"]
    assert "learned with --env.action_repeat=2" in train("online", *online)[2]
    online += ["--env.action_repeat=2"]
    assert train("online", *online)[0] == 0
    assert moments("again") == moments("online") == moments("whole")
    assert "--noagent.standardize" in refused(
        "train", "--agent=td3", "--agent.hidden_size=8", *online
    )


def test_a_subclass_can_drop_the_preset_for_pixels(tmp_path, monkeypatch):
    (tmp_path / "my_cloning.py").write_text(
        "from drqv2.agents.offline.bc import BC\n"
        "class Mine(BC):\n"
        "    preset = staticmethod(lambda preset, task: {'agent.learning_rate': 1e-5})\n"
        "    pixel_preset = staticmethod(lambda preset, task: {})\n"
    )
    monkeypatch.chdir(tmp_path)
    rates = [
        package.make_config({"agent": agent, "observation": "pixels"}).agent.learning_rate
        for agent in ("my_cloning:Mine", "bc")
    ]
    assert rates == [1e-5, 3e-4]


@pytest.mark.parametrize("offline", [False, True])
def test_a_configs_own_settings_make_it_again(offline, tiny_run):
    config = package.make_config({"preset": "quick", "dataset": tiny_run if offline else ""})
    settings = {s.name: s.value for s in config.walk() if not s.name.startswith("re3.")}
    assert package.make_config(settings) == config


def test_data_that_would_teach_something_else_is_refused(refused, drqv2, tmp_path):
    episode = {
        "observation": np.zeros((9, 3), "f"),
        "action": np.zeros((9, 1)),
        "reward": np.zeros(9),
    }
    package.write_dataset(
        tmp_path / "narrow", [episode], action_repeat=1, action_bounds=(-0.5, 0.5)
    )
    arrays = {"observations": episode["observation"], "actions": episode["action"]}
    np.savez(tmp_path / "a.npz", **arrays, terminals=np.arange(9) == 8)
    drqv2("dataset", "import", tmp_path / "a.npz", tmp_path / "unpaid")
    words = "train", "--agent=iql", "--task=Pendulum-v1", f"--run_dir={tmp_path}/run"
    assert "has other bounds" in refused(*words, f"--dataset={tmp_path}/narrow")
    assert "has no rewards" in refused(*words, f"--dataset={tmp_path}/unpaid")
    assert not (tmp_path / "run").exists()


def test_a_size_that_the_dataset_sets_is_not_warned_of(drqv2, tmp_path):
    task = "tests.support.jax_tasks:Counting"
    seen = {"pixels": np.zeros((9, 16, 16, 3), np.uint8), "state": np.zeros((9, 4), "f")}
    episode = {"observation": seen, "action": np.zeros((9, 2)), "reward": np.zeros(9)}
    package.write_dataset(tmp_path / "data", [episode], task=task, action_repeat=1)
    words = f"--task={task}", "--env.arguments.pixels=true", "--agent=bc", "--preset=quick"
    words += (
        f"--dataset={tmp_path}/data",
        "--updates=1",
        "--eval_episodes=0",
        "--agent.batch_size=2",
    )
    status, _, said = drqv2("train", *words, f"--run_dir={tmp_path}/run")
    assert status == 0 and "image_size" not in said
