"""An eager PyTorch DrQ-v2 that works as the official one does, to measure ours against."""
