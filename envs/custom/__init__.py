"""Users' environments: making them, checking them, and running them in another Python."""
