"""Reverb as a store. TensorFlow and Reverb are imported on first use, not with this package."""

from mava_ext.adders.reverb.packed import RowPacker, RowSampler, RowWriter, packed_table
from mava_ext.adders.reverb.sampler import Sampler
from mava_ext.adders.reverb.server import (
    Counters,
    check_open_ports,
    connect,
    counters,
    make_tables,
    start_server,
)

__all__ = [
    "Counters",
    "RowPacker",
    "RowSampler",
    "RowWriter",
    "Sampler",
    "check_open_ports",
    "connect",
    "counters",
    "make_tables",
    "packed_table",
    "start_server",
]
