"""dm_env environments with flat dict observations and actions in [-1, 1]."""
