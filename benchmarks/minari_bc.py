"""BC on what Minari's collector records of a trained policy: `python -m benchmarks.minari_bc`."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np

import drqv2
from benchmarks.measuring import save
from drqv2.pretrained import folder_of

_POLICY, _EPISODES = "pretrained:walker_states", 100


class Walker(gymnasium.Env[Any, Any]):
    """The policy's environment, as Minari needs it."""

    def __init__(self) -> None:
        config = drqv2.make_config(file=Path(folder_of(_POLICY), "config.json"))
        self._env = drqv2.environment_of(config)
        spec = self._env.spec
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, spec.observation["state"].shape
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (spec.action_size,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._env.reset_with_seed(seed or 0).observation["state"], {}

    def step(self, action: Any) -> Any:
        timestep = self._env.step(action)
        return timestep.observation["state"], timestep.reward, False, timestep.last(), {}


def _collect() -> float:
    """Returns the episodes' mean return."""
    env, policy = minari.DataCollector(Walker()), drqv2.load_policy(_POLICY)
    for seed in range(_EPISODES):
        state, ended = env.reset(seed=seed)[0], False
        while not ended:
            state, _, _, ended, _ = env.step(policy(state).astype(np.float32))
    with warnings.catch_warnings(action="ignore"):  # Of all that a published dataset should state.
        return float(
            np.mean([episode.rewards.sum() for episode in env.create_dataset("walker-v0")])
        )


def _drqv2(*words: str) -> bytes:
    return subprocess.check_output([sys.executable, "-m", "drqv2.scripts.cli", *words])


def _score(run_dir: str) -> float:
    report = _drqv2("evaluate", f"--run_dir={run_dir}", "--seed=1000", "--episodes=50", "--json")
    return round(float(json.loads(report)["mean_return"]), 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        os.environ["MINARI_DATASETS_PATH"] = root
        figures = {"episodes": _EPISODES, "data": round(_collect(), 1), "policy": _score(_POLICY)}
        facts = "--task=walker_walk", "--action_repeat=4"
        _drqv2("dataset", "import", f"{root}/walker-v0", f"{root}/data", *facts)
        for seed in (2, 3):
            flags = "--agent=bc", "--preset=quick", "--eval_episodes=0", f"--seed={seed}"
            _drqv2("train", *flags, f"--dataset={root}/data", f"--run_dir={root}/{seed}")
            figures[f"bc_seed{seed}"] = _score(f"{root}/{seed}")
    save("minari_bc", figures)


if __name__ == "__main__":
    main()
