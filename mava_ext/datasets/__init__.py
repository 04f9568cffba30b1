"""Recorded episodes: the library's own format, Minari's and OG-MARL's, as rows of replay."""

from mava_ext.datasets.formats import read_spec
from mava_ext.datasets.rows import load_rows
from mava_ext.datasets.saving import save_dataset

__all__ = ["load_rows", "read_spec", "save_dataset"]
