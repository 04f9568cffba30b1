"""Several devices: each holds all parameters, and works on its share of the rows."""

from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mava_ext.config.settings import Config
from mava_ext.errors import UsageError

Tree = TypeVar("Tree")


class Devices:
    """The devices that a config asks for. With one, nothing is moved or constrained."""

    def __init__(self, config: Config) -> None:
        found = jax.local_devices()
        self.count = len(found) if config.devices == "all" else config.devices
        if self.count > len(found):
            raise UsageError(
                f"devices is {self.count}, but JAX finds {len(found)} ({found[0].platform}). "
                "Lower devices, or set it to 'all'."
            )
        self.check_divides("batch_size", config.batch_size)
        self._first, self._mesh = found[0], Mesh(np.array(found[: self.count]), ("rows",))

    def check_divides(self, setting: str, size: int) -> None:
        if size % self.count:
            raise UsageError(
                f"{self.count} devices cannot share {setting} = {size} equally. "
                f"Set it to a multiple of {self.count}, such as {size + -size % self.count}."
            )

    def to_all(self, tree: Tree) -> Tree:
        """Outside compiled code: a whole copy on each device."""
        return tree if self.count == 1 else jax.device_put(tree, self._sharding())

    def to_each(self, tree: Tree) -> Tree:
        """Outside compiled code: each device gets its part of the leading axis."""
        return jax.device_put(tree, self._sharding("rows"))

    def to_first(self, tree: Tree) -> Tree:
        """Outside compiled code: one copy, for work that is too small to share."""
        return tree if self.count == 1 else jax.device_put(tree, self._first)

    def split(self, tree: Tree) -> Tree:
        """Inside compiled code: each device takes its part of the leading axis."""
        return self._constrain(tree, "rows")

    def whole(self, tree: Tree) -> Tree:
        """Inside compiled code: each device has all of it."""
        return self._constrain(tree)

    def _constrain(self, tree: Tree, *axes: str) -> Tree:
        if self.count == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self._sharding(*axes))

    def _sharding(self, *axes: str) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))


def ring_count(config: Config) -> int:
    """The parts of the compiled loop's replay. Priorities rank all rows, so they need one ring."""
    return 1 if config.replay.priority_exponent else Devices(config).count
