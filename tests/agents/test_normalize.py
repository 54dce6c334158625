import json

import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2.agents.registry import make_agent
from drqv2.batch import abstract_batch
from tests.support import runs
from tests.support.runs import final_state, flags, signal_at, table

FAR = {"task": "tests.support.awkward_tasks:Far", "agent": "td3", "preset": "quick", "frames": 1200}
FAR |= {"seed_frames": 200, "eval_every": 600, "eval_episodes": 5, "video_size": 0}
FAR |= {"agent.batch_size": 32, "agent.hidden_size": 32, "agent.n_step": 1, "agent.discount": 0.0}
FAR |= {"agent.learning_rate": 3e-3, "env.replay_on_resume": True}


def train(folder, mode, **changes):
    settings = FAR | {"env.normalize": mode, "run_dir": folder} | changes
    return package.train(package.make_config(settings))


@pytest.mark.full
@pytest.mark.parametrize("mode", ["bounds", "running"])
def test_far_inputs_are_learned_and_the_scale_goes_with_the_policy(mode, drqv2, tmp_path):
    folder = train(tmp_path / "run", mode)
    policy, places = package.load_policy(folder), np.array([402, 410, 418])
    actions = [policy(np.array([2, x]))[0] for x in places]
    np.testing.assert_allclose(actions, (places - 410) / 12, atol=0.15)
    report = json.loads(drqv2("evaluate", f"--run_dir={folder}", "--episodes=5", "--json")[1])
    assert report["mean_return"] == float(table(folder, "eval")[-1]["episode_reward"])
    assert package.StoreReader(folder).sample(0).frames["state"][..., 1].min() >= 400

    heir = train(tmp_path / "heir", mode, init_from=folder, frames=200, eval_episodes=0)
    assert package.load_policy(heir)(np.array([2, 418]))[0] == actions[-1]
    other = flags(FAR | {"init_from": folder, "run_dir": tmp_path / "other"})
    assert f"learned with --env.normalize={mode}" in drqv2("train", *other)[2]


@pytest.mark.slow
def test_running_statistics_resume_exactly(tmp_path, monkeypatch):
    short = {"frames": 300, "eval_episodes": 0}
    whole = train(tmp_path / "whole", "running", **short)
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 252)
        train(tmp_path / "parts", "running", **short)
    runs.assert_same_run(whole, train(tmp_path / "parts", "running", **short))
    assert final_state(whole)["agent/batches"] == 100


@pytest.mark.slow
def test_running_statistics_are_those_of_all_batches_together():
    config = package.make_config(FAR | {"env.normalize": "running", "exploration": "re3"})
    spec = package.Spec({"state": package.ArraySpec((2,), "float32")}, 1)
    agent, key = make_agent(config, spec), jax.random.PRNGKey(0)
    blank = jax.tree.map(
        lambda a: np.ones(a.shape, a.dtype), abstract_batch(spec, agent.batch_spec)
    )
    frames = np.random.default_rng(0).normal([5, -300], [0.01, 40], (6, 32, 2, 2)).astype("f")
    frames[3:, ..., 1] += 100
    state, update = agent.init(key), jax.jit(agent.update)
    for each in frames:
        state, _ = update(state, blank._replace(frames={"state": each}), key, 0)
    seen = frames[:, :, 0].reshape(-1, 2).astype(float)
    np.testing.assert_allclose(state.scales["state"], [seen.mean(0), seen.var(0)], rtol=1e-3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--task=walker_walk --agent=sac --env.normalize=bounds", "Use --env.normalize=running"),
        (
            "--task=tests.support.custom_tasks:Robot --env.normalize=bounds",
            "Use --env.normalize=running",
        ),
        ("--task=counting --env.normalize=running", "only images"),
    ],
)
def test_mistakes(words, said, refused, tmp_path):
    assert said in refused("train", *words.split(), f"--run_dir={tmp_path}/run")
    assert not list(tmp_path.iterdir())
