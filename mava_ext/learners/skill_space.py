"""The skills that a team can be dealt."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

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

    def deal(self, key: Key, count: int, agents: int) -> Array:
        """Discrete skills [count, agents, size], no two alike in a row. Any deal is as likely."""
        order = jax.random.uniform(key, (count, self.size)).argsort(axis=-1)
        return jax.nn.one_hot(order[:, :agents], self.size, dtype=jnp.float32)
