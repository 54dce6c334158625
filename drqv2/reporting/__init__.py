"""What a run shows and writes for people: logs, progress, timings and videos."""
