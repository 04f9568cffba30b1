"""The policies that a run takes from earlier runs."""
