"""The base of the team adders, which write joint items or one stream of items per agent."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import dm_env
import numpy as np

from mava_ext.adders.base import Adder, Item, ItemBuilder, PriorityFns
from mava_ext.adders.intake import Moment, Move, Record, conform
from mava_ext.adders.store import DEFAULT_TABLE, check_table
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId, distinct_keys, id_text
from mava_ext.specs.signatures import agent_extras, keyed_extras
from mava_ext.specs.trees import Nest

_NETWORK_IDS = "network_int_keys"


class ParallelAdder(Adder):
    """An adder for a team. An agent lives from its first action to its last."""

    _uses_first_extras = True

    def __init__(
        self,
        client: Any,
        net_ids_to_keys: Sequence[str] | None,
        table_network_config: Mapping[str, Sequence[str]] | None,
        *,
        priority_fns: PriorityFns | None,
        max_in_flight_items: int | None,
        per_agent: bool,
        timeout: float,
    ) -> None:
        if per_agent and table_network_config:
            raise UsageError("per_agent and table_network_config both choose tables. Give one.")
        if not priority_fns and not per_agent:
            priority_fns = dict.fromkeys(table_network_config or [DEFAULT_TABLE])
        super().__init__(client, priority_fns, max_in_flight_items, timeout)
        self._per_agent = per_agent
        self._router = None
        if table_network_config:
            self._router = NetworkRouter(net_ids_to_keys, table_network_config, self._priority_fns)
        self._roster = Roster()
        self._moments: dict[str | None, Moment] = {}
        self._open: dict[str | None, None] = {}  # an ordered set: the builders with steps in them

    def add_first(self, timestep: dm_env.TimeStep, extras: Nest = None) -> None:
        """Starts an episode. `extras` go with the first observations."""
        self._check_first(timestep)
        self._moments = self._read_moments(timestep, extras, self._uses_first_extras)
        self._roster.restart()
        self._open = {}
        self._running = True

    def add(
        self,
        actions: Nest,
        next_timestep: dm_env.TimeStep,
        next_extras: Nest = None,
        *,
        action_extras: Nest = None,
    ) -> None:
        """Records the actions, and the timestep and extras that followed them.

        `action_extras` are those that a transition's signature has in `extras` and not in
        `next_extras`, such as the log-probabilities of these actions.
        """
        self._check_next(next_timestep)
        roster, last = self._roster, next_timestep.last()
        moves = roster.moves(actions, next_timestep.reward, next_timestep.discount)
        roster.check(moves, roster.keyed(next_timestep.observation, "observations"))
        records, moments = self._read_records(moves, next_timestep, next_extras, action_extras)

        # Nothing above changes the episode, so a step that was refused can be given again.
        self._moments, self._running = moments, not last
        roster.advance(moves)
        if self._per_agent:
            roster.terminated.update(key for key, move in moves.items() if move.terminal)
        self._open.update(dict.fromkeys(records))
        items = []
        for owner in list(self._open):
            builder = self._builders[owner]
            done = builder.push(records[owner]) if owner in records else []
            if last or (owner is not None and (owner not in moves or owner in roster.terminated)):
                done += builder.finish()
                del self._open[owner]
            items += [(owner, item) for item in done]
        for owner, item in items:
            self._deliver(owner, item)
        if last:
            self.flush()

    def _joint_builder(self) -> ItemBuilder:
        # Routed tables hold parts of the team, so their signatures do not describe a step.
        return self._builder(None, [] if self._router else list(self._priority_fns))

    def _read_moments(
        self, timestep: dm_env.TimeStep, extras: Nest, with_extras: bool = True
    ) -> dict[str | None, Moment]:
        roster = self._roster
        observations = roster.keyed(timestep.observation, "observations")
        if not self._per_agent:
            intake = self._joint_builder().intake
            roster.team.update(intake.agents or observations)
            extras = intake.extras(roster.keyed_extras(extras), roster.team) if with_extras else ()
            return {None: intake.moment(observations, extras)}

        tables = self._store.signatures()
        roster.team.update(tables, observations)
        extras = roster.keyed_extras(extras)
        moments: dict[str | None, Moment] = {}
        for key in (key for key in observations if key in tables):
            moments[key] = self._agent_moment(key, observations, extras, with_extras)
        return moments

    def _agent_moment(
        self, key: str, observations: Mapping[str, Any], extras: Nest, with_extras: bool = True
    ) -> Moment:
        intake = self._builder(key, [key]).intake
        own = {key: observations[key]} if key in observations else {}
        if not with_extras:
            return intake.moment(own, ())
        # A dict by agent may lack an agent that has just finished.
        optional = extras if isinstance(extras, Mapping) else ()
        share = agent_extras(extras, key, self._roster.team)
        return intake.moment(own, intake.extras(share, optional))

    def _read_records(
        self, moves: dict[str, Move], timestep: dm_env.TimeStep, extras: Nest, action_extras: Nest
    ) -> tuple[dict[str | None, Record], dict[str | None, Moment]]:
        shares: dict[str | None, dict[str, Move]] = {None: moves}
        if self._per_agent:
            shares = {k: {k: move} for k, move in moves.items() if k not in self._roster.terminated}
        fitted = {}
        for owner, share in shares.items():
            if owner is not None:
                check_table(owner, self._store.signatures())
            builder = self._joint_builder() if owner is None else self._builder(owner, [owner])
            fitted[owner] = builder.intake.moves(share, self._moments.get(owner, Moment({}, ())))
        moments = self._read_moments(timestep, extras)
        records, team, chosen = {}, self._roster.team, self._roster.keyed_extras(action_extras)
        for owner, share in fitted.items():
            if owner is not None and owner not in moments:
                moments[owner] = self._agent_moment(owner, {}, self._roster.keyed_extras(extras))
            own = chosen if owner is None else agent_extras(chosen, owner, team)
            own = self._builders[owner].intake.action_extras(own, team)
            records[owner] = Record(self._moments[owner], share, moments[owner], own)
        return records, moments

    def _deliver(self, owner: str | None, item: Item) -> None:
        if owner is not None:
            self._write(item, [owner], owner)
        elif self._router is None:
            self._write(item, list(self._priority_fns))
        else:
            parts = self._router.split(item.data)
            steps = [] if item.steps is None else self._router.split(item.steps)
            for (table, part), (_, part_steps) in itertools.zip_longest(
                parts, steps, fillvalue=("", None)
            ):
                if (signature := self._store.signatures()[table]) is not None:
                    part = conform(part, signature, f"The item for table {table!r}")
                self._write(Item(part, steps=part_steps), [table], table)


class Roster:
    """Turns dicts by agent id into dicts by key, and follows each agent through an episode."""

    def __init__(self) -> None:
        self.team: set[str] = set()
        self._keys: dict[AgentId, str] = {}
        self.restart()

    def restart(self) -> None:
        self._step = 0
        self._acting: set[str] = set()
        self._gone: set[str] = set()
        self.terminated: set[str] = set()

    def keyed(self, values: Any, what: str) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise UsageError(
                f"The {what} must be a dict by agent, not {type(values).__name__}. "
                "For a lone agent, use NStepTransitionAdder."
            )
        self._register(values)
        return {self._keys[agent]: value for agent, value in values.items() if value is not None}

    def keyed_extras(self, extras: Nest) -> Any:
        if isinstance(extras, Mapping):
            for entry in (extras, *extras.values()):
                if isinstance(entry, Mapping):
                    self._register([name for name in entry if id_text(name) in self.team])
        return keyed_extras({} if extras is None else extras, self._keys)

    def _register(self, agents: Collection[AgentId]) -> None:
        if all(agent in self._keys for agent in agents):
            return
        keys = distinct_keys(dict.fromkeys([*self._keys, *agents]))
        for agent, key in self._keys.items():
            if keys[agent] != key:
                raise UsageError(f"The ids {agent!r} and {key!r} have one key. Rename one.")
        self._keys = keys

    def moves(self, actions: Nest, rewards: Nest, discounts: Nest) -> dict[str, Move]:
        """Each acting agent's move. A reward or discount that is not a dict is everyone's."""
        columns = [self.keyed(actions, "actions")]
        for what, values in (("reward", rewards), ("discount", discounts)):
            shared = not isinstance(values, Mapping)
            column = dict.fromkeys(columns[0], values) if shared else self.keyed(values, what)
            for key in columns[0]:
                if column.get(key) is None:
                    raise UsageError(f"Agent {key!r} acts at step {self._step} but has no {what}.")
            columns.append(column)
        return {key: Move(*(column[key] for column in columns)) for key in columns[0]}

    def check(self, moves: Mapping[str, Move], next_observations: Mapping[str, Any]) -> None:
        for key, move in moves.items():
            # Mava's environments go on listing a dead agent, with a discount of 0.
            if key in self._gone or (key in self.terminated and not move.terminal):
                raise UsageError(
                    f"Agent {key!r} acts at step {self._step}, after its life in this episode "
                    "ended. Leave a finished agent out of the actions, and give a newcomer its "
                    "own id."
                )
            if key not in next_observations and not move.terminal:
                raise UsageError(
                    f"Agent {key!r} has no observation after step {self._step}. Only an agent "
                    "whose discount is 0 can go without."
                )

    def advance(self, acting: Collection[str]) -> None:
        self._gone |= self._acting.difference(acting)
        self._acting = set(acting)
        self._step += 1


class NetworkRouter:
    """id-mava's `table_network_config`: a table takes the agents that use its networks."""

    def __init__(
        self,
        net_ids_to_keys: Sequence[str] | None,
        table_network_config: Mapping[str, Sequence[str]],
        tables: Iterable[str],
    ) -> None:
        if net_ids_to_keys is None:
            raise UsageError("table_network_config needs net_ids_to_keys, to name each network.")
        self._names = net_ids_to_keys
        self._wanted = {table: list(table_network_config.get(table, ())) for table in tables}
        for table, networks in self._wanted.items():
            if not networks:
                raise UsageError(f"table_network_config gives table {table!r} no network.")

    def split(self, item: Nest) -> list[tuple[str, Any]]:
        """The item's parts with their tables. Each part's agents are renamed to the first keys."""
        # Mava names the slots of these tables in this order, so the environment's will not do.
        agents = sorted(item.actions, key=_natural)
        network = {agent: self._network(item, agent) for agent in agents}
        parts = []
        for table, wanted in self._wanted.items():
            users = {name: [a for a in agents if network[a] == name] for name in wanted}
            while all(len(users[name]) >= wanted.count(name) for name in wanted):
                slots = dict(zip(agents, [users[name].pop() for name in wanted], strict=False))
                parts.append((table, _narrow(item, slots)))
        if not parts:
            raise UsageError(f"No table in table_network_config takes the networks {network}.")
        return parts

    def _network(self, item: Nest, agent: str) -> str:
        try:
            return self._names[int(np.ravel(item.extras[_NETWORK_IDS][agent])[0])]
        except (LookupError, TypeError):
            raise UsageError(
                f"With table_network_config, extras[{_NETWORK_IDS!r}][{agent!r}] must be an "
                "index into net_ids_to_keys."
            ) from None


def _natural(key: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", key)]


def _narrow(item: Nest, slots: Mapping[str, str]) -> Any:
    def pick(entry: Nest) -> Any:
        if isinstance(entry, Mapping) and all(agent in entry for agent in slots.values()):
            return {slot: entry[agent] for slot, agent in slots.items()}
        return entry

    return type(item)(
        *(
            {name: pick(entry) for name, entry in value.items()}
            if field.endswith("extras")
            else pick(value)
            for field, value in item._asdict().items()
        )
    )
