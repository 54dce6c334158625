"""Agents that are built around another."""
