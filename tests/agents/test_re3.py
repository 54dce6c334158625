import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drqv2.agents.parts.re3 import RE3, Moments, neighbour_distances
from drqv2.config.schema import RE3Config
from tests.support import runs
from tests.support.agents import KEY, layers, random_batch, random_samples, small_agent
from tests.support.runs import final_state, table, train


def searched(embeddings, k):
    """One at a time, in float64."""
    embeddings, found = np.float64(embeddings), np.zeros(embeddings.shape[:2])
    for window, step in np.ndindex(found.shape):
        others = np.delete(embeddings[:, 0], window, axis=0)
        found[window, step] = sorted(np.linalg.norm(others - embeddings[window, step], axis=1))[
            k - 1
        ]
    return found


def test_the_neighbours_of_points_on_a_line():
    points = jnp.array([0.0, 1, 3, 7, 7])[:, None, None]
    assert neighbour_distances(points, 1)[:, 0].tolist() == [1, 1, 2, 0, 0]
    assert neighbour_distances(points, 3)[:, 0].tolist() == [7, 6, 4, 6, 6]


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_match_a_plain_search_even_far_from_the_origin(seed):
    random = np.random.default_rng(seed)
    size, steps, width = random.integers([2, 1, 1], [30, 4, 60])
    embeddings = np.float32(1000 + random.normal(size=(size, steps, width)))
    k = int(random.integers(1, size))
    np.testing.assert_allclose(neighbour_distances(embeddings, k), searched(embeddings, k), 1e-5)


def test_the_running_moments_are_numpys():
    random, moments, seen = np.random.default_rng(0), Moments(*jnp.zeros(3)), []
    for index in range(20):
        values, mask = random.normal(index, 1 + index % 3, (9, 3)), random.random((9, 3)) < 0.7
        moments = moments.including(jnp.array(values), jnp.array(mask))
        seen.extend(values[mask])
        np.testing.assert_allclose(moments, (len(seen), np.mean(seen), np.var(seen)), rtol=1e-4)


def with_recorded_batches(name, monkeypatch, **settings):
    """The inner agent's new state is the batch that it was given."""
    inner = small_agent(name, n_step=3)
    monkeypatch.setattr(inner, "update", lambda state, batch, key, step: (batch, {}))
    agent = RE3(inner, RE3Config(**settings), inner.spec)
    return agent, jax.jit(agent.init)(KEY), random_batch(inner)


def test_the_bonus_is_the_scaled_distance_of_the_state_before_each_action(monkeypatch):
    agent, state, batch = with_recorded_batches("sac", monkeypatch)
    batch.mask[:2, 1:] = False
    after, metrics = jax.jit(agent.update)(state, batch, KEY, 50_000)
    distances = searched(batch.frames["state"][:, :3], k=3)
    bonus = 0.05 * (1 - 1e-5) ** 50_000 * distances / distances[batch.mask].std()
    np.testing.assert_allclose(after.agent.reward - batch.reward, bonus, rtol=1e-4)
    assert metrics["re3_bonus"] == pytest.approx(bonus[batch.mask].mean(), rel=1e-4)
    assert metrics["task_reward"] == pytest.approx(batch.reward[batch.mask].mean(), rel=1e-4)


@pytest.mark.full
def test_a_frozen_encoder_embeds_only_the_newest_frame_before_each_action(monkeypatch):
    agent, state, batch = with_recorded_batches("drqv2", monkeypatch)
    embed = jax.jit(agent.embed)
    embeddings = embed(state.encoder, batch)
    assert embeddings.shape == (8, 3, 50)
    for frame, changed in enumerate([[], [], [0], [1], [2], []]):
        pixels = batch.frames["pixels"].copy()
        pixels[:, frame] = 0
        other = embed(state.encoder, batch._replace(frames={"pixels": pixels}))
        assert np.flatnonzero((other != embeddings).any(axis=(0, 2))).tolist() == changed
    after, _ = jax.jit(agent.update)(state, batch, KEY, 0)
    np.testing.assert_equal(layers(after._asdict()), layers(state._asdict()))


def test_a_scene_that_never_changes_gets_no_bonus(monkeypatch):
    agent, state, batch = with_recorded_batches("sac", monkeypatch)
    batch.frames["state"][:] = 1
    assert jax.jit(agent.update)(state, batch, KEY, 0)[1]["re3_bonus"] == 0


@pytest.mark.full
def test_the_bonus_changes_what_is_learned_and_no_reported_return(tiny_run, tmp_path):
    off, on = (train(tmp_path / str(b), {"exploration": "re3", "re3.beta": b}) for b in (0, 50))
    for name, array in final_state(tiny_run).items():  # Fusing it otherwise may round otherwise.
        found = final_state(off)[name.replace("agent/", "agent/agent/")]
        np.testing.assert_allclose(found, array, rtol=1e-3, atol=1e-5, err_msg=name)
    for name in ("train", "eval"):  # The counting task pays the same whatever the actions.
        rows = runs.timeless(table(tiny_run, name))  # With a bonus, values are not returns.
        expected = [{k: x for k, x in row.items() if not k.startswith("q_")} for row in rows]
        assert runs.timeless(table(on, name)) == expected
    last, plain = table(on, "metrics")[-1], table(off, "metrics")[-1]
    assert float(last["re3_bonus"]) > 10 and last["task_reward"] == plain["task_reward"]
    assert float(last["target_q"]) > float(plain["target_q"]) + 10


def test_settings_that_cannot_work_are_refused(refused, tmp_path):
    command = ["train", *runs.flags(runs.TINY), f"--run_dir={tmp_path / 'run'}"]
    assert "Add --exploration=re3" in refused(*command, "--re3.beta=0.1")
    assert "Lower --re3.k" in refused(*command, "--exploration=re3", "--re3.k=8")
    assert not (tmp_path / "run").exists()


def test_with_priorities_the_neighbours_are_a_uniform_draw_of_their_own():
    inner = small_agent("td3", prioritized_replay=True)
    agent = RE3(inner, RE3Config(), inner.spec)
    assert agent.draws["re3_neighbours"].select is None and agent.draws["batch"].select
    state, samples = agent.init(KEY), random_samples(agent)
    own, others = (samples[name].batch for name in ("batch", "re3_neighbours"))
    embedded = agent.embed(state.encoder, own), agent.embed(state.encoder, others)
    gaps = np.linalg.norm(embedded[0][:, :, None] - embedded[1][:, 0], axis=-1)
    right = np.sort(gaps)[..., 2].mean(where=own.mask)
    assert jax.jit(agent.learn)(state, samples, KEY, 0)[1]["re3_distance"] == pytest.approx(
        right, 1e-5
    )
    assert list(RE3(inner, RE3Config(uniform_neighbours=False), inner.spec).draws) == ["batch"]
