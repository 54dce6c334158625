"""Agents that learn from their own steps, one file for each paper."""
