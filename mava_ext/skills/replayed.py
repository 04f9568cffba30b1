"""Separate skills that learn from replay. Skill k earns r_task + w_k * unit * r_skill.

The skill reward is in standard units. A whole episode of `unit` is worth what learning the task
has gained, so w_k is the share of that gain which a skill will give up to earn one deviation more.
It rises while the skill's return is above the threshold, and falls while it is below.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Learner, Metrics, PyTree, TDParts
from mava_ext.learners.losses import masked_mean, standardised
from mava_ext.learners.moments import Moments
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import mask_out, tree_where
from mava_ext.skills.base import SkillSteps
from mava_ext.skills.pressure import Pressure
from mava_ext.skills.repertoire import Repertoire, RepertoireState
from mava_ext.skills.smerl import Episodes, SMERLConfig
from mava_ext.skills.wrapper import blurred
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch

_FIRST_WEIGHT, _WEIGHTS = 0.3, (0.02, 4.0)
_SWEEP = 0.3
"""The least share of the run in which a weight crosses its range. Returns lag behind a weight, so
a quicker one would swing."""
_RISING = 0.6
"""The share of the run in which weights may rise. After it, skills only mend their returns."""
_CUSHION = 0.3
"""Weights settle where returns are this share of the margin above the threshold."""
_MEMORY = 50
"""The updates that mean returns remember, and from which the untrained return is measured."""
_RECENT_SHARE = 0.5
"""Independent learners that saw only old team-mates could chase each other for ever."""
_LARGEST_REWARD, _END_BONUS = 3.0, 2.0
_LONGEST_HORIZON = 100


class ReplayRepertoire(Repertoire):
    """Each skill learns from an equal part of the batch.

    Args:
        borrowing: How many of the learners also learn from each other's steps: none, the K skills,
            or the plain one too. Steps can be borrowed if team-mates play alike under any skill.
    """

    def __init__(
        self,
        layout: Layout,
        learner: Learner,
        pressure: Pressure,
        smerl: SMERLConfig,
        setup: Setup,
        borrowing: int,
    ) -> None:
        super().__init__(layout, pressure.count, learner, smerl)
        if learner.needs.sequences or learner.needs.recent_rows:
            raise UsageError(
                "skills.separate deals single steps to the skills' learners, and this one needs "
                "sequences or the newest rows. Set skills.separate=false."
            )
        self.pressure, self.model, self._borrowing = pressure, pressure.model, borrowing
        self._weight_step = math.log(_WEIGHTS[1] / _WEIGHTS[0]) / max(_SWEEP * setup.updates, 1)
        self._last_rise = _RISING * setup.updates
        self._steps_after_end = setup.discount / max(1 - setup.discount, 1 / _LONGEST_HORIZON)
        self.needs = dataclasses.replace(
            learner.needs,
            recent_rows=True,
            recent_share=_RECENT_SHARE,
            episode_returns=smerl.returns,
            episode_halves=self.model.holds_out,
        )

    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        return jnp.full(self.count, _FIRST_WEIGHT, jnp.float32), *self.pressure.init(key)

    def init(self, key: Key) -> RepertoireState:
        return super().init(key)._replace(updates=jnp.zeros((), jnp.int32))

    def update(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Metrics]:
        assert batch.recent is not None
        keys = jax.random.split(key, self.count + 3)
        dealt, _, mean = self._dealt(state, keys[0], batch, batch.valid)
        updated, each = jax.vmap(self.learner.update)(state.learners, keys[2:], dealt)
        learned = dealt.valid.any(axis=1)
        state = state._replace(learners=tree_where(learned, updated, state.learners))

        recent = blurred(keys[1], batch.recent, self.pressure.blur)
        state, metrics = self.pressure.update(state, SkillSteps.of(recent))
        state = self._follow_returns(state, recent)
        metrics |= {name: masked_mean(x, learned) for name, x in each.items()} | self.levels(state)
        return state, metrics | {"skill_reward": mean, "skill_weight": state.weights.mean()}

    def td_parts(self, state: RepertoireState, key: Key, batch: Batch) -> TDParts:
        """Rows that no learner had room for are not `trained`."""
        keys = jax.random.split(key, self.count + 3)
        dealt, rows, _ = self._dealt(state, keys[0], batch, batch.valid | batch.next_valid)
        parts = jax.vmap(self.learner.td_parts)(state.learners, keys[2:], dealt)
        return jax.tree.map(
            lambda x: jnp.zeros(batch.valid.shape, x.dtype).at[rows].set(x, mode="drop"), parts
        )

    def _dealt(
        self, state: RepertoireState, key: Key, batch: Batch, wanted: Array
    ) -> tuple[Batch, Array, Array]:
        """Deals the `wanted` rows [B] to the learners, with their skill rewards added.

        Returns the batches [K + 1, B / (K + 1), ...], the row that each entry came from (B for
        padding), and the mean of the skill model's own reward.
        """
        assert batch.skill is not None
        blur_key, pay_key = jax.random.split(key)
        played, rows = self.players(batch.skill), len(wanted)
        players = self._lend(played)
        skill = jax.nn.one_hot(players, self.count, dtype=jnp.float32)
        batch = blurred(blur_key, batch._replace(skill=skill, recent=None), self.pressure.blur)
        own = batch.valid & (players == played) & (players < self.count)
        per_step, mean = self.pressure.pay(state, pay_key, batch, own)
        bonus = (skill @ state.weights) * self._skill_rewards(state, batch, per_step)

        places = np.arange(-(-rows // (self.count + 1)))
        index, real = self.deal(
            jnp.where(wanted, players, self.count + 1), jnp.arange(rows), places
        )
        dealt = jax.tree.map(lambda x: x[index], batch._replace(rewards=batch.rewards + bonus))
        dealt = mask_out(dealt, real)
        return dealt, jnp.where(real, index, rows), mean

    def _lend(self, played: Array) -> Array:
        """The learner of each row [B]. Half of the borrowers' rows are dealt among them in turn."""
        if not self._borrowing:
            return played
        turn, lent = np.divmod(np.arange(len(played)), 2)
        return jnp.where((played < self._borrowing) & (lent == 1), turn % self._borrowing, played)

    def _follow_returns(self, state: RepertoireState, recent: Batch) -> RepertoireState:
        """Updates the mean returns from the newest episodes, and moves the weights."""
        episodes = Episodes.of(recent)
        weights = jnp.concatenate([episodes.skilled * episodes.skill.T, episodes.task_only[None]])
        memory = _MEMORY * weights.sum() + 1e-3
        follow = jax.vmap(Moments.update, in_axes=(0, None, 0, None))
        returns = follow(state.returns, episodes.returns, weights, memory / len(weights))
        # The floor counts updates, and stops at the last that it is measured from.
        shares = weights.sum(axis=0) / jnp.maximum(weights.sum(), 1e-30)
        floor = state.floor.update(episodes.returns, shares * (state.floor.rows < _MEMORY))
        state = state._replace(returns=returns, floor=floor)
        yardstick = self.yardstick(state)
        lead = returns.mean[:-1] - yardstick.threshold - _CUSHION * yardstick.margin
        slack = yardstick.in_margins(lead) * (returns.rows[-1] > 0)
        slack = jnp.minimum(slack, state.updates < self._last_rise)
        weights = jnp.clip(state.weights * jnp.exp(self._weight_step * slack), *_WEIGHTS)
        return state._replace(weights=weights, updates=state.updates + 1)

    def _skill_rewards(self, state: RepertoireState, batch: Batch, per_step: Array) -> Array:
        """[B]: each window's skill reward, in the task's units.

        A step that terminates is paid for ever, so that where a skill ends counts. That pay is
        raised if short episodes earn more, and lowered otherwise, so that no skill gains by putting
        off a goal or by hurrying to a fall.
        """
        weights, lengths, returns = batch.weights, batch.episode_length, batch.episode_return
        assert weights is not None and lengths is not None and returns is not None
        last = (weights > 0) & ~jnp.pad(weights[:, 1:] > 0, ((0, 0), (0, 1)))
        after_end = weights * self._steps_after_end * (last & (batch.discounts == 0)[:, None])
        trend = masked_mean(standardised(lengths, batch.valid) * returns, batch.valid)
        rewards = weights * per_step.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
        rewards += after_end * (per_step.clip(-1, 1) - _END_BONUS * jnp.sign(trend))

        yardstick = self.yardstick(state)
        gain = jnp.maximum(yardstick.target - yardstick.floor, jnp.sqrt(state.floor.variance))
        paid_steps = masked_mean(lengths * (weights + after_end)[:, 0], batch.valid)
        return rewards.sum(axis=-1) * gain / jnp.maximum(paid_steps, 1.0)
