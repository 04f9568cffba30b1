"""What the task learners reach: `python -m benchmarks.learning`."""
