"""MR.Q against the numbers and the schedule of its paper."""

import contextlib
import dataclasses
import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import drqv2
from benchmarks import ledger, suite
from drqv2.agents import MRQ, MRQConfig, transition_of
from drqv2.agents.online.mrq import REWARD_BINS, contrastive_errors
from drqv2.agents.registry import make_agent
from drqv2.envs.control import DmControl
from drqv2.envs.tasks import all_tasks, is_dm_control
from drqv2.evaluation.policy import params_of
from drqv2.evaluation.saved_policy import open_policy
from drqv2.nn.two_hot import two_hot
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import KEY, SPECS, drawn_state, random_batch, small_agent
from tests.support.runs import assert_same_weights, frames_of, signal_at, table, train_on_states
from tests.support.tiers import with_a_few


def small(**changes):
    return small_agent("mrq", SPECS["state"], latent_size=16, **changes)


def samples_of(agent, reward_scale=2.0):
    batches = {"model": random_batch(agent, 1), "value": random_batch(agent, 2).shortened(3)}
    return {
        k: drqv2.Sample(b, np.ones(8), {}, np.float32(reward_scale)) for k, b in batches.items()
    }


def saying(critic, *values):
    """A critic whose heads give these, whatever they read."""
    heads = {
        f"q{i}": {"w": np.zeros((32, 1), "f"), "b": np.float32([x])}
        for i, x in enumerate(values, 1)
    }
    return critic | heads


def same(one, other):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, one, other)))


def test_a_reward_is_split_between_the_two_bins_beside_it():
    zero, one = two_hot(jnp.array([0.0, 1.0]), REWARD_BINS)
    np.testing.assert_array_equal(zero, np.arange(65) == 32)
    np.testing.assert_allclose(one, np.r_[np.zeros(34), 0.80775, 0.19225, np.zeros(29)], atol=1e-5)
    rewards = np.float32(np.random.default_rng(0).standard_cauchy(500) * 300)
    split = two_hot(rewards, REWARD_BINS)
    np.testing.assert_allclose(split.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(split @ REWARD_BINS, rewards.clip(*REWARD_BINS[[0, -1]]), rtol=1e-4)


def test_the_target_changes_its_unit_with_the_rewards_scale():
    agent = small()
    state = drawn_state(agent)
    state = state._replace(target_critic=saying(state.target_critic, 7, 4), target_scale=3, scale=2)
    transition = transition_of(random_batch(agent), agent.config, agent.spec)
    transition = transition._replace(reward=np.full(8, 2.0), discount=np.full(8, 0.5))
    np.testing.assert_allclose(jax.jit(agent.value_target)(state, transition, KEY), 4)


@pytest.mark.slow
def test_errors_of_a_half_and_32_are_drawn_as_1_to_4_and_the_loss_is_huber():
    agent = small(discount=0.0)
    state, samples = drawn_state(agent), samples_of(agent, reward_scale=1)
    state = state._replace(critic=saying(state.critic, 0.25, 0))
    samples["value"].batch.reward[:, 0] = [0.5, 32] * 4
    _, metrics, priorities = jax.jit(agent.learn)(state, samples, KEY, 0)
    assert metrics["critic_loss"] == pytest.approx((0.25**2 / 2 + 0.5**2 / 2 + 31.25 + 31.5) / 2)
    selector, random = agent.draws["value"].select, np.random.default_rng(0)
    assert selector is agent.draws["model"].select and list(priorities) == ["value"]
    selector.choose(random, range(8), 1, 0)
    selector.update(np.arange(8), np.array(priorities["value"]))
    np.testing.assert_allclose(selector.snapshot()["_masses"], [1, 4] * 4)
    assert (selector.choose(random, range(8), 50, 0)[1] == 1).all()


@pytest.mark.slow
def test_a_first_reward_does_not_make_every_later_step_urgent():
    agent = small()
    _, metrics, priorities = jax.jit(agent.learn)(drawn_state(agent), samples_of(agent, 0), KEY, 0)
    assert metrics["critic_loss"] > 1e6 and (priorities["value"] == 1).all()


@pytest.mark.slow
def test_the_target_reads_the_targets_and_the_actor_and_critic_the_fixed_embeddings():
    agent = small(target_noise=0.0, saturation_penalty=0.5)
    s = drawn_state(agent)._replace(
        updates=np.int32(1), scale=np.float32(2), target_scale=np.float32(3)
    )
    samples = samples_of(agent)
    after, metrics, _ = jax.jit(agent.learn)(s, samples, KEY, 0)
    t = transition_of(samples["value"].batch, agent.config, agent.spec)

    def q(critic, model, zs, action):
        return agent.critic.apply(critic, agent.model.apply(model, zs, action).zsa)

    zs, later = (
        agent.encoder.apply(s.encoder, t.observation),
        agent.encoder.apply(s.target_encoder, t.next_observation),
    )
    action, u = np.tanh(agent.actor.apply(s.target_actor, later)), agent.actor.apply(s.actor, zs)
    next_q = q(s.target_critic, s.target_model, later, action).min(axis=0)
    wanted = {
        "target_q": ((t.reward + t.discount * 3 * next_q) / 2).mean(),
        "q2": q(s.critic, s.model, zs, t.action)[1].mean(),
        "actor_loss": 0.5 * (u**2).mean() - q(after.critic, s.model, zs, np.tanh(u)).mean(),
    }
    np.testing.assert_allclose([metrics[name] for name in wanted], [*wanted.values()], rtol=1e-4)


@pytest.mark.slow
def test_the_embeddings_and_the_targets_change_only_at_a_refresh():
    agent = small(refresh_every=3)
    states, learn = [drawn_state(agent)], jax.jit(agent.learn)
    for index in range(5):
        states.append(learn(states[-1], samples_of(agent, index), KEY, 0)[0])
    for index, (old, new) in enumerate(itertools.pairwise(states)):
        for name in ("encoder", "model"):
            source = f"learning_{name}" if index % 3 == 0 else name
            assert same(getattr(new, name), getattr(old, source))
        for name in ("encoder", "model", "actor", "critic"):
            source = name if index % 3 == 0 else f"target_{name}"
            assert same(getattr(new, f"target_{name}"), getattr(old, source))
        for name in ("learning_encoder", "learning_model", "actor", "critic"):
            assert not same(getattr(new, name), getattr(old, name))
    scales = [(state.target_scale, state.scale) for state in states[1:]]
    np.testing.assert_allclose(scales, [(1e-8, 1e-8)] * 3 + [(1e-8, 3)] * 2)


@pytest.mark.slow
def test_the_models_losses_are_those_of_a_plain_unroll():
    agent = small()
    state, batch, update = drawn_state(agent), random_batch(agent), jax.jit(agent.update_model)
    batch.mask[1, 2:] = False
    frames = batch.frames["state"]

    def total(model):
        zs, losses = agent.encoder.apply(state.learning_encoder, {"state": frames[:, 0]}), 0
        for t in range(5):
            _, zs, logits, ended = agent.model.apply(model, zs, batch.action[:, t])
            target = agent.encoder.apply(state.encoder, {"state": frames[:, t + 1]})
            surprise = -(two_hot(batch.reward[:, t], REWARD_BINS) * jax.nn.log_softmax(logits)).sum(
                1
            )
            errors = ((zs - target) ** 2).mean(1), surprise, (ended - 1 + batch.discount[:, t]) ** 2
            losses += jnp.array([error[batch.mask[:, t]].sum() / 8 for error in errors])
        return losses @ jnp.array([1, 0.1, 0.1]), losses

    gradient, wanted = jax.jit(jax.grad(total, has_aux=True))(state.learning_model)
    after, found = update(state, batch, KEY)
    names = ("dynamics_loss", "reward_loss", "termination_loss")
    np.testing.assert_allclose([found[name] for name in names], wanted, rtol=1e-4)
    momentum = after.learning_model_optimizer[0].mu[1]  # A tenth of the first gradient.
    jax.tree.map(lambda m, g: np.testing.assert_allclose(10 * m, g, 1e-3, 1e-5), momentum, gradient)

    endless = batch._replace(discount=np.ones_like(batch.discount))
    assert update(state, endless, KEY)[1]["termination_loss"] == 0
    assert update(after, endless, KEY)[1]["termination_loss"] > 0


def plain_contrastive_errors(guesses, targets, real, start):
    errors = np.zeros(real.shape)
    for t, i in np.ndindex(*real.shape):
        kept = [j for j in range(len(start)) if j == i or (real[t, j] and start[j] != start[i])]
        p, lengths = guesses[t, i], np.linalg.norm(targets[t], axis=1)
        c = np.float64(targets[t] @ p / lengths / np.linalg.norm(p)) / 0.1
        errors[t, i] = np.log(np.exp(c[kept]).sum()) - c[i]
    return errors


@pytest.mark.parametrize("seed", range(3))
def test_the_contrastive_errors_leave_out_ended_and_repeated_steps(seed):
    random = np.random.default_rng(seed)
    guesses, targets = np.float32(random.normal(size=(2, 3, 12, 5)))
    rest = random.random((3, 12)) < 0.7, random.integers(8, size=12)
    wanted = plain_contrastive_errors(guesses, targets, *rest)
    np.testing.assert_allclose(contrastive_errors(guesses, targets, *rest, 0.1), wanted, atol=2e-5)
    total = jax.grad(lambda *both: contrastive_errors(*both, *rest, 0.1).sum(), (0, 1))
    of_guesses, of_targets = total(guesses, targets)
    assert np.abs(of_guesses).max() > 0.1 and not np.any(of_targets)


@pytest.mark.parametrize("size", [0.0, 3.0])
def test_equal_embeddings_have_the_logarithm_of_the_batch_as_their_error(size):
    same, real = jnp.full((2, 40, 5), size), np.ones((2, 40), bool)
    for start in (np.arange(40), None):
        np.testing.assert_allclose(
            contrastive_errors(same, same, real, start, 0.1), np.log(40), 1e-5
        )


@pytest.mark.slow
def test_the_contrastive_loss_is_added_to_the_models_by_its_weight():
    agents = [small(contrastive_weight=weight) for weight in (0.0, 0.1, 0.3)]
    agent, start = agents[1], np.int32([0, 1, 1, 3, 4, 5, 0, 7])
    state, batch = drawn_state(agent), random_batch(agent)
    batch.mask[2, 2:] = False
    states, metrics = zip(
        *(jax.jit(x.update_model)(state, batch, KEY, start) for x in agents), strict=True
    )
    frames, guesses, targets = batch.frames["state"], [], []
    zs = agent.encoder.apply(state.learning_encoder, {"state": frames[:, 0]})
    for t in range(5):
        guesses.append(
            zs := agent.model.apply(state.learning_model, zs, batch.action[:, t]).next_zs
        )
        targets.append(agent.encoder.apply(state.encoder, {"state": frames[:, t + 1]}))
    errors = plain_contrastive_errors(np.array(guesses), np.array(targets), batch.mask.T, start)
    assert metrics[1]["contrastive_loss"] == pytest.approx((errors * batch.mask.T).sum() / 8, 1e-4)
    assert "contrastive_loss" not in metrics[0]
    none, some, more = (x.learning_model_optimizer[0].mu[1]["zsa"]["w"] for x in states)
    assert np.abs(some - none).max() > 1e-3
    np.testing.assert_allclose(more - none, 3 * (some - none), rtol=1e-2, atol=1e-5)


def test_noise_is_held_for_k_steps_with_a_chance_of_1_over_k_squared():
    agent = small(noise_hold=4, noise_scale=0.01, early_noise=0.04, early_steps=100)
    params, seen = agent.policy_params(drawn_state(agent)), agent.spec.blank_observations(3000)
    act, carry, taken = jax.jit(agent.act, static_argnums=5), agent.initial_carry(3000), []
    centre, unchanged = act(params, carry, KEY, seen, 0, False)
    for key in jax.random.split(KEY, 5):
        actions, carry = act(params, carry, key, seen, 50, True)
        taken.append(actions - centre)
    counts = np.bincount((np.array(taken) == taken[0]).all(axis=-1).sum(axis=0))[1:]
    chances = np.arange(1.0, 5) ** -2
    assert stats.chisquare(counts, 3000 * chances / chances.sum()).pvalue > 1e-3
    late = act(params, carry, KEY, seen, 500, True)[0] - centre
    free = np.abs(centre[0]) < 0.85
    assert np.std(taken[0][:, free]) == pytest.approx(0.03, rel=0.05)
    assert np.std(late[:, free]) == pytest.approx(0.01, rel=0.05) and not unchanged.noise.any()


@pytest.mark.parametrize(
    ("array", "encoder"),
    [
        (ArraySpec((17,), "float32"), 18 * 512 + 2 * 513 * 512),
        (ArraySpec((84, 84, 3), "uint8"), 82 * 32 + 3 * 289 * 32 + 1569 * 512),
    ],
)
def test_the_layers_have_the_papers_sizes(array, encoder):
    state = jax.eval_shape(MRQ(MRQConfig(), Spec({"seen": array}, 6, frame_stack=3)).init, KEY)
    block = 513 * 512
    assert {
        name: sum(leaf.size for leaf in jax.tree.leaves(getattr(state, name)))
        for name in ("encoder", "model", "critic", "actor")
    } == {
        "encoder": encoder,
        "model": 7 * 256 + 769 * 512 + 2 * block + 513 * 578,
        "critic": 2 * (3 * block + 513),
        "actor": 2 * block + 513 * 6,
    }


def test_a_users_config_may_choose_another_encoder():
    @dataclasses.dataclass(frozen=True)
    class Mine(MRQConfig):
        encoder: str = "small"

    state = jax.eval_shape(MRQ(Mine(), SPECS["pixels"]).init, KEY)
    assert sum("conv" in layer for layer in state.encoder) == 3


@pytest.mark.slow
def test_wrappers_reach_both_draws():
    settings = {"agent": "mrq", "observation": "state", "agent.batch_size": 8}
    settings |= {"agent.hidden_size": 8, "agent.latent_size": 8}
    config = drqv2.make_config(settings | {"exploration": "re3", "env.normalize": "running"})
    agent, seen = make_agent(config, SPECS["state"]), {}
    agent.inner.inner.learn = lambda state, samples, *_: (state, seen.update(samples) or {}, {})
    samples = samples_of(small())
    for sample in samples.values():
        sample.batch.frames["state"][...] += 100
    metrics = agent.learn(jax.jit(agent.init)(KEY), samples, KEY, 0)[1]
    for name, sample in seen.items():
        assert abs(sample.batch.frames["state"].mean()) < 1
        assert (sample.batch.reward > samples[name].batch.reward).all()
    assert seen["value"].reward_scale == 2 + metrics["re3_bonus"] and len(seen) == 2


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"replay.location": "disk"}, {"simulator": "device"}])
def test_a_run_with_drqs_changes_and_held_noise_resumes_exactly(where, tmp_path, monkeypatch):
    settings = {"agent": "mrq", "agent.latent_size": 8, "agent.refresh_every": 5} | where
    settings |= {"frames": 160, "eval_episodes": 0, "agent.noise_hold": 16, "agent.early_noise": 1}
    settings |= {"agent.contrastive_weight": 0.1, "agent.priority_floor": 0.1}
    settings |= {"agent.fading_steps": 20, "log_every": 20, "observation": "state"}
    settings |= {"num_envs": 4} if "simulator" in where else {"env.replay_on_resume": True}
    task = "tests.support.jax_tasks:Counting"
    train_on_states(tmp_path / "whole", task, settings)
    with monkeypatch.context() as patch, pytest.raises(drqv2.Preempted):
        signal_at(patch, 90)
        train_on_states(tmp_path / "parts", task, settings)
    assert frames_of(tmp_path / "parts", "state")[-1] < 160
    train_on_states(tmp_path / "parts", task, settings)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
    assert 0 < float(table(tmp_path / "parts", "metrics")[-1]["contrastive_loss"]) < 30


@pytest.mark.full
def test_quick_holds_an_action_for_the_fewest_frames_that_last_50_ms():
    for task in {
        name.split("_")[0] + "CMU" * ("CMU" in name): name for name in all_tasks()
    }.values():
        if is_dm_control(task):
            config = drqv2.make_config({"agent": "mrq", "preset": "quick", "task": task})
            with contextlib.closing(DmControl(task, "gl")) as env:
                frame, repeat = env.seconds_per_step(), config.env.action_repeat
            assert (repeat - 1) * frame < 0.0499 < repeat * frame, task
            assert config.frames == 180_000 * repeat


def test_a_shipped_policy_has_its_weights_to_a_byte_and_fits_18_times_into_4_mb(tmp_path):
    config = drqv2.make_config({"agent": "mrq", "preset": "quick", "task": "walker_walk"})
    spec = Spec({"pixels": ArraySpec((48, 48, 3), "uint8")}, 6, 3, 2, action_bounds=((-1, 1),) * 6)
    agent, random = make_agent(config, spec), np.random.default_rng(0)
    shapes = agent.policy_params(jax.eval_shape(agent.init, KEY))
    params = jax.tree.map(lambda x: random.uniform(-2, 2, x.shape).astype(x.dtype), shapes)
    drqv2.save_policy(tmp_path / "run", config, spec, params, 1)
    shipped = suite.ship(tmp_path / "run", tmp_path / "shipped")
    assert 18 * sum(x.stat().st_size for x in shipped.rglob("*.*")) < 4e6
    loaded = params_of(agent, open_policy(str(shipped), "latest")[2])
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1.01 / 127), loaded, params)


SHIPPED = {
    task: entry.figures["shipped_score"]
    for task in suite.TASKS
    for entry in ledger.entries(f"suite_{task}")
    if "shipped_score" in entry.figures
}


def test_a_shipped_policy_is_suggested_only_for_a_name_near_its_own(refused):
    assert "Did you mean cheetah_run?" in refused("evaluate", "--run_dir=pretrained:cheeta-run")
    assert "Choose from: acrobot_swingup, " in refused("evaluate", "--run_dir=pretrained:dog_trot")


def test_every_shipped_policy_of_the_suite_has_its_score():
    assert {x.name for x in suite.PRETRAINED.iterdir()} & {*suite.TASKS} == SHIPPED.keys()


@pytest.mark.parametrize("task", with_a_few(list(SHIPPED), slow=["cheetah_run"]))
def test_each_shipped_policy_scores_as_the_ledger_says(task, drqv2):
    """Another processor rounds differently, and so plays other episodes."""
    episodes = f"--episodes={suite.EPISODES}"
    out = drqv2("evaluate", f"--run_dir=pretrained:{task}", episodes, "--json")[1]
    report, wanted = json.loads(out), SHIPPED[task]
    slack = 5 + 0.02 * wanted + 2 * stats.sem(report["returns"])
    assert abs(report["mean_return"] - wanted) < slack
