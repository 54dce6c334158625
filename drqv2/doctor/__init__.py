"""Reads a run, and says what looks wrong. It imports none of the user's code."""
