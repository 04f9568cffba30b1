"""Holds a run's parameters and replay, and makes the updates of the loops that run in Python."""

from collections.abc import Callable

import jax
import numpy as np

from mava_ext.adders.recorder import take_rows
from mava_ext.assembly.sharding import Devices
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.assembly.updates import Position, TrainState, Updates
from mava_ext.envs.base import Statistics
from mava_ext.learners.base import Params
from mava_ext.learners.team import TeamMetrics
from mava_ext.replay import snapshots
from mava_ext.replay.ring import Replay, Shards
from mava_ext.replay.sources import Drawn, Prioritised
from mava_ext.specs.batches import TeamBatch

_SMALLEST_CHUNK = 64


class Trainer:
    def __init__(
        self, system: System, state: TrainState, replay: Replay, in_reverb: bool = False
    ) -> None:
        """With `in_reverb`, batches are drawn from a Reverb table and not from `replay`."""
        self.system, self._devices, self.in_reverb = system, Devices(system.config), in_reverb
        self.updates = Updates(system, in_reverb)
        if isinstance(self.updates.source, Prioritised):
            replay = replay.with_priorities()
        self.state, self.replay = state, replay
        self.demonstrations: Replay | None = None
        self.spread()
        self.env_statistics: Statistics = {}
        """What the environment's wrappers have learned. It is saved beside the state."""
        self.rows = int(np.sum(jax.device_get(replay.size)))
        """The rows that replay has been given and can still offer, counted here on the host."""
        self.rounds = 0
        """The rounds that have learned."""
        self.timeline = Timeline.of(system.config)
        self.snapshot_elsewhere: Callable[[], snapshots.Snapshot] | None = None
        """Set where the run's rows are not all in `replay`."""
        steps = max(_SMALLEST_CHUNK, 2 * system.schedule.round_steps)
        self._chunk = -(-steps // system.windows.period)
        self._insert = jax.jit(Replay.insert, donate_argnums=0)
        self._round = system.training_jit(self.updates.round)

    @property
    def policy(self) -> Params:
        return self._devices.to_first(self.system.learner.policy(self.state.learners))

    @property
    def next_updates(self) -> int:
        """How many updates the next round should make."""
        return self.system.schedule.updates_in(self.rounds)

    def spread(self) -> None:
        """Places the state, demonstrations and replay on the devices."""
        devices = self._devices
        self.state, self.demonstrations = devices.to_all((self.state, self.demonstrations))
        place = devices.to_each if isinstance(self.replay, Shards) else devices.to_all
        self.replay = place(self.replay)

    def snapshot(self) -> snapshots.Snapshot:
        """The run's replay as it is now, for a checkpoint."""
        if self.snapshot_elsewhere:
            return self.snapshot_elsewhere()
        return snapshots.snapshot(self.replay)

    def restore(self, saved: snapshots.Snapshot) -> None:
        """Fills an empty replay with the newest of the saved rows."""
        self.replay = snapshots.restored(self.replay, saved)
        self.rows = min(saved.size, self.replay.capacity)
        self.spread()

    def insert(self, rows: TeamBatch | None) -> None:
        """Adds any number of rows, in chunks of one size so that nothing compiles again."""
        if rows is None:
            return
        total = len(rows.state)
        for start in range(0, total, self._chunk):
            chunk = take_rows(rows, np.minimum(start + np.arange(self._chunk), total - 1))
            count = np.int32(min(self._chunk, total - start))
            self.replay = self._insert(self.replay, chunk, count)
        self.rows += total

    def compile_round(self) -> Callable[[], object]:
        """Traces a round. The result compiles it, which another thread can do during warm-up."""
        self.spread()
        inputs = self.state, self.replay, self.demonstrations, np.int32(1), None
        return self._round.lower(*inputs, self._position(0)).compile

    def learn(self, count: int, drawn: Drawn | None = None, step: int = 0) -> TeamMetrics:
        """Makes a round of `count` updates at the run's `step`. Returns their mean metrics."""
        self.spread()
        inputs = self.state, self.replay, self.demonstrations, np.int32(count), drawn
        state, replay, sums = self._round(*inputs, self._position(step))
        metrics = jax.tree.map(lambda total: total / count, jax.device_get(sums))
        self.state, self.replay = state, replay._replace(rows=self.replay.rows)
        self.rounds += 1
        if self.updates.source.consumes_rows:
            self.rows = int(np.sum(jax.device_get(replay.size)))
        return metrics

    def _position(self, step: int) -> Position:
        return Position(np.float32(step), self.timeline.as_float32().progress)  # type: ignore[arg-type]
