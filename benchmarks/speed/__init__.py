"""Start-up times and rates: `python -m benchmarks.speed`. These rows need Linux."""
