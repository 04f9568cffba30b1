"""Writing items to Reverb, with a bound on what is pending and on every wait."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import tree

from mava_ext.adders.reverb.server import check_timeout, plain_signatures, reverb, stall
from mava_ext.errors import UsageError
from mava_ext.specs.trees import Nest

# Reverb compresses and sends a column's cells in chunks. Long chunks are cheap to write, but a
# sample must unpack every chunk that it touches.
_LONGEST_CHUNK = 8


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

    def writer(self, span: int, sequences: bool, max_in_flight_items: int) -> "ItemWriter":
        kind = _SequenceWriter if sequences else _TransitionWriter
        return kind(self._client, max_in_flight_items, self._timeout, span)


class ItemWriter:
    """Writes each leaf of an item as one cell of a column.

    A stall raises `TrainingError` and drops what was pending; later writes start afresh.
    """

    def __init__(
        self, client: Any, max_in_flight_items: int, timeout: float, span: int = 1
    ) -> None:
        self._client, self._timeout, self._span = client, timeout, span
        self._in_flight = max_in_flight_items
        self._tables: dict[str, None] = {}
        self._writer: Any = None
        self._core: Any = None

    def write(self, item: Nest, priorities: Mapping[str, float], end: int = 0) -> None:
        self.send(item, priorities, end)
        self._wait_or_raise(self._in_flight, self._timeout)

    def send(self, item: Nest, priorities: Mapping[str, float], end: int = 0) -> None:
        """Writes without waiting: the caller must `wait` to keep the backlog bounded."""
        arrays = tree.flatten(item)
        if self._writer is None:
            self._open(len(arrays))
        columns, squeezed = self._append(arrays, end)
        for table, priority in priorities.items():
            self._tables[table] = None
            try:
                self._core.CreateItem(table, priority, columns, [squeezed] * len(columns))
            except ValueError as error:
                raise UsageError(f"The item does not fit table {table!r}: {error}") from error

    def _open(self, columns: int) -> None:
        self._connect(columns, self._span, 1)

    def _connect(self, columns: int, kept: int, chunk: int) -> None:
        self._writer = self._client.trajectory_writer(kept)
        # The Python writer spends longer on its nests than Reverb does on the data, so flat lists
        # go straight to the binding under it. The extra pins the versions that this is tested on.
        self._core = self._writer._writer
        for column in range(columns):
            self._core.ConfigureChunker(column, reverb().pybind.ConstantChunkerOptions(chunk, kept))

    def _append(self, arrays: list[Any], end: int) -> tuple[list[list[Any]], bool]:
        """Each leaf's cells, and whether a leaf is its one cell rather than a stack of cells."""
        return [[cell] for cell in self._core.Append(arrays)], True

    def wait(self, pending: int, timeout: float) -> bool:
        """Whether the unconfirmed items came down to `pending` in time. None is dropped."""
        if self._writer is not None:
            try:
                self._writer.flush(pending, timeout_ms=max(1, math.ceil(timeout * 1000)))
            except reverb().DeadlineExceededError:
                return False
        return True

    def flush(self, timeout: float | None = None) -> None:
        self._wait_or_raise(0, self._timeout if timeout is None else timeout)

    def close(self) -> None:
        """Drops whatever is still pending."""
        if self._writer is not None:
            self._writer.close()
        self._writer = self._core = None

    def _wait_or_raise(self, pending: int, timeout: float) -> None:
        if not self.wait(pending, timeout):
            self.close()
            raise stall(self._client, self._tables, "Writing to Reverb", timeout)


class _TransitionWriter(ItemWriter):
    """Sends an array once, though it ends one transition and starts another."""

    def _open(self, columns: int) -> None:
        # A longer chunk would be cut short by the wait for the items in flight.
        chunk = min(max(1, self._in_flight), _LONGEST_CHUNK)
        self._connect(columns, max(self._span + 1, chunk), chunk)
        # By item, then by id. Holding an array keeps its id from being given to another.
        self._sent: collections.deque[dict[int, Any]] = collections.deque(maxlen=self._span)
        self._cells: dict[int, Any] = {}

    def _append(self, arrays: list[Any], end: int) -> tuple[list[list[Any]], bool]:
        known = [self._cells.get(id(array)) for array in arrays]
        new = [array if cell is None else None for array, cell in zip(arrays, known, strict=True)]
        cells = self._core.Append(new)
        if len(self._sent) == self._span:
            for old in self._sent[0]:
                del self._cells[old]
        self._sent.append({id(array): array for array in new if array is not None})
        for index, array in enumerate(new):
            if array is None:
                cells[index] = known[index]
            else:
                self._cells[id(array)] = cells[index]
        return [[cell] for cell in cells], True


class _SequenceWriter(ItemWriter):
    """Sends a step once, though several sequences overlap on it."""

    def _open(self, columns: int) -> None:
        self._connect(columns, self._span, min(self._span, _LONGEST_CHUNK))
        self._steps: collections.deque[list[Any]] = collections.deque(maxlen=self._span)
        self._end = 0

    def _append(self, arrays: list[Any], end: int) -> tuple[list[list[Any]], bool]:
        length = len(arrays[0])
        fresh = min(length, end - self._end) if self._end else length
        self._end = end
        for step in range(length - fresh, length):
            self._steps.append(self._core.Append([array[step, ...] for array in arrays]))
        return [list(cells) for cells in zip(*list(self._steps)[-length:], strict=True)], False
