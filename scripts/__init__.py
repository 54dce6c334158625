"""One thin script for each command."""
