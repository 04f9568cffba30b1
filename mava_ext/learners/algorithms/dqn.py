"""Munchausen DQN: soft Q-learning whose reward includes the log-probability of the action taken.

    y = R + share * clip(t * log pi(a|s), floor, 0) + gamma * D * t * logsumexp(Qtarget(s') / t)

with temperature t, and pi = softmax(Qtarget / t) over the legal actions. Except in the published
form, pi is divided by the uniform policy, and the logsumexp is the log of a mean.
"""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
import pydantic

from mava_ext._settings import Count, Fraction, Number, Positive, Settings, Whole
from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    Learner,
    Memory,
    Metrics,
    Mixing,
    Needs,
    Params,
    Sequences,
    TDParts,
)
from mava_ext.learners.losses import check_shape, lambda_returns, masked_mean, mean_loss, td_target
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.recurrence import Recurrence
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import as_sequences, merge_axes
from mava_ext.networks.distributions import Choices, chosen, random_action, uniform_entropy
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch


class DQNConfig(Settings):
    """Munchausen DQN, alone or under AQuaDem or a skill learner."""

    learning_rate: Positive = 1e-3
    """The optimiser's step size."""
    target_update_every: Count = 1
    """Updates between target updates."""
    tau: Fraction = 0.02
    """How far the target network moves at each target update; 1 is a copy."""
    reward_scale: Positive = 1.0
    """Multiplies every reward."""
    temperature: Positive = 0.03
    """Of the softmax policy inside the target."""
    munchausen: Fraction = 0.9
    """The share of the scaled log-probability that is added to the reward."""
    log_policy_floor: Annotated[Number, pydantic.Field(le=0)] = -1.0
    """Where the scaled log-probability is clipped."""
    huber_delta: Positive = 1.0
    """The error beyond which the loss grows linearly."""
    epsilon: Fraction = 0.05
    """The chance of a random legal action while exploring."""
    epsilon_decay: Whole = 2_000
    """The updates over which that chance falls from 1 to `epsilon`."""
    td_lambda: Fraction = 0.0
    """Above 0, targets are lambda returns over sequences, in place of n-step returns."""
    mixer_learning_rate: Positive = 1e-4
    """The step size of QMIX's mixing network. Values can diverge if it is much higher."""


class DQNState(NamedTuple):
    critic: Trainable
    target: Params


class DQN(Learner[DQNState]):
    """Munchausen DQN, with epsilon-greedy exploration. It can join a mixer's joint loss."""

    settings = DQNConfig
    # It acts through its critic, which therefore can see only what the agent sees.
    needs = Needs(actions="discrete", central_critic="refused")

    def __init__(self, layout: Layout, config: DQNConfig, setup: Setup) -> None:
        self.layout, self.config, self.discount = layout, config, setup.discount
        network, uses_lambda = setup.networks.config, config.td_lambda > 0
        n_step = 1 if uses_lambda else setup.n_step
        self.recurrence = Recurrence(layout, setup.networks, network.burn_in, n_step)
        self.memory_size, sequences = self.recurrence.size, self.recurrence.sequences
        if uses_lambda and not sequences:
            sequences = Sequences(network.sequence_length, network.sequence_length)
        mixing = Mixing(
            config.mixer_learning_rate,
            config.tau,
            config.target_update_every,
            config.td_lambda,
            config.reward_scale,
        )
        self.needs = dataclasses.replace(
            self.needs, sequences=sequences, one_step=uses_lambda, mixing=mixing
        )
        # Subtract the uniform policy's entropy, so that entropy never rewards longer episodes.
        self._from_uniform = not setup.paper_form
        self.critic = setup.networks.critic(self.recurrence.layout)
        self.optimiser = setup.optimiser(config.learning_rate)

    def init(self, key: Key) -> DQNState:
        critic_key, memory_key = jax.random.split(key)
        critic = self.critic.init(critic_key) | self.recurrence.init(memory_key)
        return DQNState(Trainable.create(critic, self.optimiser), critic)

    def policy(self, state: DQNState) -> Params:
        return state.critic.params, state.critic.steps

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        params, updates = policy
        observation, memory = self.recurrence.step(params, observation, memory)
        best = Choices(self.values(params, observation), observation.mask).mode()
        chance_key, random_key = jax.random.split(key)
        random = random_action(self.layout, random_key, observation.mask)
        if greedy:
            return Decision(random._replace(discrete=best), memory)
        explores = jax.random.uniform(chance_key, (len(best), 1)) < self.epsilon(updates)
        discrete = jnp.where(explores, random.discrete, best)
        return Decision(random._replace(discrete=discrete), memory)

    def update(self, state: DQNState, key: Key, batch: Batch) -> tuple[DQNState, Metrics]:
        config = self.config
        critic, metrics = state.critic.descend(
            lambda params: self.critic_loss(params, state.target, batch), self.optimiser
        )
        target = update_target(state.target, critic, config.tau, config.target_update_every)
        return DQNState(critic, target), metrics | {"epsilon": self.epsilon(critic.steps)}

    def td_parts(self, state: DQNState, key: Key, batch: Batch) -> TDParts:
        """The next value is the target network's, at the online network's greedy legal action."""
        online = self.recurrence.unroll(state.critic.params, batch)
        after = self.recurrence.unroll(state.target, batch).next_observations
        best = Choices(self.values(state.critic.params, online.next_observations), after.mask)
        return TDParts(
            chosen(self.values(state.critic.params, online.observations), batch.actions.discrete),
            self.config.reward_scale * batch.rewards,
            chosen(self.values(state.target, after), best.mode()),
            online.valid,
        )

    def epsilon(self, updates: Array) -> Array:
        """The chance of a random action after so many updates."""
        decay, final = self.config.epsilon_decay, self.config.epsilon
        remaining = jnp.maximum(decay - updates, 0) / max(decay, 1)
        return final + (1.0 - final) * remaining

    def values(self, params: Params, observation: Observation) -> Array:
        """[B, H, M]"""
        no_continuous = jnp.zeros((len(observation.mask), 0), jnp.float32)
        return self.critic(params, observation, None, no_continuous)[0]

    def critic_loss(self, params: Params, target: Params, batch: Batch) -> tuple[Array, Metrics]:
        """The Huber loss of the taken action's value, or this agent's part in a joint loss."""
        online = self.recurrence.unroll(params, batch)
        q = chosen(self.values(params, online.observations), batch.actions.discrete)
        metrics = {"q": masked_mean(q, online.valid)}
        if batch.value_gradient is not None:
            check_shape(q.shape, value_gradient=batch.value_gradient)
            return (batch.value_gradient * q).sum(), metrics
        targets = self.targets(target, batch)
        check_shape(q.shape, targets=targets)
        loss = mean_loss(optax.huber_loss(q, targets, delta=self.config.huber_delta), online)
        return loss, metrics | {"critic_loss": loss}

    def targets(self, target: Params, batch: Batch) -> Array:
        """[B]: the y at the top of this file, or its lambda return."""
        config, unrolled = self.config, self.recurrence.unroll(target, batch)
        pi, next_pi = (
            Choices(self.values(target, observation) / config.temperature, observation.mask)
            for observation in (unrolled.observations, unrolled.next_observations)
        )
        log_policy = config.temperature * chosen(pi.log_probs, batch.actions.discrete)
        bonus = config.munchausen * jnp.clip(log_policy, config.log_policy_floor, 0.0)
        v_next = config.temperature * next_pi.log_normaliser()
        if self._from_uniform:
            max_entropy, next_max_entropy = (
                config.temperature * uniform_entropy(self.layout, x.mask)[:, 1]
                for x in (pi, next_pi)
            )
            bonus, v_next = bonus + config.munchausen * max_entropy, v_next - next_max_entropy
        if not config.td_lambda:
            return bonus + td_target(batch, self.discount, v_next, config.reward_scale)
        # The bonus belongs to its own step's action alone, so later ones are not summed.
        assert self.needs.sequences is not None and batch.first is not None
        rewards, follows = config.reward_scale * batch.rewards, batch.valid & ~batch.first
        steps = rewards, self.discount * batch.discounts, v_next, follows
        steps = as_sequences(steps, self.needs.sequences.length)
        return bonus + merge_axes(lambda_returns(*steps, config.td_lambda))
