"""The algorithms that learn from a dataset."""
