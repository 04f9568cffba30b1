"""METRA: a skill is a direction, and earns reward for moving far along it in a learned space.

No step may move more than 1 in that space, so distance there counts steps.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import optax

from mava_ext._settings import Positive, Settings
from mava_ext.learners.base import Array, Key, Metrics, Params
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps


class METRAConfig(Settings):
    """The constraint that holds METRA's steps to length 1."""

    initial_multiplier: Positive = 30.0
    """Where the Lagrange multiplier starts."""
    slack: Positive = 1e-3
    """Steps earn no credit for being shorter than the limit by more than this."""
    multiplier_learning_rate: Positive = 1e-4
    """Adam's step size for the log of the multiplier."""


class METRAState(NamedTuple):
    phi: Trainable
    log_multiplier: Trainable
    features: Moments


class METRA(SkillReward[METRAState]):
    """Pays a skill for moving along its direction in a space where a step is at most 1 long."""

    settings = METRAConfig
    defaults: ClassVar = {"sac.temperature": "learned"}

    def __init__(
        self, features: int, skills: SkillsConfig, config: METRAConfig, setup: Setup
    ) -> None:
        continuous = skills.dimensions > 0
        self.space = (
            SkillSpace(skills.dimensions, "sphere") if continuous else SkillSpace(skills.count)
        )
        self.config, self._features = config, features
        self._optimiser = setup.optimiser(skills.learning_rate)
        self._multiplier_optimiser = optax.adam(config.multiplier_learning_rate)
        self.phi = setup.networks.mlp(features, (*skills.hidden, self.space.size), "phi")

    def init(self, key: Key) -> METRAState:
        log_multiplier = jnp.log(jnp.float32(self.config.initial_multiplier))
        return METRAState(
            Trainable.create(self.phi.init(key), self._optimiser),
            Trainable.create(log_multiplier, self._multiplier_optimiser),
            Moments.create(self._features),
        )

    def reward(self, state: METRAState, key: Key, features: Array, skill: Array) -> Array:
        phi = self.phi(state.phi.params, state.features.standardise(features))
        return (jnp.diff(phi, axis=1) * self.direction(skill)[:, None]).sum(axis=-1)

    def update(self, state: METRAState, steps: SkillSteps) -> tuple[METRAState, Metrics]:
        phi, metrics = state.phi.descend(
            lambda params: self.loss(params, state, steps), self._optimiser
        )
        log_multiplier, _ = state.log_multiplier.descend(
            lambda log: (log * metrics["metra_room"], ()), self._multiplier_optimiser
        )
        features = state.features.update(steps.before, steps.valid)
        return METRAState(phi, log_multiplier, features), metrics

    def loss(self, params: Params, state: METRAState, steps: SkillSteps) -> tuple[Array, Metrics]:
        """Minus the Lagrangian: the move along the skill, plus the room under the limit."""
        phi = self.phi(params, state.features.standardise(jnp.stack([steps.before, steps.after])))
        move, multiplier = phi[1] - phi[0], jnp.exp(state.log_multiplier.params)
        check_shape(move.shape, skill=steps.skill)
        along = (move * self.direction(steps.skill)).sum(axis=-1)
        room = masked_mean(jnp.minimum(1 - (move**2).sum(axis=-1), self.config.slack), steps.valid)
        loss = -(masked_mean(along, steps.valid) + multiplier * room)
        # A continuous skill is recognised if the move pays it more than its opposite.
        discrete = self.space.kind == "discrete"
        hits = move.argmax(axis=-1) == steps.skill.argmax(axis=-1) if discrete else along > 0
        return loss, {
            "skill_loss": loss,
            "skill_accuracy": masked_mean(hits, steps.valid),
            "metra_room": room,
            "metra_multiplier": multiplier,
        }

    def direction(self, skill: Array) -> Array:
        """Discrete skills are centred, so that no move pays all of them at once."""
        if self.space.kind != "discrete":
            return skill
        return (skill * self.space.size - 1) / (self.space.size - 1)
