"""Replay that is shared out among devices: each fills a ring of its own, and samples from it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.replay.ring import Replay, Rows
from mava_ext.specs.arrays import Array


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
