"""Real runs that are made to have each fault, and the logs of real runs that have none."""

import csv
import json
import re
import shutil

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest

import drqv2 as package
from drqv2.doctor.chart import Chart
from drqv2.doctor.findings import FAULTS, Unknown
from drqv2.doctor.images import encoder_inputs
from drqv2.errors import DivergedError
from drqv2.reporting.vital_signs import is_stuck
from tests.support.paths import DATA
from tests.support.runs import contents, table, train
from tests.support.tiers import with_a_few

SMALL = {"preset": "quick", "seed_frames": 1000, "frames": 5000, "video_size": 0}
SMALL |= {"eval_episodes": 1, "agent.hidden_size": 32, "agent.batch_size": 32}
FROM_STATES = SMALL | {"agent": "td3", "task": "cartpole_balance", "eval_every": 2500}
UNGUARDED = {"agent.saturation_penalty": 0.0, "agent.head_layer_norm": False}
MADE_TO_HAVE = {
    "stuck actor": FROM_STATES | UNGUARDED | {"agent.learning_rate": 0.5},
    "dead encoder": SMALL
    | {"task": "counting", "env.image_size": 16, "env.action_repeat": 4, "agent.channels": 2}
    | {"agent.learning_rate": 0.5},
    "biased critic": FROM_STATES | {"agent.target_rate": 1e-6, "agent.n_step": 1},
    "no reward seen": FROM_STATES | {"task": "cartpole_swingup_sparse", "frames": 3000},
    "still improving": SMALL
    | {"agent": "sac", "task": "tests.doctor.test_doctor:Hold", "seed_frames": 100}
    | {"frames": 560, "agent.learning_rate": 1e-4, "agent.n_step": 1, "agent.discount": 0.0},
}


class Hold(gymnasium.Env):
    """It pays most for an action of 0.8 in every place."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        reward = -np.square(action - 0.8).sum()
        return np.ones(1, np.float32), reward, False, self.steps == 10, {}


@pytest.fixture
def diagnosis(drqv2, tmp_path):
    """The faults that the command names, and all that it prints."""

    def run(folder):
        status, out, err = drqv2("doctor", f"--run_dir={folder}", f"--output={tmp_path}/f.svg")
        assert status == 0, err
        found = {name.lower() for name in re.findall(r"^WARNING (.+)\.$", out, re.M)}
        assert all(f": {name}" in (tmp_path / "f.svg").read_text() for name in found)
        return found, " ".join(out.split())

    return run


def test_every_fault_has_a_run():
    assert {*MADE_TO_HAVE, "diverging critic"} == FAULTS.keys()


@pytest.mark.parametrize("fault", with_a_few(MADE_TO_HAVE, ["stuck actor", "still improving"]))
def test_a_run_that_is_made_to_have_a_fault_is_diagnosed(fault, diagnosis, tmp_path):
    folder = package.train(package.make_config(MADE_TO_HAVE[fault] | {"run_dir": tmp_path / "a"}))
    found, said = diagnosis(folder)
    assert fault in found, said
    if fault == "stuck actor":
        assert "--agent.saturation_penalty=0.01 and --agent.head_layer_norm" in said


@pytest.mark.slow
def test_a_critic_that_runs_away_on_narrow_data_is_diagnosed(diagnosis, tmp_path):
    random = np.random.default_rng(0)
    episode = {"observation": random.normal(size=(200, 2)).astype(np.float32)}
    episode |= {"action": random.uniform(-0.01, 0.01, (200, 2)), "reward": random.random(200)}
    package.write_dataset(tmp_path / "data", [episode], action_repeat=1, action_leads=True)
    settings = {"agent": "ddpg", "dataset": tmp_path / "data", "updates": 1500, "log_every": 250}
    settings |= {"agent.target_rate": 1.0, "agent.learning_rate": 0.03, "agent.hidden_size": 32}
    settings |= {"agent.critic_weight_decay": 0.0, "agent.actor_learning_rate": 0.01}
    folder = package.train(package.make_config(settings | {"run_dir": tmp_path / "a"}))
    found, said = diagnosis(folder)
    assert "diverging critic" in found and "td3_bc" in said, said


class Overflowing(package.agents.DrQV2):
    def update(self, state, batch, key, step):
        return super().update(state, batch._replace(reward=batch.reward * 1e30), key, step)


@pytest.mark.slow
def test_a_run_that_stopped_on_a_nan_is_diagnosed(diagnosis, tmp_path):
    with pytest.raises(DivergedError):
        train(tmp_path / "a", {"agent": f"{__name__}:Overflowing"})
    found, said = diagnosis(tmp_path / "a")
    assert "diverging critic" in found and "NaN or infinite" in said


@pytest.mark.slow
def test_an_actor_that_is_stuck_between_its_bounds_is_diagnosed(diagnosis, tmp_path):
    """`quick`'s safeguards keep its tanh from saturating, but not the trunk's."""
    settings = SMALL | {"frames": 8000, "seed_frames": 400, "agent.learning_rate": 0.1}
    settings |= {"updates_per_step": 1.0}
    run = package.train(
        package.make_config(settings | {"agent.channels": 4, "run_dir": tmp_path / "a"})
    )
    found, said = diagnosis(run)
    assert "stuck actor" in found and "not an extreme one" in " ".join(said.split())
    assert is_stuck(*Chart(str(run)).together("metrics", "saturation", "action_spread")[1:]).any()


@pytest.mark.parametrize("name", ["drqv2", "sac", "td3_bc"])
def test_healthy_runs_raise_no_alarm(name, diagnosis):
    found, said = diagnosis(DATA / "healthy" / name)
    assert not found and "unknown" not in said, said


def altered(tmp_path, log, rows=slice(None), **changes):
    """The chart of a healthy run, with some columns of one log changed."""
    folder = shutil.copytree(DATA / "healthy/drqv2", tmp_path / "run", dirs_exist_ok=True)
    lines = [row | changes for row in table(DATA / "healthy/drqv2", log)[rows]]
    with (folder / f"{log}.csv").open("w") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader(), writer.writerows(lines)
    return Chart(str(folder))


@pytest.mark.parametrize(
    ("fault", "log", "changes"),
    [
        ("stuck actor", "metrics", {"action_spread": "nan"}),
        ("dead encoder", "metrics", {"feature_spread": "nan"}),
        ("biased critic", "eval", {"q_bias": "nan"}),
        ("biased critic", "eval", {"rows": slice(2), "q_value": 0, "q_bias": -90}),
    ],
)
def test_what_cannot_be_told_is_not_called_healthy_or_ill(fault, log, changes, tmp_path):
    assert isinstance(FAULTS[fault](altered(tmp_path, log, **changes)), Unknown)


def test_a_fault_in_the_last_reading_alone_is_not_ruled_out(tmp_path):
    log = altered(tmp_path, "metrics").run.log("metrics")
    row = table(log.parent, "metrics")[-1] | {"frame": 10**6, "saturation": 1}
    row |= {"action_spread": 0.01, "feature_spread": 0}
    log.write_text(log.read_text() + ",".join(map(str, row.values())) + "\n")
    for fault in ("stuck actor", "dead encoder"):
        assert "the last reading" in FAULTS[fault](Chart(str(log.parent))).why


def test_values_cannot_be_judged_without_a_reward(tmp_path):
    chart = altered(tmp_path, "metrics", batch_reward=0, target_q=1e12)
    (chart.folder.path / "train.csv").unlink()
    config = chart.folder.path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"task": "mine:Task"}))
    assert "no reward" in FAULTS["diverging critic"](Chart(str(config.parent))).why


@pytest.mark.parametrize(("scale", "is_ill"), [(1e-3, False), (1, True)])
def test_values_are_judged_in_the_tasks_units_whatever_the_agent_is_called(scale, is_ill, tmp_path):
    chart = altered(tmp_path, "metrics", target_q=1e4, reward_scale=scale)
    assert bool(FAULTS["diverging critic"](chart)) == is_ill


def test_a_run_from_before_the_health_metrics_is_not_called_healthy_or_changed(diagnosis):
    before = contents(DATA / "run_v1")
    found, said = diagnosis(DATA / "run_v1")
    assert "stuck actor" not in found and "unknown Stuck actor: the run has logged no" in said
    assert contents(DATA / "run_v1") == before


def test_the_images_are_the_stored_ones_after_the_runs_own_steps(tiny_run, drqv2, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    config = json.loads((folder / "config.json").read_text())
    config["agent"] |= {"motion_gain": 20.0, "augment": "shift+nowhere:strange"}
    (folder / "config.json").write_text(json.dumps(config))
    (stored, seen), note = encoder_inputs(Chart(str(folder)))
    assert "nowhere:strange" in note
    for before, after in zip(stored.stacks, seen.stacks, strict=True):
        reds = before[0, ::16, 0]  # Red counts the task's frames.
        np.testing.assert_allclose(after[0, ::16, 0], [*0.5 + 20 * np.diff(reds), reds[2]], 1e-4)
    assert any(np.ptp(stack[0, :, 0]) for stack in stored.stacks)
    assert drqv2("doctor", f"--run_dir={folder}")[0] == 0
    assert imageio.imread(folder / "doctor.png").ndim == 3


def test_no_axis_is_labelled_with_the_source_of_a_formula(drqv2, tmp_path):
    figure = tmp_path / "figure.svg"
    healthy = DATA / "healthy/drqv2"
    assert drqv2("doctor", f"--run_dir={healthy}", f"--output={figure}")[0] == 0
    labels = re.findall(r"<!-- (.*) -->", figure.read_text())
    assert "feature_spread" in labels and not [label for label in labels if "$" in label]


def test_mistakes(refused, tiny_run, tmp_path):
    assert "holds no run" in refused("doctor", f"--run_dir={tmp_path}")
    assert "no logs" in refused("doctor", "--run_dir=pretrained:walker_states")
    assert "Which run" in refused("doctor", "--output=a.png")
    assert "must end in" in refused("doctor", f"--run_dir={tiny_run}", "--output=a.txt")
