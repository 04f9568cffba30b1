"""The host loop's adder: steps of many environments in, rows of replay out."""

import jax
import numpy as np

from mava_ext.adders.windows import Windows
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import Origin, TeamBatch, TeamStep

_FIRST_CAPACITY = 8


def take_rows(rows: TeamBatch, index: Array | slice) -> TeamBatch:
    return jax.tree.map(lambda x: x[index], rows)


def join_rows(pieces: list[TeamBatch]) -> TeamBatch:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def played_rows(rows: TeamBatch) -> TeamBatch:
    """Without the rows in which nobody acted, which end each turn-based episode."""
    played = _played(rows)
    return rows if played.all() else take_rows(rows, played)


class Recorder:
    """Holds each environment's steps until their windows, or their episodes, are complete."""

    def __init__(self, windows: Windows, count: int, max_bytes: float = float("inf")) -> None:
        self._windows, self._max_bytes = windows, max_bytes
        self._lengths = np.zeros(count, np.int64)
        self._finished = np.zeros(count, np.int64)  # steps of episodes that are over
        self._buffers: list[np.ndarray] = []  # one for each leaf of a step, [E, capacity, ...]
        # The rows with which the next sequences start, and the environment of each.
        self._unfinished: tuple[TeamBatch, np.ndarray] | None = None
        self._origin: Origin | None = None

    def add(self, step: TeamStep, active: np.ndarray | bool = True) -> None:
        """Takes one step of every environment, or of the `active` ones: leaves are [E, ...]."""
        step = self._windows.with_origin(step, self._origin)
        self._origin = step.origin
        leaves, self._structure = jax.tree.flatten(step)
        if not self._buffers or self._lengths.max() == self._buffers[0].shape[1]:
            self._grow(leaves)
        envs = np.arange(len(self._lengths))
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[envs, self._lengths] = leaf
        self._lengths += active
        self._finished = np.where(step.outcome.over & active, self._lengths, self._finished)

    def take(self) -> TeamBatch | None:
        """Every row that needs no later step and has not been taken yet."""
        windows, complete, needed = self._windows, self._finished, self._finished
        if not windows.whole_episodes:
            complete = np.maximum(self._finished, self._lengths - windows.lookahead)
            needed = np.where(complete > 0, self._lengths, 0)
        if not complete.any():
            return None
        # NumPy's cost here is per call, so all environments' steps go through end to end.
        envs, times = _positions(needed)
        rows = self._transitions([buffer[envs, times] for buffer in self._buffers])
        kept = times < complete[envs]
        # A sequence keeps a masked row where a copy sat out a step, so rollouts stay in step.
        if windows.turn_based or windows.length == 1:
            kept &= _played(rows)
        rows = rows if kept.all() else take_rows(rows, kept)
        self._discard(complete)
        return rows if windows.length == 1 else self._sequences(rows, envs[kept])

    def _transitions(self, leaves: list[np.ndarray]) -> TeamBatch:
        steps = jax.tree.unflatten(self._structure, leaves)
        if not self._windows.turn_based:
            return self._windows(steps, len(steps.outcome.over))
        ends = np.flatnonzero(steps.outcome.over) + 1
        episodes = zip(*(np.split(leaf, ends[:-1]) for leaf in leaves), strict=True)
        unflattened = (jax.tree.unflatten(self._structure, episode) for episode in episodes)
        return join_rows([self._windows(e, len(e.outcome.over)) for e in unflattened])

    def _sequences(self, rows: TeamBatch, envs: np.ndarray) -> TeamBatch | None:
        length, period = self._windows.length, self._windows.period
        if self._unfinished:
            held, owners = self._unfinished
            rows, envs = join_rows([held, rows]), np.concatenate([owners, envs])
        order, counts = np.argsort(envs, kind="stable"), np.bincount(envs, minlength=1)
        firsts, whole = np.cumsum(counts) - counts, np.maximum((counts - length) // period + 1, 0)
        left = order[np.arange(len(envs)) >= (firsts + whole * period)[envs[order]]]
        self._unfinished = take_rows(rows, left), envs[left]
        # Environments take turns, so that a batch of rollouts is not one long episode.
        turns, sources = np.nonzero(np.arange(whole.max())[:, None] < whole)
        starts = firsts[sources] + turns * period
        return take_rows(rows, order[starts[:, None] + np.arange(length)]) if len(starts) else None

    def _discard(self, counts: np.ndarray) -> None:
        """Drops each environment's oldest `counts` steps, and moves the rest to the front."""
        self._lengths = self._lengths - counts
        self._finished = np.zeros_like(self._finished)
        envs, times = _positions(np.where(counts > 0, self._lengths, 0))
        for buffer in self._buffers if len(envs) else ():
            buffer[envs, times] = buffer[envs, times + counts[envs]]

    def _grow(self, leaves: list[np.ndarray]) -> None:
        held = int(self._lengths.max())
        capacity = max(2 * held, _FIRST_CAPACITY)
        size = capacity * sum(leaf.nbytes for leaf in leaves)
        if held and self._windows.whole_episodes and size > self._max_bytes:
            raise UsageError(
                f"An episode has run for {held:,} steps and must be held until it ends, which "
                f"would soon take {size / 1e9:.1f} GB. Set episode_limit, or lower num_envs."
            )
        grown = [np.zeros((len(x), capacity, *x.shape[1:]), x.dtype) for x in leaves]
        for new, old in zip(grown, self._buffers, strict=False):
            new[:, :held] = old
        self._buffers = grown


def _played(rows: TeamBatch) -> np.ndarray:
    return np.asarray(np.concatenate([group.valid for group in rows.groups], axis=1).any(axis=1))


def _positions(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The environment and the time of the first `counts[e]` steps of each environment e."""
    envs, times = np.nonzero(np.arange(counts.max()) < counts[:, None])
    return envs, times
