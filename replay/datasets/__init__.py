"""Whole episodes into a store, from other projects' files or from arrays, and out again."""
