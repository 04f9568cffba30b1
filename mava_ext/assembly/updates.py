"""A round of updates as one pure function: drawing batches, and learning from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext._jax import top_level_jit
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.sharding import Devices
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Curve
from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, PyTree
from mava_ext.learners.optimisers import UNSET, with_progress
from mava_ext.learners.team import TeamMetrics, TeamState
from mava_ext.learners.trees import merge_axes
from mava_ext.replay.ring import Replay
from mava_ext.replay.sources import (
    BatchSource,
    Drawn,
    Fetched,
    Prioritised,
    Recent,
    Rollouts,
    Uniform,
)
from mava_ext.specs.batches import TeamBatch

# Added to each priority, so that a row with no error can still be drawn.
_LEAST_ERROR = 1e-6


class TrainState(NamedTuple):
    """All that training changes, apart from replay. A checkpoint holds it."""

    learners: TeamState
    key: Key
    mixer: PyTree = ()


class Position(NamedTuple):
    """Where in its run a round of updates starts."""

    step: Array  # float32
    progress: Curve


def initial_state(system: System, key: Key) -> TrainState:
    init_key, key = jax.random.split(key)
    mixer = system.team_update.init(jax.random.fold_in(init_key, 1 << 16))
    return TrainState(system.init(init_key), key, mixer)


def state_shapes(system: System) -> TrainState:
    """The shapes of `initial_state`, with nothing computed."""
    return jax.eval_shape(lambda: initial_state(system, derive_key(0, "shapes")))


def first_state(system: System) -> TrainState:
    """The state from which a run of this system starts, as its seed decides."""
    make = top_level_jit(functools.partial(initial_state, system), "least")
    return make(derive_key(system.config.seed, "learner"))


def batch_source(system: System, in_reverb: bool) -> BatchSource:
    replay, schedule = system.config.replay, system.schedule
    if system.needs.on_policy:
        return Rollouts(schedule.batch_rows)
    if in_reverb:
        return Fetched(replay.importance_exponent if replay.priority_exponent else 0.0)
    if replay.priority_exponent and not system.offline:
        sizes = schedule.batch_rows, schedule.most_updates
        return Prioritised(replay.importance_exponent, replay.priority_exponent, *sizes)
    return Uniform(schedule.batch_rows)


class Updates:
    """The same for every loop and every store. `demonstrations` is None if there are none."""

    def __init__(self, system: System, in_reverb: bool = False) -> None:
        """With `in_reverb`, each round is given the batches that a Reverb table drew."""
        self._system, self._devices = system, Devices(system.config)
        self.source = batch_source(system, in_reverb)
        rows, period = system.schedule.batch_rows, system.windows.period
        self._recent = Recent(
            rows, system.config.replay.recent, period, system.needs.recent_episodes
        )
        # With `jit`, finding the metrics' shapes and running the loop share one trace.
        self._step = jax.jit(self._draw_and_update)

    def round(
        self,
        state: TrainState,
        replay: Replay,
        demonstrations: Replay | None,
        count: Array,
        drawn: Drawn | None = None,
        position: Position | None = None,
    ) -> tuple[TrainState, Replay, TeamMetrics]:
        """`count` updates, and the sums of their metrics. `drawn` holds what Reverb gave.

        The ring comes back without its rows, which have not changed and are too large to copy.
        """
        if drawn is None:
            drawn = self.source.start(replay, jax.random.fold_in(state.key, 1 << 16))

        def step(index: Array, carry: tuple[TrainState, TeamMetrics]) -> PyTree:
            state = carry[0]
            if position is not None:
                state = with_progress(state, self._progress(position, index, count))
            state, metrics = self._step(state, replay, demonstrations, drawn, index)
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        _, shapes = jax.eval_shape(self._step, state, replay, demonstrations, drawn, jnp.int32(0))
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        state, sums = jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), step, (state, zeros))
        replay = self.source.finish(replay, drawn, lambda rows: self.td_errors(state, replay, rows))
        return with_progress(state, UNSET), replay._replace(rows=None), sums

    def _progress(self, position: Position, index: Array, count: Array) -> Array:
        """A round's updates are spread over its steps; a rollout's, over those that made it."""
        system, (start, progress) = self._system, position
        length = count if system.offline else float(system.schedule.round_steps)
        if self.source.consumes_rows:
            start = start - length
        return progress(
            start + (index + 0.5) / count * (progress.steps[-1] - start).clip(0, length)
        )

    def update(
        self, state: TrainState, key: Key, rows: TeamBatch, recent: TeamBatch | None = None
    ) -> tuple[TrainState, TeamMetrics]:
        """One update of the whole team."""
        system = self._system
        batch = self._flatten(rows)
        if recent is not None:
            both = zip(batch.groups, self._flatten(recent).groups, system.group_needs, strict=True)
            groups = (
                group._replace(recent=newest) if needs.recent_rows else group
                for group, newest, needs in both
            )
            batch = batch._replace(groups=tuple(groups))
        mixer, learners, metrics = system.team_update.update(
            state.mixer, state.learners, key, batch
        )
        return TrainState(learners, state.key, mixer), metrics

    def td_errors(self, state: TrainState, replay: Replay, rows: TeamBatch) -> Array:
        """[updates, B]: the root of each row's critic loss, averaged over the agents in it.

        It asks for an update on each row alone and keeps only the loss, so it holds for every
        learner and every reward. The compiler drops the gradients, which nothing uses.
        """
        recent = self._newest(jax.tree.map(lambda x: x[0], rows), replay, state.key)

        def error(key: Key, row: TeamBatch) -> Array:
            row = jax.tree.map(lambda x: x[None], row)
            _, metrics = self.update(state, key, row, recent)
            scored = [g for g, names in enumerate(metrics) if "critic_loss" in names]
            if not scored:
                raise UsageError(
                    "Prioritised replay ranks rows by the metric critic_loss, which this learner "
                    "does not report. Set replay.priority_exponent=0."
                )
            losses = jnp.concatenate([metrics[g]["critic_loss"] for g in scored])
            acted = jnp.concatenate([self._flatten(row).groups[g].valid.any(0) for g in scored])
            mean = jnp.where(acted, losses, 0.0).sum() / jnp.maximum(acted.sum(), 1)
            return jnp.sqrt(mean) + _LEAST_ERROR

        keys = jax.random.split(state.key, rows.state.shape[:2])
        return jax.lax.map(lambda pair: jax.vmap(error)(*pair), (keys, rows))

    def _draw_and_update(
        self,
        state: TrainState,
        replay: Replay,
        demonstrations: Replay | None,
        drawn: Drawn | None,
        index: Array,
    ) -> tuple[TrainState, TeamMetrics]:
        key, batch_key, recent_key, demo_key, update_key = jax.random.split(state.key, 5)
        rows = self.source.batch(replay, batch_key, drawn, index)
        if demonstrations is not None:
            rows = self.with_demonstrations(rows, demonstrations, demo_key)
        recent = self._newest(rows, replay, recent_key)
        if count := round(self._system.needs.newest_share * len(rows.state)):
            rows = _starting_with(jax.tree.map(lambda x: x[:count], recent), rows)
        rows, recent = self._devices.split((rows, recent))
        updated, metrics = self.update(state._replace(key=key), update_key, rows, recent)
        # In JAX's 64-bit mode, a learner's arithmetic may have widened its state.
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), updated, state)
        return self._devices.whole(state), jax.tree.map(lambda x: x.astype(jnp.float32), metrics)

    def _newest(self, rows: TeamBatch, replay: Replay, key: Key) -> TeamBatch | None:
        return self._recent.beside(rows, replay, key) if self._system.needs.recent_rows else None

    def with_demonstrations(self, rows: TeamBatch, source: Replay, key: Key) -> TeamBatch:
        """The rows, with demonstrations in place of their share of them."""
        count = round((self._system.needs.demonstrations or 0) * len(rows.state))
        return _starting_with(source.sample(key, count), rows)

    def _flatten(self, rows: TeamBatch) -> TeamBatch:
        """From sequences [B, T, ...] to steps [T * B, ...], which is how learners take them."""
        if self._system.windows.length == 1:
            return rows
        return merge_axes(jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), rows))


def _starting_with(first: TeamBatch, rows: TeamBatch) -> TeamBatch:
    """The rows, with `first` in place of as many of them. Those were not drawn by priority."""
    if rows.groups[0].importance is not None:
        ones = (x._replace(importance=jnp.ones_like(x.rewards)) for x in first.groups)
        first = first._replace(groups=tuple(ones))
    return jax.tree.map(lambda new, old: jnp.concatenate([new, old[len(new) :]]), first, rows)
