"""QC-FQL's losses against NumPy, and how its chunks are played, saved and exported."""

import dataclasses
import json

import dm_env
import jax
import numpy as np
import onnxruntime
import pytest

import drqv2 as package
from drqv2.envs.corrections import corrected
from drqv2.evaluation.policy import Policy
from drqv2.replay.store.manifest import Manifest
from drqv2.scripts import cli
from examples.onnx_policy import OnnxPolicy
from tests.support.agents import KEY, SPECS, drawn_state, random_batch, small_agent
from tests.support.runs import (
    TINY_STATES,
    assert_same_run,
    final_state,
    flags,
    signal_at,
    table,
    train_on_states,
)
from tests.support.skill_tasks import SECRET

OBSTACLE, CHUNKS = "examples.obstacle:Obstacle", {"agent": "qc_fql", "agent.chunk": 4}


def test_the_losses_are_the_papers(monkeypatch):
    agent = small_agent("qc_fql", chunk=3, layers=2, flow_steps=4, distill_weight=7.0)
    state, batch = drawn_state(agent), random_batch(agent)
    batch.mask[1, 2:] = batch.mask[2, 1:] = False  # One is cut by the clock, and one terminates.
    batch.discount[2, 0] = 0
    noise = np.float32(np.random.default_rng(1).normal(size=(8, 9)))
    monkeypatch.setattr(jax.random, "normal", lambda *_: noise)
    monkeypatch.setattr(jax.random, "uniform", lambda _, shape, **__: np.full(shape, 0.25, "f4"))
    after, metrics = jax.jit(agent.update)(state, batch, KEY, 0)
    metrics = jax.tree.map(float, metrics)

    lengths, real = batch.mask.sum(axis=1), batch.mask.repeat(3, axis=1)
    now, later = (agent.encoder.apply({}, batch.observation_after(t)) for t in (0, lengths))
    chunk = np.where(real, batch.action.reshape(8, 9), 0.25)

    def velocity(flow, x, t):
        return np.asarray(agent.flow.apply(flow, now, np.float32(x), np.full((8, 1), t, "f4")))

    errors = velocity(state.flow, 0.75 * noise + 0.25 * chunk, 0.25) - (chunk - noise)
    assert metrics["flow_loss"] == pytest.approx((real * errors**2).mean(), rel=1e-4)

    returns = (batch.mask * batch.reward * 0.99 ** np.arange(3)).sum(axis=1)
    goes_on = np.where(batch.mask, batch.discount, 1).all(axis=1)
    next_q = agent.critic.apply(
        state.target_critic, later, agent.actor.apply(state.actor, later, noise)
    )
    errors = (
        agent.critic.apply(state.critic, now, chunk) - returns - goes_on * 0.99**3 * next_q.mean(0)
    )
    wanted = np.square(np.delete(errors, 1, axis=1)).sum() / 16
    assert metrics["critic_loss"] == pytest.approx(wanted, rel=1e-4)

    x = noise
    for t in (0, 0.25, 0.5, 0.75):
        x = x + velocity(after.flow, x, t) / 4
    own = np.asarray(agent.actor.apply(state.actor, now, noise))
    q = agent.critic.apply(after.critic, now, own.clip(-1, 1)).mean().item()
    assert metrics["actor_loss"] == pytest.approx(
        7 * ((own - x.clip(-1, 1)) ** 2).mean() - q, rel=1e-4
    )


def test_a_chunk_is_played_to_its_end_unless_a_reset_or_a_person_comes_first():
    agent, config = small_agent("qc_fql", chunk=3, layers=1), package.make_config(CHUNKS)
    params, seen = agent.policy_params(drawn_state(agent)), {"state": np.zeros(5, np.float32)}
    policy = Policy(agent, SPECS["state"], params, config, explore=False)
    first, step = dm_env.restart(seen), dm_env.transition(0, seen)
    taken_over = corrected(step, np.zeros(3, np.float32))
    places, chunks = [], set()
    for number, timestep in enumerate([first, *[step] * 4, taken_over, step, first, step]):
        policy.observe(0, timestep)
        (action,) = policy.act(params, number)
        (chunk,) = np.asarray(policy.carry.actions)
        places.append(chunk.tolist().index(action.tolist()))
        chunks.add(chunk.tobytes())
    assert places == [0, 1, 2, 0, 1, 0, 1, 0, 1] and len(chunks) == 4

    def first_action(seed):
        policy.begin_episodes([seed])
        policy.observe(0, first)
        return policy.act(params, 0).tolist()

    assert first_action(1) == first_action(1) != first_action(2)


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "both_ways"
    recording = f"--task={OBSTACLE}", "--observation=state", "--env.arguments.teacher=true"
    assert cli.main(["record", *recording, "--episodes=200", f"--output={folder}"]) == 0
    return folder


@pytest.mark.slow
def test_both_phases_resume_exactly_even_within_a_chunk(both_ways, drqv2, tmp_path, monkeypatch):
    changes = CHUNKS | {"demos": both_ways, "offline_updates": 20, "log_every": 10}
    changes |= {"env.replay_on_resume": True, "frames": 80}
    whole, parts = train_on_states(tmp_path / "whole", OBSTACLE, changes), tmp_path / "parts"
    for point in (7, 53):  # An update of the offline phase, and then a frame.
        with monkeypatch.context() as patch, pytest.raises(package.Preempted) as stopped:
            signal_at(patch, point)
            train_on_states(parts, OBSTACLE, changes)
        assert str(stopped.value).endswith(f"--run_dir={parts}")
    assert 0 < final_state(parts)["carry/played"] < 4
    assert drqv2("train", f"--run_dir={parts}")[0] == 0
    assert_same_run(whole, parts)
    assert_same_run(whole / "offline", parts / "offline")

    unchanged = {"frames": 40, "run_dir": tmp_path / "parts" / ".seeding"}  # Before any update.
    seeding = train_on_states(None, OBSTACLE, changes | unchanged)
    for name, weights in final_state(whole / "offline").items():
        if name.startswith(("agent/actor/", "agent/critic/", "agent/flow/")):
            np.testing.assert_array_equal(final_state(seeding)[name], weights)

    status, out, _ = drqv2("plot", tmp_path, f"--output={tmp_path}/a.svg")
    assert status == 0 and "offline" in (tmp_path / "a.svg").read_text() and "update" not in out

    assert drqv2("export", f"--run_dir={whole}", f"--output={tmp_path}/a.onnx")[0] == 0
    exported, seen = OnnxPolicy(tmp_path / "a.onnx"), {"state": np.float32([0, -0.3])}
    given = seen | {"noise": np.float32(np.linspace(-1, 1, 8))}
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (chunk,) = session.run(["chunk"], given | exported.memory)
    agent, state = package.load_agent(whole)
    features = agent.encoder.apply({}, {"state": seen["state"][None]})
    wanted = agent.actor.apply(state.actor, features, given["noise"][None]).clip(-1, 1)
    np.testing.assert_allclose(chunk, wanted.reshape(4, 2), atol=1e-5)
    actions = [exported(given), *(exported(seen) for _ in range(4))]
    np.testing.assert_allclose(actions[:4], chunk, atol=1e-6)
    assert not np.allclose(actions[4], chunk[0])


@pytest.mark.full
@pytest.mark.parametrize("seeds", [("train", "--seeds=1,2"), ("sweep", "--grid=seed=1,2")])
def test_each_seed_goes_on_from_its_own_offline_phase(seeds, both_ways, drqv2, tmp_path):
    settings = TINY_STATES | CHUNKS | {"task": OBSTACLE, "demos": both_ways, "frames": 40}
    status, _, err = drqv2(*seeds, *flags(settings), "--offline_updates=5", f"--run_dir={tmp_path}")
    assert status == 0, err
    runs = [path.parent for path in tmp_path.glob("*/offline")]
    online, offline = (
        [final_state(run / part)["agent/actor/mlp0/w"].tobytes() for run in runs]
        for part in ("", "offline")
    )
    assert online == offline and len(set(online)) == 2


@pytest.mark.full
def test_a_flow_goes_either_way_where_bc_takes_the_mean(both_ways, tmp_path):
    def success(agent, **changes):
        settings = {"agent": agent, "preset": "quick", "task": OBSTACLE, "dataset": both_ways}
        settings |= {"env.arguments.teacher": False, "updates": 10_000, "eval_episodes": 50}
        run = package.train(package.make_config(settings | changes | {"run_dir": tmp_path / agent}))
        return float(table(run, "eval")[-1]["success"])

    assert success("qc_fql", **{"agent.clone_only": True}) > success("bc") + 0.3


@pytest.mark.slow
def test_it_clones_several_datasets_that_have_no_rewards(both_ways, drqv2, refused, tmp_path):
    episode = {"observation": np.zeros((7, 2), np.float32), "action": np.zeros((7, 2))}
    package.write_dataset(tmp_path / "still", [episode | {"reward": np.zeros(7)}])
    manifest = Manifest.read(tmp_path / "still")  # As an import of LeRobot's would mark it.
    dataclasses.replace(manifest, source={"no_rewards": True}).write(tmp_path / "still")
    data = f"--dataset={both_ways},{tmp_path}/still", "--task=", "--agent=qc_fql", "--preset=quick"
    run = "--updates=2", f"--run_dir={tmp_path}/run"
    assert "still has no rewards" in refused("train", *data, *run)
    assert "still, which have 6 steps. Lower --agent.chunk" in refused(
        "train", *data, *run, "--agent.clone_only", "--agent.chunk=7"
    )
    assert not (tmp_path / "run").exists()
    assert drqv2("train", *data, *run, "--agent.clone_only")[0] == 0
    assert drqv2("train", run[1], "--updates=4")[0] == 0
    recorded = json.loads((tmp_path / "run/config.json").read_text())["provenance"]["dataset"]
    assert recorded.startswith("both_ways,still@")
    assert "began on 2 folders" in refused("train", run[1], "--updates=6", f"--dataset={both_ways}")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (
            {"agent.chunk": 100, "env.action_repeat": 4, "seed_frames": 400, "frames": 400},
            "50 steps",
        ),
        ({"offline_updates": 5}, "learns from --demos"),
    ],
)
def test_mistakes_are_refused_before_a_folder(changes, said, refused, tmp_path):
    settings = TINY_STATES | CHUNKS | {"task": "Pendulum-v1", "run_dir": tmp_path / "run"}
    assert said in refused("train", *flags(settings | changes))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_chunk_that_outlasts_an_undeclared_limit_stops_the_run(tmp_path):
    changes = {"agent": "qc_fql", "frames": 120, "seed_frames": 120, "eval_episodes": 0}
    with pytest.raises(package.UserError, match="which have 10 steps"):
        train_on_states(tmp_path / "long", SECRET, changes | {"agent.chunk": 11})
    fitting = train_on_states(tmp_path / "fitting", SECRET, changes | {"agent.chunk": 10})
    assert len(table(fitting, "train")) == 12
