"""Proximal policy optimisation, for continuous actions, discrete ones, or both at once.

With `central_critic` it is MAPPO. The critic predicts returns in running standard units, so the
size of the rewards does not matter.
"""

import dataclasses
import math
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from mava_ext._settings import Count, Fraction, NonNegative, Positive, Settings
from mava_ext.errors import UsageError
from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    Learner,
    Memory,
    Metrics,
    Needs,
    Params,
    Sequences,
)
from mava_ext.learners.losses import check_shape, lambda_returns, masked_mean, standardised
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.recurrence import Recurrence
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import Tree, as_sequences, merge_axes, minibatches
from mava_ext.networks.distributions import (
    Choices,
    Gaussian,
    chosen,
    normal_log_density,
    normal_noise,
)
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch, Context

# The statistics of returns remember about this many rollouts.
_RETURN_MEMORY = 20
# The policy starts close to uniform: its last layer is scaled down by this.
_FIRST_POLICY_SCALE = 0.01


class PPOConfig(Settings):
    """Proximal policy optimisation, alone or under a skill learner. It takes no `batch_size`,
    `updates_per_step`, `train_every`, `warmup_steps`, `n_step` or `replay` setting."""

    learning_rate: Positive = 1e-3
    """The step size for the policy and the critic."""
    rollout: Annotated[Count, pydantic.Field(le=100_000)] = 32
    """The steps that each environment takes between updates."""
    epochs: Annotated[Count, pydantic.Field(le=1_000)] = 4
    """Passes over each rollout."""
    minibatches: Annotated[Count, pydantic.Field(le=100_000)] = 4
    """The gradient steps in each pass."""
    clip: Positive = 0.2
    """How far the ratio of the new policy to the old may move from 1 and still earn more."""
    gae_lambda: Fraction = 0.9
    """The lambda of generalised advantage estimation."""
    entropy_bonus: NonNegative = 0.01
    """The weight of the policy's entropy."""
    value_weight: Positive = 0.5
    """The weight of the critic's loss."""
    initial_std: Positive = 0.6
    """Where the standard deviation of a continuous action starts, scaled to [-1, 1]."""


class PPOState(NamedTuple):
    networks: Trainable  # the policy, the critic, and with memory the GRU that they share
    returns: Moments


class PPO(Learner[PPOState]):
    """Proximal policy optimisation, with generalised advantage estimation."""

    settings = PPOConfig
    defaults: ClassVar = {"num_envs": 16, "max_grad_norm": 0.5, "learning_rate_schedule": "linear"}
    needs = Needs(data="rollouts", central_critic="state", one_step=True)
    rollout_setting = "rollout"

    def __init__(self, layout: Layout, config: PPOConfig, setup: Setup, streams: int = 0) -> None:
        """With S `streams`, rewards, discounts, values and advantages have a last axis of S."""
        self.layout, self.config, self.discount = layout, config, setup.discount
        self._streams = (streams,) if streams else ()
        self.recurrence = Recurrence(layout, setup.networks, burn_in=0, n_step=1)
        self.memory_size, sequences = self.recurrence.size, self.recurrence.sequences
        # Minibatches are drawn in chunks of this many consecutive steps.
        self._chunk = sequences.length if sequences else 1
        # Agents that hear each other stay together too.
        self._together = setup.networks.agents if setup.networks.config.messages else 1
        if config.rollout % self._chunk:
            raise UsageError(
                f"With memory, ppo.rollout ({config.rollout}) must be a multiple of "
                f"network.sequence_length ({self._chunk})."
            )
        self.needs = dataclasses.replace(
            self.needs, sequences=Sequences(config.rollout, config.rollout)
        )
        self.actor = setup.networks.policy(self.recurrence.layout)
        # V(s) is built as a Q-network over an empty action.
        self.critic = setup.networks.critic(
            dataclasses.replace(self.recurrence.layout, continuous=0, heads=(streams or 1,))
        )
        self._last_layer = f"policy_{len(setup.networks.config.hidden)}"
        self.optimiser = setup.optimiser(config.learning_rate)

    def init(self, key: Key) -> PPOState:
        actor_key, critic_key, memory_key = jax.random.split(key, 3)
        actor = self.actor.init(actor_key)
        actor[self._last_layer]["w"] *= _FIRST_POLICY_SCALE
        log_std = jnp.full(self.layout.continuous, np.log(self.config.initial_std), jnp.float32)
        policy = actor | self.recurrence.init(memory_key) | {"spread": {"log_std": log_std}}
        params = {"policy": policy, "critic": self.critic.init(critic_key)}
        return PPOState(Trainable.create(params, self.optimiser), Moments.create(*self._streams))

    def policy(self, state: PPOState) -> Params:
        return state.networks.params["policy"]

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        observation, memory = self.recurrence.step(policy, observation, memory)
        gaussian, choices = self.distributions(policy, observation)
        sample, discrete = gaussian.mean, choices.mode()
        if not greedy:
            continuous_key, discrete_key = jax.random.split(key)
            sample += jnp.exp(gaussian.log_std) * normal_noise(continuous_key, sample.shape)
            discrete = choices.sample(discrete_key)
        # The environment gets the action clipped, but its probability is that of the sample.
        notes = {"sample": sample, "log_prob": log_probability(gaussian, choices, sample, discrete)}
        return Decision(Action(jnp.clip(sample, -1.0, 1.0), discrete), memory, notes)

    def update(self, state: PPOState, key: Key, batch: Batch) -> tuple[PPOState, Metrics]:
        return self.optimise(state, key, batch, *self.advantages(state, batch))

    def optimise(
        self, state: PPOState, key: Key, batch: Batch, targets: Array, advantages: Array
    ) -> tuple[PPOState, Metrics]:
        """Several epochs on one rollout, given the critic's targets and the advantages [B]."""
        config = self.config
        returns = state.returns.update(targets, batch.valid, _RETURN_MEMORY * len(targets))
        chunks = self._in_chunks((batch, (targets - returns.mean) / _std(returns), advantages))
        count = len(batch.valid) // self._chunk // self._together

        def step(networks: Trainable, columns: Array) -> tuple[Trainable, Metrics]:
            columns = (self._together * columns[:, None] + np.arange(self._together)).ravel()
            minibatch = merge_axes(jax.tree.map(lambda x: x[:, columns], chunks))
            return networks.descend(lambda params: self.loss(params, *minibatch), self.optimiser)

        keys = jax.random.split(key, config.epochs)
        order = merge_axes(jax.vmap(lambda k: minibatches(k, count, config.minibatches))(keys))
        networks, metrics = jax.lax.scan(step, state.networks, order)
        return PPOState(networks, returns), jax.tree.map(jnp.mean, metrics)

    def distributions(self, policy: Params, observation: Observation) -> tuple[Gaussian, Choices]:
        """The Gaussian's spread is learned, but does not depend on the observation."""
        gaussian, choices = self.actor(policy, observation)
        return gaussian._replace(log_std=policy["spread"]["log_std"]), choices

    def value(self, params: Params, observation: Observation, context: Context | None) -> Array:
        """[B], in standard units."""
        no_action = jnp.zeros((len(observation.mask), 0), jnp.float32)
        values = self.critic(params["critic"], observation, context, no_action)
        return values.reshape(-1, *self._streams)

    def advantages(self, state: PPOState, batch: Batch) -> tuple[Array, Array]:
        """The lambda returns [B], and GAE's advantages [B] standardised over the valid rows."""
        params, scale = state.networks.params, _std(state.returns)
        with_state = batch
        if self.memory_size:
            # What the policy remembered while it acted is stored, so one step is enough.
            obs, _ = self.recurrence.step(params["policy"], batch.observations, batch.memory)
            next_obs, _ = self.recurrence.step(
                params["policy"], batch.next_observations, batch.next_memory
            )
            with_state = batch._replace(observations=obs, next_observations=next_obs)
        values, next_values = (
            state.returns.mean + scale * self.value(params, *inputs)
            for inputs in (
                (with_state.observations, batch.context),
                (with_state.next_observations, batch.next_context),
            )
        )
        assert batch.first is not None
        follows = batch.valid & ~batch.first

        def estimate(
            rewards: Array, discounts: Array, values: Array, next_values: Array
        ) -> tuple[Array, Array]:
            steps = rewards, self.discount * discounts, next_values, follows
            steps = as_sequences(steps, self.config.rollout)
            targets = merge_axes(lambda_returns(*steps, self.config.gae_lambda))
            return targets, standardised(targets - values, batch.valid)

        each = jax.vmap(estimate, -1, -1) if self._streams else estimate
        return each(batch.rewards, batch.discounts, values, next_values)

    def loss(
        self, params: Params, batch: Batch, targets: Array, advantages: Array
    ) -> tuple[Array, Metrics]:
        """The clipped objective, the entropy bonus, and the critic's error from `targets`."""
        assert batch.notes is not None
        config, valid, notes = self.config, batch.valid, batch.notes
        unrolled = self.recurrence.unroll(params["policy"], batch).observations
        gaussian, choices = self.distributions(params["policy"], unrolled)
        log_prob = log_probability(gaussian, choices, notes["sample"], batch.actions.discrete)
        values = self.value(params, unrolled, batch.context)
        check_shape(valid.shape, log_prob=log_prob, advantages=advantages)
        check_shape(targets.shape, values=values)

        log_ratio = jnp.where(valid, log_prob - notes["log_prob"], 0.0)
        ratio = jnp.exp(jnp.minimum(log_ratio, 20.0))
        clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
        actor_loss = -masked_mean(jnp.minimum(ratio * advantages, clipped * advantages), valid)
        gaussian_entropy = (gaussian.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum()
        entropy = gaussian_entropy + masked_mean(choices.entropy(), valid)
        errors = (values - targets).reshape(len(valid), -1)
        critic_loss = masked_mean(0.5 * (errors**2).sum(axis=-1), valid)
        loss = actor_loss - config.entropy_bonus * entropy + config.value_weight * critic_loss
        return loss, {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "kl": masked_mean(ratio - 1 - log_ratio, valid),
        }

    def _in_chunks(self, rows: Tree) -> Tree:
        """From a rollout's [B, ...] to [chunk, B / chunk, ...]: columns of consecutive steps."""

        def cut(x: Array) -> Array:
            chunks = as_sequences(x, self.config.rollout // self._chunk)
            return jax.vmap(lambda y: as_sequences(y, self._chunk), out_axes=1)(chunks)

        return jax.tree.map(lambda x: jax.vmap(merge_axes)(cut(x)), rows)


def log_probability(gaussian: Gaussian, choices: Choices, sample: Array, discrete: Array) -> Array:
    z = (sample - gaussian.mean) * jnp.exp(-gaussian.log_std)
    return normal_log_density(z) - gaussian.log_std.sum() + chosen(choices.log_probs, discrete)


def _std(returns: Moments) -> Array:
    return jnp.sqrt(returns.variance + 1e-8)
