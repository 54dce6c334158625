"""Continuous control from pixels, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from drqv2.errors import Preempted, UserError

if TYPE_CHECKING:
    from drqv2.replay.tf_data import as_tf_dataset
    from drqv2.training.resolve import make_config
    from drqv2.training.run import train

__version__ = "0.1.0"
__all__ = ["Preempted", "UserError", "as_tf_dataset", "make_config", "train"]

# Loaded on first use, so that `import drqv2.replay` does not pay for the agents.
_LAZY = {
    "as_tf_dataset": "drqv2.replay.tf_data",
    "make_config": "drqv2.training.resolve",
    "train": "drqv2.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'drqv2' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
