"""The space from which skills are drawn."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import Array, Key


@dataclasses.dataclass(frozen=True)
class SkillSpace:
    """Skills are vectors of `size`. The zero vector is reserved: it means the task alone."""

    size: int
    kind: Literal["discrete", "cube", "sphere"] = "discrete"

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        """Skills [*shape, size] from the prior. Discrete ones are one-hot."""
        if self.kind == "discrete":
            index = jax.random.randint(key, shape, 0, self.size)
            return jax.nn.one_hot(index, self.size, dtype=jnp.float32)
        if self.kind == "cube":
            return jax.random.uniform(
                key, (*shape, self.size), jnp.float32, minval=-1.0, maxval=1.0
            )
        direction = jax.random.normal(key, (*shape, self.size), jnp.float32)
        return direction / jnp.linalg.norm(direction, axis=-1, keepdims=True)

    def spread(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Up to `count` skills: the first discrete ones, or continuous ones that lie far apart."""
        if self.kind == "discrete":
            return list(np.eye(self.size)[:count])
        shape = (32 * count, self.size)
        pool = self.project(
            rng.uniform(-1, 1, shape) if self.kind == "cube" else rng.normal(size=shape)
        )
        chosen, gaps = list[np.ndarray](), np.full(len(pool), np.inf)
        while len(chosen) < count and gaps.max() > 0:
            chosen.append(pool[gaps.argmax()])
            gaps = np.minimum(gaps, np.linalg.norm(pool - chosen[-1], axis=1))
        return chosen

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """The nearest continuous skills."""
        if self.kind == "cube":
            return np.clip(vectors, -1, 1)
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    def deal(self, key: Key, count: int, agents: int) -> Array:
        """Discrete skills [count, agents, size], no two alike in a row. Any deal is as likely."""
        order = jax.random.uniform(key, (count, self.size)).argsort(axis=-1)
        return jax.nn.one_hot(order[:, :agents], self.size, dtype=jnp.float32)
