"""The training loops that run in one process."""
