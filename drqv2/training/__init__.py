"""Wires environments, replay and agent into a run."""
