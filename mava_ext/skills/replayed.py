"""Separate skills that learn from replay. Skill k earns r_task + w_k * unit * r_skill.

The skill reward is in standard units. A whole episode of `unit` is worth what learning the task
has gained, so w_k is the share of that gain which a skill will give up to earn one deviation more.
It falls while the skill's return is too low, and otherwise rises until the skill is told apart.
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
from mava_ext.skills.pressure import Paid, Pressure
from mava_ext.skills.repertoire import Repertoire, RepertoireState
from mava_ext.skills.smerl import Episodes, SMERLConfig
from mava_ext.skills.wrapper import blurred
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch

_FIRST_WEIGHT, _WEIGHTS = 1.0, (0.08, 4.0)
_SWEEP = 0.3
"""The least share of the run in which a weight crosses its range. Returns lag behind a weight, so
a quicker one would swing."""
_PARTING = 0.6
"""The share of the run in which a weight falls only if its skill is told apart. Skills part best
before they settle. After it, no weight rises, and skills mend their returns."""
_MEMORY = 50
"""The updates that mean returns remember. The untrained return is that of the first so many."""
_RECENT_EPISODES = 30
"""Skills are compared while they learn, so their returns must be newer than SMERL's."""
_NEWEST_SHARE = 0.5
"""Independent learners that saw only old team-mates could chase each other for ever."""
_LARGEST_REWARD = 3.0
_LONGEST_HORIZON = 100
_TELLING_STEPS = 50
"""Longer episodes earn less skill reward: a smaller difference a step tells them apart."""


class ReplayRepertoire(Repertoire):
    """Each learner trains on an equal part of the batch.

    Args:
        sharing_steps: How many of the learners also learn from each other's steps: none, the K
            skills, or the plain one too. They may if team-mates play alike under any of them.
    """

    reads_recent = False  # It takes only raw features and returns from those rows.

    def __init__(
        self,
        layout: Layout,
        learner: Learner,
        pressure: Pressure,
        smerl: SMERLConfig,
        setup: Setup,
        sharing_steps: int,
    ) -> None:
        super().__init__(layout, pressure.count, learner, smerl)
        if learner.needs.sequences or learner.needs.recent_rows:
            raise UsageError(
                "skills.separate deals single steps to the skills' learners, and this one needs "
                "sequences or the newest rows. Set skills.separate=false."
            )
        self.pressure, self.model, self._sharing = pressure, pressure.model, sharing_steps
        self._weight_step = math.log(_WEIGHTS[1] / _WEIGHTS[0]) / max(_SWEEP * setup.updates, 1)
        self._parted_at = _PARTING * setup.updates
        self._steps_after_end = setup.discount / max(1 - setup.discount, 1 / _LONGEST_HORIZON)
        self.needs = dataclasses.replace(
            learner.needs,
            recent_rows=True,
            recent_episodes=_RECENT_EPISODES,
            newest_share=_NEWEST_SHARE,
            episode_returns=smerl.returns,
            episode_halves=self.model.holds_out,
        )

    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        return jnp.full(self.count, _FIRST_WEIGHT, jnp.float32), *self.pressure.init(key)

    def update(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Metrics]:
        assert batch.recent is not None
        keys = jax.random.split(key, self.count + 3)
        dealt, _, paid = self._dealt(state, keys[0], batch, batch.valid)
        updated, each = jax.vmap(self.learner.update)(state.learners, keys[2:], dealt)
        learned = jnp.any(dealt.valid, axis=1)
        state = state._replace(learners=tree_where(learned, updated, state.learners))

        recent = blurred(keys[1], batch.recent, self.pressure.blur)
        state, metrics = self.pressure.update(state, SkillSteps.of(recent))
        state = _with_returns(state, Episodes.of(recent))
        state = state._replace(weights=self._moved(state, paid.clear), updates=state.updates + 1)
        metrics |= {name: masked_mean(x, learned) for name, x in each.items()} | self.levels(state)
        return state, metrics | {"skill_reward": paid.mean, "skill_weight": state.weights.mean()}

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
    ) -> tuple[Batch, Array, Paid]:
        """Deals the `wanted` rows [B] to the learners, with their skill rewards added.

        Returns the batches [K + 1, B / (K + 1), ...], the row that each entry came from (B for
        padding), and what was paid.
        """
        assert batch.skill is not None
        blur_key, pay_key, share_key = jax.random.split(key, 3)
        players = played = self.players(batch.skill)
        rows, nobody = len(wanted), self.count + 1
        if self._sharing:  # Half of their rows go to one of them at random.
            drawn = jax.random.randint(share_key, (rows,), 0, 2 * self._sharing)
            players = jnp.where((played < self._sharing) & (drawn < self._sharing), drawn, played)
        skill = jax.nn.one_hot(players, self.count, dtype=jnp.float32)
        batch = blurred(blur_key, batch._replace(skill=skill, recent=None), self.pressure.blur)
        own = batch.valid & (players == played) & (players < self.count)
        paid = self.pressure.pay(state, pay_key, batch, own, np.arange(rows) < _NEWEST_SHARE * rows)
        bonus = (skill @ state.weights) * self._in_task_units(state, batch, paid.rewards)

        places = np.arange(-(-rows // (self.count + 1)))
        index, real = self.deal(jnp.where(wanted, players, nobody), jnp.arange(rows), places)
        dealt = jax.tree.map(lambda x: x[index], batch._replace(rewards=batch.rewards + bonus))
        return mask_out(dealt, real), jnp.where(real, index, rows), paid

    def _moved(self, state: RepertoireState, clear: Array) -> Array:
        """The weights [K] after one update."""
        push = self.yardstick(state).push(state.returns.mean[:-1], clear)
        parting = state.updates < self._parted_at
        push = push.clip(-1.0 * (clear | ~parting), parting) * (state.returns.rows[-1] > 0)
        return jnp.clip(state.weights * jnp.exp(self._weight_step * push), *_WEIGHTS)

    def _in_task_units(self, state: RepertoireState, batch: Batch, per_step: Array) -> Array:
        """[B]: each window's skill reward, given each step's [B, n] in standard units.

        A step that terminates is paid for ever, so that where a skill ends counts. If short
        episodes earn more, that pay is 0 or more and all other pay 0 or less, so no skill gains by
        putting off a goal. If long ones do, it is the reverse, and none gains by falling.
        """
        weights, lengths, returns = batch.weights, batch.episode_length, batch.episode_return
        assert weights is not None and lengths is not None and returns is not None
        last = (weights > 0) & ~jnp.pad(weights[:, 1:] > 0, ((0, 0), (0, 1)))
        after_end = weights * self._steps_after_end * (last & (batch.discounts == 0)[:, None])
        trend = jnp.sign(masked_mean(standardised(lengths, batch.valid) * returns, batch.valid))
        lowest = jnp.where(trend > 0, -1.0, -_LARGEST_REWARD)
        highest = jnp.where(trend < 0, 1.0, _LARGEST_REWARD)
        rewards = weights * (per_step.clip(lowest, highest) + trend)
        rewards += after_end * (per_step.clip(-1, 1) - trend) / 2

        gain = jnp.maximum(state.returns.mean[-1] - state.floor.mean, state.floor.variance**0.5)
        paid_steps = masked_mean(lengths * (weights + after_end)[:, 0], batch.valid)
        gain *= _TELLING_STEPS / jnp.maximum((lengths * batch.valid).max(), _TELLING_STEPS)
        return rewards.sum(axis=-1) * gain / jnp.maximum(paid_steps, 1.0)


def _with_returns(state: RepertoireState, episodes: Episodes) -> RepertoireState:
    """Takes the newest episodes into each learner's mean return, and at first into the floor."""
    played = jnp.concatenate([episodes.skilled * episodes.skill.T, episodes.task_only[None]])
    total = jnp.maximum(played.sum(), 1e-6)
    follow = jax.vmap(Moments.update, in_axes=(0, None, 0, None))
    returns = follow(state.returns, episodes.returns, played, _MEMORY * total / len(played))
    # Each update adds 1 to the floor's count of rows.
    shares = played.sum(axis=0) / total * (state.floor.rows < _MEMORY)
    return state._replace(returns=returns, floor=state.floor.update(episodes.returns, shares))
