"""A real task of MuJoCo Playground's, in the compiled loop."""

import json

import jax
import numpy as np
import pytest

from drqv2.replay.store.chunk import FIRST
from tests.support.runs import flags, table
from tests.training.test_device_runs import stored

pytestmark = [pytest.mark.full, pytest.mark.simulators]

SMALL = {"task": "examples.simulators.playground_task:make", "agent": "sac", "preset": "quick"}
SMALL |= {"simulator": "device", "num_envs": 3, "stagger_frames": 30, "frames": 120}
SMALL |= {"seed_frames": 60, "eval_episodes": 2, "eval_max_frames": 20, "agent.hidden_size": 8}


@pytest.mark.parametrize("impl", ["warp", "jax"])
def test_the_store_holds_what_playground_gives_for_the_same_actions(impl, drqv2, tmp_path):
    from examples.simulators.playground_task import make

    words = *flags(SMALL), f"--env.arguments.impl={impl}", f"--run_dir={tmp_path}"
    assert drqv2("train", *words)[0] == 0
    rows, env = stored(tmp_path), make(impl=impl)
    assert (rows["kind"] == FIRST).sum() == 5  # Two worlds were reset beside others that went on.
    step, start = jax.jit(env.step), jax.jit(env.reset)(jax.random.PRNGKey(0))
    for row in np.argsort(rows["stream"], kind="stable"):
        if rows["kind"][row] == FIRST:
            cart, cosine, sine, *speeds = rows["state"][row]
            where = {"qpos": np.float32([cart, np.arctan2(sine, cosine)]), "qvel": np.array(speeds)}
            state = start.replace(data=start.data.replace(**where))
        else:
            state = step(state, rows["action"][row])
            np.testing.assert_allclose(rows["state"][row], state.obs, atol=1e-4)
            assert rows["reward"][row] == pytest.approx(float(state.reward), abs=1e-4)
    on_host = json.loads(drqv2("evaluate", f"--run_dir={tmp_path}", "--episodes=2", "--json")[1])
    on_device = float(table(tmp_path, "eval")[-1]["episode_reward"])
    assert on_host["mean_return"] == pytest.approx(on_device, rel=0.2)
