"""The packed layout: many rows to an item, in one column of bytes.

Reverb's cost goes with the number of items and columns, far more than with their size. A row is
any nest of NumPy arrays of fixed shape, such as one row of a `TeamBatch`. Every process builds
the same `RowPacker`:

    packer = RowPacker(example_row, rows_per_item=16)
    with start_server([packed_table(packer, max_rows=10**6)], allow_open_ports=True) as client:
        with RowWriter(client, packer) as writer:     # in each actor
            writer.write(rows)                        # leaves are [any number, ...]
        with RowSampler(client, packer, batch_size=256) as sampler:
            batch = next(sampler).data                # leaves are [256, ...]

An item's rows are drawn together, so a batch holds `batch_size / rows_per_item` independent draws.
To weaken that, sample the rows for many updates at once and shuffle them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext.adders.reverb.sampler import Sampler
from mava_ext.adders.reverb.server import (
    DEFAULT_TIMEOUT,
    Counters,
    check_timeout,
    counters,
    make_tables,
    plain_signatures,
)
from mava_ext.adders.reverb.writers import ItemWriter
from mava_ext.adders.store import DEFAULT_TABLE, Sample, check_table, checked_priority
from mava_ext.errors import UsageError
from mava_ext.specs.signatures import check_count
from mava_ext.specs.trees import Leaf, Nest, describe, leaves, map_leaves


class PackedItem(NamedTuple):
    rows: Nest  # uint8 [rows per item, bytes per row]


class RowPacker:
    """Between rows and bytes. It pickles, and needs neither TensorFlow nor Reverb.

    `example` is one row, without a leading axis; only its shapes and dtypes matter, so specs
    will do. Leaves may be empty or None.
    """

    def __init__(self, example: Nest, rows_per_item: int = 16) -> None:
        check_count("rows_per_item", rows_per_item)
        self.rows_per_item = rows_per_item
        self._spec = map_leaves(_row_spec, example)
        self._leaves = [leaf for leaf in leaves(self._spec) if leaf.spec is not None]
        self.row_bytes = sum(_width(leaf.spec) for leaf in self._leaves)
        if not self.row_bytes:
            raise UsageError("The example row holds no data.")

    @property
    def signature(self) -> PackedItem:
        return PackedItem(specs.Array((self.rows_per_item, self.row_bytes), np.uint8))

    def pack(self, rows: Nest) -> np.ndarray:
        """From leaves of [B, ...] to uint8 [B, row_bytes]. Floats and integers may narrow."""
        arrays = [_pick(leaf, rows) for leaf in self._leaves]
        count, parts = len(arrays[0]), []
        for leaf, array in zip(self._leaves, arrays, strict=True):
            spec = leaf.spec
            if array.shape != (count, *spec.shape) or not np.can_cast(
                array.dtype, spec.dtype, "same_kind"
            ):
                raise UsageError(
                    f"{leaf.name or 'The array'} is {describe(_row_spec(array))}, but should be "
                    f"{count} rows of {describe(spec)}."
                )
            flat = np.ascontiguousarray(array, spec.dtype).reshape(-1)
            parts.append(flat.view(np.uint8).reshape(count, _width(spec)))
        return np.concatenate(parts, axis=1)

    def unpack(self, packed: np.ndarray) -> Any:
        """From uint8 [B, row_bytes] to the example's nest, with leaves of [B, ...]."""
        end = 0

        def take(spec: specs.Array | None) -> np.ndarray | None:
            nonlocal end
            if spec is None:
                return None
            start, end = end, end + _width(spec)
            return packed[:, start:end].flatten().view(spec.dtype).reshape(len(packed), *spec.shape)

        return map_leaves(take, self._spec)


def _row_spec(leaf: Any) -> specs.Array | None:
    if leaf is None:
        return None
    leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    if np.dtype(leaf.dtype).hasobject:
        raise UsageError("Rows hold Python objects, which cannot be packed. Use numeric arrays.")
    return specs.Array(leaf.shape, leaf.dtype)


def _width(spec: specs.Array) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def _pick(leaf: Leaf, rows: Nest) -> np.ndarray:
    try:
        array = np.asarray(leaf.pick(rows))
    except (LookupError, TypeError):
        raise UsageError(f"The rows lack {leaf.name}, which the example has.") from None
    if not array.ndim:
        raise UsageError(f"{leaf.name or 'The array'} has no leading axis of rows.")
    return array


def packed_table(
    packer: RowPacker,
    table: str = DEFAULT_TABLE,
    *,
    max_rows: int,
    min_rows: int = 1,
    priority_exponent: float = 0.0,
    samples_per_insert: float | None = None,
    error_rows: float | None = None,
) -> Any:
    """A `reverb.Table` for packed rows. It is `make_tables` with its sizes counted in rows.

    Sizes round up to whole items. `samples_per_insert` is rows sampled per row written, and
    `error_rows` is how many sampled rows either side may get ahead.
    """
    check_count("max_rows", max_rows)
    check_count("min_rows", min_rows)
    k = packer.rows_per_item
    least = max(1.0, samples_per_insert or 0)
    (made,) = make_tables(
        {table: packer.signature},
        max_size=math.ceil(max_rows / k),
        min_size=math.ceil(min_rows / k),
        priority_exponent=priority_exponent,
        samples_per_insert=samples_per_insert,
        error_buffer=None if error_rows is None else max(least, error_rows / k),
    )
    return made


def _check_layout(client: Any, packer: RowPacker, table: str, timeout: float) -> None:
    check_timeout(timeout)
    signatures = plain_signatures(client, timeout)
    check_table(table, signatures)
    if signatures[table] != packer.signature:
        raise UsageError(
            f"Table {table!r} was not made for items of {packer.rows_per_item} rows of "
            f"{packer.row_bytes} bytes. Give packed_table the same RowPacker."
        )


class RowWriter:
    """Sends rows to a packed table, in order, as soon as they fill an item.

    `write` blocks while over `max_in_flight_items` are unconfirmed, which is how a rate limit
    slows an actor. After `timeout` seconds without progress it raises `TrainingError` with the
    table's counters. An actor that must stay responsive calls `offer` and `drain` instead.
    A `with` block flushes at its end, unless it raised.
    """

    def __init__(
        self,
        client: Any,
        packer: RowPacker,
        table: str = DEFAULT_TABLE,
        *,
        max_in_flight_items: int = 32,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        check_count("max_in_flight_items", max_in_flight_items)
        _check_layout(client, packer, table, timeout)
        self._client, self._packer, self._table, self._timeout = client, packer, table, timeout
        self._in_flight = max_in_flight_items
        self._writer = ItemWriter(client, max_in_flight_items, timeout)
        self._bytes = np.zeros((0, packer.row_bytes), np.uint8)
        self._priorities = np.zeros(0)
        self.rows_sent = 0
        """The rows handed to Reverb, confirmed or not."""

    @property
    def rows_held(self) -> int:
        """The rows not yet sent. After `write` they are too few to fill an item."""
        return len(self._bytes)

    def write(self, rows: Nest, priorities: Any = 1.0) -> None:
        """Copies and sends `rows`. With one priority a row, an item takes its rows' highest."""
        self.offer(rows, priorities)
        while self.rows_held >= self._packer.rows_per_item:
            self._writer.write(*self._next_item())

    def offer(self, rows: Nest, priorities: Any = 1.0) -> None:
        """Copies `rows` for `drain` to send. It never waits, so `drain` before offering more."""
        packed = self._packer.pack(rows)
        if np.shape(priorities) not in ((), (len(packed),)):
            raise UsageError(f"Give one priority, or one for each of the {len(packed)} rows.")
        each = np.broadcast_to(np.asarray(priorities, float), len(packed))
        for extreme in (each.min(initial=0), each.max(initial=0)):
            checked_priority(extreme, self._table)
        self._bytes = np.concatenate([self._bytes, packed])
        self._priorities = np.concatenate([self._priorities, each])

    def drain(self, timeout: float) -> bool:
        """Sends the whole items held. False, with nothing lost, if one waits `timeout` seconds."""
        while self._writer.wait(self._in_flight, timeout):
            if self.rows_held < self._packer.rows_per_item:
                return True
            self._writer.send(*self._next_item())
        return False

    def flush(self) -> None:
        """Returns once every whole item is in the table. Rows short of an item stay held."""
        while self.rows_held >= self._packer.rows_per_item:
            self._writer.write(*self._next_item())
        self._writer.flush()

    def counters(self) -> Counters:
        """The table's counters, in items."""
        return counters(self._client, self._table, self._timeout)

    def close(self) -> None:
        """Drops whatever is pending, without waiting."""
        self._writer.close()

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:
                self.flush()
        finally:
            self.close()

    def _next_item(self) -> tuple[PackedItem, dict[str, float]]:
        k = self._packer.rows_per_item
        item, priority = PackedItem(self._bytes[:k]), float(self._priorities[:k].max())
        self._bytes, self._priorities = self._bytes[k:], self._priorities[k:]
        self.rows_sent += k
        return item, {self._table: priority}


class RowSampler(Sampler):
    """A `Sampler` of unpacked rows. `batch_size` counts rows, and is a multiple of an item's.

    A sample has a key and a probability for each row, both its item's, and `table_size` counts
    items. So `table_size * probabilities` gives importance weights as usual.
    """

    def __init__(
        self,
        client: Any,
        packer: RowPacker,
        batch_size: int,
        table: str = DEFAULT_TABLE,
        *,
        prefetch: int = 2,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        check_count("batch_size", batch_size)
        if batch_size % packer.rows_per_item:
            raise UsageError(
                f"batch_size ({batch_size}) must be a multiple of rows_per_item "
                f"({packer.rows_per_item})."
            )
        _check_layout(client, packer, table, timeout)
        self._packer = packer
        items = batch_size // packer.rows_per_item
        super().__init__(client, items, table, prefetch=prefetch, timeout=timeout)

    def update_priorities(self, keys: Any, priorities: Any) -> None:
        """Takes a key and a priority for each row, in any order. An item gets its rows' highest."""
        keys, priorities = np.ravel(keys), np.ravel(priorities)
        if len(keys) == len(priorities):
            # The last of a key's priorities counts.
            order = np.argsort(priorities)
            keys, priorities = keys[order], priorities[order]
        super().update_priorities(keys, priorities)

    def _sample(self, columns: list[np.ndarray], keys: Any, probs: Any, size: int) -> Sample:
        k = self._packer.rows_per_item
        rows = self._packer.unpack(columns[0].reshape(-1, self._packer.row_bytes))
        return Sample(rows, np.repeat(keys, k), np.repeat(probs, k), size)
