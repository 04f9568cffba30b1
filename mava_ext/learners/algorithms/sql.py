"""Soft Q-learning: the policy is proportional to exp Q, at temperature 1.

The discrete part of an action is exact. The continuous part comes from a network that turns noise
into samples, trained by amortised Stein variational gradient descent (SVGD).
"""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic

from mava_ext._settings import Count, Fraction, Positive, Settings, Whole
from mava_ext.learners.base import Array, Decision, Key, Learner, Memory, Metrics, Needs, Params
from mava_ext.learners.losses import check_shape, masked_mean, mean_loss, td_target
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.setup import Setup
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.distributions import (
    Choices,
    chosen,
    normal_noise,
    tanh_log_jacobian,
    uniform_entropy,
)
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch

_LEAST_BANDWIDTH = 1e-3


class SQLConfig(Settings):
    """Soft Q-learning, alone or under AQuaDem or a skill learner."""

    learning_rate: Positive = 2e-3
    """The step size for the critics, and by default for the sampler."""
    policy_learning_rate: Positive | Literal["same"] = "same"
    """Another step size for the sampler."""
    twin_critics: bool = False
    """Whether there are two critics, of which the lower counts."""
    tau: Fraction = 0.02
    """How far the target critic moves toward the critic at each target update."""
    target_update_every: Count = 1
    """Updates between target updates."""
    reward_scale: Positive = 10.0
    """Multiplies every reward. The temperature is 1, so a larger scale makes a greedier policy."""
    value_samples: Annotated[Count, pydantic.Field(le=10_000)] = 16
    """Uniform actions behind each estimate of a state's soft value."""
    particles: Annotated[Count, pydantic.Field(ge=4, le=10_000)] = 16
    """Samples for each state in the Stein gradient, half fixed and half moved. The greedy action
    is the best of as many."""
    proposals: Annotated[Whole, pydantic.Field(le=10_000)] = 32
    """Uniform actions that compete with the sampler's while exploring, each chosen in proportion
    to exp Q. This leaves an exact sampler's distribution as it is, and restores peaks it lost."""


class SQLState(NamedTuple):
    critic: Trainable
    target: Params
    sampler: Trainable  # without parameters if no part of the action is continuous
    greedy_noise: Array  # [particles, C]


def stein_direction(fixed: Array, scores: Array, moved: Array) -> Array:
    """Where SVGD sends `moved` [J, B, C], given grad log p at the particles `fixed` [I, B, C]."""
    offsets = moved - fixed[:, None]  # [I, J, B, C]
    distances = (offsets**2).sum(axis=-1, keepdims=True)
    median = jnp.median(distances, axis=(0, 1))
    bandwidth = jnp.maximum(median / math.log(len(fixed)), _LEAST_BANDWIDTH)
    kernel = jnp.exp(-distances / bandwidth)
    return (kernel * (scores[:, None] + 2.0 * offsets / bandwidth)).mean(axis=0)


def sampler_network(layout: Layout, networks: Networks) -> Network[Array]:
    """(observation, noise [P, B, C]) -> particles [P, B, C], before the tanh"""

    def sampler(observation: Observation, noise: Array) -> Array:
        if not layout.continuous:
            return noise
        x = networks.encode(observation, layout)
        x = jnp.concatenate([jnp.broadcast_to(x, (len(noise), *x.shape)), noise], axis=-1)
        # Particles start spread over the whole range. From a narrow start they all climb the
        # nearest peak of Q, and SVGD never finds the others.
        return noise + networks.head(x, layout.continuous, "sampler")

    return Network(sampler, layout.blank_observation(1), layout.blank_action(1, 1).continuous)


class SQL(Learner[SQLState]):
    """Soft Q-learning, whose policy is proportional to exp Q."""

    settings = SQLConfig
    # Longer windows favour the peak that the policy is already on. Its updates are costly.
    defaults: ClassVar = {"n_step": 1, "batch_size": 64, "updates_per_step": 0.25}
    # It acts through its critic, which therefore can see only what the agent sees.
    needs = Needs(central_critic="refused")

    def __init__(self, layout: Layout, config: SQLConfig, setup: Setup) -> None:
        self.layout, self.config, self.discount = layout, config, setup.discount
        self.critic = setup.networks.critic(layout, members=1 + config.twin_critics)
        # Subtract the uniform policy's entropy, so that entropy never rewards longer episodes.
        self._from_uniform = not setup.paper_form
        self.sampler = sampler_network(layout, setup.networks)
        rate, policy_rate = config.learning_rate, config.policy_learning_rate
        self.critic_optimiser = setup.optimiser(rate)
        self.sampler_optimiser = setup.optimiser(rate if policy_rate == "same" else policy_rate)
        # With nothing continuous to sample, one empty sample is exact.
        self._particles = config.particles if layout.continuous else 1
        self._value_samples = config.value_samples if layout.continuous else 1

    def init(self, key: Key) -> SQLState:
        critic_key, sampler_key, noise_key = jax.random.split(key, 3)
        critic = self.critic.init(critic_key)
        return SQLState(
            critic=Trainable.create(critic, self.critic_optimiser),
            target=critic,
            sampler=Trainable.create(self.sampler.init(sampler_key), self.sampler_optimiser),
            greedy_noise=normal_noise(noise_key, (self._particles, self.layout.continuous)),
        )

    def policy(self, state: SQLState) -> Params:
        return state.critic.params, state.sampler.params, state.greedy_noise

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        critic, sampler, greedy_noise = policy
        rows, size = len(observation.mask), self.layout.continuous
        noise_key, proposal_key, pick_key, choice_key = jax.random.split(key, 4)
        if greedy:
            noise: Array = jnp.repeat(greedy_noise[:, None], rows, axis=1)
        else:
            noise = normal_noise(noise_key, (1, rows, size))
        actions = jnp.tanh(self.sampler(sampler, observation, noise))
        if size and self.config.proposals and not greedy:
            shape = (self.config.proposals, rows, size)
            proposals = jax.random.uniform(
                proposal_key, shape, jnp.float32, minval=-1.0, maxval=1.0
            )
            actions = jnp.concatenate([actions, proposals])

        choices = self.choices(critic, observation, actions)
        if greedy:
            discrete = choices.mode()
            pick = chosen(choices.logits, discrete).argmax(axis=0)
        else:
            discrete = choices.sample(choice_key)
            pick = jax.random.categorical(pick_key, choices.log_normaliser(), axis=0)
        return Decision(Action(actions[pick, jnp.arange(rows)], discrete[pick, jnp.arange(rows)]))

    def update(self, state: SQLState, key: Key, batch: Batch) -> tuple[SQLState, Metrics]:
        critic_key, sampler_key = jax.random.split(key)
        config, sampler = self.config, state.sampler
        critic, metrics = state.critic.descend(
            lambda params: self.critic_loss(params, state.target, critic_key, batch),
            self.critic_optimiser,
        )
        if self.layout.continuous:
            sampler, sampler_metrics = sampler.descend(
                lambda params: self.sampler_loss(params, state.critic.params, sampler_key, batch),
                self.sampler_optimiser,
            )
            metrics |= sampler_metrics
        target = update_target(state.target, critic, config.tau, config.target_update_every)
        return SQLState(critic, target, sampler, state.greedy_noise), metrics

    def choices(self, critic: Params, observation: Observation, continuous: Array) -> Choices:
        """The policy over the discrete part, given each continuous part [..., B, C]."""
        values = self.critic(critic, observation, None, continuous)
        if len(self.layout.heads) == 1 or len(values) == 1:
            return Choices(values.min(axis=0), observation.mask)
        # Critics may split one value differently between heads, so the lower is taken whole.
        soft_values = Choices(values, observation.mask).log_normaliser()
        first_is_lower = (soft_values[0] <= soft_values[1])[..., None, None]
        return Choices(jnp.where(first_is_lower, values[0], values[1]), observation.mask)

    def soft_value(self, critic: Params, key: Key, observation: Observation) -> Array:
        """The log of the integral of exp Q over all actions, by importance sampling."""
        shape = (self._value_samples, len(observation.mask), self.layout.continuous)
        candidates = jax.random.uniform(key, shape, jnp.float32, minval=-1.0, maxval=1.0)
        q = self.choices(critic, observation, candidates).log_normaliser()
        log_volume = self.layout.continuous * math.log(2.0)
        return jax.nn.logsumexp(q, axis=0) - math.log(self._value_samples) + log_volume

    def critic_loss(
        self, params: Params, target: Params, key: Key, batch: Batch
    ) -> tuple[Array, Metrics]:
        """Each critic's squared error from the soft Bellman target."""
        v_next = self.soft_value(target, key, batch.next_observations)
        if self._from_uniform:
            v_next -= uniform_entropy(self.layout, batch.next_observations.mask).sum(axis=-1)
        targets = td_target(batch, self.discount, v_next, self.config.reward_scale)
        values = self.critic(params, batch.observations, None, batch.actions.continuous)
        q = chosen(values, batch.actions.discrete)
        check_shape((len(values), *targets.shape), q=q)
        loss = mean_loss(0.5 * ((q - targets) ** 2).sum(axis=0), batch)
        return loss, {"critic_loss": loss, "q": masked_mean(q[0], batch.valid)}

    def sampler_loss(
        self, params: Params, critic: Params, key: Key, batch: Batch
    ) -> tuple[Array, Metrics]:
        """A surrogate, whose gradient moves each particle along its Stein direction."""
        observation, valid = batch.observations, batch.valid

        # Particles, kernel and Jacobian all live before the tanh. Adding the Jacobian to a
        # gradient taken after it would crowd the samples toward 0.
        def log_density(u: Array) -> Array:
            q = self.choices(critic, observation, jnp.tanh(u)).log_normaliser()
            return (q + tanh_log_jacobian(u)).sum()

        noise = normal_noise(key, (self._particles, len(valid), self.layout.continuous))
        half = self._particles // 2
        fixed = self.sampler(jax.lax.stop_gradient(params), observation, noise[:half])
        moved = self.sampler(params, observation, noise[half:])
        scores = jax.grad(log_density)(fixed)
        direction = stein_direction(fixed, scores, jax.lax.stop_gradient(moved))
        check_shape(moved.shape, direction=direction)
        loss = -mean_loss((direction * moved).sum(axis=-1).mean(axis=0), batch)
        spread = jnp.tanh(fixed).std(axis=0).mean(axis=-1)
        return loss, {"action_spread": masked_mean(spread, valid)}
