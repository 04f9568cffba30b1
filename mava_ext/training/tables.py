"""An executor's steps go through the public adders into each agent's table, and come out as rows.

Tables are queues. An agent's items keep their order, so the learner needs to be told only who
took part in each row to put a row's items together again.
"""

import collections
import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import jax
import numpy as np
import tree

from mava_ext.adders import InProcessStore, ParallelNStepTransitionAdder
from mava_ext.adders.intake import stack
from mava_ext.adders.recorder import join_rows, take_rows
from mava_ext.adders.reverb import server
from mava_ext.assembly import items
from mava_ext.assembly.system import System
from mava_ext.config.placement import uses_reverb
from mava_ext.specs.arrays import Array, Observation, Transition
from mava_ext.specs.batches import Batch, Origin, TeamBatch, TeamStep
from mava_ext.specs.codec import GroupCodec
from mava_ext.specs.features import fill_unknown
from mava_ext.specs.trees import Nest, leaves

_ITEMS_IN_FLIGHT = 64


class Played(NamedTuple):
    """One step of one environment, with its own values by agent key."""

    step: TeamStep  # leaves [1, ...]
    observations: Mapping[str, Nest]
    actions: Mapping[str, Nest]
    next_observations: Mapping[str, Nest]


class _AgentWriter:
    """One agent's adder. Wherever its windows must end, the adder is given an episode's end."""

    def __init__(self, system: System, client: Any, g: int, i: int) -> None:
        rule = system.windows.groups[g]
        self._key, self._i = system.codec.groups[g].keys[i], i
        self.adder = ParallelNStepTransitionAdder(
            client,
            rule.n_step,
            rule.discount,
            max_in_flight_items=_ITEMS_IN_FLIGHT,
            per_agent=True,
            one_per_step=True,
            stacked_extra="features" if rule.features else None,
            timeout=system.config.timeouts.stall,
        )
        self.running = False
        self.move: tuple[Nest, Nest] | None = None
        """An action and its extras, until their result is known."""

    def begin(self, played: Played, extras: items.Extras) -> None:
        first = dm_env.restart({self._key: played.observations[self._key]})
        self.adder.add_first(first, self._own(extras))
        self.running = True

    def act(self, action: Nest, extras: items.Extras) -> None:
        self.move = action, self._own(extras)

    def observe(self, played: Played, view: Nest, extras: items.Extras, cut: bool) -> None:
        assert self.move is not None
        (action, chosen), key, i = self.move, self._key, self._i
        kind = dm_env.StepType.LAST if cut else dm_env.StepType.MID
        seen = {key: played.next_observations[key]}
        timestep = dm_env.TimeStep(kind, view.reward[0, i], view.discount[0, i], seen)
        self.adder.add({key: action}, timestep, self._own(extras), action_extras=chosen)
        self.move, self.running = None, not cut

    def end(self) -> None:
        """Ends its windows at the last observation."""
        if self.running:
            self.adder.add({}, dm_env.truncation({}, {}))
        self.running = False

    def _own(self, extras: items.Extras) -> Nest:
        return {name: values[self._i] for name, values in extras.items()}


class TableWriter:
    """Takes one executor's steps. `client` is a Reverb client or an `InProcessStore`."""

    def __init__(self, system: System, client: Any, executor: int) -> None:
        self._system, self._windows, self._executor = system, system.windows, executor
        self._agents = [
            [_AgentWriter(system, client, g, i) for i in range(len(group.agents))]
            for g, group in enumerate(system.codec.groups)
        ]
        self._everyone = [agent for group in self._agents for agent in group]
        self._ready: list[tuple[Played, Nest]] = []
        self._held: list[Played] = []
        self._origin: Origin | None = None
        self._flushing = False
        self._acting = np.zeros(len(self._everyone), bool)

    def add(self, played: Played) -> None:
        step = self._windows.with_origin(played.step, self._origin)
        self._origin = step.origin
        self._held.append(played._replace(step=step))
        if step.outcome.over.all() or not self._windows.whole_episodes:
            returns = self._windows.returns(step.outcome, 1)
            self._ready += [(each, returns) for each in self._held]
            self._held = []

    def flush(self) -> np.ndarray:
        """Writes the steps that wait for nothing. Returns who is in each row: [rows, agents]."""
        ready, self._ready, self._flushing = self._ready, [], True
        rows = [row for played, returns in ready for row in self._write(played, returns)]
        for agent in self._everyone:
            agent.adder.flush()
        self._flushing = False
        return np.array(rows, bool).reshape(-1, len(self._everyone))

    def close(self) -> None:
        """After a flush that never returned, the adders are left: closing would wait as well."""
        for agent in () if self._flushing else self._everyone:
            agent.adder.close()

    def _write(self, played: Played, returns: Nest) -> Sequence[np.ndarray]:
        """Gives one step to the adders, and returns the rows that it begins."""
        windows, step = self._windows, played.step
        acting = _joined([view.acting for view in step.frame.groups])
        # That an agent has left may show only in the step after its last.
        left = self._acting & ~acting
        for agent, gone in zip(self._everyone, left, strict=True):
            if gone or (windows.aligned and left.any()):
                agent.end()
        self._acting = _joined([view.acting for view in step.outcome.groups])

        # In a game of turns, an agent's move ends when it is next to act.
        cuts = windows.cuts(step._replace(frame=step.outcome) if windows.turn_based else step)
        for g in range(len(self._agents)):
            self._write_group(g, played, returns[g], cuts[g][0])
        if not windows.turn_based:
            return [acting | windows.aligned]
        moves = _joined([view.moves for view in step.outcome.groups])
        return [moves > k for k in range(moves.max())] if step.outcome.over.all() else []

    def _write_group(self, g: int, played: Played, returns: Nest, cuts: Array) -> None:
        """Under joint learning absent agents write too, since the others' critics see them."""
        system, step, agents = self._system, played.step, self._agents[g]
        before, after, keys = (
            step.frame.groups[g],
            step.outcome.groups[g],
            system.codec.groups[g].keys,
        )
        movers = np.flatnonzero(before.acting[0] | system.windows.aligned)
        if starting := [agents[i] for i in movers if not agents[i].running]:
            extras = items.moment_extras(system, g, step.frame, step.memory, starts_window=True)
            for agent in starting:
                agent.begin(played, extras)
        extras = items.action_extras(system, g, step, returns, self._executor)
        for i in movers:
            chooses = system.group_needs[g].candidates
            action = step.actions[g].discrete[0, i, 0] if chooses else played.actions[keys[i]]
            agents[i].act(action, extras)
        extras = items.moment_extras(system, g, step.outcome, step.next_memory)
        for i in np.flatnonzero(after.acting[0] | after.done[0] | system.windows.aligned):
            if agents[i].move:
                agents[i].observe(played, after, extras, bool(cuts[i]))


class _Stream:
    """What has come from one executor, and is not yet in a row of replay."""

    def __init__(self, signatures: Mapping[str, Transition]) -> None:
        self.store = InProcessStore(signatures, max_size=sys.maxsize)  # unless there is a server
        self.items = {key: collections.deque[Transition]() for key in signatures}
        self.members = np.zeros((0, len(signatures)), bool)
        self.next_sequence: list[TeamBatch] = []


class Tables:
    """The table of each agent, in this process or in a Reverb server, and the rows they hold."""

    def __init__(self, system: System, allow_open_ports: bool = False) -> None:
        self._system, self._closing = system, contextlib.ExitStack()
        self.signatures = items.signatures(system)
        by_group = {key: self.signatures[key] for x in system.codec.groups for key in x.keys}
        self._streams: dict[int, _Stream] = collections.defaultdict(lambda: _Stream(by_group))
        self._blank = system.windows(system.blank_step(1), 1)
        self.reverb: Any = None
        """The server's client, if there is one."""
        if uses_reverb(system.config):
            # The learner paces executors, so a table never has to make one wait.
            queues = [
                server.reverb().Table.queue(key, 2**31 - 1, signature=server.tensor_specs(own))
                for key, own in self.signatures.items()
            ]
            serving = server.start_server(queues, allow_open_ports=allow_open_ports)
            self.reverb = self._closing.enter_context(serving)

    def client(self, executor: int) -> Any:
        """What the adders of an executor in this process write to."""
        return self.reverb or self._streams[executor].store

    def take_rows(self, executor: int, members: np.ndarray) -> TeamBatch | None:
        """An executor's rows whose items have all come. `members` is what its writer flushed."""
        self._empty_tables(executor)
        stream, windows = self._streams[executor], self._system.windows
        members = np.concatenate([stream.members, members])
        arrived = [len(queue) for queue in stream.items.values()]
        count = int((members.cumsum(axis=0) <= arrived).all(axis=1).sum())
        stream.members = members[count:]
        if not count:
            return None
        rows = self._rows(stream, members[:count])
        if windows.length == 1:
            return rows
        rows = join_rows([*stream.next_sequence, rows])
        starts = np.arange(0, len(rows.state) - windows.length + 1, windows.period)
        stream.next_sequence = [take_rows(rows, slice(len(starts) * windows.period, None))]
        return take_rows(rows, starts[:, None] + np.arange(windows.length)) if len(starts) else None

    def forget(self, executor: int) -> None:
        self._streams.pop(executor, None)

    def close(self) -> None:
        self._closing.close()

    def _empty_tables(self, executor: int) -> None:
        if self.reverb is None:
            stream = self._streams[executor]
            for key, queue in stream.items.items():
                queue.extend(stream.store.take(key))
            return
        tables = server.server_info(self.reverb, self._system.config.timeouts.stall)
        for key in (key for key in tables if tables[key].current_size):
            for sample in self.reverb.sample(key, tables[key].current_size, emit_timesteps=False):
                item = tree.unflatten_as(self.signatures[key], sample.data)
                self._streams[int(item.extras["executor"])].items[key].append(item)

    def _rows(self, stream: _Stream, members: np.ndarray) -> TeamBatch:
        """Blank rows, with each item in its agent's place."""
        rows = jax.tree.map(lambda x: x.repeat(len(members), axis=0), self._blank)
        groups = self._system.codec.groups
        ends = np.cumsum([len(group.keys) for group in groups])
        for g, (group, part) in enumerate(zip(groups, np.hsplit(members, ends[:-1]), strict=True)):
            if not part.any():
                continue
            own = [stream.items[group.keys[i]].popleft() for i in np.nonzero(part)[1]]
            columns = self._columns(g, own)
            for leaf in _arrays(rows.groups[g]):
                leaf.spec[part] = columns[leaf.name]
            for leaf in _arrays(rows._replace(groups=())):  # Each agent's item has the state.
                leaf.spec[:] = columns[leaf.name][:: len(group.keys)]
        return rows

    def _columns(self, g: int, own: Sequence[Transition]) -> dict[str, np.ndarray]:
        """A group's items as a learner's arrays [items, ...], by their dotted names in a row."""
        group = self._system.codec.groups[g]
        rest = stack([item._replace(observations=(), next_observations=()) for item in own])
        _, actions, rewards, discounts, _, extras, later = rest
        if self._system.group_needs[g].candidates:
            chosen: Nest = {"discrete": actions[:, None]}
        else:
            values = [leaf.pick(actions) for leaf in group.actions.leaves]
            chosen = group.actions.encode(values, (len(own),))[0]
        batch = Batch(
            _encoded(group, [item.observations for item in own], extras),
            chosen,
            rewards,
            discounts,
            _encoded(group, [item.next_observations for item in own], later),
            valid=extras.get("present", np.ones(len(own), bool)),
            next_valid=later.get("present", discounts > 0),
        )
        if "moves" in extras:
            moves = extras["moves"]
            batch = batch._replace(first=moves == 0, span=later["moves"] - moves)
        if "score" in extras:
            batch = batch._replace(score=later["score"], done=batch.valid & later["done"])
        if "features" in extras:
            by_time = fill_unknown(extras["features"].swapaxes(0, 1))
            batch = batch._replace(features=by_time.swapaxes(0, 1))
        columns = extras | {f"next_{name}": values for name, values in later.items()}
        return columns | {leaf.name: leaf.spec for leaf in _arrays(batch)}


def _encoded(group: GroupCodec, observations: Sequence[Nest], extras: Nest) -> Observation:
    values = group.blank_values(len(observations))
    for index, observation in enumerate(observations):
        group.read(observation, None, values, index)
    encoded = group.encode(values)
    mask = extras.get("action_mask", encoded.mask)
    # A finished agent may have no legal action, but a softmax needs one.
    return encoded._replace(mask=mask | (~mask.any(-1, keepdims=True) & group.layout.options))


def _arrays(nest: Nest) -> list[Any]:
    return [leaf for leaf in leaves(nest) if leaf.spec is not None and leaf.spec.size]


def _joined(by_group: Sequence[Nest]) -> np.ndarray:
    """From [1, N] for each group to [agents]."""
    return np.concatenate(by_group, axis=1)[0]
