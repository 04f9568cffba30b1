"""Batches of NumPy arrays from a Reverb table."""

import atexit
import queue
import threading
import time
from typing import Any, TypeVar

import numpy as np
import tree

from mava_ext.adders.reverb.server import (
    DEFAULT_TIMEOUT,
    Counters,
    check_timeout,
    counters,
    reverb,
    server_info,
    stall,
)
from mava_ext.adders.store import DEFAULT_TABLE, Sample, check_table, priority_updates
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.signatures import check_count

_Self = TypeVar("_Self", bound="Sampler")

# How often a blocked reader checks whether it was closed.
_POLL_SECONDS = 0.25


class Sampler:
    """An endless iterator of `Sample`s, each of `batch_size` items from a table with a signature.

    A thread reads up to `prefetch` batches ahead, and Reverb about two more; the server counts
    those as sampled. `next` raises `TrainingError`, with the table's counters, after `timeout`
    seconds without a batch; `poll` returns None instead. Neither loses items by timing out.
    Use it in a `with` block, or call `close`.
    """

    def __init__(
        self,
        client: Any,
        batch_size: int,
        table: str = DEFAULT_TABLE,
        *,
        prefetch: int = 2,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        check_count("batch_size", batch_size)
        check_count("prefetch", prefetch)
        check_timeout(timeout)
        tables = server_info(client, timeout)
        check_table(table, tables)
        self._signature = tables[table].signature
        if self._signature is None:
            raise UsageError(f"Table {table!r} has no signature, so its items cannot be batched.")
        self._client, self._table, self._timeout = client, table, timeout
        self._batch_size = batch_size
        self.waited = 0.0
        """The seconds that callers have spent waiting for batches."""
        self._ready: queue.Queue[Sample] = queue.Queue(prefetch)
        self._failure: Exception | None = None
        self._closed = threading.Event()
        # Reverb retries a lost server for ever, so only a thread lets every wait end.
        self._reader = threading.Thread(target=self._read, name="reverb-sampler", daemon=True)
        self._reader.start()
        # A thread that leaves TensorFlow while Python shuts down can abort the process.
        atexit.register(self.close)

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> Sample:
        sample = self.poll(self._timeout)
        if sample is None:
            raise stall(self._client, [self._table], "Sampling from Reverb", self._timeout)
        return sample

    def poll(self, timeout: float = 0.0) -> Sample | None:
        """The next batch, or None if there is none within `timeout` seconds."""
        if self._closed.is_set():
            raise UsageError("The sampler is closed.")
        start = time.monotonic()
        try:
            while self._failure is None:
                left = start + timeout - time.monotonic()
                try:
                    return self._ready.get(timeout=min(max(left, 0), _POLL_SECONDS))
                except queue.Empty:
                    if left <= _POLL_SECONDS:
                        return None
        finally:
            self.waited += time.monotonic() - start
        raise TrainingError(
            f"Sampling from table {self._table!r} failed: {self._failure}"
        ) from self._failure

    def update_priorities(self, keys: Any, priorities: Any) -> None:
        """Keys of items that have been dropped are ignored."""
        updates = priority_updates(keys, priorities, self._table)
        # This call has no timeout of its own, and waits for a lost server to come back.
        server_info(self._client, self._timeout)
        self._client.mutate_priorities(self._table, updates)

    def counters(self) -> Counters:
        return counters(self._client, self._table, self._timeout)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closed.set()
        self._reader.join(8 * _POLL_SECONDS)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _sample(
        self, columns: list[np.ndarray], keys: Any, probabilities: Any, size: int
    ) -> Sample:
        return Sample(tree.unflatten_as(self._signature, columns), keys, probabilities, size)

    def _read(self) -> None:
        try:
            dataset, leftover = self._dataset(), None
            while not self._closed.is_set():
                # A pass ends, with a short batch, whenever the table keeps it waiting.
                for info, data in dataset.as_numpy_iterator():
                    columns = [info.key, info.probability, info.table_size, *data]
                    if leftover is not None:
                        columns = list(map(np.concatenate, zip(leftover, columns, strict=True)))
                    leftover = self._queue_batch(columns)
                    if self._closed.is_set():
                        break
        except Exception as error:
            self._failure = error

    def _dataset(self) -> Any:
        specs = tree.flatten(self._signature)
        return (
            reverb()
            .TrajectoryDataset(
                self._client.server_address,
                self._table,
                dtypes=tuple(spec.dtype for spec in specs),
                shapes=tuple(spec.shape for spec in specs),
                max_in_flight_samples_per_worker=self._batch_size,
                num_workers_per_iterator=1,
                rate_limiter_timeout_ms=int(1000 * _POLL_SECONDS),
            )
            .batch(self._batch_size)
        )

    def _queue_batch(self, columns: list[np.ndarray]) -> list[np.ndarray] | None:
        """Queues a batch if there is a whole one, and returns the items left over."""
        size = self._batch_size
        if len(columns[0]) < size:
            return columns
        keys, probabilities, sizes, *data = (np.array(column[:size]) for column in columns)
        sample = self._sample(data, keys, probabilities, int(sizes[-1]))
        while not self._closed.is_set():
            try:
                self._ready.put(sample, timeout=_POLL_SECONDS)
                break
            except queue.Full:
                continue
        return [column[size:] for column in columns] if len(columns[0]) > size else None
