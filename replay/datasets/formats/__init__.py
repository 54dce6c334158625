"""Formats in which each row has the action that was taken from its observation."""
