"""Replay as the learner uses it: its own ring, or a Reverb table that actors write to."""

import contextlib
import functools
import math
from collections.abc import Callable
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.adders import reverb
from mava_ext.adders.recorder import join_rows, take_rows
from mava_ext.adders.store import DEFAULT_TABLE, Sample
from mava_ext.distributed.handles import NodeGroup, Stalled, Stopwatch
from mava_ext.distributed.nodes import Experience, ReplayNode, ReverbTable
from mava_ext.distributed.remote import NodeClient
from mava_ext.errors import TrainingError
from mava_ext.learners.team import TeamMetrics
from mava_ext.replay.ring import Replay
from mava_ext.replay.snapshots import DiskRing, Snapshot
from mava_ext.replay.sources import Drawn
from mava_ext.runs.storage import writing
from mava_ext.specs.batches import TeamBatch
from mava_ext.training.run import Run

POLL_SECONDS = 0.1
"""The longest that the learner waits before it looks for Ctrl-C and for lost nodes."""

_ROWS_PER_ITEM = 16
_ROWS_RESTORED_AT_ONCE = 4096


class LocalReplay:
    """Rows come back with each experience, and are sampled inside the compiled updates."""

    table: ReverbTable | None = None
    priority = 1.0
    """What new rows should be written with."""

    def __init__(self, run: Run) -> None:
        self._run, self._trainer, self._schedule = run, run.trainer, run.system.schedule
        self._arrived: list[TeamBatch] = []
        self._sampled = 0

    def open(self, nodes: NodeGroup, receive: Callable[[float], bool]) -> None:
        """Starts the store's nodes. `receive` waits for replies, and is False if the run stops."""

    def add(self, experience: Experience) -> None:
        if experience.rows is not None:
            self._arrived.append(experience.rows)

    def flush(self) -> None:
        """Inserts the rows that `add` has queued."""
        arrived, self._arrived = self._arrived, []
        self._trainer.insert(join_rows(arrived) if arrived else None)

    def fetch(self) -> bool:
        """Waits a moment for a round's batches. If it returns True, `learn` can go ahead."""
        return True

    def learn(self, count: int, step: int) -> TeamMetrics:
        self._sampled += count * self._schedule.batch_rows
        return self._trainer.learn(count, step=step)

    def counters(self) -> str:
        return f"{self._trainer.rows:,} rows inserted, {self._sampled:,} sampled"

    def close(self) -> None:
        pass


class ReverbReplay(LocalReplay):
    """The learner's ring keeps only what a table cannot give: the newest rows, for DADS and SMERL.

    Checkpoints take their replay from a copy of all rows on the disk.
    """

    def __init__(self, run: Run, allow_open_ports: bool) -> None:
        super().__init__(run)
        self._allow_open_ports = allow_open_ports
        self._config = config = run.config
        self._prioritised = config.replay.priority_exponent > 0
        per_item = config.replay.rows_per_item
        if per_item == "auto":
            per_item = 1 if self._prioritised else min(_ROWS_PER_ITEM, self._schedule.min_rows)
        self._packer = reverb.RowPacker(run.system.blank_row, per_item)
        self._errors = jax.jit(run.trainer.updates.td_errors)
        self._rng, self._waiting = np.random.default_rng(config.seed), Stopwatch()
        self._closing = contextlib.ExitStack()
        self._client: Any = None
        self._sample: Sample | None = None
        self._reprioritising: futures.Future | None = None
        self._copy: DiskRing | None = None  # The table's rows, for checkpoints.
        self._in_table = 0

    def open(self, nodes: NodeGroup, receive: Callable[[float], bool]) -> None:
        trainer, config, packer = self._trainer, self._config, self._packer
        capacity = trainer.replay.capacity
        sizes = capacity, min(capacity, self._schedule.min_rows)
        exponent, allowed = config.replay.priority_exponent, self._allow_open_ports
        addresses: list[str] = []
        node = nodes.add("replay", lambda _: (ReplayNode, packer, *sizes, exponent, allowed))
        node.call("address", on_reply=addresses.append)
        while not addresses:
            if not receive(POLL_SECONDS):
                return
        self._client = reverb.connect(addresses[0])

        kept = min(capacity, self._rows_to_keep(capacity))
        if kept < capacity:
            trainer.replay = Replay.create(self._run.system.blank_row, max(kept, 1))
        if config.checkpoint.replay:
            with writing(self._run.folder.path):
                self._copy = DiskRing(self._run.folder.path, self._run.system.blank_row, capacity)
            trainer.snapshot_elsewhere = self._copy.snapshot
        if self._run.saved_replay:
            self._restore(self._run.saved_replay.newest(capacity))
        self.table = ReverbTable(addresses[0], packer, copy_to_learner=bool(kept or self._copy))
        self._sender = NodeClient(
            lambda method, arguments: getattr(self._sampler, method)(*arguments)
        )
        self._closing.callback(self._sender.close)

    @functools.cached_property
    def _sampler(self) -> reverb.RowSampler:
        """Made on first use: it reads ahead, and should not do so from a nearly empty table."""
        config, per_item = self._config, self._packer.rows_per_item
        needed = self._schedule.most_updates * self._schedule.batch_rows
        rows = per_item * math.ceil(needed / per_item)
        try:
            sampler = reverb.RowSampler(
                self._client, self._packer, rows, timeout=config.timeouts.stall
            )
        except TrainingError as error:
            raise Stalled(str(error).rstrip(".")) from error
        return self._closing.enter_context(sampler)

    def add(self, experience: Experience) -> None:
        super().add(experience)
        self._keep_copy(experience.rows)
        self._in_table += experience.in_reverb

    def flush(self) -> None:
        super().flush()
        self._trainer.rows = self._in_table

    def fetch(self) -> bool:
        # Take no new sample until the last round's priorities have been sent.
        if self._reprioritising and futures.wait([self._reprioritising], POLL_SECONDS).done:
            self._reprioritising.result()
            self._reprioritising = None
        if not self._reprioritising:
            self._sample = self._sampler.poll(POLL_SECONDS)
        limit = self._config.timeouts.stall
        if self._sample is None and self._waiting.read() > limit:
            raise Stalled(f"Sampling from Reverb has stalled for {limit:g} s (timeouts.stall)")
        return self._sample is not None

    def learn(self, count: int, step: int) -> TeamMetrics:
        trainer, sample, self._sample = self._trainer, self._sample, None
        assert sample is not None
        # Shuffling spreads each item's rows over the round's updates.
        shape = self._schedule.most_updates, self._schedule.batch_rows
        order = self._rng.permutation(len(sample.keys))[: math.prod(shape)].reshape(shape)
        batches = jax.tree.map(lambda x: x[order], sample.data)
        metrics = trainer.learn(
            count, Drawn(batches, jnp.asarray(sample.probabilities[order], jnp.float32)), step
        )
        if self._prioritised:
            errors = np.asarray(self._errors(trainer.state, trainer.replay, batches))
            # A NaN is left for the monitor to report, with its agent's name.
            if np.isfinite(errors).all():
                self.priority = float(errors.max())
                self._reprioritising = self._sender.submit(
                    "update_priorities", sample.keys[order], errors
                )
        self._sampled += count * self._schedule.batch_rows
        self._waiting.restart()
        return metrics

    def counters(self) -> str:
        state = "has not started"
        try:
            if self._client is not None:
                state = f"counts in items: {reverb.counters(self._client, DEFAULT_TABLE, 2)}"
        except TrainingError:
            state = "does not answer"
        return f"{super().counters()}; the Reverb server {state}"

    def close(self) -> None:
        self._closing.close()

    def _restore(self, saved: Snapshot) -> None:
        self._trainer.restore(saved)
        timeout = self._config.timeouts.stall
        with reverb.RowWriter(self._client, self._packer, timeout=timeout) as writer:
            for _, rows in saved.blocks():
                self._keep_copy(rows)
                for start in range(0, len(rows.state), _ROWS_RESTORED_AT_ONCE):
                    count = min(_ROWS_RESTORED_AT_ONCE, len(rows.state) - start)
                    writer.write(take_rows(rows, start + self._rng.permutation(count)))
        self._trainer.rows = self._in_table = writer.rows_sent

    def _keep_copy(self, rows: TeamBatch | None) -> None:
        if self._copy and rows is not None:
            with writing(self._run.folder.path):
                self._copy.insert(rows)

    def _rows_to_keep(self, capacity: int) -> int:
        """How many of the newest rows the learner needs in its own ring, beside the table."""
        system, config, period = self._run.system, self._config, self._run.system.windows.period
        if not any(needs.episode_returns for needs in system.group_needs):
            return math.ceil(config.replay.recent / period) * system.needs.recent_rows
        if (longest := self._run.episode_limit) is None:
            return capacity
        return math.ceil(max(config.replay.recent, system.needs.recent_episodes * longest) / period)
