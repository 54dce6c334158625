"""Where a run's steps come from."""
