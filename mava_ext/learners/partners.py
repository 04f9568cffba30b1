"""A team that trains beside frozen partners, which are drawn anew for each episode."""

import math
import os
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from mava_ext._settings import ONE_OR_MORE, Count, Fraction, Settings
from mava_ext.learners.base import Array, Key, Params, PyTree
from mava_ext.learners.group import Mode
from mava_ext.learners.plans import GroupPlan
from mava_ext.learners.seats import Seats, regroup, reverse
from mava_ext.learners.stored import StoredRun
from mava_ext.learners.team import TeamDecision, TeamLearner, TeamMemory, TeamState
from mava_ext.learners.trees import tree_where
from mava_ext.specs.arrays import Action
from mava_ext.specs.batches import Batch, TeamBatch
from mava_ext.specs.frames import View

_NOTE = "played_by_partner"
_SMALLEST_CHUNK = 16


_Folder = Annotated[
    str, pydantic.BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)
]


class PartnersConfig(Settings):
    """Training beside frozen partners. Each episode draws a run, one of its checkpoints, its
    skills, and the seats that the learner takes."""

    runs: Annotated[tuple[_Folder, ...], ONE_OR_MORE] = ()
    """The folders of the runs that partners come from."""
    checkpoints: Count | Literal["all"] = "all"
    """How many of each run's kept checkpoints to use, spread evenly. 1 is the last alone."""
    seats: Count = 1
    """How many seats the learner takes. The partner takes those of the other learning agents.
    In a game with sides, the learner takes one whole side instead."""
    self_play: Fraction = 0.0
    """The share of episodes in which the learner takes every seat."""
    stored: tuple[StoredRun, ...] = ()
    """The settings of those runs, and the checkpoints that were taken. A run fills this in."""


class Pool(NamedTuple):
    """Partners that have the same networks. Their weights are stacked along a first axis."""

    learner: TeamLearner
    seats: Seats
    """Where its agents are in the team that trains."""
    chances: tuple[float, ...]
    """Of each partner, that an episode draws it."""


class Seating(NamedTuple):
    """Who plays in each of E episodes, and what the partners remember."""

    partner: Array  # int32 [E]: counted through all the pools
    taken: tuple[Array, ...]  # bool [E, N] for each group: the seats that the partner plays
    skills: tuple[tuple[Array, ...], ...]  # for each pool
    memory: tuple[TeamMemory, ...]  # for each pool


class PartneredLearner(TeamLearner):
    """Its state, policy and memory have one more entry, after those of the groups.

    In the state and the policy that entry holds each pool's weights, and in memory a `Seating`.
    Steps that a partner played are stored with the rest, and are not learned from. Given a
    policy without that entry, the learner acts in every seat.
    """

    def __init__(
        self,
        plans: Sequence[GroupPlan],
        state_size: int,
        config: PartnersConfig,
        pools: Sequence[Pool],
        learning: Sequence[int],
        sides: Sequence[np.ndarray] = (),
    ) -> None:
        """`sides` has a mask of seats, bool [agents], for each side of the game."""
        super().__init__(plans, state_size)
        self._config, self._pools = config, tuple(pools)
        self._sizes = [plan.size for plan in plans]
        self._learns = np.repeat([g in learning for g in range(len(plans))], self._sizes)
        self._sides = np.array([side for side in sides if (side & self._learns).any()])
        self._chances = np.concatenate([pool.chances for pool in pools], dtype=np.float32)

    def init(self, key: Key) -> TeamState:
        """The run fills in the partners' weights."""

        def blank(pool: Pool) -> Params:
            shapes = jax.eval_shape(lambda: pool.learner.policy(pool.learner.init(key)))
            return jax.tree.map(lambda x: jnp.zeros((len(pool.chances), *x.shape), x.dtype), shapes)

        return (*super().init(key), tuple(map(blank, self._pools)))

    def policy(self, state: Sequence[PyTree]) -> tuple[Params, ...]:
        return (*super().policy(state), state[-1])

    def initial_memory(self, *lead: int) -> tuple[PyTree, ...]:
        def no_skills(plan: GroupPlan) -> Array:
            return jnp.zeros((*lead, plan.size, plan.skill_size), jnp.float32)

        seating = Seating(
            jnp.zeros(lead, jnp.int32),
            tuple(jnp.zeros((*lead, size), bool) for size in self._sizes),
            tuple(tuple(map(no_skills, pool.learner.plans)) for pool in self._pools),
            tuple(pool.learner.initial_memory(*lead) for pool in self._pools),
        )
        return (*super().initial_memory(*lead), seating)

    def act(
        self,
        policy: Sequence[Params],
        key: Key,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: Sequence[PyTree],
        mode: Mode,
    ) -> TeamDecision:
        own_key, draw_key, *pool_keys = jax.random.split(key, 2 + len(self._pools))
        learned = super().act(policy, own_key, views, skills, memory, mode)
        if len(policy) == len(self.groups):
            return learned._replace(memory=(*learned.memory, memory[-1]))
        under_way = jnp.concatenate([view.moves for view in views], axis=-1).any(axis=-1)
        seating = tree_where(under_way, memory[-1], self._draw(draw_key, len(under_way)))

        offered, memories, first = learned.actions, [], 0
        for p, pool in enumerate(self._pools):
            given = regroup(views, pool.seats), seating.skills[p], seating.memory[p]
            actions, after = self._play(
                pool,
                policy[-1][p],
                pool_keys[p],
                seating.partner - first,
                given,
                regroup(offered, pool.seats),
                "greedy" if mode == "greedy" else "explore",
            )
            offered, first = regroup(actions, reverse(pool.seats)), first + len(pool.chances)
            memories.append(after)

        groups = list(zip(seating.taken, offered, learned.actions, learned.notes, strict=True))
        seated: PyTree = seating._replace(memory=tuple(memories))
        return learned._replace(
            actions=tuple(tree_where(taken, theirs, ours) for taken, theirs, ours, _ in groups),
            memory=(*learned.memory, seated),
            notes=tuple({**notes, _NOTE: taken} for taken, _, _, notes in groups),
        )

    def update(self, state: Sequence[PyTree], key: Key, batch: TeamBatch) -> PyTree:
        learners, metrics = super().update(state, key, batch)
        return (*learners, state[-1]), metrics

    def _prepare(
        self, state: Sequence[PyTree], key: Key, batch: TeamBatch
    ) -> tuple[Array, TeamBatch]:
        """Partners' rows go last, since a central critic still sees that they are there."""
        keys, batch = super()._prepare(state, key, batch)
        return keys, batch._replace(groups=tuple(map(_without_partners, batch.groups)))

    def _draw(self, key: Key, count: int) -> Seating:
        partner_key, seat_key, alone_key, skill_key = jax.random.split(key, 4)
        partner = jax.random.choice(partner_key, len(self._chances), (count,), p=self._chances)
        partnered = jax.random.uniform(alone_key, (count, 1)) >= self._config.self_play
        taken = ~self._own_seats(seat_key, count) & self._learns & partnered
        return self.initial_memory(count)[-1]._replace(
            partner=partner.astype(jnp.int32),
            taken=tuple(jnp.split(taken, np.cumsum(self._sizes)[:-1], axis=-1)),
            skills=tuple(pool.learner.draw_skills(skill_key, count, False) for pool in self._pools),
        )

    def _own_seats(self, key: Key, count: int) -> Array:
        """bool [count, agents]: a whole side if several learn, or else some learning agents."""
        if len(self._sides) > 1:
            return jax.random.choice(key, jnp.asarray(self._sides), (count,))
        lots = jax.random.uniform(key, (count, len(self._learns)))
        ranks = jnp.where(self._learns, lots, 2.0).argsort(axis=-1).argsort(axis=-1)
        return ranks < self._config.seats

    def _play(
        self,
        pool: Pool,
        weights: Params,
        key: Key,
        partner: Array,
        given: tuple[Sequence[View], Sequence[Array], TeamMemory],
        actions: tuple[Action, ...],
        mode: Mode,
    ) -> tuple[tuple[Action, ...], TeamMemory]:
        """Replaces the actions and memory of the episodes whose `partner` [E] is in this pool.

        Episodes with one partner are played together, a chunk at a time, so the work hardly grows
        with the number of partners.
        """
        count = len(partner)
        size = min(count, max(_SMALLEST_CHUNK, math.ceil(count / len(self._chances))))
        given, weights = jax.tree.map(jnp.asarray, (given, weights))

        def play_chunk(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            waiting, results = carry
            chosen = partner[waiting.argmax()]
            (rows,) = jnp.nonzero(waiting & (partner == chosen), size=size, fill_value=count)
            views, skills, memory = jax.tree.map(lambda x: x.at[rows].get(mode="clip"), given)
            policy, chunk_key = (
                jax.tree.map(lambda x: x[chosen], weights),
                jax.random.fold_in(key, rows[0]),
            )
            decision = pool.learner.act(policy, chunk_key, views, skills, memory, mode)
            results = jax.tree.map(
                lambda whole, part: whole.at[rows].set(part.astype(whole.dtype), mode="drop"),
                results,
                (decision.actions, decision.memory),
            )
            return jnp.asarray(waiting).at[rows].set(False, mode="drop"), results

        start = (partner >= 0) & (partner < len(pool.chances)), (actions, given[2])
        return jax.lax.while_loop(lambda carry: carry[0].any(), play_chunk, start)[1]


def _without_partners(batch: Batch) -> Batch:
    notes = dict(batch.notes or {})
    valid = batch.valid & ~notes.pop(_NOTE)
    recent = None if batch.recent is None else _without_partners(batch.recent)
    return batch._replace(valid=valid, notes=notes or None, recent=recent)
