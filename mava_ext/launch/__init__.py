"""The entry points that start a run: `train`, `resume`, `train_seeds` and `bench`."""
