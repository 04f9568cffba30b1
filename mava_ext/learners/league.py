"""A league: one side plays against past selves of the team, and meets the harder ones more often.

Past selves join the pool of partners. They are taken at even intervals over the run.
"""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from mava_ext._settings import Settings, Whole
from mava_ext.learners.base import Array, Key, Params, PyTree
from mava_ext.learners.group import GroupPlan
from mava_ext.learners.moments import Moments
from mava_ext.learners.partners import PartneredLearner, PartnersConfig
from mava_ext.learners.pool import Pool, Seating
from mava_ext.learners.team import TeamLearner, TeamMetrics, TeamState
from mava_ext.specs.batches import Notes, TeamBatch

_OPPONENT = "opponent"
_SELF_PLAY = 0.5
"""The share of episodes in which the team plays its present self."""
_FOCUS = 2.0
"""Past selves are drawn by softmax(-_FOCUS * z), where z is the standard score against each."""
# A mean return remembers this many episodes, or the episodes of this many batches if that is more.
_EPISODES, _BATCHES = 100, 10


class LeagueConfig(Settings):
    """Training against past selves, in a game with [sides](sides.md)."""

    size: Annotated[Whole, pydantic.Field(le=60)] = 0
    """Above 0, the learner's side also meets this many of the team's past selves."""


class Standings(NamedTuple):
    """What is known of S past selves."""

    returns: Moments  # leaves [S]: the learner's, against each
    taken_at: Array  # int32 [S]: the update after which each was taken; -1 until then
    updates: Array  # int32


class League(PartneredLearner):
    """The pool's last policies are the past selves. `Standings` follow the pool's weights."""

    def __init__(
        self,
        plans: Sequence[GroupPlan],
        state_size: int,
        config: PartnersConfig,
        pool: Pool,
        learning: Sequence[int],
        sides: Sequence[np.ndarray],
        size: int,
        updates: int,
    ) -> None:
        """The run makes about so many `updates`."""
        self_play = config.self_play or (0.0 if config.stored else _SELF_PLAY)
        config = config.model_copy(update={"self_play": self_play})
        super().__init__(plans, state_size, config, pool, learning, sides)
        self._size, self._period, self._learning = size, updates // max(size, 2) + 1, learning
        for group in (self.groups[g] for g in learning):
            recent = group.needs.recent_rows or not group.needs.on_policy
            group.needs = dataclasses.replace(group.needs, scores=True, recent_rows=recent)

    def init(self, key: Key) -> TeamState:
        *learners, weights = super().init(key)
        taken_at = jnp.full(self._size, -1, jnp.int32).at[0].set(0)
        standings = Standings(Moments.create().repeated(self._size), taken_at, jnp.int32(0))
        return self.with_first_self((*learners, (*weights, standings)))

    def with_first_self(self, state: Sequence[PyTree]) -> TeamState:
        """The state, with the team as it is now for its first past self."""
        *learners, (*others, selves, standings) = state
        selves = self._stored(jax.tree.map(jnp.asarray, selves), jnp.int32(0), learners)
        return (*learners, (*others, selves, standings))

    def update_groups(
        self, state: Sequence[PyTree], keys: Array, batch: TeamBatch
    ) -> tuple[TeamState, TeamMetrics]:
        (*learners, (*others, selves, standings)), metrics = super().update_groups(
            state, keys, batch
        )
        standings = self._with_results(standings, batch)

        def add_self(selves: Params, standings: Standings) -> tuple[Params, Standings]:
            slot = jnp.argmin(standings.taken_at)  # An empty one, or else the oldest.
            is_new = np.arange(self._size) == slot
            returns = standings.returns._replace(rows=standings.returns.rows * ~is_new)
            taken_at = jnp.where(is_new, standings.updates, standings.taken_at)
            return self._stored(selves, slot, learners), Standings(
                returns, taken_at, standings.updates
            )

        is_due = standings.updates - standings.taken_at.max() >= self._period
        selves, standings = jax.lax.cond(is_due, add_self, lambda *x: x, selves, standings)
        return (*learners, (*others, selves, standings)), metrics

    def notes(self, seating: Seating, g: int) -> Notes:
        opponent = jnp.concatenate(seating, axis=-1).max(axis=-1, keepdims=True)
        return super().notes(seating, g) | {_OPPONENT: jnp.broadcast_to(opponent, seating[g].shape)}

    def chances(self, weights: PyTree) -> Array:
        """Past selves together are as likely as one run of partners."""
        returns, taken = weights[-1].returns, weights[-1].taken_at >= 0
        known = returns.rows > 0
        mean, variance = (jnp.mean(x, where=known) for x in (returns.mean, returns.variance))
        z_scores = (returns.mean - mean) / jnp.sqrt(variance + jnp.var(returns.mean, where=known))
        z_scores = jnp.where(known & jnp.isfinite(z_scores), z_scores.clip(-1, 1), 0.0)
        selves = jax.nn.softmax(jnp.where(taken, -_FOCUS * z_scores, -jnp.inf))
        runs = len(self._config.stored)
        return jnp.concatenate([runs * super().chances(weights), selves]) / (runs + 1)

    def _stored(self, selves: Params, slot: Array, learners: Sequence[PyTree]) -> Params:
        policy = TeamLearner.policy(self, learners)
        return jax.tree.map(lambda x, new: x.at[slot].set(new), selves, policy)

    def _with_results(self, standings: Standings, batch: TeamBatch) -> Standings:
        """Takes in the learner's returns in the newest episodes, and counts the update."""
        groups = [batch.groups[g] for g in self._learning]
        groups = [rows if rows.recent is None else rows.recent for rows in groups]
        parts = [(x.score, x.valid & x.done, x.notes[_OPPONENT]) for x in groups]  # type: ignore[operator,index]
        scores, ended, seats = (jnp.concatenate(x, axis=1) for x in zip(*parts, strict=True))  # type: ignore[arg-type]
        slots = self.pool.size - self._size + np.arange(self._size)
        against = (ended & (seats == slots[:, None, None])).reshape(self._size, -1)

        def follow(moments: Moments, counted: Array) -> Moments:
            horizon = jnp.maximum(_EPISODES, _BATCHES * counted.sum())
            return moments.update(scores.ravel(), counted, horizon)

        returns = jax.vmap(follow)(standings.returns, against)
        return Standings(returns, standings.taken_at, standings.updates + 1)


def past_selves(weights: PyTree) -> list[tuple[float, Params]]:
    """From a league's last entry of a state: each past self, oldest first, with the share of the
    updates so far that it had made."""
    *_, selves, standings = jax.device_get(weights)
    slots = [slot for slot in standings.taken_at.argsort() if standings.taken_at[slot] >= 0]
    shares = standings.taken_at / max(standings.updates, 1)
    return [(float(shares[s]), jax.tree.map(lambda x, s=s: x[s], selves)) for s in slots]  # type: ignore[misc]
