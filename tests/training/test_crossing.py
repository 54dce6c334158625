"""Every way of training, with every option that changes acting or scoring."""

import itertools
import json

import numpy as np
import pytest

import drqv2 as package
from drqv2.seeds import Purpose, derive_seed
from tests.support.runs import TINY_STATES, final_state, flags, scores, table, train_on_states

CHASE = "tests.support.jax_tasks:Chase"
WAYS = {
    "host": {},
    "workers": {"num_envs": 2},
    "pack": {"seeds": "1,2"},
    "device": {"simulator": "device", "num_envs": 2},
    "device pack": {"simulator": "device", "num_envs": 2, "seeds": "1,2"},
    "offline": {"dataset": "SOURCE", "updates": 20},
    "demos": {"demos": "SOURCE"},
    "actors": {"distributed.actors": 1},
    "reverb": {"replay.backend": "reverb"},
}
OPTIONS = {
    "policy_average": 10,
    "env.normalize": "running",
    "env.action_repeat": 2,
    "env.state_order": "place,goal",
    "exploration": "re3",
    "agent.prioritized_replay": True,
    "init_from": "SOURCE",
    "eval_tasks": "env.arguments.unused=1+name=again",
    "eval_mode": "background",
    "eval_in_training_env": True,
    "eval_max_frames": 4,
}
REFUSED = {
    *itertools.product(["device", "device pack"], ["eval_mode", "eval_in_training_env"]),
    *itertools.product(["offline", "demos"], ["env.action_repeat"]),
    *itertools.product(["offline", "actors"], ["eval_in_training_env"]),
    ("offline", "exploration"),
    ("reverb", "agent.prioritized_replay"),
}
ON_EVERY_CHANGE = {
    ("device pack", "init_from"),
    ("offline", "env.state_order"),
    ("pack", "policy_average"),
    *(pair for pair in REFUSED if pair[0] not in ("actors", "reverb")),
}


def case(way, option):
    marks = [pytest.mark.slow if (way, option) in ON_EVERY_CHANGE else pytest.mark.full]
    marks += {"actors": [pytest.mark.ray], "reverb": [pytest.mark.reverb]}.get(way, [])
    return pytest.param(way, option, marks=marks)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train_on_states(tmp_path_factory.mktemp("source"), CHASE, {"policy_average": 20})


def by_hand(run, limit):
    env = package.environment_of(package.make_config({"run_dir": run}))
    policy, total = package.load_policy(run), 0.0
    for number in range(3):
        timestep = env.reset_with_seed(derive_seed(1, Purpose.EVALUATION_EPISODES, number))
        policy.reset()
        for _ in itertools.takewhile(lambda _: not timestep.last(), range(limit)):  # noqa: B023
            timestep = env.step(policy(timestep.observation))
            total += timestep.reward
    return total / 3


@pytest.mark.parametrize(("way", "option"), [case(*x) for x in itertools.product(WAYS, OPTIONS)])
def test_a_pair_works_as_each_does_alone_or_is_refused(way, option, source, drqv2, tmp_path):
    settings = TINY_STATES | {"task": CHASE, option: OPTIONS[option]} | WAYS[way]
    settings = {name: source if x == "SOURCE" else x for name, x in settings.items()}
    if way == "offline":
        del settings["frames"], settings["seed_frames"]
    status, _, said = drqv2("train", *flags(settings), f"--run_dir={tmp_path}/run")
    if (way, option) in REFUSED:
        assert status == 1 and said.startswith("Error: ") and not (tmp_path / "run").exists(), said
        return
    assert status == 0, said
    run = tmp_path / "run" / ("seed=1" * ("seeds" in settings))
    row, metrics, state = table(run, "eval")[-1], table(run, "metrics")[-1], final_state(run)
    score = pytest.approx(scores(run)[-1], abs=1e-4)
    assert int(metrics["updates"]) >= 20
    assert by_hand(run, 4 if option == "eval_max_frames" else 99) == score
    played = drqv2("evaluate", f"--run_dir={run}", "--episodes=3", "--json")[1]
    assert json.loads(played)["mean_return"] == score

    spec = package.load_policy(run).spec
    weights = [state.get(f"agent/{name}/mlp0/w") for name in ("average/actor", "agent/actor")]
    shows = {
        "policy_average": lambda: not np.allclose(*weights),
        "env.normalize": lambda: 0.2 < state["agent/scales/state/mean"][-1] < 0.6,  # The clock.
        "env.action_repeat": lambda: int(row["frame"]) == 2 * int(row["step"]),
        "env.state_order": lambda: spec.sources["state"] == ("place", "goal"),
        "exploration": lambda: float(metrics["re3_bonus"]) > 0,
        "agent.prioritized_replay": lambda: any("masses" in name for name in state),
        "init_from": lambda: scores(run)[0] == pytest.approx(scores(source)[-1], abs=1e-4),
        "eval_tasks": lambda: float(row["episode_reward/again"]) == score,
        "eval_mode": lambda: "in the background" in said,
        "eval_in_training_env": lambda: len(scores(run)) == 2,
        "eval_max_frames": lambda: (row["cut_episodes"], row["episode_length"]) == ("3", "4.0"),
    }
    assert shows[option]()
