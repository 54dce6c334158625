"""Whole runs of ours, beside the libraries that a user might pick instead."""
