"""What joins tasks to stores of episodes."""
