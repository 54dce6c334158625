"""What users' programs rely on. A name or an argument may be added here, and never taken away."""

import contextlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import drqv2
from drqv2 import agents, nn
from drqv2.agents.registry import AGENTS as REGISTRY
from drqv2.envs.pool import EnvironmentPool
from drqv2.launch.playback import Playback
from drqv2.observations import convert
from drqv2.seeds import Purpose, derive_seed
from tests.envs.test_custom_environments import ROBOT
from tests.support.custom_tasks import Robot
from tests.support.paths import ROOT
from tests.support.runs import TINY, contents, train

SIGNATURES = """
drqv2.make_config(settings=None, file=None)
drqv2.train(config, callbacks=())
drqv2.Event.add(self, name, value)
drqv2.Event.stop(self)
drqv2.train_seeds(configs)
drqv2.load_policy(run_dir, checkpoint='latest')
drqv2.load_agent(run_dir)
drqv2.make_agent(config, spec)
drqv2.save_policy(run_dir, config, spec, params, frame)
drqv2.environment_of(config)
drqv2.setting(default, help, **rule)
drqv2.as_tf_dataset(directory, *, batch_size=256, n_step=1, discount=0.99, frame_stack=3, \
shuffle=True, seed=0)
drqv2.write_dataset(directory, episodes, *, task=None, action_repeat=None)
drqv2.ArraySpec(shape, dtype)
drqv2.Spec(observation, action_size, frame_stack=1, action_repeat=1)
drqv2.Spec.blank_observations(self, count)
drqv2.Spec.scale_action(self, action)
drqv2.BatchSpec(size, steps)
drqv2.Draw(size, steps=1, select=None, source='mixed', objectives=0)
drqv2.Sample(batch, weight, extras, reward_scale)
drqv2.Selector.choose(self, random, held, count, index)
drqv2.Selector.update(self, steps, priorities)
drqv2.Selector.snapshot(self)
drqv2.Selector.restore(self, saved)
drqv2.Prioritized(exponent=0.6, correction=0.4)
drqv2.Fading(exponent=0.4, steps=23000, floor=0.1)
drqv2.Batch(frames, action, reward, discount, mask)
drqv2.Batch.observation_after(self, steps)
drqv2.Batch.n_step_transition(self, discount)
drqv2.Batch.shortened(self, steps)
drqv2.Transition(observation, action, reward, discount, next_observation)
drqv2.StoreReader(directory, *, batch_size=256, n_step=1, frame_stack=3, seed=0)
drqv2.StoreReader.sample(self, index)
drqv2.StoreReader.in_order(self)
drqv2.StoreReader.close(self)
drqv2.Prefetcher(build, threads, depth)
drqv2.Prefetcher.request(self, *arguments)
drqv2.Prefetcher.take(self)
drqv2.Prefetcher.close(self)
drqv2.ReplayBuffer(directory, spec, *, batch_size=256, n_step=1, capacity=1000000, streams=1, \
threads=2, seed=0)
drqv2.ReplayBuffer.add_reset(self, observation, stream=0)
drqv2.ReplayBuffer.add_step(self, action, reward, observation, terminated=False, truncated=False, \
stream=0)
drqv2.ReplayBuffer.sample(self)
drqv2.ReplayBuffer.save(self)
drqv2.ReplayBuffer.close(self)
agents.DrQV2.update_critic(self, state, transition, key, noise)
agents.DrQV2.update_actor(self, state, features, key, noise)
agents.DrQV2.update_target(self, state)
agents.Wrapper(inner)
agents.transition_of(batch, config, spec)
agents.minimize(loss, params, optimizer, optimizer_state)
agents.fit(state, networks, loss, optimizer)
agents.augmented(key, seen, config, spec)
agents.every(period, count, step, state)
nn.network(forward)
nn.hidden_units(x)
nn.encode(observation, channels, frame_stack, motion_gain=0.0, precision='float32')
nn.trunk(features, size)
nn.critics_trunk(features, size)
agents.Chunk.none(count, steps, action_size)
nn.mlp(x, hidden_size, output_size, layer_norm=False, name='mlp')
nn.twin_q(state, action, hidden_size, layer_norm=False)
nn.Features(images, vectors)
nn.random_shift(key, observation, pad)
nn.shift_transition(key, transition, pad)
nn.xla_only(active=True)
nn.noisy_action(key, mean, scale, clip=inf)
""".strip().splitlines()
AGENTS = ("DrQV2", "DrQ", "SACAE", "SAC", "TD3", "DDPG")
AGENTS += ("BC", "TD3BC", "CQL", "IQL", "AWAC", "CRR")
AGENTS += ("D4PG", "SVG0", "IMPALA", "MOMPO", "DMPO", "MPO", "PETS", "GAIL", "ValueDice")
AGENTS += ("BCQ", "BEAR", "BRAC", "ABM")
SIGNATURES += [f"agents.{name}(config, spec)" for name in AGENTS]
OTHERS = {"Config", "AgentConfig", "ActorCriticConfig", "UserError", "Preempted"}
SPEC = drqv2.Spec({"pixels": drqv2.ArraySpec((4, 4, 1), "uint8")}, action_size=1, frame_stack=2)


@pytest.mark.parametrize("line", SIGNATURES)
def test_each_call_keeps_its_arguments(line):
    name, wanted = re.fullmatch(r"([\w.]+)(.*)\)", line).groups()
    found = inspect.signature(eval(name)).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found]
    assert re.match(rf"{re.escape(wanted)}(\)|, [*, ]*\w+=)", str(inspect.Signature(bare)))


def test_the_exported_names_are_the_pinned_and_documented_ones():
    exported = {name: getattr(m, name) for m in (drqv2, agents, nn) for name in m.__all__}
    pinned = {re.split(r"[.(]", line)[1] for line in SIGNATURES}
    with_configs = {kind.__name__ for kind in REGISTRY.values()} | set(AGENTS)
    with_configs |= {f"{name}Config" for name in with_configs}
    assert exported.keys() == pinned | OTHERS | with_configs
    pages = [ROOT / "docs/reference/api.md", *ROOT.glob("docs/agents/*.md")]
    assert exported.keys() <= set(re.findall(r"`(\w+)", "".join(p.read_text() for p in pages)))


def test_help_says_something_of_each_exported_name_and_pinned_method():
    members = {name: getattr(m, name) for m in (drqv2, agents, nn) for name in m.__all__}
    names = [line.partition("(")[0] for line in SIGNATURES]
    for name, member in (members | {name: eval(name) for name in names}).items():
        text = member.__doc__ or ""  # A dataclass or a NamedTuple with none gets its signature.
        assert len(text) > 20 and not text.startswith(f"{member.__name__}("), name


def evaluated(folder, monkeypatch):
    """The observations and the actions of evaluate's first episode."""
    seen, actions, begin = [], [], EnvironmentPool.begin_step
    with (
        monkeypatch.context() as patch,
        contextlib.closing(Playback(str(folder), "latest", {}, 1)) as p,
    ):
        patch.setattr(
            EnvironmentPool, "begin_step", lambda e, a: (actions.append(a[0]), begin(e, a))
        )
        p.play(1, lambda observation: seen.append(observation["pixels"].copy()))
    return np.array(seen[:-1]), np.array(actions)


@pytest.mark.full
def test_a_policy_alone_and_without_mujoco_takes_evaluates_actions(tmp_path, monkeypatch):
    changes = {"task": "cartpole_swingup", "preset": "quick", "env.action_repeat": 8}
    run = train(tmp_path / "run", changes | {"eval_episodes": 1, "eval_max_frames": 200})
    frames, actions = evaluated(run, monkeypatch)
    (tmp_path / "given/checkpoints").mkdir(parents=True)
    for name in ("config.json", "checkpoints/policy-0000000400.npz"):
        shutil.copy(run / name, tmp_path / "given" / name)
    np.save(tmp_path / "frames.npy", frames)
    program = """
import sys
sys.modules.update(dict.fromkeys(["mujoco", "dm_control", "mujoco_warp", "OpenGL", *sys.argv[1:]]))
import drqv2, numpy
policy = drqv2.load_policy("given")
for _ in range(2):
    print([policy(frame).tolist() for frame in numpy.load("frames.npy")])
    policy.reset()
"""
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    assert len(actions) == 25 and len(np.unique(actions)) > 10
    for missing, rounding in (([], 0), (["warp"], 1e-5)):  # Without Warp, XLA's code acts.
        command = [sys.executable, "-c", program, *missing]
        first, second = subprocess.check_output(command, cwd=tmp_path, env=variables).splitlines()
        assert first == second
        np.testing.assert_allclose(np.float32(json.loads(first)), actions, rtol=0, atol=rounding)


@pytest.mark.full
def test_a_policy_takes_an_environments_own_observations_and_gives_its_actions(tmp_path):
    run = train(tmp_path, ROBOT | {"eval_episodes": 1})
    policy, env, total = drqv2.load_policy(run, "latest"), Robot(), 0
    observation, _ = env.reset(seed=derive_seed(1, Purpose.EVALUATION_EPISODES, 0))
    for _ in range(10):
        observation, reward, *_ = env.step(policy(observation))
        total += reward
    with contextlib.closing(Playback(str(run), "latest", {}, 1)) as playback:
        assert total == pytest.approx(playback.play(1)[0].reward, rel=1e-6)
    config = drqv2.make_config({"run_dir": run})
    with (
        contextlib.closing(drqv2.environment_of(config)) as ours,
        drqv2.ReplayBuffer(tmp_path / "buffer", ours.spec) as buffer,
    ):
        timestep, again = ours.reset_with_seed(derive_seed(1, Purpose.EVALUATION_EPISODES, 0)), 0
        policy.reset()
        buffer.add_reset(timestep.observation)
        while not timestep.last():
            timestep = ours.step(ours.action_spec().validate(policy(timestep.observation)))
            again += timestep.reward
    assert again == pytest.approx(total, rel=1e-6)
    with pytest.raises(drqv2.UserError, match="lacks cameras_front_view"):
        policy({"joints": np.zeros(4)})


def test_states_are_joined_in_the_tasks_order_whatever_order_they_come_in():
    config = drqv2.make_config({"task": "walker_walk", "agent": "sac"})
    with contextlib.closing(drqv2.environment_of(config)) as env:
        spec = drqv2.Spec.from_json(json.loads(json.dumps(env.spec.to_json())))
    raw = {"height": 1.0, "orientations": np.zeros(14), "velocity": np.full(9, 2.0)}
    state = convert(raw, spec)
    assert state["state"].tolist() == [0] * 14 + [1] + [2] * 9
    assert convert(state, spec)["state"].tolist() == state["state"].tolist()


def test_drqv2_keeps_what_an_override_needs_and_its_n_step_on_a_longer_window():
    spec = drqv2.Spec({"state": drqv2.ArraySpec((1,), "float32")}, 1)
    agent = agents.DrQV2(agents.DrQV2Config(n_step=2, discount=0.5, hidden_size=2), spec)
    fields = "encoder actor critic target_critic critic_optimizer actor_optimizer"
    assert jax.eval_shape(agent.init, jax.random.PRNGKey(0))._fields[:6] == tuple(fields.split())
    assert {"encoder", "actor", "critic", "optimizer", "config", "spec"} <= vars(agent).keys()
    assert agents.Wrapper(agent).inner is agent
    ones = np.ones((1, 5), np.float32)
    batch = drqv2.Batch(
        {"state": np.arange(6.0)[None, :, None]}, ones[..., None], ones, ones, ones > 0
    )
    t = agents.transition_of(batch, agent.config, spec)
    assert (t.reward, t.discount, t.next_observation["state"]) == (1.5, 0.25, 2)


def test_a_stored_runs_policy_loads_and_mistakes_are_named(tmp_path, monkeypatch):
    stored = ROOT / "tests/data/run_v1"
    before, policy = contents(stored), drqv2.load_policy(stored)
    frames, actions = evaluated(stored, monkeypatch)
    wanted = [policy.spec.scale_action(action) for action in actions]
    np.testing.assert_array_equal([policy(frame) for frame in frames], wanted)
    assert policy.frame == 1100 and contents(stored) == before
    with pytest.raises(drqv2.UserError, match="as float64"):
        policy(frames[0] / 255)
    with pytest.raises(drqv2.UserError, match="1100"):
        drqv2.load_policy(stored, 7)
    with pytest.raises(drqv2.UserError, match="holds no run"):
        drqv2.load_policy(tmp_path)


def play(buffer, first, steps, stream=0, terminated=False):
    """An episode whose images, actions and rewards count up from `first`."""
    buffer.add_reset(np.full((4, 4), first, np.uint8), stream)
    for count in range(first + 1, first + steps + 1):
        last = count == first + steps
        image = np.full((4, 4), count, np.uint8)
        buffer.add_step([count], count, image, last and terminated, last, stream)


def test_a_buffer_gives_back_its_steps_and_goes_on_when_it_is_opened_again(tmp_path):
    with drqv2.ReplayBuffer(tmp_path, SPEC, n_step=2, streams=2) as buffer:
        play(buffer, 0, 3, terminated=True)
    with drqv2.ReplayBuffer(tmp_path, SPEC, n_step=2, streams=2) as buffer:
        play(buffer, 10, 2, stream=1)
        t = buffer.sample().n_step_transition(0.5)
    before, after = (o["pixels"][:, 0, 0] for o in (t.observation, t.next_observation))
    found = np.unique(np.column_stack([before, t.action, t.reward, t.discount, after]), axis=0)
    assert found.tolist() == [
        [0, 0, 1, 2, 0.25, 1, 2],
        [0, 1, 2, 3.5, 0, 2, 3],
        [1, 2, 3, 3, 0, 2, 3],
        [10, 10, 11, 17, 0.25, 11, 12],
        [10, 11, 12, 12, 0.5, 11, 12],
    ]
    assert len(drqv2.StoreReader(tmp_path)) == 5


def test_a_buffer_keeps_to_its_capacity(tmp_path):
    with drqv2.ReplayBuffer(tmp_path, SPEC, capacity=20) as buffer:
        for first in range(0, 200, 10):
            play(buffer, first, 10)
            buffer.sample()
            buffer.save()
        batches = [buffer.sample() for _ in range(10)]
    assert set(np.unique(batches[-1].reward)) == set(range(181, 201))
    # Of 20: two for the capacity, eight for the batches that are planned, and one for a stack.
    assert len(list(tmp_path.glob("chunk-*"))) == 11


def test_a_buffer_refuses_mistakes_and_loses_nothing(tiny_run, tmp_path):
    image = np.zeros((4, 4, 1), np.uint8)
    with drqv2.ReplayBuffer(tmp_path, SPEC) as buffer:
        for said, call in {
            "add_reset first": lambda: buffer.add_step([0], 0, image),
            "complete window": buffer.sample,
            "stream must be": lambda: buffer.add_reset(image, stream=1),
            "not uint8": lambda: buffer.add_reset(image[1:]),
            "finite reward": lambda: (buffer.add_reset(image), buffer.add_step([0], np.nan, image)),
            "1 finite numbers": lambda: buffer.add_step([0, 0], 0, image),
        }.items():
            with pytest.raises(drqv2.UserError, match=said):
                call()
        play(buffer, 0, 3)
        assert set(np.unique(buffer.sample().reward)) == {1, 2, 3}
        with pytest.raises(drqv2.UserError, match="in use"):
            drqv2.ReplayBuffer(tmp_path, SPEC)
    before = contents(tmp_path) | contents(tiny_run)
    with pytest.raises(drqv2.UserError, match="Choose another folder"):
        drqv2.ReplayBuffer(tmp_path, drqv2.Spec(SPEC.observation, action_size=2))
    with pytest.raises(drqv2.UserError, match="StoreReader"):
        drqv2.ReplayBuffer(tiny_run / "replay", SPEC)
    assert contents(tmp_path) | contents(tiny_run) == before


def test_a_reader_repeats_by_index_and_seed(tiny_run):
    one, again, other = (drqv2.StoreReader(tiny_run, seed=seed) for seed in (1, 1, 2))
    draws = [r.sample(i).action for r, i in ((one, 0), (again, 0), (one, 1), (other, 0))]
    assert [(draw == draws[0]).all() for draw in draws] == [True, True, False, False]
    assert one.spec.observation["pixels"].shape[0] == TINY["env.image_size"]
    assert one.spec.action_repeat == TINY["env.action_repeat"] > 1
