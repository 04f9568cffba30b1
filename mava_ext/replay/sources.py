"""Sources of batches: the ways in which a round of updates draws rows. All are pure functions."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.replay.ring import Priorities, Replay
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamBatch

TDErrors = Callable[[TeamBatch], Array]
"""From rows [updates, B, ...] to the size of each one's TD error, [updates, B]."""


class Drawn(NamedTuple):
    """All the batches of a round, drawn before it starts. Leaves are [updates, B, ...]."""

    rows: TeamBatch
    probabilities: Array  # with which each row was drawn
    places: Array | None = None  # in the ring, if they come from one


class BatchSource(abc.ABC):
    """A round calls `start`, then `batch` for each update, then `finish`."""

    consumes_rows = False
    """Whether a round follows the steps that made its rows, and then drops them."""

    def start(self, replay: Replay, key: Array) -> Drawn | None:
        return None

    @abc.abstractmethod
    def batch(self, replay: Replay, key: Array, drawn: Drawn | None, update: Array) -> TeamBatch:
        """The rows for the round's update of that number."""

    def finish(self, replay: Replay, drawn: Drawn | None, errors: TDErrors) -> Replay:
        """The ring after the round. Its rows may not change."""
        return replay


@dataclasses.dataclass(frozen=True)
class Uniform(BatchSource):
    """Any stored rows, all equally likely. A dataset is a ring that is full from the start."""

    rows: int

    def batch(self, replay: Replay, key: Array, drawn: Drawn | None, update: Array) -> TeamBatch:
        return replay.sample(key, self.rows)


@dataclasses.dataclass(frozen=True)
class Recent:
    """A second batch beside another, from the rows that cover the newest `steps`.

    Where rows carry their episode's length, it covers at least so many `episodes`.
    """

    rows: int
    steps: int
    period: int
    episodes: int

    def beside(self, batch: TeamBatch, replay: Replay, key: Array) -> TeamBatch:
        steps: Array | int = self.steps
        for group in batch.groups:
            if group.episode_length is not None:
                steps = jnp.maximum(steps, self.episodes * group.episode_length.max())
        return replay.sample(key, self.rows, -(-steps // self.period))


@dataclasses.dataclass(frozen=True)
class Rollouts(BatchSource):
    """The ring as a queue: a round is one update on the oldest rows, which are then dropped."""

    rows: int
    consumes_rows = True

    def batch(self, replay: Replay, key: Array, drawn: Drawn | None, update: Array) -> TeamBatch:
        return replay.oldest(self.rows)

    def finish(self, replay: Replay, drawn: Drawn | None, errors: TDErrors) -> Replay:
        return replay.without_oldest(self.rows)


@dataclasses.dataclass(frozen=True)
class Fetched(BatchSource):
    """Batches that were drawn outside the compiled call, as Reverb's are."""

    importance_exponent: float

    def batch(self, replay: Replay, key: Array, drawn: Drawn | None, update: Array) -> TeamBatch:
        assert drawn is not None
        rows, probabilities = jax.tree.map(lambda x: x[update], drawn[:2])
        if not self.importance_exponent:
            return rows
        # (N p) ** -beta, scaled so that the largest in the batch is 1.
        weights = (probabilities.min() / probabilities) ** self.importance_exponent
        groups = (
            group._replace(importance=jnp.broadcast_to(weights, group.valid.shape[::-1]).T)
            for group in rows.groups
        )
        return rows._replace(groups=tuple(groups))


@dataclasses.dataclass(frozen=True)
class Prioritised(Fetched):
    """Rows of the ring, in proportion to their last TD error raised to `priority_exponent`."""

    priority_exponent: float
    rows: int
    updates: int

    def start(self, replay: Replay, key: Array) -> Drawn:
        assert replay.priorities is not None
        values = replay.priorities.values
        totals = jnp.cumsum(values)
        points = totals[-1] * jax.random.uniform(key, (self.updates, self.rows), jnp.float32)
        # Rounding can point just past the rows, which fill the ring from its start.
        places = jnp.minimum(jnp.searchsorted(totals, points, side="right"), replay.size - 1)
        return Drawn(replay.at(places), values[places] / totals[-1], places)

    def finish(self, replay: Replay, drawn: Drawn | None, errors: TDErrors) -> Replay:
        assert drawn is not None and replay.priorities is not None
        measured = errors(drawn.rows) ** self.priority_exponent
        values = replay.priorities.values.at[drawn.places].set(measured)
        return replay._replace(priorities=Priorities(values, measured.max()))
