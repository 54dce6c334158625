"""For the tests that the oldest JAX, which Reverb needs, cannot run."""

import jax
import pytest

recent_jax = pytest.mark.skipif(
    jax.__version_info__ < (0, 7), reason="This JAX has no tuned kernels, or lacks the interface."
)
