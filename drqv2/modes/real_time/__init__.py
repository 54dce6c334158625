"""Training beside a robot that cannot wait, and replaying such a run without it."""
