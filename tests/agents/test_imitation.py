"""GAIL and ValueDice."""

import dataclasses
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drqv2 as package
from drqv2.agents import SAC
from drqv2.agents.imitation.gail import classification_loss, reward_of
from drqv2.agents.imitation.value_dice import objective, skew_of
from drqv2.agents.parts.adversaries import gradient_penalty
from drqv2.agents.registry import make_agent
from drqv2.envs.counting import Counting
from tests.support.agents import KEY, SPECS, descend, drawn_state, random_samples, small_agent
from tests.support.runs import TINY, final_state, flags, table
from tests.support.tiers import with_a_few

EXPERT, OWN = np.array([0] * 8 + [1] * 2), np.array([0, 1] * 5)  # Actions, by their shares.
STATES = {k: x for k, x in TINY.items() if k not in ("agent.channels", "agent.trunk_size")}
STATES |= {"observation": "state"}


def test_the_best_logits_are_the_log_ratios_of_the_two_sides():
    def loss(logits):
        sides = (logits[EXPERT], True), (logits[OWN], False)
        return sum(classification_loss(*side, 0).mean() for side in sides)

    logits = descend(loss, jnp.zeros(2))
    np.testing.assert_allclose(logits, np.log([1.6, 0.4]), atol=1e-4)
    np.testing.assert_allclose(reward_of(logits, 0), np.log([2.6, 1.4]), atol=1e-4)
    np.testing.assert_allclose(reward_of(logits, 0.5), logits / 2, atol=1e-6)
    assert classification_loss(jnp.zeros(()), True, 0.25) == pytest.approx(0.75 * math.log(2))


def test_a_slope_of_five_has_a_penalty_of_160():
    sides = np.float32(np.random.default_rng(0).normal(size=(2, 6, 2)))
    assert 10 * gradient_penalty(lambda x: x @ jnp.array([3, 4.0]), sides, KEY) == 160


def test_gail_pays_each_step_afresh_and_a_termination_for_all_that_follows():
    agent = small_agent("gail", n_step=3, discriminator_size=16)
    params, sample = drawn_state(agent).discriminator, random_samples(agent)["batch"]
    states, actions = sample.batch.frames["state"][:, :-1], sample.batch.action
    pairs = np.concatenate([states, actions, np.zeros((8, 3, 1), np.float32)], -1)
    wanted = np.array(agent.discriminator.apply(params, pairs)) / 2
    wanted[::4, -1] += 99 * agent.discriminator.apply(params, np.eye(9, dtype="f")[-1:])[0] / 2
    np.testing.assert_allclose(agent.rewarded(params, sample).batch.reward, wanted, atol=1e-4)


@pytest.mark.parametrize("discount", [0, 0.5, 0.99])
def test_the_least_j_is_minus_the_kl(discount):
    def j(nu):
        differences = nu[EXPERT] - discount * nu.mean()
        return objective(differences, jnp.zeros(10), nu[OWN], discount, 0)

    best = jnp.log(0.5 / jnp.array([0.8, 0.2]))
    assert j(best) == pytest.approx(-0.223144, abs=1e-6) == j(descend(j, jnp.zeros(2)))
    assert np.isfinite(j(best + 1e4))


def test_j_mixes_in_the_replay():
    expert, own, start = np.random.default_rng(0).normal(size=(3, 10))
    wanted = np.log(0.75 * np.exp(expert).mean() + 0.25 * np.exp(own).mean())
    wanted -= 0.75 * 0.1 * start.mean() + 0.25 * own.mean()
    assert objective(expert, own, start, 0.9, 0.25) == pytest.approx(wanted, abs=1e-5)
    assert skew_of({"w": jnp.array([[1, 2.0], [0, 3]]), "b": jnp.ones(2)}) == 8


def test_nu_descends_j_and_the_actor_climbs_it():
    rates = {"learning_rate": 1e-4, "actor_learning_rate": 1e-4}
    agent = small_agent("value_dice", gradient_penalty=0.0, orthogonality_weight=0.0, **rates)
    state, samples, learn = drawn_state(agent), random_samples(agent), jax.jit(agent.learn)
    after = learn(state, samples, KEY, 0)[0]
    states = state._replace(nu=after.nu), state, state._replace(actor=after.actor)
    lower, before, higher = (learn(each, samples, KEY, 0)[1]["nu_loss"] for each in states)
    assert lower < before < higher


@pytest.mark.parametrize("name", ["gail", "gail+svg0", "gail+mrq", "value_dice"])
def test_no_update_reads_the_tasks_reward(name):
    agent = make_agent(package.make_config({"agent": name, "preset": "quick"}), SPECS["state"])
    samples, state = random_samples(agent), jax.eval_shape(agent.init, KEY)
    rewards = {draw: (x.batch.reward, x.reward_scale) for draw, x in samples.items()}

    def learn(rewards, state):
        given = {
            draw: dataclasses.replace(
                x, batch=x.batch._replace(reward=rewards[draw][0]), reward_scale=rewards[draw][1]
            )
            for draw, x in samples.items()
        }
        return agent.learn(state, given, KEY, 0)

    program = jax.make_jaxpr(learn)(rewards, state).jaxpr
    read = {id(x) for x in program.outvars} | {id(x) for op in program.eqns for x in op.invars}
    is_read, count = [id(x) in read for x in program.invars], len(jax.tree.leaves(rewards))
    assert not any(is_read[:count]) and any(is_read[count:])


@dataclasses.dataclass(frozen=True)
class MineConfig(SAC.config_class):
    knob: float = 1.0


class Mine(SAC):
    config_class = MineConfig

    @staticmethod
    def preset(preset, task):
        return {"agent.knob": 7.0}


def test_gail_around_a_users_agent_has_its_settings_and_reaches_another_process():
    config = package.make_config({"agent": f"gail+{__name__}:Mine", "agent.gradient_penalty": 3})
    assert (config.agent.knob, config.agent.gradient_penalty) == (7, 3)
    assert pickle.loads(pickle.dumps(config)) == config


def test_running_statistics_are_of_the_agents_own_steps():
    settings = {"agent": "value_dice", "preset": "quick"}  # Which normalizes, and averages.
    agent = make_agent(package.make_config(settings), SPECS["state"])
    samples, like = random_samples(agent), jax.eval_shape(agent.init, KEY)
    samples["own"].batch.frames["state"][:] = 5
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    scales = jax.jit(lambda state: agent.learn(state, samples, KEY, 0)[0].agent.scales)(state)
    np.testing.assert_allclose(scales["state"].mean, 5)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos") / "run"
    settings = STATES | {"agent": "bc", "frames": 100, "seed_frames": 100, "eval_episodes": 0}
    return package.train(package.make_config(settings | {"run_dir": folder}))


@pytest.mark.parametrize("agent", with_a_few(["gail+sac", "value_dice"], slow=["gail+sac"]))
def test_a_run_learns_the_same_when_the_reward_is_noise(agent, demos, tmp_path, monkeypatch):
    settings = STATES | {"agent": agent, "demos": demos, "frames": 200}
    settings |= {"agent.prioritized_replay": True} if agent == "gail+sac" else {}
    plain = package.train(package.make_config(settings | {"run_dir": tmp_path / "plain"}))
    step, random = Counting.step, np.random.default_rng(0)
    monkeypatch.setattr(Counting, "step", lambda *x: step(*x)._replace(reward=random.normal()))
    noisy = package.train(package.make_config(settings | {"run_dir": tmp_path / "noisy"}))
    first, second = final_state(plain), final_state(noisy)
    weights = [name for name in first if name.startswith("agent/")]
    assert weights and all(np.array_equal(first[name], second[name]) for name in weights)
    assert table(plain, "train")[0]["episode_reward"] != table(noisy, "train")[0]["episode_reward"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent": "gail", "demos": ""}, "Name a dataset or a run with --demos"),
        ({"agent": "value_dice", "demos": ""}, "Name a dataset or a run with --demos"),
        ({"agent": "gail", "demo_share": 0.2}, "Leave out --demo_share"),
        ({"agent": "gail", "exploration": "re3"}, "Leave out --exploration"),
        ({"agent": "gail+sca"}, "sac"),
        *(
            ({"agent": f"gail+{name}"}, "GAIL cannot go around")
            for name in ("bc", "drq", "gail", "impala", "pets", "value_dice")
        ),
    ],
)
def test_what_cannot_imitate_is_refused(settings, cause, demos, refused, tmp_path):
    given = {"task": "counting", "env.action_repeat": 2, "demos": demos, "run_dir": tmp_path / "a"}
    assert cause in refused("train", *flags(given | settings))
