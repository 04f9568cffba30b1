"""DIAYN: a skill earns log q(z | f(s')) + log K, for being where a discriminator expects it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext._settings import Settings
from mava_ext.learners.base import Array, Key, Metrics, Params
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
from mava_ext.skills.crossfit import CrossFitted
from mava_ext.specs.batches import Batch

# At zero trust the reward would be 0, and skills that are still alike would never separate.
_LEAST_TRUST = 0.2


class DIAYNState(NamedTuple):
    discriminator: Trainable
    features: Moments


class DIAYN(SkillReward[DIAYNState]):
    """With `skills.held_out` the discriminator is cross-fitted, and cannot memorise episodes."""

    def __init__(self, features: int, skills: SkillsConfig, config: Settings, setup: Setup) -> None:
        self.space, self.holds_out = SkillSpace(skills.count), skills.held_out
        self._features, self._optimiser = features, setup.optimiser(skills.learning_rate)
        sizes = (*skills.hidden, skills.count)
        self.discriminator = setup.networks.mlp(features, sizes, "discriminator")
        self._pair = CrossFitted(self.discriminator, self._optimiser, _LEAST_TRUST)

    def init(self, key: Key) -> DIAYNState:
        if self.holds_out:
            discriminator = self._pair.init(key, trust=1.0)
        else:
            discriminator = Trainable.create(self.discriminator.init(key), self._optimiser)
        return DIAYNState(discriminator, Moments.create(self._features))

    def pay(self, state: DIAYNState, key: Key, batch: Batch) -> Array:
        assert batch.features is not None and batch.skill is not None
        return self.reward(state, key, batch.features, batch.skill, batch.half)

    def reward(
        self, state: DIAYNState, key: Key, features: Array, skill: Array, half: Array | None = None
    ) -> Array:
        params = state.discriminator.params
        # The first step is computed apart, so that XLA shares it with the loss's forward pass.
        first = self._log_q(params, state, features[:, 1], half)[-1]
        later = self._log_q(params, state, features[:, 2:], half)[-1]
        log_q = jnp.concatenate([first[:, None], later], axis=1)
        return (log_q * skill[:, None]).sum(axis=-1) + jnp.log(self.space.size)

    def update(self, state: DIAYNState, steps: SkillSteps) -> tuple[DIAYNState, Metrics]:
        def loss(params: Params) -> tuple[Array, Metrics]:
            return self.loss(params, state, steps)

        if self.holds_out:
            discriminator, metrics = self._pair.descend(state.discriminator, loss)
        else:
            discriminator, metrics = state.discriminator.descend(loss, self._optimiser)
        return DIAYNState(discriminator, state.features.update(steps.after, steps.valid)), metrics

    def loss(self, params: Params, state: DIAYNState, steps: SkillSteps) -> tuple[Array, Metrics]:
        """The discriminator's cross-entropy. Metrics are of the prediction behind the reward."""
        log_qs = self._log_q(params, state, steps.after, steps.half)
        check_shape(log_qs[-1].shape, skill=steps.skill)
        losses = [-masked_mean((x * steps.skill).sum(axis=-1), steps.valid) for x in log_qs]
        hits = log_qs[-1].argmax(axis=-1) == steps.skill.argmax(axis=-1)
        metrics = {"skill_loss": losses[-1], "skill_accuracy": masked_mean(hits, steps.valid)}
        return jnp.stack(losses).sum(), metrics

    def _log_q(
        self, params: Params, state: DIAYNState, features: Array, half: Array | None
    ) -> list[Array]:
        """log q from the discriminator, followed by the held-out one if there is one."""
        inputs = state.features.standardise(features)
        if not self.holds_out:
            return [jax.nn.log_softmax(self.discriminator(params, inputs))]
        assert half is not None
        return [jax.nn.log_softmax(logits) for logits in self._pair(params, inputs, half)]
