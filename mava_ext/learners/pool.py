"""A pool of fixed policies, and the seating that says which of them plays each agent.

Partners in training, the runs of a cross-play and a side's random opponents all sit this way.
"""

import itertools
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import Array, Key, Params, PyTree
from mava_ext.learners.group import Mode
from mava_ext.learners.team import TeamLearner, TeamMemory
from mava_ext.learners.trees import Tree, tree_where
from mava_ext.specs.arrays import Action, select
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import View

Seating = tuple[Array, ...]
"""int32 [E, N] for each group: who plays each seat. E may be 1, for every episode alike.

A seat holds the number of one of the pool's policies, or `OWN`, or `RANDOM`.
"""
OWN = -1
"""The team's own policy plays the seat."""
RANDOM = -2
"""The seat takes uniform legal actions. Only evaluation seats these."""

Actions = tuple[Action, ...]
PoolMemory = tuple[TeamMemory, ...]


def take_seats(
    seats: Sequence[Array], new: Sequence[Action], old: Sequence[Action], xp: ModuleType = jnp
) -> Actions:
    """The `new` actions in `seats`, bool [E, N] for each group, and the `old` ones elsewhere."""
    return tuple(
        Action(*(select(mask, a, b, xp) for a, b in zip(one, other, strict=True)))
        for mask, one, other in zip(seats, new, old, strict=True)
    )


def only_in(seats: Sequence[Array], views: Sequence[View]) -> list[View]:
    """The views with nobody acting outside `seats`, so that a policy hears only its own agents."""
    return [x._replace(acting=x.acting & own) for x, own in zip(views, seats, strict=True)]


def by_group(seats: Array, learner: TeamLearner) -> tuple[Array, ...]:
    """Splits the last axis, of all the team's agents, into [..., N] for each group."""
    ends = itertools.accumulate((plan.size for plan in learner.plans), initial=0)
    return tuple(seats[..., start:end] for start, end in itertools.pairwise(ends))


class Architecture:
    """The networks of a team that has the `host` team's agents, perhaps in other groups."""

    def __init__(self, learner: TeamLearner, codec: TeamCodec, host: TeamCodec) -> None:
        self.learner, self._codec, self._host = learner, codec, host

    def from_host(self, arrays: Sequence[Tree]) -> tuple[Tree, ...]:
        return _regroup(arrays, self._host, self._codec)

    def to_host(self, arrays: Sequence[Tree]) -> tuple[Tree, ...]:
        return _regroup(arrays, self._codec, self._host)


class Pool:
    """Numbered policies. It holds no weights: calls take them, stacked for each architecture.

    Seatings, views and actions follow the host's groups. Memory has an entry for each architecture,
    and skills one for each group of each architecture in turn.
    """

    def __init__(self, policies: Sequence[Architecture]) -> None:
        """Policies that are given the same object share its compiled code."""
        self.architectures = tuple(dict.fromkeys(policies))
        self.size = len(policies)
        self._numbers = [
            np.flatnonzero([policy is architecture for policy in policies])
            for architecture in self.architectures
        ]

    def stack(self, policies: Sequence[Params]) -> tuple[Params, ...]:
        """The pool's weights, from those of its first policies, which fill their architectures."""
        return tuple(
            jax.tree.map(lambda *x: np.stack(x), *(policies[int(n)] for n in numbers))
            for numbers in self._numbers
            if numbers[0] < len(policies)
        )

    def zero_weights(self, key: Key) -> tuple[Params, ...]:
        def zeros(learner: TeamLearner, count: int) -> Params:
            shapes = jax.eval_shape(lambda: learner.policy(learner.init(key)))
            return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), shapes)

        pairs = zip(self.architectures, self._numbers, strict=True)
        return tuple(zeros(each.learner, len(numbers)) for each, numbers in pairs)

    def initial_memory(self, *lead: int) -> PoolMemory:
        return tuple(each.learner.initial_memory(*lead) for each in self.architectures)

    def act(
        self,
        weights: Sequence[Params],
        keys: Sequence[Key] | Key,
        seating: Seating,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: PoolMemory,
        mode: Mode,
        chunk: int | None = None,
    ) -> tuple[Actions, PoolMemory]:
        """Actions for the seats that the pool's policies hold, and zeros for the others.

        There is a key for each architecture. A policy acts only if it has a seat: on every episode
        at once, or else on `chunk` of its own at a time, for when many policies share the episodes.
        """
        pairs = zip(seating, views, strict=True)
        seating = tuple(jnp.broadcast_to(seats, view.acting.shape) for seats, view in pairs)
        actions: Actions = ()
        memories, unread = [], iter(skills)
        for a, architecture in enumerate(self.architectures):
            learner, numbers = architecture.learner, self._numbers[a]
            # Each policy's row of these weights. OWN and RANDOM index the two extra entries.
            rows = np.full(self.size + 2, -1, np.int32)
            rows[numbers] = np.arange(len(numbers))
            held = [jnp.asarray(rows)[seats] for seats in seating]
            holders = jnp.concatenate(architecture.from_host(held), axis=-1)
            own_skills = tuple(itertools.islice(unread, len(learner.plans)))
            inputs = architecture.from_host(views), own_skills, memory[a]
            chosen, after = _act_in_turn(learner, weights[a], keys[a], holders, inputs, mode, chunk)
            chosen = architecture.to_host(chosen)
            actions = take_seats([x >= 0 for x in held], chosen, actions) if actions else chosen
            memories.append(after)
        return actions, tuple(memories)


def _act_in_turn(
    learner: TeamLearner,
    weights: Params,
    key: Key,
    holders: Array,
    inputs: tuple[Sequence[View], Sequence[Array], TeamMemory],
    mode: Mode,
    chunk: int | None,
) -> tuple[Actions, TeamMemory]:
    """`holders` [E, agents] gives each seat's row of the stacked `weights`, or -1 for none."""
    count, (inputs, weights) = len(holders), jax.tree.map(jnp.asarray, (inputs, weights))

    def act(holder: Array, key: Key, seats: Array, inputs: PyTree, carry: PyTree) -> PyTree:
        """Fills in the actions and memory of one policy's `seats`, and marks them as done."""
        (waiting, actions, memory), held = carry, by_group(seats, learner)
        views, skills, before = inputs
        policy = jax.tree.map(lambda x: x[holder], weights)
        new = learner.act(policy, key, only_in(held, views), skills, before, mode)
        memory = tuple(map(tree_where, held, new.memory, memory))
        return waiting & ~seats, take_seats(held, new.actions, actions), memory

    def next_policy(carry: PyTree) -> PyTree:
        holder = holders.ravel()[carry[0].argmax()]
        given = carry[0] & (holders == holder), inputs, carry
        if chunk is None:
            return act(holder, key, *given)
        (rows,) = jnp.nonzero(jnp.any(given[0], axis=-1), size=chunk, fill_value=count)
        given = jax.tree.map(lambda x: x.at[rows].get(mode="clip"), given)
        parts = act(holder, jax.random.fold_in(key, rows[0]), *given)
        return jax.tree.map(lambda x, part: x.at[rows].set(part, mode="drop"), carry, parts)

    zeros = tuple(plan.layout.blank_action(count, plan.size) for plan in learner.plans)
    start = holders >= 0, zeros, tuple(inputs[2])
    return jax.lax.while_loop(lambda carry: jnp.any(carry[0]), next_policy, start)[1:]


def _regroup(arrays: Sequence[Tree], source: TeamCodec, target: TeamCodec) -> tuple[Tree, ...]:
    """Arrays [E, N, ...] by the source's groups, as arrays by the target's."""
    if [group.keys for group in source.groups] == [group.keys for group in target.groups]:
        return tuple(arrays)

    def of_agent(key: str) -> Tree:
        g, i = source.places[source.spec.find(key)]
        return jax.tree.map(lambda x: x[:, i], arrays[g])

    return tuple(
        jax.tree.map(lambda *agents: jnp.stack(agents, axis=1), *map(of_agent, group.keys))
        for group in target.groups
    )
