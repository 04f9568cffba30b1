"""What adders need of a store, and a store that lives in this process."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from mava_ext.adders.intake import conform, spec_of, stack
from mava_ext.errors import UsageError, suggest
from mava_ext.specs.signatures import check_count, plain_spec
from mava_ext.specs.trees import Nest, map_leaves

DEFAULT_TABLE = "priority_table"
"""The table of joint items, under the name that Acme and Mava give it."""


class Sample(NamedTuple):
    """A batch of items, drawn with replacement."""

    data: Nest
    """The items, stacked on a new first axis."""
    keys: np.ndarray
    """uint64: names each item in `update_priorities`."""
    probabilities: np.ndarray
    """Each item's chance of being drawn."""
    table_size: int


class Writer(Protocol):
    """Takes items of one structure, in order."""

    def write(self, item: Nest, priorities: Mapping[str, float], end: int = 0) -> None:
        """Adds `item` to each table. Sequences overlap where their `end` steps say so."""

    def flush(self, timeout: float | None = None) -> None:
        """Returns once everything written is in its table."""

    def close(self) -> None: ...


class Store(Protocol):
    def signatures(self) -> dict[str, Any]:
        """Each table's plain signature, or None."""

    def writer(self, span: int, sequences: bool, max_in_flight_items: int) -> Writer:
        """For items that cover `span` steps, and whose arrays never change."""


def by_table(signature: Nest) -> dict[str, Any]:
    """Per-agent signatures name their tables; a joint one goes to the default table."""
    return dict(signature) if isinstance(signature, Mapping) else {DEFAULT_TABLE: signature}


def check_table(table: str, known: Mapping[str, Any]) -> None:
    if table not in known:
        raise UsageError(f"The store has no table {table!r}. {suggest(table, known)}")


def check_exponent(priority_exponent: float) -> None:
    if not 0 <= priority_exponent < np.inf:
        raise UsageError(f"priority_exponent must be 0 or more, not {priority_exponent!r}.")


def checked_priority(priority: Any, table: str) -> float:
    value = np.asarray(priority)
    if value.size != 1 or value.dtype.kind not in "biuf" or not 0 <= value.item() < np.inf:
        raise UsageError(
            f"A priority in table {table!r} is {priority!r}. It must be one finite number, "
            "0 or more."
        )
    return float(value.item())


def priority_updates(keys: Any, priorities: Any, table: str) -> dict[int, float]:
    keys, priorities = np.ravel(keys).tolist(), np.ravel(priorities).tolist()
    if len(keys) != len(priorities):
        raise UsageError(f"There are {len(keys)} keys but {len(priorities)} priorities.")
    return {key: checked_priority(new, table) for key, new in zip(keys, priorities, strict=True)}


class _Table:
    """A ring of items. An item's key is the number of items written before it."""

    def __init__(self, signature: Nest) -> None:
        self.signature = None if signature is None else map_leaves(plain_spec, signature)
        self.items: list[Any] = []
        self.priorities: list[float] = []
        self.written = 0


class InProcessStore:
    """Stands in for a Reverb client and its server, without TensorFlow or a port.

    Threads may share a store.

    Args:
        signature: one item signature, or a dict of them by table. None takes any item.
        max_size: the items kept in each table; the oldest goes first.
        priority_exponent: items are drawn in proportion to their priority raised to this.
        seed: decides the draws.

    Example:
        >>> store = InProcessStore(transition_signature(spec))
        >>> adder = ParallelNStepTransitionAdder(store, n_step=3, discount=0.99)
        >>> batch = store.sample(256).data  # once the adder has been given steps
    """

    def __init__(
        self,
        signature: Nest = None,
        *,
        max_size: int = 1_000_000,
        priority_exponent: float = 0.0,
        seed: int | None = 0,
    ) -> None:
        check_count("max_size", max_size)
        check_exponent(priority_exponent)
        self._tables = {
            name: _Table(table_signature) for name, table_signature in by_table(signature).items()
        }
        self._max_size, self._exponent = max_size, priority_exponent
        self._random = np.random.default_rng(seed)
        self._lock = threading.Lock()

    def signatures(self) -> dict[str, Any]:
        return {name: table.signature for name, table in self._tables.items()}

    def writer(self, span: int, sequences: bool, max_in_flight_items: int) -> Writer:
        return self

    def write(self, item: Nest, priorities: Mapping[str, float], end: int = 0) -> None:
        """Adds a copy of `item` to each table in `priorities`."""
        for name, priority in priorities.items():
            table, priority = self._table(name), checked_priority(priority, name)
            signature = spec_of(item) if table.signature is None else table.signature
            copy = conform(item, signature, f"The item for table {name!r}")
            with self._lock:
                slot = table.written % self._max_size
                table.items[slot : slot + 1] = [copy]
                table.priorities[slot : slot + 1] = [priority]
                table.written += 1

    def flush(self, timeout: float | None = None) -> None:
        """Nothing is ever pending."""

    def close(self) -> None:
        """There is no connection to end, and the items stay."""

    def size(self, table: str = DEFAULT_TABLE) -> int:
        """The number of items in a table."""
        return len(self._table(table).items)

    def items(self, table: str = DEFAULT_TABLE) -> list[Any]:
        """Copies of the table's items, oldest first."""
        ring = self._table(table)
        with self._lock:
            oldest = ring.written % self._max_size
            return map_leaves(np.copy, ring.items[oldest:] + ring.items[:oldest])

    def take(self, table: str = DEFAULT_TABLE) -> list[Any]:
        """Empties a table, and gives its items, oldest first. Their keys will be used again."""
        ring = self._table(table)
        with self._lock:
            items, oldest = ring.items, ring.written % self._max_size
            ring.items, ring.priorities, ring.written = [], [], 0
        return items[oldest:] + items[:oldest]

    def sample(self, batch_size: int, table: str = DEFAULT_TABLE) -> Sample:
        """Draws `batch_size` items with replacement, and stacks them."""
        check_count("batch_size", batch_size)
        ring = self._table(table)
        with self._lock:
            size = len(ring.items)
            if not size:
                raise UsageError(f"Table {table!r} is empty: add steps before sampling.")
            if self._exponent and (highest := max(ring.priorities)):
                weights = (np.array(ring.priorities) / highest) ** self._exponent
                chances = weights / weights.sum()
                slots = self._random.choice(size, batch_size, p=chances)
                probabilities = chances[slots]
            else:
                slots = self._random.integers(size, size=batch_size)
                probabilities = np.full(batch_size, 1 / size)
            keys = ring.written - 1 - (ring.written - 1 - slots) % self._max_size
            items = [ring.items[slot] for slot in slots]
        try:
            return Sample(stack(items), keys.astype(np.uint64), probabilities, size)
        except ValueError:
            raise UsageError(
                f"The items of table {table!r} differ in shape, so they cannot be stacked. "
                "Pad sequences, or sample one at a time."
            ) from None

    def update_priorities(self, keys: Any, priorities: Any, table: str = DEFAULT_TABLE) -> None:
        """Keys of items that have been dropped are ignored."""
        ring = self._table(table)
        updates = priority_updates(keys, priorities, table)
        with self._lock:
            for key, priority in updates.items():
                if ring.written - len(ring.items) <= key < ring.written:
                    ring.priorities[key % self._max_size] = priority

    def _table(self, name: str) -> _Table:
        check_table(name, self._tables)
        return self._tables[name]
