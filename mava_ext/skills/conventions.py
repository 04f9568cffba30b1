"""Conventions: team skills that each do the task, and do not fit each other.

In some episodes, half of the team plays another skill. There the task's advantage is multiplied by
-w, with a weight w for each pair of skills. It needs no features.
"""

import jax.numpy as jnp
import numpy as np

from mava_ext.learners.algorithms.ppo import PPOConfig
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.setup import Setup
from mava_ext.skills.repertoire import RepertoireState
from mava_ext.skills.rollouts import Objective, RolloutRepertoire, follow_returns, step_weights
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch, Context

_WEIGHTS = (0.05, 0.4)
_MISFIT = 0.35
"""A pair is pushed apart until it gets no more than this share of the way from the untrained
return to its weaker skill's."""


class Conventions(RolloutRepertoire):
    """Team skills that do the task, and fail with each other.

    In a mixed team, an agent's skill vector has -1 at the skill of the other half. Only critics
    read that entry. The state's `means` holds the return of each pair of skills.
    """

    def __init__(
        self, layout: Layout, count: int, ppo: PPOConfig, smerl: SMERLConfig, setup: Setup
    ) -> None:
        super().__init__(layout, count, ppo, smerl, setup, streams=2, context=count)
        self._pairs = np.transpose(np.triu_indices(count, 1))

    def start(self, key: Key) -> tuple[Array, PyTree, Moments]:
        pairs = len(self._pairs)
        return jnp.full(pairs, _WEIGHTS[0], jnp.float32), (), Moments.create().repeated(pairs)

    def objective(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Objective, Metrics]:
        assert batch.skill is not None
        played = (batch.skill != 0)[:, self._pairs].all(axis=-1)  # [B, pairs]
        together = follow_returns(state.means, batch, played.T)
        weights = step_weights(state.weights, self._push(state, together), _WEIGHTS)
        # Mixed teams earn far less. In one stream, that gap would swamp the values of own play.
        signed = jnp.stack([~played.any(axis=1), -(played * weights).sum(axis=1)], axis=-1)

        others = (batch.skill < 0).astype(jnp.float32)
        batch = batch._replace(
            rewards=jnp.stack(2 * [batch.rewards], axis=-1),
            discounts=jnp.stack(2 * [batch.discounts], axis=-1),
            context=_extended(batch.context, others),
            next_context=_extended(batch.next_context, others),
        )
        metrics = {"skill_weight": weights.mean(), "best_pair_return": together.mean.max()}
        state = state._replace(weights=weights, means=together)
        return state, Objective(batch, signed), metrics

    def _push(self, state: RepertoireState, together: Moments) -> Array:
        """From -1 to 1 for each pair: above 0 if its skills fit too well, and both do the task.

        Halfway to the plain return is enough. A skill that has settled on a slower strategy stays
        under the threshold with no pressure at all, and would never be pushed.
        """
        yardstick, weaker = self.yardstick(state), state.returns.mean[self._pairs].min(axis=1)
        # A pair may fit in only one of its two seatings. Their gap shows as extra variance.
        own_variance = state.returns.variance[self._pairs].max(axis=1)
        better_seating = together.mean + jnp.sqrt(jnp.maximum(together.variance - own_variance, 0))
        excess = better_seating - yardstick.floor - _MISFIT * (weaker - yardstick.floor)
        lead = weaker - (yardstick.floor + yardstick.target) / 2
        return yardstick.in_margins(jnp.minimum(excess, lead))


def _extended(context: Context | None, vector: Array) -> Context:
    if context is None:
        return Context(vector)
    return context._replace(vector=jnp.concatenate([context.vector, vector], axis=-1))
