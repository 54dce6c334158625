"""What the agents are built from."""
