"""The offline agents' losses and gradients against the papers' formulas in NumPy.

"pixels" is two cameras and a vector. Some stored actions are exactly -1 or 1.
"""

import math

import jax
import numpy as np
import optax
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from drqv2 import make_config
from drqv2.agents.registry import make_agent
from drqv2.nn.distributions import SquashedGaussian
from drqv2.runs.checkpoints import named_leaves
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import KEY, SPECS, drawn_state, random_batch, small_agent

CAMERA = ArraySpec((16, 16, 3), "uint8")
CAMERAS = Spec({"front": CAMERA, "side": CAMERA, "touch": ArraySpec((2,), "float32")}, 3)
MOMENTS = {"state": (np.float32([1, -1, 0, 0.5, 0]), np.float32([2, 0.5, 1, 0.1, 3]))}


def dense(params, name, x):
    return x @ params[name]["w"] + params[name]["b"]


def encode(params, observation):
    """The cameras' features, or None, and the vector."""
    if "state" in observation:
        return None, observation["state"]
    images = []
    for camera in ("front", "side"):
        shifted = np.pad(observation[camera], ((0, 0), (1, 0), (1, 0), (0, 0)), "edge")
        x = shifted[:, :-1, :-1] / 255 - 0.5
        for layer, stride in enumerate((2, 1, 1, 1)):
            conv = params[f"{camera}_conv{layer}"]
            patches = sliding_window_view(x, (3, 3), (1, 2))[:, ::stride, ::stride]
            x = np.maximum(np.einsum("bhwcij,ijco->bhwo", patches, conv["w"]) + conv["b"], 0)
        images.append(x.reshape(len(x), -1))
    return np.hstack(images), observation["touch"]


def head(params, features, *action, name="mlp", layers=2):
    images, x = features
    if images is not None:
        z = dense(params, "trunk", images)
        z = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
        x = np.hstack([np.tanh(z * params["norm"]["scale"] + params["norm"]["offset"]), x])
    x = np.hstack([x, *action])
    for layer in range(layers):
        x = np.maximum(dense(params, f"{name}{layer}", x), 0)
    return dense(params, f"{name}{layers}", x)


def q_of(params, features, action, heads=(1, 2), layers=2):
    each = [head(params, features, action, name=f"q{i}_mlp", layers=layers) for i in heads]
    return np.hstack(each).T


def log_normal(x, mean, std):
    return -((x - mean) ** 2) / (2 * std**2) - np.log(std * np.sqrt(2 * np.pi))


def squashed(params, features, layers=2):
    mean, raw = np.split(head(params, features, layers=layers), 2, axis=1)
    return mean, np.exp(-5 + 3.5 * (np.tanh(raw) + 1))


def squashed_sample(mean, std, noise):
    x = mean + std * noise
    return np.tanh(x), (log_normal(x, mean, std) + 2 * np.log(np.cosh(x))).sum(axis=-1)


def squashed_log_prob(mean, std, action):
    at_bound = np.abs(action) > 0.999
    x = np.arctanh(action.clip(-0.999, 0.999))
    z = (np.sign(action) * (x - mean) / std)[at_bound]
    # The normal's tail beyond z, by its asymptotic series where erfc would round to 0.
    tail = [
        math.log(math.erfc(t / 2**0.5) / 2) if t < 30 else log_normal(t, 0, 1) - math.log(t + 1 / t)
        for t in z
    ]
    log_prob = log_normal(x, mean, std) + 2 * np.log(np.cosh(x))
    log_prob[at_bound] = np.array(tail) - math.log(0.001)
    return log_prob.sum(axis=-1)


def noisy(mean, noise, old_mean=None):
    """DrQ-v2's at its first scale of 1. Only `mean`'s change from `old_mean` passes the clamp."""
    old_mean = mean if old_mean is None else old_mean
    return (old_mean + noise.clip(-0.3, 0.3)).clip(-1, 1) + mean - old_mean


class OneUpdate:
    """`old` and `new` are the states in float64. `normal` and `uniform` list what was drawn."""

    def __init__(self, name, observation, monkeypatch, prepare=lambda _, state: state, **settings):
        spec = CAMERAS if observation == "pixels" else SPECS["state"]
        agent = small_agent(name, spec, channels=4, shift=1, **settings)
        state, batch = prepare(agent, drawn_state(agent)), random_batch(agent)
        batch.action[0, 0, :2] = 1, -1
        self.action, self.reward = np.float64(batch.action[:, 0]), batch.reward[:, 0]
        self.discount = 0.99 * batch.discount[:, 0]
        self.observation, self.next_observation = (
            {key: np.float64(frames[:, time]) for key, frames in batch.frames.items()}
            for time in (0, 1)
        )
        with monkeypatch.context() as patch:
            patch.setattr(jax.random, "randint", lambda _, shape, *limits: np.zeros(shape, int))
            update = jax.jit(agent.update)
            normal, uniform = (self.record(patch, kind) for kind in ("normal", "uniform"))
            after, self.metrics = jax.block_until_ready(update(state, batch, KEY, 0))
        jax.effects_barrier()
        self.normal, self.uniform = (
            [np.float64(each).reshape(-1, 8, 3) for each in draws if each]
            for draws in (normal, uniform)
        )
        self.old, self.new = jax.tree.map(lambda x: np.array(x, float), (state, after))
        self.features, self.next_features = (
            encode(getattr(self.old, "encoder", None), each)
            for each in (self.observation, self.next_observation)
        )

    @staticmethod
    def record(patch, kind):
        draw, calls = getattr(jax.random, kind), []

        def recording(*arguments, **options):
            calls.append([])
            jax.debug.callback(calls[-1].append, value := draw(*arguments, **options))
            return value

        patch.setattr(jax.random, kind, recording)
        return calls

    def assert_minimized(self, loss, network, *metrics, with_encoder=False, decay=0.0):
        """The metrics add up to `loss`, and Adam's first moment is a tenth of its gradient."""
        params, random = getattr(self.old, network), np.random.default_rng(0)
        params = (self.old.encoder, params) if with_encoder else params
        found = sum(jax.tree.leaves(self.metrics[name])[0] for name in metrics)
        assert float(found) == pytest.approx(loss(params), rel=2e-4)
        moment = optax.tree_utils.tree_get(getattr(self.new, f"{network}_optimizer"), "mu")
        leaves, tree = jax.tree.flatten(params)
        gradients = [10 * each for each in jax.tree.leaves(moment)]
        largest = max(np.linalg.norm(each) for each in gradients)
        for index, (leaf, gradient) in enumerate(zip(leaves, gradients, strict=True)):
            way = random.normal(size=leaf.shape)
            above, below = (
                loss(tree.unflatten([*leaves[:index], leaf + step * way, *leaves[index + 1 :]]))
                for step in (1e-7, -1e-7)
            )
            slope = (above - below) / 2e-7 + decay * np.sum(leaf * way)
            assert np.sum(gradient * way) == pytest.approx(slope, rel=2e-3, abs=1e-4 * largest)

    def assert_critic_fitted(self, next_value, heads=(1, 2)):
        target = self.reward + self.discount * next_value

        def loss(params):
            q = q_of(params[1], encode(params[0], self.observation), self.action, heads)
            return sum(np.mean((each - target) ** 2) for each in q)

        self.assert_minimized(loss, "critic", "critic_loss", with_encoder=True)

    def assert_target_moved(self, network, rate):
        old, new = (getattr(state, f"target_{network}") for state in (self.old, self.new))
        leaves = map(jax.tree.leaves, (old, new, getattr(self.new, network)))
        for before, after, online in zip(*leaves, strict=True):
            np.testing.assert_allclose(after - before, rate * (online - before), atol=5e-7)


@pytest.mark.parametrize(("observation", "clip"), [("state", 0.0), ("pixels", 0.3)])
def test_bc(observation, clip, monkeypatch):
    step = OneUpdate("bc", observation, monkeypatch, noise_clip=clip)
    old_mean = np.tanh(head(step.old.actor, step.features))

    def loss(params):
        mean = np.tanh(head(params[1], encode(params[0], step.observation)))
        action = noisy(mean, step.normal[0][0], old_mean) if clip else mean
        return np.mean((action - step.action) ** 2)

    step.assert_minimized(loss, "actor", "actor_loss", with_encoder=True)


@pytest.mark.parametrize("updates", [0, 1])
def test_td3_bc(updates, monkeypatch):
    def prepare(agent, state):
        return agent.standardized(state._replace(updates=np.int32(updates)), MOMENTS)

    step = OneUpdate("td3_bc", "state", monkeypatch, prepare)
    mean, std = MOMENTS["state"]
    here, there = (
        (None, (x - mean) / (std + 1e-3)) for _, x in (step.features, step.next_features)
    )
    action = np.tanh(head(step.old.target_actor, there)) + (0.2 * step.normal[0][0]).clip(-0.5, 0.5)
    next_q = q_of(step.old.target_critic, there, action.clip(-1, 1)).min(axis=0)
    target = step.reward + step.discount * next_q
    step.assert_minimized(
        lambda critic: 2 * np.mean((q_of(critic, here, step.action) - target) ** 2),
        "critic",
        "critic_loss",
    )
    for network in ("actor", "critic"):
        step.assert_target_moved(network, 0.005 * updates)
    assert step.metrics["actor_loss"].measured == updates
    if updates:
        old_q = q_of(step.new.critic, here, np.tanh(head(step.old.actor, here)))[0]

        def loss(actor):
            action = np.tanh(head(actor, here))
            q = q_of(step.new.critic, here, action)[0]
            return -2.5 / np.abs(old_q).mean() * q.mean() + np.mean((action - step.action) ** 2)

        step.assert_minimized(loss, "actor", "actor_loss")


def test_drq_bc(monkeypatch):
    step = OneUpdate("td3_bc", "pixels", monkeypatch, noise_clip=0.3, saturation_penalty=0.1)
    (next_noise,), (noise,) = step.normal
    action = noisy(np.tanh(head(step.old.actor, step.next_features)), next_noise)
    step.assert_critic_fitted(q_of(step.old.target_critic, step.next_features, action).min(axis=0))
    old_mean = np.tanh(head(step.old.actor, step.features))
    old_q = q_of(step.new.critic, step.features, noisy(old_mean, noise)).min(axis=0)

    def loss(actor):
        pre_tanh = head(actor, step.features)
        action = noisy(np.tanh(pre_tanh), noise, old_mean)
        q = q_of(step.new.critic, step.features, action).min(axis=0)
        rest = np.mean((action - step.action) ** 2) + 0.1 * np.mean(pre_tanh**2)
        return -2.5 / np.abs(old_q).mean() * q.mean() + rest

    step.assert_minimized(loss, "actor", "actor_loss")
    step.assert_target_moved("critic", 0.005)


@pytest.mark.parametrize("age", [39_999, 40_000])
def test_cql_from_states(age, monkeypatch):
    def prepare(_, state):
        return state._replace(age=np.float32(age), log_temperature=np.float32(-1))

    step = OneUpdate("cql", "state", monkeypatch, prepare, actor_learning_rate=0.1)
    (temperature_noise,), (target_noise,), here_noise, next_noise, (noise,) = step.normal
    assert len(here_noise) == len(next_noise) == len(step.uniform[0]) == 10
    assert -1 < step.uniform[0].min() < -0.9 and 0.9 < step.uniform[0].max() < 1
    here, there = (squashed(step.old.actor, x, 3) for x in (step.features, step.next_features))

    log_prob = squashed_sample(*here, temperature_noise)[1]
    slope = -np.mean(log_prob - 3)
    assert 10 * step.new.temperature_optimizer[0].mu == pytest.approx(slope, rel=1e-4)
    temperature = math.exp(-1 - 0.1 * np.sign(slope))

    action = squashed_sample(*there, target_noise)[0]
    next_q = q_of(step.old.target_critic, step.next_features, action, layers=3).min(axis=0)
    target = step.reward + step.discount * next_q
    draws = [(action, math.log(0.5**3)) for action in step.uniform[0]]
    draws += [squashed_sample(*here, each) for each in here_noise]
    draws += [squashed_sample(*there, each) for each in next_noise]

    def critic_loss(critic):
        q = q_of(critic, step.features, step.action, layers=3)
        total = sum(np.exp(q_of(critic, step.features, a, layers=3) - log) for a, log in draws)
        return 2 * np.mean((q - target) ** 2 + 5 * (np.log(total) - q))

    def actor_loss(actor):
        policy = squashed(actor, step.features, 3)
        action, log_prob = squashed_sample(*policy, noise)
        if age < 40_000:
            return np.mean(temperature * log_prob - squashed_log_prob(*policy, step.action))
        q = q_of(step.old.critic, step.features, action, layers=3).min(axis=0)
        return np.mean(temperature * log_prob - q)

    step.assert_minimized(critic_loss, "critic", "critic_loss", "conservative_penalty")
    step.assert_minimized(actor_loss, "actor", "actor_loss")
    step.assert_target_moved("critic", 0.005)
    assert step.new.age == age + 1


def test_cql_from_pixels(monkeypatch):
    step = OneUpdate("cql", "pixels", monkeypatch)
    (target_noise,), here_noise, next_noise, (noise,) = step.normal
    here, there = (np.tanh(head(step.old.actor, x)) for x in (step.features, step.next_features))
    next_q = q_of(step.old.target_critic, step.next_features, noisy(there, target_noise))
    target = step.reward + step.discount * next_q.min(axis=0)
    actions = [step.action, *step.uniform[0], *noisy(here, here_noise), *noisy(there, next_noise)]
    assert len(actions) == 31 and step.uniform[0].min() < -0.9

    def critic_loss(params):
        features = encode(params[0], step.observation)
        q = q_of(params[1], features, step.action)
        total = sum(np.exp(q_of(params[1], features, action)) for action in actions)
        return 2 * np.mean((q - target) ** 2 + 5 * (np.log(total) - q))

    def actor_loss(actor):
        action = noisy(np.tanh(head(actor, step.features)), noise, here)
        return -q_of(step.new.critic, step.features, action).min(axis=0).mean()

    metrics = "critic_loss", "conservative_penalty"
    step.assert_minimized(critic_loss, "critic", *metrics, with_encoder=True)
    step.assert_minimized(actor_loss, "actor", "actor_loss")
    step.assert_target_moved("critic", 0.005)


def test_iql(monkeypatch):
    def prepare(_, state):  # One deviation is out of range.
        state.actor["log_std"]["b"][0] = 3
        return state

    step = OneUpdate("iql", "pixels", monkeypatch, prepare, max_weight=1.1)
    q = q_of(step.old.target_critic, step.features, step.action).min(axis=0)

    def value_loss(value):
        gap = q - head(value, step.features)[:, 0]
        return np.mean(np.abs(0.7 - (gap < 0)) * gap**2)

    weight = np.exp(3 * (q - head(step.new.value, step.features)[:, 0]))
    assert weight.min() < 1 and weight.max() > 1.1  # Both sides of the expectile, and the cap.

    def actor_loss(actor):
        mean, std = np.tanh(head(actor, step.features)), np.exp(actor["log_std"]["b"].clip(-5, 2))
        return -np.mean(weight.clip(max=1.1) * log_normal(step.action, mean, std).sum(axis=1))

    step.assert_minimized(value_loss, "value", "value_loss")
    step.assert_minimized(actor_loss, "actor", "actor_loss")
    step.assert_critic_fitted(head(step.new.value, step.next_features)[:, 0])
    step.assert_target_moved("critic", 0.005)


@pytest.mark.parametrize(
    ("updates", "shares"), [(4, [1, 0.868, 0.55, 0.232, 0.1, 0.1]), (0, [1] * 6)]
)
def test_iqls_actor_slows_along_a_cosine_and_never_stops(updates, shares):
    optimizer = small_agent("iql", decay_updates=updates).actor_optimizer
    state, gradient = optimizer.init(np.float32(0)), np.float32(1)
    for share in shares:
        change, state = optimizer.update(gradient, state)
        assert change == pytest.approx(-1e-3 * share, rel=2e-3)


def test_awac(monkeypatch):
    step = OneUpdate("awac", "pixels", monkeypatch, actor_weight_decay=0.5)
    (next_noise,), (noise,) = step.normal

    def policy(actor, features):
        log_std = -6 + 6 / (1 + np.exp(-actor["log_std"]["b"]))
        return np.tanh(head(actor, features, layers=4)), np.exp(log_std)

    def smaller_q(critic, features, noise):
        mean, std = policy(step.old.actor, features)
        return q_of(critic, features, (mean + std * noise).clip(-1, 1)).min(axis=0)

    step.assert_critic_fitted(smaller_q(step.old.target_critic, step.next_features, next_noise))
    q = q_of(step.old.critic, step.features, step.action).min(axis=0)
    weight = np.exp((q - smaller_q(step.old.critic, step.features, noise)) / 2)

    def loss(actor):
        log_prob = log_normal(step.action, *policy(actor, step.features)).sum(axis=1)
        return -np.sum(weight * log_prob) / weight.sum()

    step.assert_minimized(loss, "actor", "actor_loss", decay=0.5)
    step.assert_target_moved("critic", 0.005)


@pytest.mark.parametrize(
    ("observation", "weighting", "updates"),
    [("state", "binary", 98), ("pixels", "exponential", 99)],
)
def test_crr(observation, weighting, updates, monkeypatch):
    def prepare(_, state):
        return state._replace(updates=np.int32(updates))

    settings = {"weighting": weighting, "advantage_temperature": 0.5, "max_weight": 1.02}
    step = OneUpdate("crr", observation, monkeypatch, prepare, **settings)
    (next_noise,), noises = step.normal
    action = squashed_sample(*squashed(step.old.target_actor, step.next_features), next_noise)[0]
    step.assert_critic_fitted(q_of(step.old.target_critic, step.next_features, action, [1])[0], [1])
    drawn = squashed_sample(*squashed(step.old.actor, step.features), noises)[0]
    q, *others = (q_of(step.old.critic, step.features, a, [1])[0] for a in (step.action, *drawn))
    advantage = q - np.mean(others, axis=0)
    assert len(others) == 4 and advantage.min() < 0 and advantage.max() > 0.01
    weight = advantage > 0 if weighting == "binary" else np.exp(advantage / 0.5).clip(max=1.02)

    def loss(actor):
        return -np.mean(weight * squashed_log_prob(*squashed(actor, step.features), step.action))

    step.assert_minimized(loss, "actor", "actor_loss")
    for network in ("actor", "critic"):
        step.assert_target_moved(network, updates == 99)


def test_the_likelihood_of_stored_actions_integrates_to_one_and_is_finite_at_the_bounds():
    actions = np.linspace(-1, 1, 200_001, dtype=np.float32)[:, None]
    density = np.exp(SquashedGaussian(np.float32([2]), np.float32([0.5])).log_prob(actions))
    assert density[-100:].sum() * 1e-5 > 0.1 and density.sum() * 1e-5 == pytest.approx(1, abs=5e-3)

    def total(policy):
        return policy.log_prob(np.float32([-1, 1, 0, 1])).sum()

    far = SquashedGaussian(np.float32([30, 30, 30, -30]), np.full(4, -5, np.float32))
    value, slopes = jax.jit(jax.value_and_grad(total))(far)
    assert np.isfinite([value, *slopes.log_std]).all()
    np.testing.assert_array_equal(np.sign(slopes.mean), [-1, 0, -1, 1])


@pytest.mark.parametrize("name", ["bc", "td3_bc", "cql", "iql", "awac", "crr"])
def test_it_acts_on_its_mean_and_explores_within_the_bounds(name):
    agent, states = small_agent(name), np.random.default_rng(0).normal(0, 3, (200, 5))
    state = drawn_state(agent)
    inputs, layers = states, {"cql": 3, "awac": 4}.get(name, 2)
    if name == "td3_bc":
        state = agent.standardized(state, MOMENTS)
        inputs = (states - MOMENTS["state"][0]) / (MOMENTS["state"][1] + 1e-3)

    def act(params):
        return [agent.act(params, (), KEY, {"state": states}, 0, each)[0] for each in (False, True)]

    best, explored = np.array(jax.jit(act)(agent.policy_params(state)))
    wanted = np.tanh(head(state.actor, (None, inputs), layers=layers)[:, :3])
    np.testing.assert_allclose(best, wanted, atol=1e-4)
    assert np.abs(explored).max() <= 1 and np.abs(explored - best).mean() > 0.005


@pytest.mark.parametrize(
    ("settings", "scale"),
    [({}, 2.001), ({"agent.standardize": False}, 1)],
)
def test_td3_bc_standardises_unless_told_not_to(settings, scale):
    config = make_config({"agent": "td3_bc", "agent.hidden_size": 8} | settings)
    agent = make_agent(config, SPECS["state"])
    state = jax.jit(agent.init)(KEY)
    fresh = agent.policy_params(state)
    assert not fresh["mean"]["state"].any() and (fresh["scale"]["state"] == 1).all()
    found = agent.policy_params(agent.standardized(state, MOMENTS))["scale"]["state"][0]
    assert found == pytest.approx(scale)


@pytest.mark.parametrize(
    ("offline", "online", "observation"),
    [
        ("td3_bc", "drqv2", "pixels"),
        ("cql", "drqv2", "pixels"),
        ("td3_bc", "td3", "state"),
        ("cql", "sac", "state"),
    ],
)
def test_it_has_every_weight_that_its_online_relative_needs(offline, online, observation):
    def weights(name):
        settings = {"agent": name, "observation": observation, "preset": "quick"}
        if name == "drqv2":  # As docs/agents/index.md says.
            settings |= {"agent.encoder": "drq", "agent.motion_gain": 6}
        config = make_config(settings | {"policy_average": 0})  # --init_from looks inside that.
        leaves = named_leaves(jax.eval_shape(make_agent(config, SPECS[observation]).init, KEY))
        kept = {k: v for k, v in leaves.items() if "optimizer" not in k and v.dtype.kind == "f"}
        return {(name, leaf.shape) for name, leaf in kept.items()}

    assert set() < weights(online) <= weights(offline)
