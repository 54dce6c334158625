"""Measurements of speed and learning. Run each as `python -m benchmarks.NAME`."""
