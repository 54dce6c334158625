"""Actors on Ray that feed one learner."""
