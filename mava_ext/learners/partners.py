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
from mava_ext.learners.group import GroupPlan, Mode
from mava_ext.learners.pool import OWN, Pool, PoolMemory, Seating, by_group, only_in, take_seats
from mava_ext.learners.stored import StoredRun
from mava_ext.learners.team import TeamDecision, TeamLearner, TeamState
from mava_ext.learners.trees import tree_where
from mava_ext.specs.batches import Batch, Notes, TeamBatch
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


class _Episodes(NamedTuple):
    """Who plays in each of E episodes, with which skills, and what the partners remember."""

    seating: Seating
    skills: tuple[Array, ...]
    memory: PoolMemory


class PartneredLearner(TeamLearner):
    """Its state, policy and memory have one more entry, after those of the groups.

    In the state and the policy that entry holds the pool's weights, and in memory who sits where.
    Steps that a partner played are stored with the rest, and are not learned from. Given a
    policy without that entry, the learner acts in every seat.
    """

    def __init__(
        self,
        plans: Sequence[GroupPlan],
        state_size: int,
        config: PartnersConfig,
        pool: Pool,
        learning: Sequence[int],
        sides: Sequence[np.ndarray] = (),
    ) -> None:
        """`sides` has a mask of seats, bool [agents], for each side of the game."""
        super().__init__(plans, state_size)
        self.pool, self._config = pool, config
        sizes = [plan.size for plan in plans]
        self._learns = np.repeat([g in learning for g in range(len(plans))], sizes)
        self._sides = np.array([side for side in sides if (side & self._learns).any()])

    def init(self, key: Key) -> TeamState:
        """The run fills in the partners' weights."""
        return (*super().init(key), self.pool.zero_weights(key))

    def policy(self, state: Sequence[PyTree]) -> tuple[Params, ...]:
        return (*super().policy(state), state[-1])

    def initial_memory(self, *lead: int) -> tuple[PyTree, ...]:
        plans = [plan for each in self.pool.architectures for plan in each.learner.plans]
        episodes = _Episodes(
            by_group(jnp.full((*lead, len(self._learns)), OWN, jnp.int32), self),
            tuple(jnp.zeros((*lead, plan.size, plan.skill_size), jnp.float32) for plan in plans),
            self.pool.initial_memory(*lead),
        )
        return (*super().initial_memory(*lead), episodes)

    def act(
        self,
        policy: Sequence[Params],
        key: Key,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: Sequence[PyTree],
        mode: Mode,
    ) -> TeamDecision:
        own_key, draw_key, *pool_keys = jax.random.split(key, 2 + len(self.pool.architectures))
        if len(policy) == len(self.groups):
            learned = super().act(policy, own_key, views, skills, memory, mode)
            return learned._replace(memory=(*learned.memory, memory[-1]))
        under_way = jnp.concatenate([view.moves for view in views], axis=-1).any(axis=-1)
        count = len(under_way)
        episodes = tree_where(under_way, memory[-1], self._draw(draw_key, policy[-1], count))
        taken = [seats != OWN for seats in episodes.seating]
        own_views = only_in([~x for x in taken], views)
        learned = super().act(policy, own_key, own_views, skills, memory, mode)
        actions, after = self.pool.act(
            policy[-1],
            pool_keys,
            episodes.seating,
            views,
            episodes.skills,
            episodes.memory,
            "greedy" if mode == "greedy" else "explore",
            chunk=min(count, max(_SMALLEST_CHUNK, math.ceil(count / self.pool.size))),
        )
        return learned._replace(
            actions=take_seats(taken, actions, learned.actions),
            memory=(*learned.memory, episodes._replace(memory=after)),
            notes=tuple(
                {**notes, **self.notes(episodes.seating, g)}
                for g, notes in enumerate(learned.notes)
            ),
        )

    def notes(self, seating: Seating, g: int) -> Notes:
        """What each of a group's rows records of who played."""
        return {_NOTE: seating[g] != OWN}

    def chances(self, weights: PyTree) -> Array:
        """Of each policy in the pool. Runs are equally likely, and so are a run's checkpoints."""
        counts = np.array([len(run.steps) for run in self._config.stored], int)
        return np.repeat(1 / (len(counts) * counts), counts).astype(np.float32)

    def prepare(
        self, state: Sequence[PyTree], key: Key, batch: TeamBatch
    ) -> tuple[Array, TeamBatch]:
        """Masks partners' rows after building contexts, so a central critic still sees them."""
        keys, batch = super().prepare(state, key, batch)
        return keys, batch._replace(groups=tuple(map(_without_partners, batch.groups)))

    def _draw(self, key: Key, weights: PyTree, count: int) -> _Episodes:
        partner_key, seat_key, self_play_key, skill_key = jax.random.split(key, 4)
        partner = jax.random.choice(partner_key, self.pool.size, (count,), p=self.chances(weights))
        partnered = jax.random.uniform(self_play_key, (count, 1)) >= self._config.self_play
        taken = ~self._own_seats(seat_key, count) & self._learns & partnered
        learners = [each.learner for each in self.pool.architectures]
        return _Episodes(
            by_group(jnp.where(taken, partner[:, None], OWN).astype(jnp.int32), self),
            tuple(x for each in learners for x in each.draw_skills(skill_key, count, False)),
            self.pool.initial_memory(count),
        )

    def _own_seats(self, key: Key, count: int) -> Array:
        """bool [count, agents]: a whole side if several learn, or else some learning agents."""
        if len(self._sides) > 1:
            return jax.random.choice(key, jnp.asarray(self._sides), (count,))
        scores = jax.random.uniform(key, (count, len(self._learns)))
        ranks = jnp.where(self._learns, scores, 2.0).argsort(axis=-1).argsort(axis=-1)
        return ranks < self._config.seats


def _without_partners(batch: Batch) -> Batch:
    notes = dict(batch.notes or {})
    own = ~notes.pop(_NOTE)
    recent = None if batch.recent is None else _without_partners(batch.recent)
    valid, next_valid = batch.valid & own, batch.next_valid & own
    return batch._replace(valid=valid, next_valid=next_valid, notes=notes or None, recent=recent)
