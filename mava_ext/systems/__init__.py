"""Configuration, assembly and the training loops."""
