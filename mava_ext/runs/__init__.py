"""Run folders: their layout, metrics and checkpoints."""
