"""The fixed-shape arrays that pass between environments, adders and learners.

Shapes: B batch, E environments, T time, N agents of one group, D observation size, C continuous
action size, H discrete heads, M options of the widest head, Z skill size, F skill features.
"""

import dataclasses
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np

if TYPE_CHECKING:
    import jax  # Environment workers import this module, and never load JAX.

Array: TypeAlias = Union[np.ndarray, "jax.Array"]
"""A NumPy or a JAX array. Functions that serve both take the module as `xp`."""
ImageShapes = tuple[tuple[int, ...], ...]
"""The height, width and channels of each image."""


class Transition(NamedTuple):
    """An n-step transition, with id-mava's fields.

    The target is `rewards + gamma * discounts * V(next_observations)`, with the learner's gamma.
    """

    observations: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    extras: Any = ()
    next_extras: Any = ()


class Observation(NamedTuple):
    """What one agent sees, with every nest flattened."""

    vector: Array  # float32 [..., D]
    images: tuple[Array, ...]  # each uint8 [..., height, width, channels]
    mask: Array  # bool [..., H, M], true where an option is legal
    skill: Array | None = None  # float32 [..., Z], while a skill learner acts
    present: Array | None = None  # bool [...]: who acts, for messages and `GroupLearner`s


class Action(NamedTuple):
    """Every action has both parts: C may be 0, and a lone head may have a single option."""

    continuous: Array  # float32 [..., C], in [-1, 1]
    discrete: Array  # int32 [..., H]


class EntitySet(NamedTuple):
    """Where a set of entities lies in a vector."""

    name: str
    start: int
    shape: tuple[int, int]
    """Its rows, and the width of each: a flag that the entity is present, and its features."""

    @property
    def end(self) -> int:
        return self.start + self.shape[0] * self.shape[1]

    def shifted(self, offset: int) -> "EntitySet":
        return self._replace(start=self.start + offset)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of one agent's arrays: all that a learner knows of the environment."""

    vector: int
    continuous: int = 0
    heads: tuple[int, ...] = (1,)
    images: ImageShapes = ()
    context: int = 0
    """The size of a central critic's extra input."""
    context_images: tuple[tuple[int, ...], ...] = ()
    """The images in that input: agents (1 for the state's own), height, width and channels."""
    sets: tuple[EntitySet, ...] = ()
    """The sets of entities in `vector`."""
    context_sets: tuple[EntitySet, ...] = ()
    """Those in a central critic's extra input."""

    @property
    def options(self) -> np.ndarray:
        """Which cells of the [H, M] grid are real options."""
        return np.arange(max(self.heads)) < np.array(self.heads)[:, None]

    def blank_observation(self, *lead: int) -> Observation:
        return Observation(
            vector=np.zeros((*lead, self.vector), np.float32),
            images=tuple(np.zeros((*lead, *shape), np.uint8) for shape in self.images),
            mask=np.tile(self.options, (*lead, 1, 1)),
        )

    def blank_action(self, *lead: int) -> Action:
        return Action(
            np.zeros((*lead, self.continuous), np.float32),
            np.zeros((*lead, len(self.heads)), np.int32),
        )


def select(condition: Array, chosen: Array, other: Array | float, xp: ModuleType) -> Array:
    """`where`, with the condition lined up against the leading axes."""
    return xp.where(condition[(..., *[None] * (chosen.ndim - condition.ndim))], chosen, other)
