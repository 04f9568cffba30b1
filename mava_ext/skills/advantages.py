"""SMERL's constraint with no units: skill k learns from (1 - w_k) A_task + w_k A_skill.

Both advantages are standardised, so a faint skill reward is as steep as a strong one. The weight
w_k rises while the skill's return is above the threshold, and falls while it is below.
"""

import dataclasses

import jax
import jax.numpy as jnp

from mava_ext.learners.algorithms.ppo import PPOConfig
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.losses import masked_mean, standardised
from mava_ext.learners.setup import Setup
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
from mava_ext.skills.domino import DOMiNO, DOMiNOConfig
from mava_ext.skills.repertoire import Objective, Repertoire, RepertoireState, step_weights
from mava_ext.skills.smerl import SMERLConfig
from mava_ext.skills.wrapper import blurred, fit
from mava_ext.specs.arrays import Layout
from mava_ext.specs.batches import Batch

_WEIGHTS = (0.05, 0.5)
_CLEAR = 0.5
"""A skill reward is clear once its mean is this share of log K."""


class TwoAdvantages(Repertoire):
    """Skills that earn a skill reward, as far as the task allows.

    A discriminator's reward is only noise while skills are alike. So until it is clear, DOMiNO's
    reward is added to it.
    """

    def __init__(
        self,
        layout: Layout,
        model: SkillReward,
        features: int,
        skills: SkillsConfig,
        ppo: PPOConfig,
        smerl: SMERLConfig,
        setup: Setup,
    ) -> None:
        super().__init__(layout, skills.count, ppo, smerl, setup, streams=2)
        self.model, self._blur = model, skills.blur
        is_domino = isinstance(model, DOMiNO)
        self._means = None if is_domino else DOMiNO(features, skills, DOMiNOConfig(), setup)
        self.needs = dataclasses.replace(self.needs, episode_halves=model.holds_out)

    def start(self, key: Key) -> tuple[Array, PyTree, PyTree]:
        """Weights start at their top, since skills separate most easily before they settle."""
        means = self._means and self._means.init(key)
        return jnp.full(self.count, _WEIGHTS[1], jnp.float32), self.model.init(key), means

    def objective(
        self, state: RepertoireState, key: Key, batch: Batch
    ) -> tuple[RepertoireState, Objective, Metrics]:
        blur_key, pay_key, fit_key = jax.random.split(key, 3)
        batch = blurred(blur_key, batch, self._blur)
        steps, model, means = SkillSteps.of(batch), state.model, state.means
        rewards = self.model.pay(model, pay_key, batch)[:, 0]
        model, metrics = fit(self.model.update, model, steps, fit_key)
        metrics["skill_reward"] = masked_mean(rewards, steps.valid)
        rewards = standardised(rewards, steps.valid)
        if self._means:
            share = jnp.clip(1 - metrics["skill_reward"] / (_CLEAR * jnp.log(self.count)), 0, 1)
            push = self._means.pay(means, pay_key, batch)[:, 0]
            rewards += share * standardised(push, steps.valid)
            means, _ = self._means.update(means, steps)

        slack = self.yardstick(state).slack(state.returns.mean[:-1])
        weights = step_weights(state.weights, slack, _WEIGHTS)
        own = (steps.skill * weights).sum(axis=-1)
        # The skill's stream goes on through a termination, or a skill would put off its goal.
        batch = batch._replace(
            rewards=jnp.stack([batch.rewards, jnp.where(steps.valid, rewards, batch.rewards)], -1),
            discounts=jnp.stack([batch.discounts, jnp.ones_like(batch.discounts)], -1),
        )
        state = state._replace(weights=weights, model=model, means=means)
        objective = Objective(batch, jnp.stack([1 - own, own], axis=-1))
        return state, objective, metrics | {"skill_weight": weights.mean()}
