"""Turns settings into a run. No other folder asks which kind of run they choose."""
