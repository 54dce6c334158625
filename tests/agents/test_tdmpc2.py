"""TD-MPC2 against the official code's numbers, and its planner against a known model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drqv2
from drqv2.agents import TDMPC2, TDMPC2Config
from drqv2.agents.online.tdmpc2 import decoded, simnorm
from drqv2.batch import Batch
from drqv2.nn.planner import Planner
from drqv2.specs import ArraySpec, Spec
from drqv2.system.compilation import compile_ahead
from tests.support.agents import KEY, SPECS, Reference, drawn_state, layers, random_batch

SMALL = {"hidden_size": 16, "latent_size": 32, "channels": 2, "batch_size": 6}
SMALL |= {"candidates": 32, "actor_candidates": 4, "elites": 8}


def from_states(**changes):
    return TDMPC2(TDMPC2Config(**SMALL | changes), SPECS["state"])


@pytest.fixture(params=["pixels", "state"])
def official(request, monkeypatch):
    """The agent, state, batch and numbers, with each random draw as the official code had it."""
    seen, reference = request.param, Reference(f"tdmpc2_{request.param}")
    data, frames = reference.data, reference.data["frames"]
    frames = frames.repeat(8, 2).repeat(8, 3) if seen == "pixels" else frames
    spec = Spec({seen: ArraySpec(frames.shape[2:], frames.dtype.name)}, 2, frame_stack=3)
    agent = TDMPC2(TDMPC2Config(**SMALL, dropout=0.0, episodic=seen == "state"), spec)
    steps = [data[name] for name in ("action", "reward", "discount")]
    batch = Batch({seen: frames}, *steps, np.ones((6, 3), bool))
    state = reference.load_into(drawn_state(agent))._replace(q_scale=np.float32(1))
    draws = {
        "normal": lambda key, shape: data["noise/" + "x".join(map(str, shape))],
        "permutation": lambda *_: data["heads"],
        "randint": lambda key, shape, *_: jnp.full(shape, data["shift"]),
        "categorical": lambda key, logits: (logits + data["gumbel"]).argmax(axis=-1),
    }
    for name, draw in draws.items():
        monkeypatch.setattr(jax.random, name, draw)
    return agent, state, batch, data


@pytest.mark.slow
def test_four_updates_match_the_official_code(official):
    agent, state, batch, data = official
    before, update = layers(state._asdict()), compile_ahead(agent.update, state, batch, KEY, 0)
    losses = [name.removeprefix("loss/") for name in data if name.startswith("loss/")]
    for index in range(4):
        state, metrics = update(state, batch, KEY, 0)
        for loss in losses:
            assert metrics[loss] == pytest.approx(data[f"loss/{loss}"][index], rel=1e-4), loss
    assert {f"moved/{name}" for name in before} == {k for k in data if k.startswith("moved")}
    for name, after in layers(state._asdict()).items():
        moved = np.linalg.norm(after - before[name])
        if name != "encoder/conv3/b":  # SimNorm cancels it, so Adam follows the rounding errors.
            assert moved == pytest.approx(data[f"moved/{name}"], rel=1e-3), name


@pytest.mark.slow
def test_two_plans_match_the_official_code(official):
    """The second explores, and starts from the first."""
    agent, state, batch, data = official
    carry, act = agent.initial_carry(1), jax.jit(agent.act, static_argnums=5)
    for t in range(2):
        seen = jax.tree.map(lambda x: x[:1], batch.observation_after(t))
        action, carry = act(agent.policy_params(state), carry, KEY, seen, 0, t == 1)
        np.testing.assert_allclose(action[0], data["plan/action"][t], atol=1e-3)
        np.testing.assert_allclose(carry[0, :-1], data["plan/mean"][t, 1:], atol=1e-3)
        assert not carry[0, -1].any()


def test_simnorm_makes_a_distribution_of_each_eight():
    z = simnorm(jax.random.normal(KEY, (3, 512)))
    np.testing.assert_allclose(z.reshape(3, 64, 8).sum(axis=-1), 1, rtol=1e-5)


@pytest.mark.slow
def test_a_new_model_predicts_rewards_and_values_of_zero():
    agent, z, action = from_states(), simnorm(jax.random.normal(KEY, (4, 32))), jnp.ones((4, 3))
    state = jax.jit(agent.init)(KEY)
    head = jax.tree.map(lambda x: x[4], state.critic)
    assert np.ptp(state.critic["q0"]["w"], axis=0).all()  # The heads differ.
    reward = agent.model.apply(state.model, z, action).reward_logits
    for logits in (reward, agent.critic.apply(head, z, action)):
        np.testing.assert_allclose(decoded(logits), 0, atol=1e-5)


@pytest.mark.full
def test_steps_past_an_episodes_end_teach_nothing_and_dropout_spares_the_target():
    agent = from_states(episodic=True, dropout=0.5, critics=2)
    state, batch = drawn_state(agent), random_batch(agent)
    batch.mask[:, 2] = False
    other = jax.tree.map(np.copy, batch)
    other.reward[:, 2], other.action[:, 2], other.frames["state"][:, 3] = 9, 0.5, 3
    update = jax.jit(agent.update)
    one, two = (update(state, each, KEY, 0) for each in (batch, other))
    jax.tree.map(np.testing.assert_array_equal, one[0], two[0])
    plain = jax.jit(from_states(episodic=True, dropout=0.0, critics=2).update)(state, batch, KEY, 0)
    assert plain[1]["target_q"] == pytest.approx(float(one[1]["target_q"]), rel=1e-5)
    assert plain[1]["critic_loss"] != pytest.approx(float(one[1]["critic_loss"]), rel=1e-3)


@pytest.mark.parametrize("temperature", [0.0, 50.0])
def test_the_planner_finds_each_environments_best_action(temperature):
    """In s' = s + a, which pays -s'^2."""
    states = jnp.array([0.5, -0.2, 3.0])

    def score(key, actions):
        return -jnp.square(states[:, None] + actions[:, :, 0, 0])

    planner = Planner(5, 200, 20, temperature, min_std=0.01, max_std=2.0)
    plan = planner.plan(KEY, score, jnp.zeros((3, 1, 1)), proposals=jnp.zeros((3, 0, 1, 1)))
    for found in (plan.mean, plan.draw(KEY)):
        np.testing.assert_allclose(found[:, 0, 0], [-0.5, 0.2, -1], atol=0.05)


@pytest.mark.parametrize(
    ("task", "episodic"),
    [("walker_walk", False), ("Pendulum-v1", True), ("examples.own_environment:Aim", True)],
)
def test_it_predicts_terminations_except_on_dm_control(task, episodic):
    assert TDMPC2.preset("paper", task)["agent.episodic"] == episodic


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"latent_size": 30}, "multiple of 8"), ({"elites": 33}, r"agent.elites \(33\) is more")],
)
def test_sizes_that_cannot_work_are_refused(changes, words):
    with pytest.raises(drqv2.UserError, match=words):
        from_states(**changes)
