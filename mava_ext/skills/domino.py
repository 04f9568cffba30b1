"""DOMiNO: a skill earns reward for pushing its mean features away from its nearest neighbour's.

With psi_z the mean features of skill z, and j the skill whose mean is nearest, the reward is

    (f(s') - psi_j) . (psi_z - psi_j) / |psi_z - psi_j|

Unlike a discriminator's reward, its gradient does not vanish while skills are alike.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from mava_ext._settings import Count, Settings
from mava_ext.learners.base import Array, Key, Metrics
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.learners.trees import mask_out
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps


class DOMiNOConfig(Settings):
    """DOMiNO's reward. Its target, margin and multipliers are set under `smerl`."""

    memory: Count = 10_000
    """How many sampled steps each skill's mean features remember."""
    normalize: bool = True
    """Whether each feature is measured in its own standard deviations, or in its own units."""


class DOMiNOState(NamedTuple):
    by_skill: Moments  # leaves [K, ...]
    features: Moments


class DOMiNO(SkillReward[DOMiNOState]):
    """Pays a skill for moving its mean features away from those of its nearest neighbour."""

    settings = DOMiNOConfig
    # Its reward is steep from the start, so its multipliers start low.
    defaults: ClassVar = {"smerl.initial_scale": 0.2, "smerl.min_scale": 0.02}
    needs_task = True

    def __init__(
        self, features: int, skills: SkillsConfig, config: DOMiNOConfig, setup: Setup
    ) -> None:
        self.space, self.config, self._features = SkillSpace(skills.count), config, features

    def init(self, key: Key) -> DOMiNOState:
        moments = Moments.create(self._features)
        return DOMiNOState(moments.repeated(self.space.size), moments)

    def reward(self, state: DOMiNOState, key: Key, features: Array, skill: Array) -> Array:
        means = self._scaled(state, state.by_skill.mean)
        gaps = _squared_distances(means, means)
        nearest = means[jnp.where(jnp.eye(len(means), dtype=bool), jnp.inf, gaps).argmin(axis=1)]
        direction = means - nearest
        direction /= jnp.maximum(jnp.linalg.norm(direction, axis=-1, keepdims=True), 1e-12)
        offsets = self._scaled(state, features[:, 1:]) - (skill @ nearest)[:, None]
        return (offsets * (skill @ direction)[:, None]).sum(axis=-1)

    def update(self, state: DOMiNOState, steps: SkillSteps) -> tuple[DOMiNOState, Metrics]:
        check_shape((len(steps.after), self.space.size), skill=steps.skill)
        means, scaled = (self._scaled(state, x) for x in (state.by_skill.mean, steps.after))
        hits = _squared_distances(scaled, means).argmin(axis=1) == steps.skill.argmax(axis=1)

        features = state.features.update(steps.after, steps.valid)
        played = steps.skill.T * steps.valid
        # One product gives each skill's mean in this batch, which then counts as all of its rows.
        counts = played.sum(axis=1, keepdims=True)
        offsets = mask_out(steps.after - features.mean, steps.valid)
        batch_means = features.mean + played @ offsets / jnp.maximum(counts, 1)
        follow = jax.vmap(Moments.update, in_axes=(0, 0, 0, None))
        by_skill = follow(state.by_skill, batch_means[:, None], counts, self.config.memory)
        state = DOMiNOState(by_skill, features)
        return state, {"skill_accuracy": masked_mean(hits, steps.valid)}

    def _scaled(self, state: DOMiNOState, features: Array) -> Array:
        return state.features.standardise(features) if self.config.normalize else features


def _squared_distances(points: Array, others: Array) -> Array:
    return ((points[:, None] - others) ** 2).sum(axis=-1)
