"""Moves replay between a device and a file in blocks, so that no second copy is ever held."""

import functools
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mava_ext.replay.ring import Priorities, Replay, Rows

BLOCK_BYTES = 1 << 24

Places = tuple[np.ndarray, ...]
"""Indexes the leading axes of a replay's rows, with one entry for each stored row."""


class Snapshot(NamedTuple):
    """Rows of replay, oldest first, wherever they are kept."""

    size: int
    row_bytes: int
    read: Callable[[int, int], Rows]
    """From a start and a stop, at most a block apart, to those rows as NumPy arrays."""
    priorities: Priorities | None = None
    """With a value for each row."""
    cursor: int = 0
    """Where the oldest row of a full ring was, which decides the rows that priorities draw."""

    def blocks(self) -> Iterator[tuple[slice, Rows]]:
        length = _block_length(self.row_bytes)
        for start in range(0, self.size, length):
            stop = min(start + length, self.size)
            yield slice(start, stop), self.read(start, stop)

    def newest(self, count: int) -> "Snapshot":
        skipped, priorities = max(0, self.size - count), self.priorities
        return self._replace(
            size=self.size - skipped,
            read=lambda start, stop: self.read(start + skipped, stop + skipped),
            priorities=priorities and priorities._replace(values=priorities.values[skipped:]),
        )


def snapshot(replay: Replay, seed: int | None = None) -> Snapshot:
    """The rows that `replay` holds. With `seed`, every leaf has an axis of seeds in front."""
    rows = replay.rows
    if seed is not None:
        replay = _of_seed(replay, seed)
    places, priorities = replay.places(), jax.device_get(replay.priorities)
    if priorities is not None:
        priorities = priorities._replace(values=priorities.values[places])
    row_bytes, places = bytes_per_row(replay), _under_seed(places, seed)
    length = min(_block_length(row_bytes), replay.capacity)

    def read(start: int, stop: int) -> Rows:
        wanted = tuple(p[start:stop] for p in places)
        if sum(leaf.nbytes for leaf in jax.tree.leaves(rows)) <= BLOCK_BYTES:  # Nothing compiles.
            return jax.tree.map(lambda x: np.asarray(x)[wanted], rows)
        block = _gather(rows, _padded(wanted, length))
        return jax.tree.map(lambda x: np.asarray(x)[: stop - start], block)

    return Snapshot(len(places[0]), row_bytes, read, priorities, int(np.max(replay.cursor)))


def restored(empty: Replay, saved: Snapshot) -> Replay:
    """A replay with the newest of the saved rows. `empty` is donated."""
    saved = saved.newest(empty.capacity)
    replay = empty.with_size(saved.size, saved.cursor)
    if replay.priorities is not None:
        kept, fresh = saved.priorities or (1, np.float32(1))
        values = np.zeros(replay.capacity, np.float32)
        values[replay.places()] = kept
        replay = replay._replace(priorities=Priorities(*jax.device_put((values, fresh))))
    return refilled(replay, saved)


def refilled(replay: Replay, saved: Snapshot, seed: int | None = None) -> Replay:
    """Writes the newest saved rows over the stored rows of `replay`, which is donated."""
    own = replay if seed is None else _of_seed(replay, seed)
    rows, places = replay.rows, _under_seed(own.places(), seed)
    length = min(_block_length(saved.row_bytes), own.capacity)
    for span, block in saved.newest(len(places[0])).blocks():
        inputs = _padded((tuple(p[span] for p in places), block), length)
        rows = jax.block_until_ready(_scatter(rows, *inputs))
    return replay._replace(rows=rows)


def bytes_per_row(replay: Replay) -> int:
    leaves = jax.tree.leaves(replay.rows)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) // replay.capacity


def _block_length(row_bytes: int) -> int:
    return max(1, BLOCK_BYTES // max(row_bytes, 1))


def _of_seed(stacked: Replay, seed: int) -> Replay:
    """One seed's replay, with only the shapes of its rows."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), stacked.rows)
    rest = jax.tree.map(lambda x: np.asarray(x)[seed], stacked._replace(rows=None))
    return rest._replace(rows=shapes)


def _under_seed(places: Places, seed: int | None) -> Places:
    return places if seed is None else (np.broadcast_to(np.int32(seed), len(places[0])), *places)


def _padded(rows: Rows, length: int) -> Rows:
    """Repeats the last row, so that one shape is compiled."""
    if len(jax.tree.leaves(rows)[0]) == length:
        return rows
    return jax.tree.map(lambda x: x[np.minimum(np.arange(length), len(x) - 1)], rows)


@jax.jit
def _gather(rows: Rows, places: Places) -> Rows:
    return jax.tree.map(lambda x: x[places], rows)


@functools.partial(jax.jit, donate_argnums=0)
def _scatter(rows: Rows, places: Places, block: Rows) -> Rows:
    return jax.tree.map(lambda x, new: x.at[places].set(new), rows, block)


class DiskRing:
    """A ring of rows in a temporary file: the copy that checkpoints take of a Reverb table."""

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
        """It is valid until the next `insert`."""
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
