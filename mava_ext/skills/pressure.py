"""The skill reward of separate skills, in standard units.

A discriminator's reward is only noise while skills are alike. So until it is clear, DOMiNO's reward
is added to it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Metrics, PyTree
from mava_ext.learners.losses import masked_mean
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
from mava_ext.skills.domino import DOMiNO, DOMiNOConfig
from mava_ext.skills.repertoire import RepertoireState
from mava_ext.skills.wrapper import fit
from mava_ext.specs.batches import Batch

# A skill is clearly told apart once the model gives it this probability, which two alike skills
# cannot both get. DOMiNO's reward is a distance, and must reach this many deviations.
_CLEAR_PROBABILITY, _CLEAR_DISTANCE = 0.7, 2.0


class Paid(NamedTuple):
    rewards: Array  # [B, n], in standard units
    mean: Array  # of the skill model's own reward
    clear: Array  # bool [K]: whether the model tells each skill apart


class Pressure:
    """Pays skills for being different. Its state is the `model` and `means` of a repertoire's."""

    def __init__(
        self, model: SkillReward, features: int, skills: SkillsConfig, setup: Setup
    ) -> None:
        if model.space != SkillSpace(skills.count):
            raise UsageError(
                f"skills.separate needs {skills.count} discrete skills, and this skill reward has "
                "others. Set skills.separate=false."
            )
        self.model, self.count, self.blur = model, skills.count, skills.blur
        is_domino = isinstance(model, DOMiNO)
        self._domino = None if is_domino else DOMiNO(features, skills, DOMiNOConfig(), setup)
        self._clear = _CLEAR_DISTANCE if is_domino else math.log(_CLEAR_PROBABILITY * self.count)

    def init(self, key: Key) -> tuple[PyTree, PyTree]:
        return self.model.init(key), self._domino and self._domino.init(key)

    def pay(
        self, state: RepertoireState, key: Key, batch: Batch, own: Array, newest: Array
    ) -> Paid:
        """The rows in `own` [B] were played by their skill. They set its zero, and the unit. Those
        that are also among the `newest` say how well it is told apart."""
        skill = batch.skill
        assert skill is not None

        def by_skill(rewards: Array, rows: Array) -> Array:
            played = skill * rows[:, None]
            return rewards[:, 0] @ played / jnp.maximum(played.sum(axis=0), 1)

        def in_standard_units(rewards: Array) -> Array:
            centred = rewards - (skill @ by_skill(rewards, own))[:, None]
            return centred * jax.lax.rsqrt(masked_mean(centred[:, 0] ** 2, own) + 1e-16)

        raw = self.model.pay(state.model, key, batch)
        mean, rewards = masked_mean(raw[:, 0], own & newest), in_standard_units(raw)
        if self._domino:
            share = jnp.clip(1 - mean / self._clear, 0, 1)
            rewards += share * in_standard_units(self._domino.pay(state.means, key, batch))
        return Paid(rewards, mean, by_skill(raw, own & newest) > self._clear)

    def update(
        self, state: RepertoireState, steps: SkillSteps, key: Key | None = None
    ) -> tuple[RepertoireState, Metrics]:
        """With a `key`, the steps are a rollout."""
        model, metrics = fit(self.model.update, state.model, steps, key)
        means = self._domino and self._domino.update(state.means, steps)[0]
        return state._replace(model=model, means=means), metrics
