"""Reinforcement learning for continuous control from pixels, in JAX.

Start with three functions. `make_config` chooses the settings, `train` trains an agent with them,
and `load_policy` loads the result:

    import drqv2

    config = drqv2.make_config({"task": "cartpole_swingup", "preset": "quick"})
    run_dir = drqv2.train(config)
    policy = drqv2.load_policy(run_dir)

Call `help` on any of these names to learn more, as in `help(drqv2.make_config)`:

    Training:           make_config, Config, train, train_seeds, Event, UserError, Preempted
    Acting:             load_policy, environment_of
    Agents by hand:     load_agent, make_agent, save_policy
    Stored experience:  StoreReader, ReplayBuffer, Prefetcher, as_tf_dataset, write_dataset
    Shapes and batches: Spec, ArraySpec, BatchSpec, Batch, Transition
    Sampling rules:     Draw, Sample, Selector, Prioritized, Fading
    Custom agents:      AgentConfig, setting, and the modules drqv2.agents and drqv2.nn

The manual is in the repository's docs/ folder. Begin with docs/tutorial.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

from drqv2.errors import Preempted, UserError

if TYPE_CHECKING:
    from drqv2.agents.registry import make_agent
    from drqv2.batch import Batch, Transition
    from drqv2.config.schema import AgentConfig, Config
    from drqv2.config.settings import setting
    from drqv2.datasets.from_arrays import write_dataset
    from drqv2.envs.factory import environment_of
    from drqv2.evaluation.saved_agent import load_agent, save_policy
    from drqv2.evaluation.saved_policy import load_policy
    from drqv2.launch.resolve import make_config
    from drqv2.launch.seeds import train_seeds
    from drqv2.launch.train import train
    from drqv2.replay.buffer import ReplayBuffer
    from drqv2.replay.prefetcher import Prefetcher
    from drqv2.replay.reader import StoreReader
    from drqv2.replay.tf_data import as_tf_dataset
    from drqv2.reporting.callbacks import Event
    from drqv2.sampling.draws import Draw, Sample
    from drqv2.sampling.selectors import Fading, Prioritized, Selector
    from drqv2.specs import ArraySpec, BatchSpec, Spec

__version__ = "0.2.0"
__all__ = [
    "AgentConfig",
    "ArraySpec",
    "Batch",
    "BatchSpec",
    "Config",
    "Draw",
    "Event",
    "Fading",
    "Preempted",
    "Prefetcher",
    "Prioritized",
    "ReplayBuffer",
    "Sample",
    "Selector",
    "Spec",
    "StoreReader",
    "Transition",
    "UserError",
    "as_tf_dataset",
    "environment_of",
    "load_agent",
    "load_policy",
    "make_agent",
    "make_config",
    "save_policy",
    "setting",
    "train",
    "train_seeds",
    "write_dataset",
]

# Loaded on first use, so that the replay's users do not pay for the agents, nor workers for JAX.
_MODULES = {
    "agents.registry": ("make_agent",),
    "batch": ("Batch", "Transition"),
    "config.schema": ("AgentConfig", "Config"),
    "config.settings": ("setting",),
    "envs.factory": ("environment_of",),
    "replay.buffer": ("ReplayBuffer",),
    "replay.prefetcher": ("Prefetcher",),
    "replay.reader": ("StoreReader",),
    "replay.tf_data": ("as_tf_dataset",),
    "reporting.callbacks": ("Event",),
    "sampling.draws": ("Draw", "Sample"),
    "sampling.selectors": ("Fading", "Prioritized", "Selector"),
    "specs": ("ArraySpec", "BatchSpec", "Spec"),
    "datasets.from_arrays": ("write_dataset",),
    "launch.resolve": ("make_config",),
    "launch.train": ("train",),
    "launch.seeds": ("train_seeds",),
    "evaluation.saved_agent": ("load_agent", "save_policy"),
    "evaluation.saved_policy": ("load_policy",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"drqv2.{module}"), name)
    raise AttributeError(f"module 'drqv2' has no attribute {name!r}")


def __dir__() -> list[str]:
    """So that `help` and completion find the names that are not loaded yet."""
    return sorted({*globals(), *__all__})
