"""Copies, casts and checks what a user's loop passes to an adder, against a table's specs."""

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
from dm_env import specs

from mava_ext.errors import UsageError, suggest
from mava_ext.specs.sets import padded_rows
from mava_ext.specs.signatures import ANY_LENGTH, Step, folded_specs
from mava_ext.specs.team import AgentSpec
from mava_ext.specs.trees import (
    Nest,
    SetArray,
    describe,
    flatten,
    is_empty,
    is_nest,
    map_leaves,
    rebuild,
)

_ARRAYS = (np.ndarray, np.generic)


class Moment(NamedTuple):
    """The agents' observations, and the extras, between two steps."""

    observations: dict[str, Any]
    extras: Nest


class Move(NamedTuple):
    """An agent's action, with the reward and the discount that followed."""

    actions: Nest
    rewards: Nest
    discounts: Nest

    @property
    def terminal(self) -> bool:
        return not any(map(np.any, flatten(self.discounts)))


class Record(NamedTuple):
    """One step. `moves` has only the agents that acted."""

    before: Moment
    moves: dict[str, Move]
    after: Moment
    action_extras: Nest = ()


class Intake:
    """Casts steps to a table's specs. Without a signature, the first step sets the specs.

    `fields` holds the specs of an item's first four fields. With an `owner` they are that agent's;
    without, each is a dict by agent.
    """

    def __init__(
        self, fields: AgentSpec | None, extras: Nest, owner: str | None, action_extras: Nest = ()
    ) -> None:
        self._owner, self._extras, self._action_extras = owner, extras, action_extras
        self.agents: dict[str, AgentSpec] = {}
        if fields is not None and owner is not None:
            self.agents[owner] = fields
        elif fields is not None:
            self.agents = {k: AgentSpec(*(f[k] for f in fields)) for k in fields.observations}

    def moment(self, observations: Mapping[str, Any], extras: Nest) -> Moment:
        """Entries of `observations` that are not for these agents are left out."""
        if not self.agents:
            wanted = {key: spec_of(value) for key, value in observations.items()}
        else:
            wanted = {k: spec.observations for k, spec in self.agents.items() if k in observations}
        copies = {
            key: conform(observations[key], spec, f"The observation of {key!r}")
            for key, spec in wanted.items()
        }
        return Moment(copies, extras)

    def extras(self, extras: Nest, optional: Container[Any] = ()) -> Nest:
        spec = spec_of(extras) if self._extras is None else self._extras
        copy = conform(extras, spec, "extras", optional=optional)
        self._extras = spec
        return copy

    def action_extras(self, extras: Nest, optional: Container[Any] = ()) -> Nest:
        return conform(extras, self._action_extras, "action_extras", optional=optional)

    def moves(self, given: Mapping[str, Move], before: Moment) -> dict[str, Move]:
        for key in given:
            if self.agents and key not in self.agents:
                raise UsageError(
                    f"Agent {key!r} acts, but items have no place for it. "
                    f"{suggest(key, self.agents)} An agent that arrives late must be in the "
                    "table's signature."
                )
            if key not in before.observations:
                raise UsageError(f"Agent {key!r} acts, but had no observation in the last step.")
        agents = self.agents or {
            key: AgentSpec(
                spec_of(before.observations[key]),
                spec_of(move.actions),
                *folded_specs(spec_of(move.rewards), spec_of(move.discounts)),
            )
            for key, move in given.items()
        }
        if not agents:
            raise UsageError("Nobody acts in the first step, so the table needs a signature.")
        moves = {key: _fit(move, agents[key], key) for key, move in given.items()}
        self.agents = agents
        return moves

    def step(self, moment: Moment, moves: Mapping[str, Move], start_of_episode: bool) -> Step:
        """One step of a sequence, with zeros for the agents that are absent."""
        observations = self.gather("observations", moment.observations)
        moved = self.gather_moves(moves)
        return Step(observations, *moved, np.array(start_of_episode), moment.extras)

    def gather(self, field: str, values: Mapping[str, Any]) -> Nest:
        """One field of an item, with zeros for the agents that `values` lacks."""
        return self.each(
            lambda key, spec: values[key] if key in values else zeros(getattr(spec, field))
        )

    def gather_moves(self, moves: Mapping[str, Move]) -> Move:
        rows = [moves.get(key) or zeros(spec[1:]) for key, spec in self.agents.items()]
        if self._owner is not None:
            return Move(*rows[0])
        fields = zip(*rows, strict=True)
        return Move(*(dict(zip(self.agents, field, strict=True)) for field in fields))

    def each(self, value: Callable[[str, AgentSpec], Any]) -> Nest:
        """A dict by agent, or the owner's bare value."""
        values = {key: value(key, spec) for key, spec in self.agents.items()}
        return values if self._owner is None else values[self._owner]


def _fit(move: Move, spec: AgentSpec, key: str) -> Move:
    return Move(
        conform(move.actions, spec.actions, f"The action of {key!r}"),
        conform(move.rewards, spec.rewards, f"The reward of {key!r}", broadcast=True),
        conform(move.discounts, spec.discounts, f"The discount of {key!r}", broadcast=True),
    )


def without_time(spec: specs.Array) -> specs.Array:
    return specs.Array(spec.shape[1:], spec.dtype)


def conform(
    value: Nest, spec: Nest, where: str, *, broadcast: bool = False, optional: Container[Any] = ()
) -> Nest:
    """A copy of `value` with the structure and dtypes of `spec`.

    `where` names the value in errors. With `broadcast`, a value may be smaller than its spec, in
    structure or in shape. Dict entries whose names are `optional` are zeros if missing.
    """
    if isinstance(spec, SetArray):
        value = padded_rows(spec, value, where)
    if isinstance(spec, specs.Array):
        if isinstance(value, _ARRAYS) and value.dtype == spec.dtype and value.shape == spec.shape:
            return np.array(value, order="C")
        return _conform_array(value, spec, where, broadcast)
    if not spec and is_empty(value):
        return rebuild(spec, [])

    def child(part: Nest, key: Any) -> Nest:
        name = spec._fields[key] if hasattr(spec, "_fields") else key
        inner = f"{where}[{name!r}]"
        return conform(part, spec[key], inner, broadcast=broadcast, optional=optional)

    keys = spec if isinstance(spec, Mapping) else range(len(spec))
    if broadcast and not is_nest(value):
        return rebuild(spec, [child(value, key) for key in keys])
    if isinstance(spec, Mapping):
        if (
            isinstance(value, Mapping)
            and all(name in spec for name in value)
            and all(name in value or name in optional for name in spec)
        ):
            return {n: child(value[n], n) if n in value else zeros(spec[n]) for n in spec}
    elif isinstance(value, tuple | list) and len(value) == len(spec):
        return rebuild(spec, [child(value[key], key) for key in keys])
    raise _mismatch(value, spec, where)


def _conform_array(value: Nest, spec: specs.Array, where: str, broadcast: bool) -> np.ndarray:
    try:
        given = np.asarray(value)
        if given.dtype == spec.dtype:
            array = given.copy()
        elif given.dtype.kind in "biuf" or spec.dtype.kind not in "biuf":
            with np.errstate(invalid="ignore"):
                array = given.astype(spec.dtype)
        else:
            raise _mismatch(value, spec, where)
        if broadcast and array.shape != spec.shape:
            array = np.broadcast_to(array, spec.shape).copy()
    except ValueError:
        raise _mismatch(value, spec, where) from None
    if array.shape != spec.shape and not (
        spec.shape[:1] == (ANY_LENGTH,) and array.ndim and array.shape[1:] == spec.shape[1:]
    ):
        raise _mismatch(value, spec, where)
    if given.dtype != spec.dtype and spec.dtype.kind in "biu" and (array != given).any():
        raise UsageError(f"{where} is {value!r}, which {spec.dtype} cannot hold. Change the spec.")
    return array


def _mismatch(value: Nest, spec: Nest, where: str) -> UsageError:
    found = "None" if value is None else describe(spec_of(value))
    return UsageError(f"{where} is {found}, but the table holds {describe(spec)}.")


def spec_of(value: Nest) -> Nest:
    """The spec that a value implies, for tables without a signature."""
    return map_leaves(lambda leaf: specs.Array(np.shape(leaf), np.asarray(leaf).dtype), value)


def zeros(spec: Nest) -> Nest:
    return map_leaves(lambda leaf: np.zeros(leaf.shape, leaf.dtype), spec)


def zip_leaves(function: Callable[..., Any], *nests: Nest) -> Nest:
    """`function` of the matching leaves of nests that have one structure."""
    first = nests[0]
    if isinstance(first, np.ndarray) or not is_nest(first):
        return function(*nests)
    keys = first if isinstance(first, Mapping) else range(len(first))
    return rebuild(first, [zip_leaves(function, *(nest[s] for nest in nests)) for s in keys])


def stack(nests: Nest) -> Nest:
    return zip_leaves(lambda *arrays: np.stack(arrays), *nests)
