"""The environments and scripted players that the benchmarks, tests and `systems/` share."""
