"""Algorithms, each written once for one agent as pure functions, and their lift to a team."""
