"""SMERL's constraint with no units: skill k learns from (1 - w_k) A_task + w_k A_skill.

Both advantages are standardised, so a faint skill reward is as steep as a strong one. The weight
w_k falls while the skill's return is too low, and otherwise rises until the skill is told apart.
"""

import dataclasses

import jax
import jax.numpy as jnp

from mava_ext.learners.algorithms.ppo import PPOConfig
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.setup import Setup
from mava_ext.skills.base import SkillSteps
from mava_ext.skills.pressure import Pressure
from mava_ext.skills.repertoire import RepertoireState
from mava_ext.skills.rollouts import Objective, RolloutRepertoire, step_weights
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.skills.wrapper import blurred
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch

_WEIGHTS = (0.05, 0.5)


class TwoAdvantages(RolloutRepertoire):
    """Skills that earn a skill reward, as far as the task allows."""

    def __init__(
        self, layout: Layout, pressure: Pressure, ppo: PPOConfig, smerl: SMERLConfig, setup: Setup
    ) -> None:
        super().__init__(layout, pressure.count, ppo, smerl, setup, streams=2)
        self.pressure, self.model = pressure, pressure.model
        self.needs = dataclasses.replace(self.needs, episode_halves=self.model.holds_out)

    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        """Weights start at their top, since skills separate most easily before they settle."""
        return jnp.full(self.count, _WEIGHTS[1], jnp.float32), *self.pressure.init(key)

    def objective(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Objective, Metrics]:
        blur_key, pay_key, fit_key = jax.random.split(key, 3)
        batch = blurred(blur_key, batch, self.pressure.blur)
        steps = SkillSteps.of(batch)
        rewards, mean, clear = self.pressure.pay(state, pay_key, batch, steps.valid, steps.valid)
        state, metrics = self.pressure.update(state, steps, fit_key)

        push = self.yardstick(state).push(state.returns.mean[:-1], clear)
        weights = step_weights(state.weights, push, _WEIGHTS)
        own = (steps.skill * weights).sum(axis=-1)
        rewards = jnp.where(steps.valid, rewards[:, 0], batch.rewards)
        # The skill's stream goes on through a termination, or a skill would put off its goal.
        batch = batch._replace(
            rewards=jnp.stack([batch.rewards, rewards], -1),
            discounts=jnp.stack([batch.discounts, jnp.ones_like(batch.discounts)], -1),
        )
        objective = Objective(batch, jnp.stack([1 - own, own], axis=-1))
        metrics |= {"skill_reward": mean, "skill_weight": weights.mean()}
        return state._replace(weights=weights), objective, metrics
