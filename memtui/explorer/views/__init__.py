"""The views. Each lists the jobs that it needs, and lays out their results."""
