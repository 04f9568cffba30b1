"""Training with actors in other processes."""
