"""Plays policies, to score them or to act with them."""
