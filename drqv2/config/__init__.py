"""Settings: their declaration, their sources and their flags."""
