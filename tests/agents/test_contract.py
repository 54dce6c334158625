"""What holds for every agent in the registry, on everything that it can observe."""

import contextlib
import json

import dm_env
import imageio.v3 as imageio
import jax
import numpy as np
import pytest
from dm_env import specs

import drqv2 as package
from drqv2.agents.imitation import value_dice
from drqv2.agents.parts import steps as losses
from drqv2.agents.registry import make_agent
from drqv2.envs import tasks
from drqv2.envs.counting import Counting
from drqv2.errors import DivergedError
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import EVERY_AGENT, IMITATORS, KEY, OFFLINE, SPECS, learning_step, own
from tests.support.runs import TINY, assert_same_run, flags, signal_at, table
from tests.support.tiers import with_a_few

every_agent = pytest.mark.parametrize(("agent", "observation"), EVERY_AGENT)
KEPT_TYPES = {"float32", "int32"}
WITH_RE3 = [("sac_ae", "pixels", "re3"), ("ddpg", "state", "re3"), ("mrq", "state", "re3")]
# To save time, offline agents resume from states and learn from pixels. Those that are another
# algorithm from states learn from those too.
NOT_RESUMED = [(name, "pixels") for name in OFFLINE]
NOT_TAUGHT = [(name, "state") for name in ("bc", "iql", "awac", "crr")]


@every_agent
@pytest.mark.parametrize(
    "extras",
    [
        {},
        pytest.param({"exploration": "re3", "agent.precision": "bfloat16"}, marks=pytest.mark.full),
    ],
)
def test_an_update_is_one_pure_function_that_keeps_the_states_types(agent, observation, extras):
    extras = extras | ({"exploration": "none"} if agent in IMITATORS else {})
    config = package.make_config(extras | {"agent": agent, "observation": observation})
    seen = {"pixels": ArraySpec((40, 40, 3), "uint8")}  # Enough for every agent's own encoder.
    spec = Spec(seen if observation == "pixels" else SPECS["state"].observation, 1, frame_stack=2)
    agent = make_agent(config, spec)
    state, (update, batch) = jax.eval_shape(agent.init, KEY), learning_step(agent)
    after, metrics, *_ = jax.eval_shape(update, state, batch, KEY, np.int32(0))
    assert after == state and {leaf.dtype.name for leaf in jax.tree.leaves(state)} <= KEPT_TYPES
    assert {leaf.shape for leaf in jax.tree.leaves(metrics)} == {()}

    def act(params, explore):
        observations = spec.blank_observations(5)
        return agent.act(params, agent.initial_carry(5), KEY, observations, 0, explore)[0]

    for explore in (False, True):
        actions = jax.eval_shape(lambda p, e=explore: act(p, e), agent.policy_params(state))
        assert (actions.shape, actions.dtype) == ((5, 1), np.float32)


@pytest.mark.parametrize(
    ("agent", "observation"),
    with_a_few(EVERY_AGENT, slow=[("drqv2", "pixels"), ("sac", "state"), ("mpo", "state")]),
)
def test_an_update_uses_no_random_key_twice(agent, observation):
    config = package.make_config({"agent": agent, "observation": observation, "preset": "quick"})
    agent = make_agent(config, SPECS[observation])
    state, (update, batch) = jax.eval_shape(agent.init, KEY), learning_step(agent)
    with jax.debug_key_reuse(True):
        jax.eval_shape(jax.jit(update), state, batch, jax.random.key(0), np.int32(0))


@pytest.mark.parametrize(
    ("agent", "observation", "exploration"),
    with_a_few(
        [(*each, "none") for each in EVERY_AGENT if each not in NOT_RESUMED] + WITH_RE3,
        slow=[("td3_bc", "state", "none"), ("ddpg", "state", "re3")],
    ),
)
def test_it_resumes_exactly_in_parallel_on_either_replay_and_plays_and_profiles(
    agent, observation, exploration, drqv2, tmp_path, monkeypatch
):
    choices = {"agent": agent, "observation": observation, "exploration": exploration}
    pace = {"num_envs": 2, "updates_per_step": 1.5, "first_updates": 6}
    pace["updates_per_dispatch"] = 1 if agent in OFFLINE else 2  # 2 compiles the update twice.
    precision = {"agent.precision": "float32" if exploration == "none" else "bfloat16"}
    sizes = {"agent.latent_size": 8, "agent.refresh_every": 25, "agent.candidates": 70}
    if agent in ("mrq", "tdmpc2", "rlpd"):
        sizes["agent.encoder"] = "small"  # For 16 pixels.
    sizes |= {"agent.sequence_length": 3, "agent.vae_size": 8, "agent.behaviour_updates": 100}
    sizes |= {"agent.horizon": 3} if agent == "pets" else {}
    updates = 6 + int(1.5 * (200 - 2 - 20))
    if agent == "impala":  # Batches of 24 steps, of which the first waits for the second.
        sizes, updates = sizes | {"replay.lag": 1, "replay.capacity": 80}, 200 // 24 - 1
    if agent in IMITATORS:
        demos = own("bc", TINY) | {"agent": "bc", "frames": 40, "run_dir": tmp_path / "demos"}
        choices["demos"] = package.train(package.make_config(demos))
    command = flags(own(agent, TINY | sizes | pace) | choices | precision)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert drqv2("train", *command, f"--run_dir={whole}", "--replay.location=disk")[0] == 0
    assert table(whole, "metrics")[-1]["updates"] == str(updates)
    with monkeypatch.context() as patch:
        signal_at(patch, 148)
        assert drqv2("train", *command, f"--run_dir={broken}", "--replay.location=device")[0] > 1
    status, _, err = drqv2("train", f"--run_dir={broken}")
    assert status == 0 and "Continuing from frame 148" in err and "truncated" not in err
    assert_same_run(whole, broken)
    images = [{p.name: p.read_bytes() for p in run.glob("images/*")} for run in (whole, broken)]
    assert images[0] == images[1]

    score = json.loads(drqv2("evaluate", f"--run_dir={whole}", "--episodes=2", "--json")[1])
    assert score["mean_return"] == float(table(whole, "eval")[-1]["episode_reward"])
    assert drqv2("video", f"--run_dir={whole}", f"--output={tmp_path}/a.gif", "--size=16")[0] == 0
    assert imageio.imread(tmp_path / "a.gif").shape[-3:] == (16, 16, 3)
    report = json.loads(drqv2("profile", *command, "--seconds=0.2", "--json")[1])
    assert report["updates_per_second"] > 0 and report["stages"]["updating"] > 0


class Aim(Counting):
    """A cue says to aim at 2 or at 4.5, within [1, 5]. The next step pays 1 - miss^2.

    So the best return is 1, and no policy that ignores the cue, or does not bootstrap, gets 0.
    """

    def reset(self):
        self._scene = np.array([self._random.integers(2), 0, 0], float)  # Cue, shot, miss / 4.
        return dm_env.restart({"scene": self._scene})

    def step(self, action):
        cue, shot, miss = self._scene
        if shot:
            return dm_env.termination(1 - (4 * miss) ** 2, {"scene": self._scene})
        assert action.shape == (1,) and 1 <= action[0] <= 5
        self._scene = np.array([cue, 1, abs(action[0] - (2 + 2.5 * cue)) / 4])
        return dm_env.transition(0.0, {"scene": self._scene})

    def render(self, size):
        return np.tile(np.uint8(255 * self._scene), (size, size, 1))

    def observation_spec(self):
        return {"scene": specs.Array((3,), float)}

    def action_spec(self):
        return specs.BoundedArray((1,), float, 1, 5)


class AimLater(Aim):
    """One idle step comes first, for the agents whose actors never train at an episode's start."""

    def reset(self):
        self._cued = super().reset().observation
        return dm_env.restart({"scene": np.array([0.5, 0, 1])})

    def step(self, action):
        cued, self._cued = self._cued, None
        return dm_env.transition(0.0, cued) if cued else super().step(action)

    def render(self, size):
        return super().render(size) * (not self._cued) + np.uint8(100 * bool(self._cued))


def record_aim(folder, observation, expert):
    """Unless `expert`, the shots are uniform, so that cloning them would score below 0."""
    env, random, pixels = Aim(), np.random.default_rng(0), observation == "pixels"
    array = ArraySpec((16, 16, 3), "uint8") if pixels else ArraySpec((3,), "float32")
    store = StoreWriter(folder, Manifest({observation: array}, 1, {"action_repeat": 1}))

    def seen(timestep):
        return {
            observation: env.render(16) if pixels else np.float32(timestep.observation["scene"])
        }

    env.seed(0)
    for _ in range(500):
        timestep = env.reset()
        store.add_reset(0, seen(timestep))
        best = 1.25 * timestep.observation["scene"][0] - 0.5
        while not timestep.last():
            action = np.array([best if expert else random.uniform(-1, 1)])
            timestep = env.step(3 + 2 * action)
            store.add_step(
                0, action, timestep.reward, timestep.discount, seen(timestep), timestep.last()
            )
    store.commit()
    store.close()
    return folder


# For two steps with rewards down to -11, where `quick` is for a thousand from 0 to 1.
ON_AIM = {
    "d4pg": {"agent.min_return": -12.0, "agent.max_return": 2.0},
    # A wide Gaussian does better at the nearby bound, where its misses are clamped.
    "dmpo": {"agent.min_return": -12.0, "agent.max_return": 2.0, "agent.first_std": 0.1},
    "mpo": {"agent.first_std": 0.1},
    "impala": {"frames": 12_000, "agent.batch_size": 2, "agent.first_std": 0.2},
    "svg0": {"agent.min_std": 0.05, "agent.saturation_penalty": 0.05, "agent.sequence_length": 2},
    "pets": {"frames": 600, "updates_per_step": 4, "agent.horizon": 2},
    "brac": {"agent.behaviour_updates": 100},
    "bear": {"agent.mmd_bound": 0.3},
    "td3_bc": {"updates": 1500, "eval_every": 1500, "checkpoint_every": 1500},  # Slow from pixels.
    "gail": {"frames": 6000},
    "mo_mpo": {"agent.first_std": 0.1},
    "value_dice": {"agent.discount": 0.5},
    "qc_fql": {"agent.chunk": 2, "agent.distill_weight": 0.1},  # Or it stays near the uniform data.
}
AT_NEXT_STATES = ("d4pg", "mpo", "dmpo", "mo_mpo")
MAIN_LOSSES = {
    **dict.fromkeys(("d4pg", "mpo", "dmpo", "mo_mpo", "svg0", "impala"), "actor_loss"),
    **dict.fromkeys(("brac", "abm", "value_dice"), "actor_loss"),
    **dict.fromkeys(("bcq", "bear"), "critic_loss"),  # It is what chooses among their candidates.
    "pets": "model_loss",
    "gail": "discriminator_loss",
}


def returns_on_aim(agent, observation, tmp_path, monkeypatch):
    """Before and after learning."""
    monkeypatch.setitem(tasks.FAKE_TASKS, "aim", AimLater if agent in AT_NEXT_STATES else Aim)
    settings = {
        "preset": "quick",
        "task": "aim",
        "video_size": 0,
        "policy_average": 0,  # The runs are too short for the spans in `quick`.
        "env.image_size": 16,
        "env.frame_stack": 1,
        "agent.n_step": 1,
        "agent.batch_size": 32,
        "agent.channels": 8,
        "agent.hidden_size": 64,
    }
    if agent in OFFLINE:
        dataset = record_aim(tmp_path / "data", observation, expert=agent == "bc")
        settings |= {"dataset": dataset, "updates": 600, "eval_every": 600, "checkpoint_every": 600}
        # Set here, so that tuning `quick` for another task's rewards leaves this test alone.
        settings |= {
            "agent.q_weight": 5.0,
            "agent.penalty_weight": 0.5,
            "agent.cloning_updates": 50,
            "agent.inverse_temperature": 3.0,
            "agent.advantage_temperature": 0.2,
        }
    else:
        settings |= {"frames": 2500, "seed_frames": 500}
    if agent in IMITATORS:
        settings["demos"] = record_aim(tmp_path / "data", observation, expert=True)
    settings |= ON_AIM.get(agent, {})
    choices = {"agent": agent, "observation": observation, "run_dir": tmp_path / "run"}
    folder = package.train(package.make_config(own(agent, settings) | choices))
    first, last = (float(row["episode_reward"]) for row in table(folder, "eval"))
    return first, last


@pytest.mark.parametrize(
    ("agent", "observation"),
    with_a_few(
        [each for each in EVERY_AGENT if each not in NOT_TAUGHT],
        slow=[("drqv2", "state")],
    ),
)
def test_it_finds_a_known_optimum(agent, observation, tmp_path, monkeypatch):
    first, last = returns_on_aim(agent, observation, tmp_path, monkeypatch)
    assert first < 0.5 and last > 0.9


@pytest.mark.full
@pytest.mark.parametrize("agent", MAIN_LOSSES)
def test_it_misses_the_optimum_with_its_main_loss_flipped(agent, tmp_path, monkeypatch):
    gradients, flipped = losses._gradients, []

    def flipping(loss, *arguments):
        def opposite(params):
            value, metrics = loss(params)
            flipped.append(MAIN_LOSSES[agent] in metrics)
            return -value if flipped[-1] else value, metrics

        return gradients(opposite, *arguments)

    def not_reversed(actor):
        flipped.append(True)
        return actor

    if agent == "value_dice":  # Its players share a loss. With both flipped, it ends anywhere.
        monkeypatch.setattr(value_dice, "_reversed_gradient", not_reversed)
    else:
        monkeypatch.setattr(losses, "_gradients", flipping)
    most = 0.7 if agent == "bcq" else 0.5
    with contextlib.suppress(DivergedError):
        assert returns_on_aim(agent, "state", tmp_path, monkeypatch)[1] < most
    assert any(flipped)
