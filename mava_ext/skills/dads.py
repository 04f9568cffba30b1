"""DADS: a skill earns reward for changing the features in a way that only it would predict."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from mava_ext._settings import ONE_OR_MORE, Count, Settings, Whole
from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Metrics, Params
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.networks.distributions import normal_log_density
from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps

# Accuracy costs a pass of the model for each skill, so it is measured on part of each batch.
_JUDGED_STEPS = 32


class DADSConfig(Settings):
    """The skill dynamics model of DADS."""

    components: Annotated[Count, pydantic.Field(le=1_000)] = 4
    """Unit-variance Gaussians in the mixture."""
    prior_samples: Annotated[Count, pydantic.Field(le=10_000)] = 16
    """The other skills that a continuous skill is compared with."""
    normalize: bool = True
    """Whether changes in the features are standardised by running statistics."""
    hide: Annotated[tuple[Whole, ...], ONE_OR_MORE] = ()
    """Positions among the features that the model predicts but does not see, such as x and y."""


class DADSState(NamedTuple):
    dynamics: Trainable
    features: Moments
    deltas: Moments


class DADS(SkillReward[DADSState]):
    """Pays a skill for moves that its own dynamics model predicts better than the others do."""

    settings = DADSConfig
    fits_recent = True

    def __init__(
        self, features: int, skills: SkillsConfig, config: DADSConfig, setup: Setup
    ) -> None:
        if any(position >= features for position in config.hide):
            raise UsageError(f"dads.hide counts among the skill features: 0 to {features - 1}.")
        continuous = skills.dimensions > 0
        self.space = (
            SkillSpace(skills.dimensions, "cube") if continuous else SkillSpace(skills.count)
        )
        self.config, self._features = config, features
        self._optimiser = setup.optimiser(skills.learning_rate)
        self._visible = np.delete(np.arange(features), config.hide)
        sizes = (*skills.hidden, config.components * (1 + features))
        self.dynamics = setup.networks.mlp(len(self._visible) + self.space.size, sizes, "dynamics")

    def init(self, key: Key) -> DADSState:
        moments = Moments.create(self._features)
        dynamics = Trainable.create(self.dynamics.init(key), self._optimiser)
        return DADSState(dynamics, moments, moments)

    def reward(self, state: DADSState, key: Key, features: Array, skill: Array) -> Array:
        if self.space.kind == "discrete":
            skills = jnp.eye(self.space.size, dtype=jnp.float32)[:, None]
        else:
            drawn = self.space.sample(key, (self.config.prior_samples, len(skill)))
            skills = jnp.concatenate([skill[None], drawn])
        before, after = features[:, :-1], features[:, 1:]
        log_q = self.log_density(state.dynamics.params, state, before, after, skills[:, :, None])
        log_posterior = jax.nn.log_softmax(log_q, axis=0)  # [skills, B, n]
        if self.space.kind == "discrete":
            return jnp.log(len(skills)) + (log_posterior * skill.T[..., None]).sum(axis=0)
        return jnp.log(len(skills)) + log_posterior[0]

    def update(self, state: DADSState, steps: SkillSteps) -> tuple[DADSState, Metrics]:
        dynamics, metrics = state.dynamics.descend(
            lambda params: self.loss(params, state, steps), self._optimiser
        )
        deltas = state.deltas
        if self.config.normalize:
            deltas = deltas.update(steps.after - steps.before, steps.valid)
        features = state.features.update(steps.before, steps.valid)
        metrics["skill_accuracy"] = self._accuracy(state, steps)
        return DADSState(dynamics, features, deltas), metrics

    def _accuracy(self, state: DADSState, steps: SkillSteps) -> Array:
        """How often a step is likeliest under its own skill; if continuous, than its opposite."""
        steps = jax.tree.map(lambda x: x[:_JUDGED_STEPS], steps)
        if self.space.kind == "discrete":
            skills = jnp.eye(self.space.size, dtype=jnp.float32)[:, None]
            played = steps.skill.argmax(axis=-1)
        else:
            skills, played = jnp.stack([-steps.skill, steps.skill]), jnp.int32(1)
        log_q = self.log_density(state.dynamics.params, state, steps.before, steps.after, skills)
        return masked_mean(log_q.argmax(axis=0) == played, steps.valid)

    def loss(self, params: Params, state: DADSState, steps: SkillSteps) -> tuple[Array, Metrics]:
        """Minus the log-likelihood of each step's change."""
        check_shape(steps.before.shape, after=steps.after)
        log_q = self.log_density(params, state, steps.before, steps.after, steps.skill)
        loss = -masked_mean(log_q, steps.valid)
        return loss, {"skill_loss": loss}

    def log_density(
        self, params: Params, state: DADSState, before: Array, after: Array, skill: Array
    ) -> Array:
        """log q(delta | f(s), z). The leading axes of the features and the skill broadcast."""
        delta = after - before
        if self.config.normalize:
            delta = state.deltas.standardise(delta)
        log_weights, means = self._mixture(params, state, before, skill)
        return jax.nn.logsumexp(log_weights + normal_log_density(delta[..., None, :] - means), -1)

    def predict(self, state: DADSState, features: Array, skill: Array) -> Array:
        """The expected features one step on: the model that planning rolls forward."""
        log_weights, means = self._mixture(state.dynamics.params, state, features, skill)
        delta = (jnp.exp(log_weights)[..., None] * means).sum(axis=-2)
        return features + state.deltas.mean + jnp.sqrt(state.deltas.variance) * delta

    def _mixture(
        self, params: Params, state: DADSState, features: Array, skill: Array
    ) -> tuple[Array, Array]:
        """Log-weights [..., components] and means [..., components, F]."""
        visible = state.features.standardise(features)[..., self._visible]
        lead = jnp.broadcast_shapes(visible.shape[:-1], skill.shape[:-1])
        inputs = [jnp.broadcast_to(part, (*lead, part.shape[-1])) for part in (visible, skill)]
        out = self.dynamics(params, jnp.concatenate(inputs, axis=-1))
        logits, means = jnp.split(out, [self.config.components], axis=-1)
        return jax.nn.log_softmax(logits), means.reshape(*logits.shape, self._features)
