"""The paper's tasks show and pay what they did in the last release, to the last bit."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import drqv2


def write_digests(path):
    """It runs under either version."""
    from drqv2.envs.tasks import WARP_TASKS

    digests = {}
    for task in WARP_TASKS:
        config = drqv2.make_config({"task": task, "preset": "quick", "renderer": "warp"})
        env, random = drqv2.environment_of(config), np.random.default_rng(0)
        timestep, seen = env.reset_with_seed(1), hashlib.sha256()
        while not timestep.last():
            timestep = env.step(env.spec.scale_action(random.uniform(-1, 1, env.spec.action_size)))
            seen.update(timestep.observation["pixels"].tobytes() + repr(timestep.reward).encode())
        digests[task] = seen.hexdigest()
        env.close()
    Path(path).write_text(json.dumps(digests))


@pytest.mark.full
def test_an_episodes_pictures_and_rewards_are_the_releases(tmp_path):
    from benchmarks.released import RELEASED
    from tests.compat.versions import ROOT, call_under

    for name, version in (("old", RELEASED), ("new", ROOT)):
        call_under(version, __name__, "write_digests", str(tmp_path / name))
    old, new = (json.loads((tmp_path / name).read_text()) for name in ("old", "new"))
    assert len(old) == 24 and new == old
