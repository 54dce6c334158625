"""Actors on Ray step the environments."""
