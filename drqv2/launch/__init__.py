"""From settings to a run: resolves them, checks them, and starts one run or many."""
