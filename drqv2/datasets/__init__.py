"""Stores that are only read, and other tools' files."""
