"""Batches from a Reverb server. Call `support.load` before importing the other modules."""
