"""Tuned CPU kernels, each of which stands in for a few lines of plain JAX."""
