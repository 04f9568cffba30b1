"""Critic regularised regression: offline cloning of the actions that a critic finds good."""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from mava_ext._settings import Count, Fraction, Positive, Settings
from mava_ext.learners.base import Array, Decision, Key, Learner, Memory, Metrics, Needs, Params
from mava_ext.learners.losses import check_shape, masked_mean, mean_loss, td_target
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.setup import Setup
from mava_ext.networks.distributions import Choices, chosen, normal_noise
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch

# Scaling an action to [-1, 1] in float32 can leave a bound this far inside.
_ON_BOUND = 1.0 - 1e-6


class CRRConfig(Settings):
    """Critic regularised regression."""

    learning_rate: Positive = 1e-3
    """The step size for the policy and the critic."""
    target_update_every: Count = 1
    """Updates between target updates."""
    tau: Fraction = 0.02
    """How far the target networks move at each target update; 1 is a copy."""
    reward_scale: Positive = 1.0
    """Multiplies every reward."""
    weight: Literal["exp", "binary", "clone"] = "exp"
    """How an action's advantage A weights it: exp(A / beta), [A > 0], or 1 whatever A is."""
    beta: Positive = 0.5
    """The advantage that multiplies an `exp` weight by e."""
    max_weight: Positive = 20.0
    """The bound on an `exp` weight."""
    advantage: Literal["mean", "max"] = "mean"
    """Whether an action is compared with the policy's mean value, or with its best."""
    advantage_samples: Annotated[Count, pydantic.Field(le=10_000)] = 4
    """Continuous actions drawn from the policy for that comparison."""
    scale_free: bool = True
    """Whether advantages are divided by their root mean square in the batch, which frees `beta`
    from the units of the reward."""
    min_std: Positive = 0.05
    """The least standard deviation of a continuous action, scaled to [-1, 1]."""


class ClippedGaussian(NamedTuple):
    """A Gaussian whose tails are moved onto -1 and 1.

    Recorded actions often lie on a bound, where a squashed Gaussian has no density.
    """

    mean: Array  # [B, C]
    std: Array

    def sample(self, key: Key, count: int) -> Array:
        """[count, B, C]"""
        noise = normal_noise(key, (count, *self.mean.shape))
        return jnp.clip(self.mean + self.std * noise, -1.0, 1.0)

    def greedy(self) -> Array:
        return jnp.clip(self.mean, -1.0, 1.0)

    def log_likelihood(self, action: Array) -> Array:
        """[B]: a density inside the bounds, and the mass of the tail on them."""
        z = (action - self.mean) / self.std
        inside = -0.5 * z**2 - jnp.log(self.std) - 0.5 * math.log(2.0 * math.pi)
        tail = jax.scipy.special.log_ndtr(-jnp.sign(action) * z)
        return jnp.where(jnp.abs(action) < _ON_BOUND, inside, tail).sum(axis=-1)


class CRRState(NamedTuple):
    actor: Trainable
    critic: Trainable
    target_actor: Params
    target_critic: Params


class CRR(Learner[CRRState]):
    """Critic regularised regression, which learns from a dataset alone."""

    settings = CRRConfig
    defaults: ClassVar = {"n_step": 1, "train_every": 50}
    needs = Needs(data="dataset")

    def __init__(self, layout: Layout, config: CRRConfig, setup: Setup) -> None:
        self.layout, self.config, self.discount = layout, config, setup.discount
        self.actor, self.critic = setup.networks.policy(layout), setup.networks.critic(layout)
        self.optimiser = setup.optimiser(config.learning_rate)

    def init(self, key: Key) -> CRRState:
        actor_key, critic_key = jax.random.split(key)
        targets = self.actor.init(actor_key), self.critic.init(critic_key)
        actor, critic = (Trainable.create(params, self.optimiser) for params in targets)
        return CRRState(actor, critic, *targets)

    def policy(self, state: CRRState) -> Params:
        return state.actor.params

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        gaussian, choices = self.distributions(policy, observation)
        if greedy:
            return Decision(Action(gaussian.greedy(), choices.mode()))
        continuous_key, discrete_key = jax.random.split(key)
        return Decision(Action(gaussian.sample(continuous_key, 1)[0], choices.sample(discrete_key)))

    def update(self, state: CRRState, key: Key, batch: Batch) -> tuple[CRRState, Metrics]:
        critic_key, advantage_key = jax.random.split(key)
        critic, critic_metrics = state.critic.descend(
            lambda params: self.critic_loss(params, state, critic_key, batch), self.optimiser
        )
        weights = self.weights(self.advantages(state, advantage_key, batch), batch.valid)
        actor, actor_metrics = state.actor.descend(
            lambda params: self.actor_loss(params, weights, batch), self.optimiser
        )
        target_rate = self.config.tau, self.config.target_update_every
        target_actor = update_target(state.target_actor, actor, *target_rate)
        target_critic = update_target(state.target_critic, critic, *target_rate)
        return CRRState(actor, critic, target_actor, target_critic), critic_metrics | actor_metrics

    def distributions(
        self, params: Params, observation: Observation
    ) -> tuple[ClippedGaussian, Choices]:
        (mean, raw_std), choices = self.actor(params, observation)
        return ClippedGaussian(mean, self.config.min_std + jax.nn.softplus(raw_std)), choices

    def critic_loss(
        self, params: Params, state: CRRState, key: Key, batch: Batch
    ) -> tuple[Array, Metrics]:
        """The squared error from the target policy's Bellman target."""
        valid, after = batch.valid, batch.next_observations
        gaussian, choices = self.distributions(state.target_actor, after)
        next_values = self.critic(
            state.target_critic, after, batch.next_context, gaussian.sample(key, 1)[0]
        )
        v_next = choices.expectation(next_values[0])
        target = td_target(batch, self.discount, v_next, self.config.reward_scale)

        values = self.critic(params, batch.observations, batch.context, batch.actions.continuous)
        q = chosen(values[0], batch.actions.discrete)
        check_shape(target.shape, q=q)
        loss = mean_loss(0.5 * (q - target) ** 2, batch)
        return loss, {"critic_loss": loss, "q": masked_mean(q, valid)}

    def advantages(self, state: CRRState, key: Key, batch: Batch) -> Array:
        """[B]: each recorded action against the policy's. The discrete part is exact."""
        critic = state.critic.params

        def values(continuous: Array) -> Array:
            return self.critic(critic, batch.observations, batch.context, continuous)[0]

        gaussian, choices = self.distributions(state.actor.params, batch.observations)
        recorded = values(batch.actions.continuous)
        if self.layout.continuous:
            sampled = values(gaussian.sample(key, self.config.advantage_samples))
        else:
            sampled = recorded[None]
        if self.config.advantage == "mean":
            baseline = choices.expectation(sampled).mean(axis=0)
        else:
            baseline = chosen(sampled, Choices(sampled, choices.mask).mode()).max(axis=0)
        return chosen(recorded, batch.actions.discrete) - baseline

    def weights(self, advantages: Array, valid: Array) -> Array:
        """[B]: how much each recorded action is worth copying."""
        config = self.config
        if config.weight == "clone":
            return jnp.ones_like(advantages)
        if config.weight == "binary":
            # Nothing beats an exact maximum, so matching it has to count.
            good = advantages >= 0 if config.advantage == "max" else advantages > 0
            return good.astype(jnp.float32)
        if config.scale_free:
            advantages = advantages / jnp.sqrt(masked_mean(advantages**2, valid) + 1e-20)
        return jnp.exp(jnp.minimum(advantages / config.beta, math.log(config.max_weight)))

    def actor_loss(self, params: Params, weights: Array, batch: Batch) -> tuple[Array, Metrics]:
        """Minus the weighted log-likelihood of the recorded actions."""
        valid, (continuous, discrete) = batch.valid, batch.actions
        gaussian, choices = self.distributions(params, batch.observations)
        log_likelihood = gaussian.log_likelihood(continuous) + chosen(choices.log_probs, discrete)
        check_shape(valid.shape, weights=weights, log_likelihood=log_likelihood)
        loss = -mean_loss(jax.lax.stop_gradient(weights) * log_likelihood, batch)
        return loss, {"actor_loss": loss, "weight": masked_mean(weights, valid)}
