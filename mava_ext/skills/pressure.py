"""The skill reward of separate skills, in standard units.

A discriminator's reward is only noise while skills are alike. So until it is clear, DOMiNO's reward
is added to it.
"""

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.losses import masked_mean
from mava_ext.learners.setup import Setup
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
from mava_ext.skills.domino import DOMiNO, DOMiNOConfig
from mava_ext.skills.repertoire import RepertoireState
from mava_ext.skills.wrapper import fit
from mava_ext.specs.batches import Batch

_CLEAR = 0.5
"""A skill reward is clear once its mean is this share of log K."""


class Pressure:
    """It keeps its state in the `model` and `means` of a repertoire's."""

    def __init__(
        self, model: SkillReward, features: int, skills: SkillsConfig, setup: Setup
    ) -> None:
        self.model, self.count, self.blur = model, skills.count, skills.blur
        is_domino = isinstance(model, DOMiNO)
        self._means = None if is_domino else DOMiNO(features, skills, DOMiNOConfig(), setup)

    def init(self, key: Key) -> tuple[PyTree, PyTree]:
        return self.model.init(key), self._means and self._means.init(key)

    def pay(
        self, state: RepertoireState, key: Key, batch: Batch, own: Array
    ) -> tuple[Array, Array]:
        """Each step's reward [B, n], and the mean of the model's own.

        The rows in `own` [B] were played by their skill. They set its zero, and the common unit.
        """

        skill = batch.skill
        assert skill is not None
        played = skill * own[:, None]

        def in_standard_units(rewards: Array) -> Array:
            means = rewards[:, 0] @ played / jnp.maximum(played.sum(axis=0), 1)
            centred = rewards - (skill @ means)[:, None]
            return centred * jax.lax.rsqrt(masked_mean(centred[:, 0] ** 2, own) + 1e-16)

        rewards = self.model.pay(state.model, key, batch)
        mean, rewards = masked_mean(rewards[:, 0], own), in_standard_units(rewards)
        if self._means:
            share = jnp.clip(1 - mean / (_CLEAR * jnp.log(self.count)), 0, 1)
            rewards += share * in_standard_units(self._means.pay(state.means, key, batch))
        return rewards, mean

    def update(
        self, state: RepertoireState, steps: SkillSteps, key: Key | None = None
    ) -> tuple[RepertoireState, Metrics]:
        """With a `key`, the steps are a rollout."""
        model, metrics = fit(self.model.update, state.model, steps, key)
        means = self._means and self._means.update(state.means, steps)[0]
        return state._replace(model=model, means=means), metrics
