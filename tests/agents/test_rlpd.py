"""RLPD's losses against NumPy, and where the halves of its batches come from."""

import contextlib

import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2.agents.online import rlpd
from drqv2.agents.parts.steps import transition_of
from drqv2.launch.assembly import bare_loop
from drqv2.nn.distributions import SquashedGaussian
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import KEY, drawn_state, random_batch, small_agent
from tests.support.robots import ROBOT

IMAGE = ArraySpec((16, 16, 3), "uint8")
ARM = Spec({"front": IMAGE, "wrist": IMAGE, "joints": ArraySpec((5,), "float32")}, action_size=3)


def arm_agent(**changes):
    return small_agent("rlpd", ARM, encoder="small", channels=4, joints_size=6, **changes)


@pytest.fixture
def central_actions(monkeypatch):
    def sample(policy, key):
        return jax.numpy.tanh(policy.mean), policy.log_std.sum(axis=-1)

    monkeypatch.setattr(SquashedGaussian, "sample", sample)


def test_each_camera_has_a_trunk_and_the_joints_a_layer():
    agent = arm_agent()
    state, seen = drawn_state(agent), random_batch(agent).observation_after(0)
    x = np.asarray(agent.encoder.apply(state.encoder, seen))
    for name, columns in {
        "front": range(8),
        "wrist": range(8, 16),
        "joints": range(16, 22),
    }.items():
        other = agent.encoder.apply(state.encoder, seen | {name: seen[name][::-1]})
        assert np.flatnonzero((x != other).any(axis=0)).tolist() == list(columns)


def test_the_losses_are_the_papers(central_actions):
    agent = arm_agent(critics=5)
    state = drawn_state(agent)._replace(log_temperature=np.float32(np.log(0.3)))
    step = transition_of(random_batch(agent), agent.config, ARM)

    def values(critic, observation, action=None):
        x = agent.encoder.apply(state.encoder, observation)
        policy = agent.actor.apply(state.actor, x)
        action = np.tanh(policy.mean) if action is None else action
        return (
            np.asarray(agent.critic.apply(critic, x, action)),
            x,
            np.sum(np.asarray(policy.log_std), -1),
        )

    later = values(state.target_critic, step.next_observation)[0]
    pairs = [np.minimum(later[i], later[j]) for i in range(5) for j in range(i)]
    wanted, chosen = step.reward + step.discount * np.array(pairs), set()
    td_target = jax.jit(agent.td_target)
    for seed in range(8):
        target = np.asarray(td_target(state, step, jax.random.PRNGKey(seed)))
        assert np.isclose(wanted, target, atol=1e-5).all(axis=1).any()
        chosen.add(target.tobytes())
    assert len(chosen) > 1

    q, x, _ = values(state.critic, step.observation, step.action)
    after, _, metrics = jax.jit(agent.update_critic)(state, step, target)
    assert metrics["critic_loss"] == pytest.approx(np.square(q - target).mean(), rel=1e-4)
    assert (after.encoder["wrist_conv0"]["w"] != state.encoder["wrist_conv0"]["w"]).any()

    q, _, log_prob = values(state.critic, step.observation)
    metrics = jax.jit(agent.update_actor)(state, x, KEY)[1]
    assert metrics["actor_loss"] == pytest.approx((0.3 * log_prob - q.mean(0)).mean(), rel=1e-4)
    for entropy, rises in ((-1.6, True), (-1.4, False)):
        after = agent.update_temperature(state, np.float32(entropy))[0]
        assert (after.log_temperature > state.log_temperature) == rises


@pytest.mark.slow
@pytest.mark.parametrize(
    ("person", "demos", "shares"),
    [
        ("hil_serl", 10, (30 / 40, 10 / 40)),
        ("hil_serl", 0, (1, 0)),
        ("", 10, (0, 1)),
        ("", 0, (0, 0)),
    ],
)
def test_the_shown_half_is_even_over_corrections_and_demonstrations(
    person, demos, shares, tmp_path
):
    settings = {"task": ROBOT, "agent": "rlpd", "preset": "quick", "observation": "state"}
    settings |= {"env.arguments.person": person, "agent.batch_size": 400, "agent.hidden_size": 4}
    if demos:
        seen, rewards = np.zeros((demos + 1, 2), np.float32), np.full(demos + 1, -1.0)
        episode = {"observation": {"state": seen}, "action": seen + 1, "reward": rewards}
        bounds = {"action_bounds": ([0, -4], [2, 4]), "action_repeat": 1, "action_leads": True}
        settings["demos"] = tmp_path / "demos"
        package.write_dataset(settings["demos"], [episode], **bounds)
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(bare_loop(package.make_config(settings), tmp_path / "replay"))
        for _ in range(80):
            loop.tick()
        own, shown = [], []
        for key in jax.random.split(KEY, 10):
            samples = jax.tree.map(lambda x: x[0], loop.take(1))
            own.append(samples["own"].batch.reward)
            shown.append(rlpd.pooled(samples["shown"], 200, key).reward)
    own, shown = np.ravel(own), np.ravel(shown)  # A person's step pays 1.5, and a demonstration -1.
    assert ((shown == 1.5).mean(), (shown == -1).mean()) == pytest.approx(shares, abs=0.04)
    assert (own == 1.5).mean() == pytest.approx(3 / 8 * bool(person), abs=0.04) and own.min() >= 0
