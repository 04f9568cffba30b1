"""Soft actor-critic, for continuous actions, discrete ones, or both at once.

The continuous part of an expectation is one sample; the discrete part is exact.
"""

import dataclasses
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
import pydantic

from mava_ext._settings import Count, Fraction, NonNegative, Number, Positive, Settings, Whole
from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Decision, Key, Learner, Memory, Metrics, Params
from mava_ext.learners.losses import check_shape, masked_mean, mean_loss, td_target
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.recurrence import Recurrence
from mava_ext.learners.setup import Setup
from mava_ext.learners.value_bins import RewardRange, expected_value, project
from mava_ext.networks.distributions import Choices, chosen, normal_log_density, uniform_entropy
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch

# A temperature that is learned in log space could never rise again from 0.
_MIN_TEMPERATURE = 1e-3


class SACConfig(Settings):
    """Soft actor-critic, alone or under a skill learner."""

    learning_rate: Positive = 2e-3
    """The step size for the critics, and by default for the policy."""
    policy_learning_rate: Positive | Literal["same"] = "same"
    """Another step size for the policy."""
    tau: Fraction = 0.02
    """How far the target critics move toward the critics at each target update."""
    target_update_every: Count = 1
    """Updates between target updates."""
    reward_scale: Positive = 1.0
    """Multiplies every reward."""
    temperature: NonNegative | Literal["learned"] = "learned"
    """The weight of entropy: fixed, or learned so as to meet the target entropy."""
    initial_temperature: Positive = 0.2
    """Where a learned temperature starts."""
    temperature_learning_rate: Positive = 3e-3
    """Adam's step size for the log of a learned temperature."""
    target_entropy: Number | Literal["auto"] = "auto"
    """For the continuous part of the action, scaled to [-1, 1]. `auto` is its size times
    `continuous_entropy`."""
    continuous_entropy: Number = -1.0
    """The `auto` target entropy of each continuous dimension."""
    discrete_entropy: Fraction = 0.2
    """The target entropy of the discrete part, as a share of log(legal actions)."""
    min_entropy: Fraction = 0.0
    """Under a fixed temperature, the least entropy of the discrete part, in the same units. Its
    temperature rises above the fixed one for as long as that is needed."""
    action_prior: Literal["uniform", "normal"] = "uniform"
    """`normal` pulls continuous actions toward 0."""
    squash: bool = True
    """Whether a tanh bounds continuous actions. Without it, the environment gets them clipped."""
    value_bins: Annotated[Whole, pydantic.Field(le=1_000)] = 0
    """From 2, critics of continuous actions predict a distribution of returns over this many bins,
    in place of their mean. It needs a discount below 1."""


class SACState(NamedTuple):
    actor: Trainable
    critic: Trainable  # with memory, the GRU too: the critics train it, and the policy reads it
    target: Params
    log_temperature: Trainable  # [2]: continuous, discrete
    reward_range: RewardRange | None = None  # with `value_bins`


class SAC(Learner[SACState]):
    """Soft actor-critic, with twin critics and a fixed or learned temperature."""

    settings = SACConfig

    def __init__(self, layout: Layout, config: SACConfig, setup: Setup) -> None:
        self.layout, self.config, self.discount = layout, config, setup.discount
        networks = setup.networks
        self.recurrence = Recurrence(layout, networks, networks.config.burn_in, setup.n_step)
        self.memory_size = self.recurrence.size
        self.needs = dataclasses.replace(self.needs, sequences=self.recurrence.sequences)
        self.actor = networks.policy(self.recurrence.layout)
        binned = config.value_bins > 1 and layout.options.size == 1
        if binned and setup.discount >= 1:
            raise UsageError("sac.value_bins needs a discount below 1. Lower it, or set no bins.")
        self._bin_count, self._n_step = config.value_bins if binned else 0, setup.n_step
        outputs = (config.value_bins,) if binned else layout.heads
        self.critic = networks.critic(dataclasses.replace(self.recurrence.layout, heads=outputs), 2)
        rate, policy_rate = config.learning_rate, config.policy_learning_rate
        self.actor_optimiser = setup.optimiser(rate if policy_rate == "same" else policy_rate)
        self.critic_optimiser = setup.optimiser(rate)
        self.temperature_optimiser = optax.adam(config.temperature_learning_rate)
        fixed, discrete = config.temperature != "learned", layout.options.size > 1
        # As in DQN. A learned temperature needs no such shift: it falls if entropy is too high.
        self._from_uniform = fixed and not setup.paper_form
        self._has_floor = fixed and discrete and config.min_entropy > 0

    def init(self, key: Key) -> SACState:
        actor_key, critic_key, memory_key = jax.random.split(key, 3)
        critic = self.critic.init(critic_key) | self.recurrence.init(memory_key)
        log_temperature = jnp.log(jnp.full(2, self.config.initial_temperature, jnp.float32))
        return SACState(
            actor=Trainable.create(self.actor.init(actor_key), self.actor_optimiser),
            critic=Trainable.create(critic, self.critic_optimiser),
            target=critic,
            log_temperature=Trainable.create(log_temperature, self.temperature_optimiser),
            reward_range=RewardRange.create() if self._bin_count else None,
        )

    def policy(self, state: SACState) -> Params:
        return state.actor.params | self.recurrence.params_in(state.critic.params)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        observation, memory = self.recurrence.step(policy, observation, memory)
        gaussian, choices = self.actor(policy, observation)
        if greedy:
            return Decision(Action(gaussian.mode(self.config.squash), choices.mode()), memory)
        continuous_key, discrete_key = jax.random.split(key)
        continuous, _ = gaussian.sample(continuous_key, self.config.squash)
        return Decision(Action(continuous, choices.sample(discrete_key)), memory)

    def update(self, state: SACState, key: Key, batch: Batch) -> tuple[SACState, Metrics]:
        critic_key, actor_key = jax.random.split(key)
        critic, critic_metrics = state.critic.descend(
            lambda params: self.critic_loss(params, state, critic_key, batch), self.critic_optimiser
        )
        unrolled = self.recurrence.unroll(state.critic.params, batch)
        actor, (entropy, actor_metrics) = state.actor.descend(
            lambda params: self.actor_loss(params, state, actor_key, unrolled), self.actor_optimiser
        )
        log_temperature = state.log_temperature
        if self.config.temperature == "learned" or self._has_floor:
            log_temperature, _ = log_temperature.descend(
                lambda params: (self.temperature_loss(params, entropy, unrolled), ()),
                self.temperature_optimiser,
            )
        config = self.config
        if self._has_floor:
            log_floor = jnp.log(max(float(config.temperature), _MIN_TEMPERATURE))
            bounded = jnp.maximum(log_temperature.params, log_floor)
            log_temperature = log_temperature._replace(params=bounded)
        target = update_target(state.target, critic, config.tau, config.target_update_every)
        reward_range = state.reward_range
        if reward_range is not None:
            if self._from_uniform:
                entropy -= uniform_entropy(self.layout, unrolled.observations.mask)
            rewards = config.reward_scale * unrolled.rewards + entropy @ self.temperature(state)
            reward_range = reward_range.update(rewards, unrolled.valid, state.critic.steps)
        state = SACState(actor, critic, target, log_temperature, reward_range)
        return state, critic_metrics | actor_metrics

    def temperature(self, state: SACState) -> Array:
        """[2]: the weights of the continuous and the discrete entropy."""
        if self.config.temperature == "learned":
            return jnp.exp(state.log_temperature.params)
        fixed = jnp.full(2, self.config.temperature, jnp.float32)
        raised = jnp.exp(state.log_temperature.params[1])
        return fixed.at[1].set(raised) if self._has_floor else fixed

    def critic_loss(
        self, params: Params, state: SACState, key: Key, batch: Batch
    ) -> tuple[Array, Metrics]:
        """Both critics' errors from the soft Bellman target: squared, or a cross-entropy."""
        by_target = self.recurrence.unroll(state.target, batch)
        batch = self.recurrence.unroll(params, batch)
        action, choices, entropy = self._sample(state.actor.params, key, batch.next_observations)
        if self._from_uniform:
            entropy -= uniform_entropy(self.layout, batch.next_observations.mask)
        bonus = (entropy * self.temperature(state)).sum(-1)
        later = self.critic(state.target, by_target.next_observations, batch.next_context, action)
        now = self.critic(params, batch.observations, batch.context, batch.actions.continuous)
        scale, reward_range = self.config.reward_scale, state.reward_range
        if reward_range is None:
            v_next = self._lower_value(later, choices) + bonus
            target = td_target(batch, self.discount, v_next, scale)
            q = chosen(now, batch.actions.discrete)
            check_shape((2, *target.shape), q=q)
            errors = 0.5 * (q - target) ** 2
        else:
            rewards, bins = td_target(batch, self.discount, bonus, scale), self._bins(reward_range)
            now, later = now[:, :, 0], later[:, :, 0]
            q, q_next = expected_value(now, bins), expected_value(later, bins)
            lower = jnp.where((q_next[0] < q_next[1])[:, None], later[0], later[1])
            returns = rewards[:, None] + self.discount * batch.discounts[:, None] * bins
            labels = jax.lax.stop_gradient(project(returns, jax.nn.softmax(lower), bins))
            errors = optax.softmax_cross_entropy(now, labels)
        loss = mean_loss(errors.sum(axis=0), batch)
        return loss, {"critic_loss": loss, "q": masked_mean(q[0], batch.valid)}

    def actor_loss(
        self, params: Params, state: SACState, key: Key, batch: Batch
    ) -> tuple[Array, tuple[Array, Metrics]]:
        """Minus the policy's soft value. Its entropies [B, 2] come back beside the metrics."""
        temperature = self.temperature(state)
        action, choices, entropy = self._sample(params, key, batch.observations)
        values = self.critic(state.critic.params, batch.observations, batch.context, action)
        if state.reward_range is not None:
            values = expected_value(values, self._bins(state.reward_range))[..., None]
        objective = self._lower_value(values, choices) + (entropy * temperature).sum(axis=-1)
        if self.config.action_prior == "normal":
            objective += normal_log_density(action)
        loss = -mean_loss(objective, batch)
        metrics = {
            "actor_loss": loss,
            "entropy": masked_mean(entropy.sum(axis=-1), batch.valid),
            "temperature": temperature[0 if self.layout.continuous else 1],
        }
        return loss, (entropy, metrics)

    def temperature_loss(self, log_temperature: Array, entropy: Array, batch: Batch) -> Array:
        """Lowers each temperature while its entropy is above the target, and raises it below."""
        check_shape((*batch.valid.shape, 2), entropy=entropy)
        target = self.config.target_entropy
        auto = self.config.continuous_entropy * self.layout.continuous
        continuous = auto if target == "auto" else target
        continuous = continuous if self.layout.continuous else 0.0
        max_entropy = Choices.uniform(batch.observations.mask).log_normaliser()
        share = self.config.min_entropy if self._has_floor else self.config.discrete_entropy
        excess = entropy[:, 0] - continuous, entropy[:, 1] - share * max_entropy
        if self._has_floor:
            return mean_loss(log_temperature[1] * excess[1], batch)
        return mean_loss(log_temperature[0] * excess[0] + log_temperature[1] * excess[1], batch)

    def _sample(
        self, actor: Params, key: Key, observation: Observation
    ) -> tuple[Array, Choices, Array]:
        """A continuous action [B, C], the discrete policy, and the two parts' entropies [B, 2]."""
        gaussian, choices = self.actor(actor, observation)
        action, log_density = gaussian.sample(key, self.config.squash)
        return action, choices, jnp.stack([-log_density, choices.entropy()], axis=-1)

    def _bins(self, reward_range: RewardRange) -> Array:
        return reward_range.bins(self._bin_count, horizon=1 / (1 - self.discount**self._n_step))

    def _lower_value(self, values: Array, choices: Choices) -> Array:
        """[B]: the policy's expected value by the lower critic, from `values` [2, B, H, M]."""
        if len(self.layout.heads) == 1:
            return choices.expectation(jnp.minimum(values[0], values[1]))
        # Critics that agree on a value may split it differently between heads, so the lower of
        # each term would stay too low for ever.
        return choices.expectation(values).min(axis=0)
