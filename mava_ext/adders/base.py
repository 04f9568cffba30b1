"""What the adders share: the order of calls, the tables and the priorities."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import dm_env
import numpy as np

from mava_ext.adders.intake import Intake, Record
from mava_ext.adders.reverb.writers import ReverbStore
from mava_ext.adders.store import InProcessStore, Store, Writer, check_table, checked_priority
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Transition
from mava_ext.specs.signatures import SingleTransition, Step
from mava_ext.specs.trees import Nest, map_leaves

PriorityFns = Mapping[str, Callable[[Any], float] | None]


class Item(NamedTuple):
    data: Nest
    end: int = 0
    """Where a sequence ends among all the steps of its builder; 0 if it shares none of them."""
    steps: Step | None = None
    """The steps that a transition was folded from, if priority functions are to see them."""


class ItemBuilder(Protocol):
    """Turns the steps of a team, or of one agent, into items."""

    intake: Intake

    def push(self, record: Record) -> list[Item]:
        """Takes one step, and returns the items that it completes."""

    def finish(self) -> list[Item]:
        """The items that the end of the episode completes."""

    def abandon(self) -> None:
        """Forgets the running episode."""


class Adder(abc.ABC):
    """Call `add_first`, then `add` for each step. An episode's last `add` flushes its items."""

    _span: int
    """The steps that an item spans."""
    _item_type: type[Transition | SingleTransition | Step]

    def __init__(
        self,
        client: Any,
        priority_fns: PriorityFns | None,
        max_in_flight_items: int | None,
        timeout: float,
    ) -> None:
        in_flight = 0 if max_in_flight_items is None else max_in_flight_items
        if not isinstance(in_flight, int | np.integer) or in_flight < 0:
            raise UsageError(f"max_in_flight_items must be 0 or more, not {in_flight!r}.")
        self._store: Store = (
            client if isinstance(client, InProcessStore) else ReverbStore(client, timeout)
        )
        self._in_flight = in_flight
        self._priority_fns = dict(priority_fns or {})
        self._builders: dict[str | None, ItemBuilder] = {}
        self._writers: dict[str | None, Writer] = {}
        self._running = False

    def add_priority_table(
        self, table_name: str, priority_fn: Callable[[Any], float] | None
    ) -> None:
        """Writes later items to one more table."""
        if table_name in self._priority_fns:
            raise UsageError(f"The adder already has a priority function for {table_name!r}.")
        check_table(table_name, self._store.signatures())
        self._priority_fns[table_name] = priority_fn

    def flush(self, timeout_ms: int | None = None) -> None:
        """Returns once every finished item is in its table."""
        for writer in self._writers.values():
            writer.flush(None if timeout_ms is None else timeout_ms / 1000)

    def reset(self, timeout_ms: int | None = None) -> None:
        """Gives up the running episode, if any. Items that were already written stay."""
        if self._running:
            for builder in self._builders.values():
                builder.abandon()
        self._running = False
        self.flush(timeout_ms)

    def close(self) -> None:
        """Resets, and ends the connections, which a stopping server would otherwise wait for."""
        try:
            self.reset()
        finally:
            while self._writers:
                self._writers.popitem()[1].close()

    @abc.abstractmethod
    def _new_builder(self, signature: Nest, table: str, owner: str | None) -> ItemBuilder: ...

    def _builder(self, owner: str | None, tables: Sequence[str]) -> ItemBuilder:
        """The builder for agent `owner`, or with None for the team.

        Its specs come from the first of `tables` that has a signature.
        """
        if owner not in self._builders:
            signatures = self._store.signatures()
            signed = [table for table in tables if signatures[table] is not None]
            table = signed[0] if signed else ""
            if signed:
                self._check_signature(signatures[table], table, owner)
            self._builders[owner] = self._new_builder(signatures.get(table), table, owner)
        return self._builders[owner]

    def _check_signature(self, signature: Nest, table: str, owner: str | None) -> None:
        if getattr(signature, "_fields", None) != self._item_type._fields:
            raise UsageError(
                f"Table {table!r} does not hold the items of a {type(self).__name__}. "
                f"Its signature needs the fields {', '.join(self._item_type._fields)}."
            )
        fields = signature[:4]  # Joint items need every agent in each of these.
        if owner is None and not all(
            isinstance(field, Mapping) and field.keys() == fields[0].keys() for field in fields
        ):
            raise UsageError(
                f"Table {table!r} holds one agent's items, not a team's. Pass per_agent=True."
            )

    def _check_first(self, timestep: dm_env.TimeStep) -> None:
        if self._running:
            raise UsageError(
                "add_first was called during an episode. End it with a last timestep, "
                "or call reset() to give it up."
            )
        if not timestep.first():
            raise UsageError("add_first takes an episode's first timestep; later ones go to add.")
        for table in self._priority_fns:
            check_table(table, self._store.signatures())

    def _check_next(self, timestep: dm_env.TimeStep) -> None:
        if not self._running:
            raise UsageError("No episode is running: call add_first before add.")
        if timestep.first():
            raise UsageError(
                "add got the first timestep of another episode. Pass the final observation in a "
                "last timestep, then call add_first."
            )

    def _write(self, item: Item, tables: Sequence[str], channel: str | None = None) -> None:
        priorities, priority_input = {}, item.data if item.steps is None else item.steps
        for table in tables:
            function = self._priority_fns.get(table)
            # Items share arrays with their neighbours, so a function gets its own copy.
            priority = function(map_leaves(np.copy, priority_input)) if function else 1.0
            priorities[table] = checked_priority(priority, table)
        if channel not in self._writers:
            self._writers[channel] = self._store.writer(
                self._span, self._item_type is Step, self._in_flight
            )
        self._writers[channel].write(item.data, priorities, item.end)
