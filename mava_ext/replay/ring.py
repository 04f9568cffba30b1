"""Replay as a ring of arrays on a device, or one on each, with pure functions for `jit`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import quick_key
from mava_ext.specs.arrays import Array

Rows = Any
"""A nest of arrays that share their leading axis."""

# On a CPU, XLA runs a program of under a thousand operations in the calling thread. Summing these
# is dummy work past that limit, so that a ring, which can take seconds, fills in the background.
_TERMS = np.zeros(2048, np.float32)


class Priorities(NamedTuple):
    values: jax.Array  # float32 [capacity]; 0 where the ring is empty
    fresh: Array  # the priority of new rows: the highest of the latest round


class Replay(NamedTuple):
    """When it is full, each new row replaces the oldest."""

    rows: Rows  # leaves [capacity, ...]
    cursor: Array  # where the next row goes
    size: Array
    priorities: Priorities | None = None

    @classmethod
    def create(cls, row: Rows, capacity: int) -> "Replay":
        """An empty ring for rows like `row`, whose leaves have no leading axis."""
        leaves, structure = jax.tree.flatten(row)
        # The counts come first, so that reading them does not wait for the rows to be filled.
        cursor, size = jax.device_put((np.int32(0), np.int32(0)))
        zeros = _zeros(tuple(((capacity, *x.shape), x.dtype) for x in leaves), _TERMS)
        return cls(jax.tree.unflatten(structure, zeros), cursor, size)

    @classmethod
    def holding(cls, rows: Rows, capacity: int | None = None) -> "Replay":
        """A ring with the newest of `rows`, which are NumPy arrays, oldest first."""
        count = len(jax.tree.leaves(rows)[0])
        capacity = capacity or count
        size = min(count, capacity)

        def place(x: np.ndarray) -> Array:
            padding = [(0, capacity - size), *[(0, 0)] * (x.ndim - 1)]
            return jnp.array(np.pad(x[count - size :], padding))

        return cls(jax.tree.map(place, rows), jnp.int32(size % capacity), jnp.int32(size))

    @property
    def capacity(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[0]

    def holds(self, count: int) -> Array:
        """Whether it holds at least `count` rows."""
        return self.size >= count

    def with_priorities(self) -> "Replay":
        """The same ring, with equal priorities for the rows that it holds."""
        ages = (self.cursor - 1 - jnp.arange(self.capacity)) % self.capacity
        values = (ages < self.size).astype(jnp.float32)
        return self._replace(priorities=Priorities(values, jnp.float32(1)))

    def insert(self, rows: Rows, count: Array) -> "Replay":
        """Adds the first `count` of `rows`; the rest is padding, which keeps one compiled shape."""
        offsets = jnp.arange(len(jax.tree.leaves(rows)[0]))
        kept = (offsets < count) & (offsets >= count - self.capacity)
        places = jnp.where(kept, (self.cursor + offsets) % self.capacity, self.capacity)
        priorities = self.priorities
        if priorities is not None:
            values = priorities.values.at[places].set(priorities.fresh, mode="drop")
            priorities = priorities._replace(values=values)
        return Replay(
            jax.tree.map(lambda ring, new: ring.at[places].set(new, mode="drop"), self.rows, rows),
            (self.cursor + count) % self.capacity,
            jnp.minimum(self.size + count, self.capacity),
            priorities,
        )

    def sample(self, key: Array, count: int, newest: Array | int | None = None) -> Rows:
        """Uniform rows, with replacement, from all or from the `newest` so many."""
        among = self.size if newest is None else jnp.minimum(self.size, newest)
        ages = jax.random.randint(quick_key(key), (count,), 0, jnp.maximum(among, 1), jnp.int32)
        return self.at((self.cursor - 1 - ages) % self.capacity)

    def oldest(self, count: int) -> Rows:
        return self.at((self.cursor - self.size + jnp.arange(count)) % self.capacity)

    def without_oldest(self, count: int) -> "Replay":
        return self._replace(size=self.size - count)

    def at(self, places: Array) -> Rows:
        return jax.tree.map(lambda ring: ring.at[places].get(mode="promise_in_bounds"), self.rows)

    def with_size(self, size: int, cursor: int = 0) -> "Replay":
        """The ring as if it had been given `size` rows. If they fill it, the oldest is `cursor`."""
        cursor = cursor % self.capacity if size == self.capacity else size
        return self._replace(cursor=jnp.int32(cursor), size=jnp.int32(size))

    def places(self) -> tuple[np.ndarray, ...]:
        """Outside `jit`: the indices of the stored rows, oldest first."""
        places = np.arange(int(self.cursor) - int(self.size), int(self.cursor), dtype=np.int32)
        return (np.mod(places, self.capacity, out=places),)


@functools.partial(jax.jit, static_argnums=0)
def _zeros(kinds: tuple[tuple[tuple[int, ...], np.dtype], ...], terms: Array) -> list[Array]:
    """An array for each shape and type. One program makes them all, and every seed reuses it."""
    return [jnp.full(shape, jnp.sum(terms), dtype) for shape, dtype in kinds]


class Shards(Replay):
    """Rings side by side. Every leaf has one more axis in front, with an entry for each ring.

    Rows go in as [rings, count, ...]. They come out as one batch, in which each ring has one part.
    """

    __slots__ = ()

    @property
    def rings(self) -> int:
        return len(self.size)

    @property
    def capacity(self) -> int:
        return self.rings * jax.tree.leaves(self.rows)[0].shape[1]

    def holds(self, count: int) -> Array:
        return jnp.all(self.size >= self._share(count))

    def insert(self, rows: Rows, count: Array) -> "Shards":
        return Shards(*jax.vmap(Replay.insert)(Replay(*self), rows, count))

    def sample(self, key: Array, count: int, newest: Array | int | None = None) -> Rows:
        among = None if newest is None else self._share(newest)
        draw = jax.vmap(lambda ring, key: ring.sample(key, self._share(count), among))
        return _as_batch(draw(Replay(*self), jax.random.split(key, self.rings)), count)

    def oldest(self, count: int) -> Rows:
        rows = jax.vmap(lambda ring: ring.oldest(self._share(count)))(Replay(*self))
        return _as_batch(rows, count)

    def without_oldest(self, count: int) -> "Shards":
        return self._replace(size=self.size - self._share(count))

    def with_size(self, size: int, cursor: int = 0) -> "Shards":
        """The newest row goes to the last ring, as `places` expects."""
        sizes: Any = ((size + np.arange(self.rings)) // self.rings).astype(np.int32)
        return self._replace(cursor=sizes % (self.capacity // self.rings), size=sizes)

    def places(self) -> tuple[np.ndarray, ...]:
        """The rings' rows take turns, counting back from each one's newest."""
        cursors, sizes = jax.device_get((self.cursor, self.size))
        ages, rings = np.nonzero(np.arange(sizes.max())[:, None] < sizes[::-1])
        ages, rings = ages[::-1], self.rings - 1 - rings[::-1]
        places = (cursors[rings] - 1 - ages) % (self.capacity // self.rings)
        return rings.astype(np.int32), places.astype(np.int32)

    def _share(self, count: Array | int) -> Array | int:
        return -(-count // self.rings)


def empty_shards(row: Rows, capacity: int, rings: int) -> Shards:
    """Shards of NumPy arrays, for rows like `row`, whose leaves have no leading axis."""
    lead = rings, -(-capacity // rings)
    counts: Any = [np.zeros(rings, np.int32) for _ in ("cursor", "size")]
    return Shards(jax.tree.map(lambda x: np.zeros((*lead, *x.shape), x.dtype), row), *counts)


def _as_batch(rows: Rows, count: int) -> Rows:
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])[:count], rows)
