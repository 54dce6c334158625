"""What --agent.hindsight does to the batches of a real run."""

import sys

import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2.launch.assembly import bare_loop
from tests.support.runs import (
    TINY_STATES,
    assert_same_run,
    flags,
    signal_at,
    table,
    train_on_states,
)
from tests.support.skill_tasks import GOALS, NEAR

HINDSIGHT = TINY_STATES | {"task": GOALS, "agent.hindsight": True}


def seeded_batch(folder, **changes):
    """A large batch from a run's random steps, and its store's achieved and desired goals."""
    settings = {"frames": 400, "seed_frames": 400, "agent.batch_size": 2000, "eval_episodes": 0}
    with bare_loop(package.make_config(HINDSIGHT | settings | changes), folder) as loop:
        while loop.frame < 300:
            loop.tick()
        batch = jax.tree.map(lambda x: np.array(x[0]), loop.replay.take(1)["batch"].batch)
        store = loop.replay._store
        rows = np.arange(store.rows.stop)
        return batch, store.observations("state", rows), store.rows.get("kind", rows)


@pytest.mark.parametrize(
    "changes",
    [
        {"env.arguments.ends": True},
        pytest.param({"env.arguments.batched": False}, marks=pytest.mark.slow),
        pytest.param({"env.python": sys.executable}, marks=pytest.mark.slow),
        pytest.param({"agent.prioritized_replay": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_goals_come_from_later_in_the_episode_with_the_rewards_that_follow(changes, tmp_path):
    batch, states, kinds = seeded_batch(tmp_path, **changes)
    achieved, desired = batch.frames["state"][..., :2], batch.frames["state"][..., 2:4]
    assert (desired == desired[:, :1]).all()
    is_near = (np.linalg.norm(achieved - desired, axis=-1) < NEAR)[:, 1:][batch.mask]
    np.testing.assert_array_equal(batch.reward[batch.mask], is_near - 1.0)
    ends = is_near & changes.get("env.arguments.ends", False)
    np.testing.assert_array_equal(batch.discount[batch.mask], ~ends)
    assert not (batch.mask[:, 1:] & (batch.discount[:, :-1] == 0)).any()

    episodes, changed = np.cumsum(kinds == 1), 0
    for before, place, goal in zip(achieved[:, 0], achieved[:, 1], desired[:, 0], strict=True):
        found = (states[:-1, :2] == before).all(1) & (states[1:, :2] == place).all(1)
        row = np.flatnonzero(found)[0] + 1
        rest = states[row:][episodes[row:] == episodes[row]]
        changed += (is_other := (goal != rest[0, 2:4]).any())
        assert not is_other or (rest[:, :2] == goal).all(axis=1).any()
    assert 0.76 < changed / 2000 < 0.84 and 0.15 < is_near.mean() < 0.8


def test_a_reward_that_is_not_compute_rewards_stops_the_run(tmp_path):
    with pytest.raises(package.UserError, match="for which compute_reward gives -1"):
        seeded_batch(tmp_path, **{"env.arguments.scale": 0.1})


@pytest.mark.slow
def test_it_resumes_exactly_and_relabels_demonstrations_too(tmp_path, monkeypatch):
    demos = train_on_states(tmp_path / "demos", GOALS, {"frames": 40})
    changes = HINDSIGHT | {"demos": demos, "env.replay_on_resume": True, "log_every": 40}
    whole = train_on_states(tmp_path / "whole", GOALS, changes)
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 73)
        train_on_states(tmp_path / "parts", GOALS, changes)
    assert_same_run(whole, train_on_states(tmp_path / "parts", GOALS, changes))
    offline = train_on_states(
        tmp_path / "offline", GOALS, HINDSIGHT | {"dataset": demos, "updates": 20, "log_every": 20}
    )
    assert float(table(offline, "metrics")[-1]["batch_reward"]) > -2.5  # Three misses give -2.9.


@pytest.mark.full
def test_it_learns_a_sparse_task_in_few_steps(tmp_path):
    sizes = {"agent.batch_size": 128, "agent.hidden_size": 64, "agent.n_step": 1}
    changes = HINDSIGHT | sizes | {"frames": 2500, "seed_frames": 200, "eval_episodes": 30}
    assert float(table(train_on_states(tmp_path, GOALS, changes), "eval")[-1]["success"]) > 0.8


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"task": "Pendulum-v1"}, "needs a --task whose agent sees the vectors achieved_goal"),
        ({"task": "cartpole_swingup"}, "this one sees position, velocity"),
        ({"env.arguments.judges": False}, "needs the environment's compute_reward"),
        ({"env.arguments.reads_info": True}, "reads 'effort' from its info"),
        ({"env.action_repeat": 2}, "does not go with an action repeat"),
        ({"eval_in_training_env": True}, "opens a second environment"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_a_folder(changes, said, refused, tmp_path):
    assert said in refused("train", *flags(HINDSIGHT | changes), f"--run_dir={tmp_path}/run")
    assert not (tmp_path / "run").exists()
