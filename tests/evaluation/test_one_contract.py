"""Wherever a policy is scored, it has the same starts, values, counts and messages."""

import json
import subprocess
import sys

import numpy as np
import pytest

import drqv2 as package
from drqv2.errors import PhysicsError
from drqv2.evaluation import outcomes
from drqv2.seeds import Purpose, derive_seed
from tests.support.paths import ROOT
from tests.support.runs import TINY_STATES, flags, scores, table, train_on_states

CHASE, SMALL = "tests.support.jax_tasks:Chase", "tests.support.small_tasks"
WAYS = {
    "inline": {},
    "background": {"eval_mode": "background"},
    "device": {"simulator": "device", "num_envs": 2},
    "eval_tasks": {"eval_tasks": "env.arguments.unused=1+name=again"},
}
EPISODES, LIMIT = 12, 9


def played_by_hand(folder):
    """The right columns, from the environment itself."""
    config = package.make_config({"run_dir": folder})
    env, policy, episodes = package.environment_of(config), package.load_policy(folder), []
    for number in range(EPISODES):
        timestep = env.reset_with_seed(derive_seed(1, Purpose.EVALUATION_EPISODES, number))
        policy.reset()
        rewards, broke = [], False
        while not (timestep.last() or broke or len(rewards) == LIMIT):
            try:
                timestep = env.step(policy(timestep.observation))
                rewards.append(timestep.reward)
            except PhysicsError:
                broke = True
        episodes.append((np.array(rewards), broke, not (broke or timestep.last())))
    returns, gaps = [x.sum() for x, *_ in episodes], [1 - x for x, *_ in episodes]
    return {
        "episode_reward": np.mean(returns),
        "episode_reward_std": np.std(returns),
        "episode_length": np.mean([len(x) for x in gaps]),
        "physics_errors": sum(broke for _, broke, _ in episodes),
        "cut_episodes": sum(cut for *_, cut in episodes),
        "gap": np.mean([x[-1] for x in gaps]),
        "gap_max": np.mean([x.max() for x in gaps]),
        "success_sum": np.mean([(x < 0.5).sum() for x in gaps]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_evaluate_keeps_the_contract(way, drqv2, tmp_path):
    settings = TINY_STATES | {"task": CHASE, "env.arguments.breaks": True, "run_dir": tmp_path}
    settings |= {"eval_episodes": EPISODES, "eval_max_frames": LIMIT} | WAYS[way]
    status, _, said = drqv2("train", *flags(settings))
    assert status == 0, said
    right, row = played_by_hand(tmp_path), table(tmp_path, "eval")[-1]
    broken, cut = right["physics_errors"], right["cut_episodes"]
    assert broken and cut and broken + cut < EPISODES  # So that it has every kind of episode.
    suffix = "/again" * (way == "eval_tasks")
    assert {name: float(row[name + suffix]) for name in right} == pytest.approx(right, abs=1e-4)

    caveat = f"(a physics error ended {broken} and eval_max_frames cut {cut} at 9 frames, of 12 "
    assert f"The score{' of again' * bool(suffix)} at frame 0 is not a plain one {caveat}" in said
    assert caveat in said.splitlines()[-1]
    assert caveat in drqv2("evaluate", f"--run_dir={tmp_path}", f"--episodes={EPISODES}")[1]
    assert f"{cut} episodes that eval_max_frames cut short" in drqv2("plot", tmp_path)[1]
    episodes = table(tmp_path, "train")
    assert episodes and all(
        float(x["episode_length"]) - float(x["gap_sum"])
        == pytest.approx(float(x["episode_reward"]), abs=1e-4)
        for x in episodes
    )


def test_an_episode_that_ends_is_played_whole_and_an_endless_one_is_marked(tmp_path, monkeypatch):
    monkeypatch.setattr(outcomes, "_USUAL_LIMIT", 50)
    cases = {"limited": (70, 70, 0), "Paying": (0, 50, 1)}
    for task, (steps, score, cut) in cases.items():
        changes = {"env.arguments.steps": steps, "eval_episodes": 1, "frames": 40}
        row = table(train_on_states(tmp_path / task, f"{SMALL}:{task}", changes), "eval")[-1]
        assert (float(row["episode_reward"]), int(row["cut_episodes"])) == (score, cut)


def test_twelve_thousand_frames_are_not_too_many():
    assert outcomes.most_frames(package.make_config(), time_limit=0) > 12_000


def test_a_value_is_averaged_over_the_episodes_that_gave_it(tmp_path):
    run = train_on_states(tmp_path, f"{SMALL}:TwoTasks", {"eval_episodes": 10, "frames": 40})
    row = {name: float(x) for name, x in table(run, "eval")[-1].items() if "solved" in name}
    assert row["push_solved"] == row["pull_solved"] == 1
    assert row["push_solved_given"] + row["pull_solved_given"] == pytest.approx(1)
    given = {(row["push_solved"] or "", row["pull_solved"] or "") for row in table(run, "train")}
    assert given == {("1.0", ""), ("", "1.0")}


def test_recorded_episodes_and_the_best_policys_are_not_the_evaluations(drqv2, tmp_path):
    run = train_on_states(tmp_path / "run", f"{SMALL}:Point", {"frames": 40})

    def returns(*more):
        words = "evaluate", f"--run_dir={run}", "--episodes=3", "--json", *more
        return json.loads(drqv2(*words)[1])["returns"]

    usual, best = returns(), returns("--checkpoint=best")
    recorded = returns(f"--record={tmp_path}/data")
    assert np.mean(usual) == pytest.approx(scores(run)[-1])
    assert len({*usual, *best, *recorded}) == 9  # The weights have hardly moved.
    env = package.environment_of(package.make_config({"run_dir": run}))
    seeds = [derive_seed(1, Purpose.EVALUATION_EPISODES, number) for number in range(3)]
    tested = {float(env.reset_with_seed(seed).observation["state"][-1]) for seed in seeds}
    [batch] = package.StoreReader(tmp_path / "data").in_order()
    assert not tested & set(batch.frames["state"][..., -1].ravel().tolist())


SCRIPT = """
import sys, numpy, drqv2, gained
gained.SETTINGS.gain, gained.LIMIT, gained.Gained.offset[0] = 100.0, numpy.inf, 5
if sys.argv[1] == "large":
    gained.MAP[0, 0] = 3
if sys.argv[1] == "replaced":
    gained.Gained.step = lambda self, action: (self.seen, 7.0, True, False, {})
settings = %r | {"task": "gained:Gained", "frames": 40, "eval_episodes": 2}
for number, more in enumerate([{}, {"eval_mode": "background"}, {"num_envs": 2}]):
    try:
        drqv2.train(drqv2.make_config(settings | more | {"run_dir": f"{sys.argv[1]}{number}"}))
    except drqv2.UserError as error:
        print(error)
"""
GAINED = """
import numpy, types
from tests.support.small_tasks import Paying
SETTINGS, LIMIT, MAP = types.SimpleNamespace(gain=1.0), 2.0, numpy.zeros((40, 40))
class Gained(Paying):
    offset = numpy.zeros(2)
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, min(SETTINGS.gain * reward, LIMIT) + self.offset[0] + MAP[0, 0], *rest
"""


@pytest.mark.slow
def test_what_a_script_changes_reaches_every_process_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "gained.py").write_text(GAINED)
    (tmp_path / "script.py").write_text(SCRIPT % TINY_STATES)
    command = sys.executable, "script.py"
    subprocess.run([*command, "changed"], cwd=tmp_path, check=True)
    for run in (tmp_path / f"changed{number}" for number in range(3)):
        assert scores(run)[-1] == float(table(run, "train")[0]["episode_reward"]) == 5 * 105
    said = subprocess.check_output([*command, "replaced"], cwd=tmp_path, text=True)
    assert scores(tmp_path / "replaced0")[-1] == 7 and said.count("gained.Gained.step") == 2
    assert [path.name for path in tmp_path.glob("replaced*")] == ["replaced0"]
    said = subprocess.check_output([*command, "large"], cwd=tmp_path, text=True)
    assert scores(tmp_path / "large0")[-1] == 5 * 108 and said.count("gained.MAP is not") == 2
