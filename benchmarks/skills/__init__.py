"""What skills reach, and what they are good for: `python -m benchmarks.skills`."""
