"""Writing items to Reverb, with a bound on what is pending and on every wait."""

import math
from collections.abc import Mapping
from typing import Any

import tree

from mava_ext.adders.reverb.backend import check_timeout, plain_signatures, reverb, stall
from mava_ext.errors import UsageError


class ReverbStore:
    """A `reverb.Client` as the adders' store."""

    def __init__(self, client: Any, timeout: float) -> None:
        if not hasattr(client, "trajectory_writer"):
            raise UsageError(
                f"The client must be a reverb.Client or an InProcessStore, not {client!r}."
            )
        check_timeout(timeout)
        self._client, self._timeout = client, timeout
        self._signatures: dict[str, Any] | None = None

    def signatures(self) -> dict[str, Any]:
        if self._signatures is None:
            self._signatures = plain_signatures(self._client, self._timeout)
        return self._signatures

    def writer(self, sequence_length: int | None, max_in_flight_items: int) -> "ItemWriter":
        return ItemWriter(self._client, sequence_length, max_in_flight_items, self._timeout)


class ItemWriter:
    """Writes each leaf of an item as a column. Overlapping sequences share their steps.

    A stall raises `TrainingError` and drops what was pending; later writes start afresh.
    """

    def __init__(
        self, client: Any, sequence_length: int | None, max_in_flight_items: int, timeout: float
    ) -> None:
        self._client, self._length, self._timeout = client, sequence_length, timeout
        self._in_flight = max_in_flight_items
        self._tables: dict[str, None] = {}
        self._writer: Any = None
        self._columns: list[Any] = []
        self._end = 0

    def write(self, item: Any, priorities: Mapping[str, float], end: int = 0) -> None:
        self.send(item, priorities, end)
        self._insist(self._in_flight, self._timeout)

    def send(self, item: Any, priorities: Mapping[str, float], end: int = 0) -> None:
        """Writes without waiting: the caller must `wait` to keep the backlog bounded."""
        if self._writer is None:
            self._writer, self._end = self._client.trajectory_writer(self._length or 1), 0
        arrays = tree.flatten(item)
        if self._length is None:
            self._writer.append(arrays)
            span: int | slice = -1
        else:
            length = len(arrays[0])
            fresh = min(length, end - self._end) if self._end else length
            self._end = end
            for step in range(length - fresh, length):
                self._writer.append([array[step, ...] for array in arrays])
            span = slice(-length, None)
        self._columns = self._columns or self._writer.history
        trajectory = [column[span] for column in self._columns]
        for table, priority in priorities.items():
            self._tables[table] = None
            try:
                self._writer.create_item(table, priority, trajectory)
            except ValueError as error:
                raise UsageError(f"The item does not fit table {table!r}: {error}") from error

    def wait(self, pending: int, timeout: float) -> bool:
        """Whether the unconfirmed items came down to `pending` in time. None is dropped."""
        if self._writer is not None:
            try:
                self._writer.flush(pending, timeout_ms=max(1, math.ceil(timeout * 1000)))
            except reverb().DeadlineExceededError:
                return False
        return True

    def flush(self, timeout: float | None = None) -> None:
        self._insist(0, self._timeout if timeout is None else timeout)

    def close(self) -> None:
        """Drops whatever is still pending."""
        if self._writer is not None:
            self._writer.close()
        self._writer, self._columns = None, []

    def _insist(self, pending: int, timeout: float) -> None:
        if not self.wait(pending, timeout):
            self.close()
            raise stall(self._client, self._tables, "Writing to Reverb", timeout)
