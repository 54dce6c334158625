"""Files, processes and devices: what the other parts need of the machine."""
