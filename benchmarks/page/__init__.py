"""Draws the page of results and the README's headlines: `python -m benchmarks.page`."""
