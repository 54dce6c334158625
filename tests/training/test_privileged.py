"""A privileged key reaches the critic and never the actor, from every kind of environment."""

import contextlib
import itertools
import json

import gymnasium
import jax
import numpy as np
import pytest
from jax.interpreters import partial_eval

import drqv2 as package
from drqv2.agents import SAC
from drqv2.agents.registry import AGENTS, is_asymmetric
from drqv2.analysis.runs import run_at
from drqv2.config.files import write_config
from drqv2.specs import PRIVILEGED
from examples.onnx_policy import OnnxPolicy
from tests.support.agents import KEY, own
from tests.support.runs import TINY, TINY_STATES, flags, table, train, train_on_states
from tests.support.skill_tasks import JAX_SECRET, SECRET

ARM = {"arm": np.ones(2), "hand": np.zeros(2)}


def spec_of(**settings):
    with contextlib.closing(package.environment_of(package.make_config(settings))) as env:
        assert env.reset().observation.keys() == env.spec.observation.keys()
        return env.spec


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"task": SECRET, "agent": "sac"}, {"state": 4, PRIVILEGED: 1}),
        (
            {"task": SECRET, "agent": "sac", "env.state_order": "hand,arm"},
            {"state": 4, PRIVILEGED: 1},
        ),
        ({"task": SECRET, "agent": "sac", "env.privileged": "none"}, {"state": 4}),
        ({"task": SECRET, "agent": "sac", "env.privileged": "shared"}, {"state": 5}),
        ({"task": SECRET, "agent": "mpo"}, {"state": 4}),
        ({"task": SECRET, "agent": "mpo", "env.arguments.key": "arm_privileged"}, {"state": 4}),
        ({"task": SECRET, "agent": "mpo", "env.arguments.key": "non_privileged"}, {"state": 5}),
        ({"task": SECRET, "env.arguments.alone": True}, {"pixels": 3, PRIVILEGED: 1}),
        (
            {"task": SECRET, "env.arguments.camera": True},
            {"front": 3, "arm": 2, "hand": 2, PRIVILEGED: 1},
        ),
        ({"task": JAX_SECRET, "agent": "sac"}, {"state": 2, PRIVILEGED: 3}),
        ({"task": JAX_SECRET, "agent": "sac", "env.privileged": "shared"}, {"state": 2}),
    ],
)
def test_which_arrays_an_observation_has(settings, sizes):
    assert {name: x.shape[-1] for name, x in spec_of(**settings).observation.items()} == sizes


@pytest.mark.parametrize("name", [name for name in AGENTS if is_asymmetric(AGENTS[name])])
def test_it_changes_the_critics_loss_and_not_the_action(name):
    settings = {"task": SECRET, "agent": name, "preset": "quick", "env.arguments.camera": True}
    config = package.make_config(settings | own(name, {"agent.batch_size": 4}))
    spec = spec_of(**settings)
    agent = package.make_agent(config, spec)

    def reached(function, *inputs):
        """Whether the last of the inputs matters to its result."""
        jaxpr = jax.make_jaxpr(function)(*inputs).jaxpr
        return partial_eval.dce_jaxpr(jaxpr, [True])[1][-1]

    state, seen = jax.eval_shape(agent.init, KEY), spec.blank_observations(1)
    secret = seen.pop(PRIVILEGED)

    def act(state, secret):
        params, carry = agent.policy_params(state), agent.initial_carry(1)
        return agent.act(params, carry, KEY, seen | {PRIVILEGED: secret}, 0, False)[0]

    def values(state, secret):
        features = agent._actors_input(state._asdict(), seen | {PRIVILEGED: secret})
        size = getattr(agent, "size", 1)
        return agent.critic.apply(state.critic, features, np.zeros((1, size), np.float32))

    assert reached(values, state, secret) and not reached(act, state, secret)


@pytest.mark.slow
def test_the_critic_learns_it_and_the_saved_policy_does_without(drqv2, tmp_path):
    changes = {"agent.discount": 0.0, "agent.n_step": 1, "agent.hidden_size": 32, "frames": 500}
    changes |= {"agent.batch_size": 32, "log_every": 100, "env.normalize": "running"}
    run = train_on_states(tmp_path / "run", SECRET, changes)
    assert (
        float(table(run, "metrics")[-1]["critic_loss"]) < 0.1
    )  # Without, it cannot be under 0.66.
    policy = package.load_policy(run)
    assert list(policy.spec.observation) == ["state"]
    action = policy(ARM)
    assert policy(ARM | {"privileged_secret": [9]}) == action
    assert policy({"state": [1, 1, 0, 0], PRIVILEGED: [9]}) == action
    assert drqv2("export", f"--run_dir={run}", f"--output={tmp_path}/a.onnx")[0] == 0
    exported = OnnxPolicy(tmp_path / "a.onnx")({"state": np.float32([1, 1, 0, 0])})
    np.testing.assert_allclose(exported, action, atol=1e-5)

    for agent in ("bc", "qc_fql"):  # One ignores it, and one has a critic for it.
        data = {"agent": agent, "dataset": run, "updates": 2}
        offline = train_on_states(tmp_path / agent, SECRET if agent == "bc" else "", data)
        assert package.load_policy(offline)(ARM).shape == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("simulator", ["host", "device"])
def test_a_jax_task_stores_it(simulator, tmp_path):
    run = train_on_states(tmp_path, JAX_SECRET, {"simulator": simulator})
    with contextlib.closing(package.StoreReader(run, batch_size=4)) as reader:
        assert (reader.sample(0).frames[PRIVILEGED] == 1).all()
    assert package.load_policy(run)({"state": np.zeros(2)}).shape == (1,)


@pytest.mark.slow
def test_a_built_in_task_gives_its_state_and_the_export_plays_from_pixels(drqv2, tmp_path):
    settings = TINY | {"task": "cartpole_swingup", "renderer": "warp", "env.privileged": "state"}
    settings |= {"frames": 60, "eval_episodes": 0, "run_dir": tmp_path / "run"}
    run = package.train(config := package.make_config(settings))
    assert drqv2("export", f"--run_dir={run}", f"--output={tmp_path}/a.onnx")[0] == 0
    exported, policy = OnnxPolicy(tmp_path / "a.onnx"), package.load_policy(run)
    states = package.make_config({"agent": "sac", "env.action_repeat": 2})
    env, twin = package.environment_of(config), package.environment_of(states)
    seen, state = (each.reset_with_seed(0).observation for each in (env, twin))
    for _ in range(5):
        np.testing.assert_array_equal(seen[PRIVILEGED], state["state"])
        np.testing.assert_array_equal(env.spec.parts["velocity"].of(seen), state["state"][3:])
        action = exported({"pixels": seen["pixels"]})
        np.testing.assert_allclose(action, policy(seen), atol=1e-4)
        seen, state = (each.step(action).observation for each in (env, twin))
    env.close()


@pytest.mark.slow
def test_a_stored_run_keeps_its_meaning_and_starts_no_new_one_unseen(drqv2, refused, tmp_path):
    run = train_on_states(tmp_path / "old", SECRET, {"env.privileged": "shared"})
    stored = json.loads((run / "config.json").read_text())
    del stored["env"]["privileged"]
    (run / "config.json").write_text(json.dumps(stored))
    assert drqv2("train", f"--run_dir={run}", "--frames=130")[0] == 0
    with pytest.raises(package.UserError, match="lacks privileged_secret"):
        package.load_policy(run)(ARM)
    new = f"--task={SECRET}", "--agent=sac", "--preset=quick", f"--run_dir={tmp_path}/new"
    for flag in ("init_from", "dataset", "demos"):
        assert "privileged_secret, which no actor may see" in refused(
            "train", *new, f"--{flag}={run}"
        )
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_task_without_it_can_test_the_policy_and_go_on_from_it(drqv2, tmp_path, capfd):
    real = {"env.arguments.key": "log_secret"}
    tests = {"eval_tasks": "name=real+env.arguments.key=log_secret"}
    sim = train_on_states(tmp_path / "sim", SECRET, tests)
    last = table(sim, "eval")[-1]
    assert last["episode_reward/real"] == last["episode_reward"]
    robot = train_on_states(tmp_path / "robot", SECRET, real | {"init_from": sim, "frames": 40})
    assert "critic starts afresh" in capfd.readouterr().err
    assert package.load_policy(robot)(ARM) == package.load_policy(sim)(ARM)
    with pytest.raises(package.UserError, match=r"env\.privileged=none"):
        train_on_states(tmp_path / "back", SECRET, {"init_from": robot})
    assert drqv2("dataset", "export", sim, tmp_path / "out", "--format=drqv2")[0] == 0


def test_arrays_of_your_own_keep_it_apart(tmp_path):
    seen = {name: np.ones((4, 2)) for name in ("arm", "hand", "privileged_a", "privileged_b")}
    package.write_dataset(
        tmp_path / "d", [{"observation": seen, "action": np.zeros((4, 1)), "reward": np.zeros(4)}]
    )
    with contextlib.closing(package.StoreReader(tmp_path / "d", batch_size=1)) as reader:
        assert {n: x.shape for n, x in reader.spec.observation.items()} == {
            "state": (4,),
            PRIVILEGED: (4,),
        }


def written(folder, *orders):
    """Each array is filled with its name's length."""
    blank = {"action": np.zeros((4, 1)), "reward": np.zeros(4)}
    seen = ({name: np.full((4, 1), len(name)) for name in order} for order in orders)
    package.write_dataset(folder, [blank | {"observation": x} for x in seen], action_repeat=1)
    return folder


class Two(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, names=("privileged_mass", "a", "privileged_friction", "bb")):
        self.seen = {name: np.float32([len(name)]) for name in names}
        box = gymnasium.spaces.Box(0, 99, (1,))
        self.observation_space = gymnasium.spaces.Dict([(name, box) for name in names])

    def reset(self, *, seed=None, options=None):
        return self.seen, {}


def test_its_parts_mean_the_same_in_whatever_order_they_come(tmp_path):
    names = ["privileged_mass", "a", "privileged_friction", "bb"]
    folder = written(tmp_path / "d", *itertools.permutations(names))
    with contextlib.closing(package.StoreReader(folder, batch_size=64)) as reader:
        stored = np.unique(reader.sample(0).frames[PRIVILEGED].reshape(-1, 2), axis=0)
    config = package.make_config(TINY_STATES | {"task": f"{__name__}:Two"})
    with contextlib.closing(package.environment_of(config)) as env:
        assert stored.tolist() == [env.reset().observation[PRIVILEGED].tolist()] == [[19, 15]]


@pytest.mark.parametrize("other", ["privileged_size", "privileged_a"])
def test_data_with_other_parts_is_refused(other, refused, tmp_path):
    names = ["a", "bb", "privileged_friction"]
    data = {"task": f"{__name__}:Two", "demos": written(tmp_path / "d", [*names, other])}
    said = refused("train", *flags(TINY_STATES | data), f"--run_dir={tmp_path}/run")
    assert other in said and "(privileged_friction, privileged_mass)" in said
    with pytest.raises(package.UserError, match="must agree"):
        written(tmp_path / "e", [*names, other], [*names, "privileged_mass"])


@pytest.mark.slow
def test_a_run_records_the_names_and_a_critic_of_others_starts_afresh(tmp_path, capfd):
    scaled = {"env.normalize": "running", "frames": 60}
    sim, other = train_on_states(tmp_path / "sim", SECRET, scaled), "privileged_other"
    with pytest.raises(package.UserError, match="privileged_secret"):
        train_on_states(tmp_path / "demos", SECRET, {"env.arguments.key": other, "demos": sim})
    for key in (other, "log_secret"):
        capfd.readouterr()
        changes = scaled | {"env.arguments.key": key, "init_from": sim, "frames": 40}
        robot = train_on_states(tmp_path / key, SECRET, changes)
        assert "critic starts afresh" in capfd.readouterr().err
        assert package.load_policy(robot)(ARM) == package.load_policy(sim)(ARM)


@pytest.mark.slow
def test_a_policy_from_pixels_goes_on_without_the_scale_of_its_critics_vector(tmp_path):
    task = {"task": "cartpole_swingup", "renderer": "warp", "eval_episodes": 0}
    sim = train(tmp_path / "sim", task | {"env.privileged": "state", "env.normalize": "running"})
    changes = {"init_from": sim, "frames": 16, "seed_frames": 16, "agent.learning_rate": 0.01}
    policies = [package.load_policy(x) for x in (sim, train(tmp_path / "robot", task | changes))]
    shape = policies[0].spec.observation["pixels"].shape
    seen = {"pixels": np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)}
    np.testing.assert_array_equal(*(policy(seen) for policy in policies))


def test_plot_tells_runs_apart_by_it_only_if_their_task_has_such_keys(tmp_path):
    def seen_by_plot(value, **provenance):
        config = package.make_config({"env.privileged": value})
        write_config(tmp_path / "config.json", config, {"versions": {}} | provenance)
        return run_at(tmp_path).settings

    assert (
        seen_by_plot("keys")
        == seen_by_plot("shared")
        != seen_by_plot("shared", has_privileged=True)
    )


class Cheat(SAC):
    def act(self, params, carry, key, observations, step, explore):
        return observations[PRIVILEGED], carry


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"agent": f"{__name__}:Cheat"}, "The policy of Cheat needs privileged.state"),
        ({"agent": "ddpg", "env.privileged": "keys"}, "ddpg has no critic that sees more"),
        ({"env.arguments.alone": True}, "Rename those that the policy should have"),
        ({"env.privileged": "state"}, "pixels of dm_control"),
    ],
)
def test_a_policy_that_would_need_it_is_refused_before_a_folder(changes, said, refused, tmp_path):
    settings = TINY_STATES | {"task": SECRET, "run_dir": tmp_path / "run"} | changes
    assert said in refused("train", *flags(settings))
    assert not (tmp_path / "run").exists()
