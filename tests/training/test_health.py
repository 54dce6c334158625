"""The health metrics have the values that they are defined to have, and change nothing."""

import contextlib
import dataclasses
import logging
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import drqv2
from drqv2 import nn
from drqv2.agents import DrQV2, minimize
from drqv2.agents.parts.adapter import draws_of, learning_of
from drqv2.agents.parts.wrapper import method_of
from drqv2.evaluation.trails import Trail
from drqv2.nn.marks import marked, marks_of
from drqv2.reporting.vital_signs import COLUMNS
from drqv2.sampling.draws import abstract_samples
from drqv2.training import health, scorekeeper
from drqv2.training.health import _readings
from tests.support.agents import EVERY_AGENT, KEY, SPECS
from tests.support.runs import TINY, assert_same_run, final_state, signal_at, table, train
from tests.support.tiers import with_a_few


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(health, "UPDATES_BETWEEN", 10)


def column(folder, name, log="metrics"):
    return [float(row[name]) for row in table(folder, log) if row[name]]


def test_marks_are_read_inside_branches_loops_and_calls():
    def function(x):
        x = jax.lax.cond(x.sum() > 99, lambda: marked("untaken", x + 1), lambda: x)
        x, _ = jax.lax.scan(lambda x, y: (marked("turn", {"a": x, "b": y})["a"] + y, 0), x, x)
        return jax.jit(lambda x: marked("inner", 2 * x))(x)

    found = jax.jit(lambda x: dict(marks_of(function, x)))(jnp.array([1.0, 2.0]))
    assert jax.tree.map(lambda x: x.tolist(), found) == {
        "untaken": [[2, 3]],
        "turn": [[1, 2], 1],
        "inner": [[8, 10]],
    }


@pytest.mark.parametrize(("agent", "observation"), EVERY_AGENT)
def test_every_agent_has_the_metrics_of_the_networks_that_it_has(agent, observation, caplog):
    @dataclasses.dataclass
    class Parts:
        agent: object
        agent_update: object
        draws: object

    config = drqv2.make_config({"agent": agent, "observation": observation, "preset": "quick"})
    spec = SPECS[observation]
    made = drqv2.make_agent(config, spec)
    parts = Parts(made, learning_of(made), draws_of(made))
    state, samples = jax.eval_shape(made.init, KEY), abstract_samples(spec, parts.draws)
    with caplog.at_level(logging.WARNING, "drqv2"):
        found = jax.eval_shape(lambda *x: _readings(parts, *x), state, samples, 0)
    lacks = {"pets": COLUMNS, "bc": ["critic_gradient"]}.get(agent, ())
    assert set(found) == set(COLUMNS) - {*lacks, *["feature_spread"] * (observation == "state")}

    def values(state):
        critic = method_of(made, "critic_values", state, spec.blank_observations(5))
        return critic(jnp.zeros((5, spec.action_size)))

    shape = getattr(jax.eval_shape(values, state), "shape", None)
    assert shape == (None if agent in ("pets", "bc", "value_dice", "qc_fql") else (5,))


@dataclasses.dataclass(frozen=True)
class KnownConfig(drqv2.AgentConfig):
    discount: float = 0.5


class Known:
    """A user's agent with no base class, whose metrics can be worked out by hand."""

    config_class, observes, batch_spec = KnownConfig, ("state",), drqv2.BatchSpec(8, 1)

    def __init__(self, config, spec):
        self.optimizer = optax.sgd(0.0)

    @staticmethod
    def preset(preset, task):
        return {}

    def init(self, key):
        return {"policy": jnp.array([1.0, 0.5]), "q": jnp.zeros(1), "age": jnp.zeros(())}

    def policy_params(self, state):
        return state["policy"]

    def initial_carry(self, count):
        return ()

    def act(self, params, carry, key, observations, step, explore):
        rows = jnp.ones((len(observations["state"]), 1))
        nn.hidden_units(rows * jnp.array([0.0, 0.02, 0.03, -3.95]))  # The mean size is 1.
        return rows * params, carry

    def critic_values(self, state, observations, actions):
        return jnp.full(len(actions), state["age"])

    def update(self, state, batch, key, step):
        def step(params, slopes, name):
            def loss(params):
                return params @ jnp.array(slopes), {name: params.sum()}

            return minimize(loss, params, self.optimizer, self.optimizer.init(params))[2]

        metrics = step(state["policy"], [3.0, 4.0], "actor_loss")
        return state | {"age": state["age"] + 1}, metrics | step(state["q"], [7.0], "critic_loss")


class Stuck(Known):
    def init(self, key):
        return super().init(key) | {"policy": jnp.array([1.0, -1.0])}


class Switching(Stuck):
    def act(self, params, carry, key, observations, step, explore):
        signs = (-1.0) ** jnp.arange(len(observations["state"]))
        return signs[:, None] * params, carry


class Unexaminable(Known):
    def critic_values(self, state, observations, actions):
        raise ValueError("not today")

    def update(self, state, batch, key, step):
        return state, {"dormant": jnp.float32(9)}


def train_own(folder, kind, **changes):
    settings = {k: v for k, v in TINY.items() if not k.startswith(("agent.", "env.image"))}
    settings |= {"agent": f"{__name__}:{kind}", "run_dir": folder}
    return drqv2.train(drqv2.make_config(settings | changes))


def test_a_users_agent_gets_the_defined_values(often, tmp_path):
    train_own(tmp_path, "Known", eval_episodes=6)
    wanted = {"saturation": 0.5, "action_spread": 0, "dormant": 0.5}
    for name, value in (wanted | {"actor_gradient": 5, "critic_gradient": 7}).items():
        assert column(tmp_path, name) == pytest.approx([value] * len(column(tmp_path, "dormant")))
    assert len(column(tmp_path, "dormant")) >= 5 and not column(tmp_path, "feature_spread")
    assert column(tmp_path, "q_value", "eval") == [0, 40, 90]  # Its updates by then.
    returns = np.subtract([0, 40, 90], column(tmp_path, "q_bias", "eval"))
    assert returns == pytest.approx([returns[0]] * 3) and returns[0] > 3


def test_readings_come_further_apart_as_a_run_goes_on(often):
    examined = []

    def examine(state, batch, step):
        examined.append(int(step))
        return {}

    learner = types.SimpleNamespace(state=None, metric_names=[], updates=0)
    watch = health.Health(types.SimpleNamespace(compiled_for=lambda _: examine), learner, {})
    for learner.updates in range(300):
        learner.on_batch(lambda: None, learner.updates)
        watch.row()
    assert examined == [10, 20, 30, 40, 50, 62, 77, 96, 120, 150, 187, 227, 267]


def test_an_agent_that_cannot_be_examined_trains_and_keeps_its_own_metric(often, tmp_path, capfd):
    train_own(tmp_path, "Unexaminable")
    assert "q_bias is left out of the logs" in capfd.readouterr().err
    assert set(column(tmp_path, "dormant")) == {9} and set(column(tmp_path, "saturation")) == {0.5}


def test_a_run_says_once_that_its_actor_is_stuck_even_if_resumed(
    often, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(health, "LONG_STUCK", 40)
    said = []
    lengths = ("Switching", 400), ("Known", 400), ("Stuck", 160), ("Stuck", 400), ("Stuck", 800)
    for kind, frames in lengths:
        train_own(tmp_path / kind, kind, frames=frames)
        said.append(capfd.readouterr().err.count("The actor has been stuck"))
    assert said == [0, 1, 0, 1, 0]  # Known's action never changes, though it is not extreme.


@pytest.mark.parametrize("seed", range(20))
def test_a_trails_returns_are_the_discounted_sums_far_enough_from_a_time_limit(seed):
    random, trail = np.random.default_rng(seed), Trail()
    length, discount, ends = random.integers(1, 60), random.uniform(0.8, 1), seed % 2
    rewards = random.normal(size=length)
    for number, reward in enumerate(rewards):
        trail.add(reward, not (ends and number == length - 1))
    beyond = np.full(5000, 0 if ends else rewards[-max(length // 10, 1) :].mean())
    wanted = {
        t: sum(r * discount**k for k, r in enumerate([*rewards[t:], *beyond]))
        for t in range(length)
        if ends or discount ** (length - t) <= 1 / 3
    }
    assert trail.returns(discount) == pytest.approx(wanted, rel=1e-3)


class Oracle(Known):
    """It knows the counting task's next reward."""

    def critic_values(self, state, observations, actions):
        return 40 * observations["state"][:, 0] + 1


@pytest.mark.parametrize("changes", [{}, {"num_envs": 2, "eval_episodes": 5}])
def test_each_value_is_held_against_the_return_of_its_own_step(changes, tmp_path):
    train_own(
        tmp_path, "Oracle", frames=60, **{"agent.discount": 0.0, "env.action_repeat": 1} | changes
    )
    value, bias = (column(tmp_path, name, "eval")[-1] for name in ("q_value", "q_bias"))
    assert value > 3 and abs(bias) < 1e-4


def test_the_critics_values_are_in_the_tasks_units():
    spec = dataclasses.replace(SPECS["state"], action_repeat=4)
    values = []
    for per_frame in (False, True):
        agent = DrQV2(DrQV2.config_class(hidden_size=8, reward_per_frame=per_frame), spec)
        seen, actions = {"state": jnp.ones((3, 5))}, jnp.ones((3, 3))
        values.append(agent.critic_values(agent.init(KEY), seen, actions))
    assert values[0].all() and np.allclose(4 * values[0], values[1])


@pytest.mark.parametrize(
    "changes",
    with_a_few(
        ["", "agent=sac_ae", "agent.prioritized_replay=1", "env.action_repeat=1 exploration=re3"],
        slow=[""],
    ),
)
def test_the_weights_are_the_same_bit_for_bit_without_them(changes, often, tmp_path, monkeypatch):
    pairs = (word.split("=") for word in changes.split())
    settings = {k: True if "prior" in k else int(v) if v.isdigit() else v for k, v in pairs}
    settings["agent.discount"] = 0.5  # So that the short episodes have steps to judge.
    train(tmp_path / "with", settings)
    learns_the_return = "exploration" not in settings
    assert bool(table(tmp_path / "with", "eval")[-1].get("q_bias")) == learns_the_return
    assert all(column(tmp_path / "with", name) for name in COLUMNS)
    monkeypatch.setattr(health, "UPDATES_BETWEEN", 10**9)
    monkeypatch.setattr(nn.marks, "checkpoint_name", lambda x, name: x)
    monkeypatch.setattr(scorekeeper.Critic, "columns", lambda *_: {})
    train(tmp_path / "without", settings)
    assert not column(tmp_path / "without", "saturation")
    one, other = (final_state(tmp_path / name) for name in ("with", "without"))
    assert {k: x.tobytes() for k, x in one.items()} == {k: x.tobytes() for k, x in other.items()}


@pytest.mark.slow
def test_they_are_the_same_after_a_resume_and_in_the_background(often, tmp_path, monkeypatch):
    changes = {"eval_every": 100, "agent.discount": 0.5}
    train(tmp_path / "whole", changes)
    assert len(set(column(tmp_path / "whole", "q_bias", "eval"))) == 5
    changes["eval_mode"] = "background"
    with monkeypatch.context() as patch, contextlib.suppress(drqv2.Preempted):
        signal_at(patch, 110)
        train(tmp_path / "broken", changes)
    assert any(name.startswith("critics/") for name in final_state(tmp_path / "broken"))
    assert_same_run(tmp_path / "whole", train(tmp_path / "broken", changes))


@pytest.mark.slow
def test_seeds_together_on_the_device_get_them(often, tmp_path):
    settings = {"agent": "td3", "task": "examples.jax_environment:Reach", "simulator": "device"}
    settings |= {"num_envs": 4, "frames": 800, "seed_frames": 200, "log_every": 200}
    settings |= {"eval_episodes": 3, "agent.hidden_size": 8, "agent.discount": 0.9}
    configs = [settings | {"seed": seed, "run_dir": tmp_path / str(seed)} for seed in (1, 2)]
    folders = drqv2.train_seeds([drqv2.make_config(each) for each in configs])
    for name, log in (("critic_gradient", "metrics"), ("q_bias", "eval")):
        one, other = (column(folder, name, log) for folder in folders)
        assert len(one) > 1 and np.isfinite(one).all() and one != other
