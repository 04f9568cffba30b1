"""A ring of rows in a temporary file: the copy that checkpoints take of a Reverb table."""

import tempfile
import weakref
from pathlib import Path

import jax
import numpy as np

from mava_ext.replay.ring import Rows
from mava_ext.replay.snapshots import Snapshot


class DiskRing:
    def __init__(self, folder: Path, row: Rows, capacity: int) -> None:
        """For rows like `row`, whose leaves have no leading axis."""
        leaves, self._structure = jax.tree.flatten(row)
        self._record = np.dtype([(str(i), x.dtype, x.shape) for i, x in enumerate(leaves)])
        self._capacity, self._added = capacity, 0
        # It stays open for the run's last checkpoint, which comes after every loop has ended.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def insert(self, rows: Rows) -> None:
        leaves = jax.tree.leaves(rows)
        records = np.empty(len(leaves[0]), self._record)
        for i, leaf in enumerate(leaves):
            records[str(i)] = leaf
        while len(records):
            room = self._seek(self._added)
            self._file.write(records[:room].tobytes())
            self._added, records = self._added + len(records[:room]), records[room:]

    def snapshot(self) -> Snapshot:
        """It holds until the next `insert`."""
        return Snapshot(self._added, self._record.itemsize, self._read).newest(self._capacity)

    def _read(self, start: int, stop: int) -> Rows:
        data = b""
        while start < stop:
            count = min(self._seek(start), stop - start)
            data, start = data + self._file.read(count * self._record.itemsize), start + count
        records = np.frombuffer(data, self._record)
        return jax.tree.unflatten(self._structure, [records[x] for x in self._record.names or ()])

    def _seek(self, number: int) -> int:
        """Moves to the place of the row with that number, and returns the places left from it."""
        place = number % self._capacity
        self._file.seek(place * self._record.itemsize)
        return self._capacity - place
