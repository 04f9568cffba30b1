"""Seconds from launch to a score, beside other libraries: `python -m benchmarks.race`."""
