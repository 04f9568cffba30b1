"""A team in one file: a multi-agent transformer (Wen et al., 2022), trained as PPO is.

Agents attend to each other's observations. They then choose in turn, each attending to the choices
before its own.

python systems/custom/team.py
mava-ext train --env mpe/simple_spread --algo systems/custom/team.py:MAT
"""

import dataclasses
from typing import Any, ClassVar

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

import mava_ext
from mava_ext import learners
from mava_ext.learners import Action, Batch, Choices, Decision, Dense, Layout, Setup, Trainable


class MATSettings(learners.Settings):
    learning_rate: learners.Positive = 2e-3
    width: learners.Count = 32
    rollout: learners.Count = 16
    epochs: learners.Count = 5
    gae_lambda: learners.Fraction = 0.9
    clip: learners.Positive = 0.2
    entropy_bonus: learners.NonNegative = 0.01


def block(x: jax.Array, sources: jax.Array, visible: jax.Array) -> jax.Array:
    """Each agent of `x` [B, N, W] attends to the `sources` that are `visible` [B, N, N] to it."""
    width = x.shape[-1]
    scores = jnp.einsum("bnw,bmw->bnm", Dense(width)(x), Dense(width)(sources)) / width**0.5
    weights = visible * jax.nn.softmax(jnp.where(visible, scores, -1e30))
    x = jax.nn.standardize(x + weights @ Dense(width)(sources))
    return jax.nn.standardize(x + Dense(width)(jax.nn.relu(Dense(width)(x))))


class MAT(learners.GroupLearner[Trainable]):
    settings = MATSettings
    defaults: ClassVar = {"num_envs": 16, "max_grad_norm": 0.5, "learning_rate_schedule": "linear"}
    needs = learners.Needs("rollouts", "discrete", central_critic="refused", one_step=True)
    rollout_setting = "rollout"

    def __init__(self, layout: Layout, size: int, config: MATSettings, setup: Setup) -> None:
        self.config, self.discount, grid = config, setup.discount, layout.options.shape
        # With network.memory, a GRU is trained through each whole rollout.
        network = setup.networks.config.model_copy(update={"sequence_length": config.rollout})
        networks = dataclasses.replace(setup.networks, config=network)
        self.recurrence = learners.Recurrence(layout, networks, burn_in=0, n_step=1)
        self.memory_size = self.recurrence.size
        sequences = learners.Sequences(config.rollout, config.rollout)
        self.needs = dataclasses.replace(self.needs, sequences=sequences)
        self.optimiser = setup.optimiser(config.learning_rate)

        def encode(rows: learners.Observation, present: jax.Array) -> tuple[jax.Array, jax.Array]:
            with hk.name_scope("encoder"):
                x = jax.nn.relu(Dense(config.width)(networks.encode(rows, layout)))
                x = jnp.where(present[..., None], x.reshape(*present.shape, -1), 0.0)
                x = block(x, x, present[:, None] & ~np.eye(size, dtype=bool))
                return x, Dense(1)(x)[..., 0]

        def decode(x: jax.Array, present: jax.Array, actions: jax.Array) -> jax.Array:
            with hk.name_scope("decoder"):
                taken = jax.nn.one_hot(actions, grid[1]).reshape(*present.shape, -1)
                earlier = present[:, None] & np.tri(size, k=-1, dtype=bool)
                x = block(x, x + Dense(config.width)(taken), earlier)
                # Scaled down, so that the policy starts near uniform.
                return 0.3 * Dense(layout.options.size)(x).reshape(*present.shape, *grid)

        everyone, actions = np.ones((1, size), bool), layout.blank_action(1, size).discrete
        rows = self.recurrence.layout.blank_observation(size)
        self.encode = learners.Network(encode, rows, everyone)
        encoded = np.zeros((1, size, config.width), np.float32)
        self.decode = learners.Network(decode, encoded, everyone, actions)

    def init(self, key: jax.Array) -> Trainable:
        first, second, third = jax.random.split(key, 3)
        params = self.encode.init(first) | self.decode.init(second) | self.recurrence.init(third)
        return Trainable.create(params, self.optimiser)

    def policy(self, state: Trainable) -> Any:
        return state.params

    def act(
        self, policy: Any, key: jax.Array, observation: Any, memory: Any, greedy: bool
    ) -> Decision:
        present, mask = observation.present, observation.mask
        rows, memory = self.recurrence.step(policy, *learners.merge_axes((observation, memory)))
        encoded, _ = self.encode(policy, rows, present)

        def choose(agent: jax.Array, actions: jax.Array) -> jax.Array:
            choices = Choices(self.decode(policy, encoded, present, actions), mask)
            picked = choices.mode() if greedy else choices.sample(jax.random.fold_in(key, agent))
            return actions.at[:, agent].set(picked[:, agent])

        actions = jax.lax.fori_loop(0, self.size, choose, jnp.zeros(mask.shape[:-1], jnp.int32))
        choices = Choices(self.decode(policy, encoded, present, actions), mask)
        memory = jax.tree.map(lambda x: x.reshape(*present.shape, -1), memory)
        notes = {"log_prob": learners.chosen(choices.log_probs, actions)}
        return Decision(Action(jnp.zeros((*present.shape, 0)), actions), memory, notes)

    def update(self, state: Trainable, key: jax.Array, batch: Batch) -> tuple[Trainable, dict]:
        config, valid, actions = self.config, batch.valid, batch.actions.discrete
        assert batch.first is not None and batch.notes is not None
        flat, old_log_prob = learners.merge_axes(batch), batch.notes["log_prob"]
        # Values are in units of the mean reward, so that they stay near 1 at any discount.
        rewards = max(1 - self.discount, 0.01) * batch.rewards
        rows = self.recurrence.unroll(state.params, flat)
        _, values = self.encode(state.params, rows.observations, valid)
        _, next_values = self.encode(state.params, rows.next_observations, batch.next_valid)
        steps = rewards, self.discount * batch.discounts, next_values, valid & ~batch.first
        steps = learners.as_sequences(steps, config.rollout)
        targets = learners.merge_axes(learners.lambda_returns(*steps, config.gae_lambda))
        advantages = learners.standardised(targets - values, valid)

        def loss(params: Any) -> tuple[jax.Array, dict]:
            seen = self.recurrence.unroll(params, flat).observations
            encoded, values = self.encode(params, seen, valid)
            choices = Choices(self.decode(params, encoded, valid, actions), batch.observations.mask)
            ratio = jnp.exp(learners.chosen(choices.log_probs, actions) - old_log_prob)
            clipped = ratio.clip(1 - config.clip, 1 + config.clip)
            gain = learners.masked_mean(
                jnp.minimum(ratio * advantages, clipped * advantages), valid
            )
            entropy = learners.masked_mean(choices.entropy(), valid)
            error = learners.masked_mean((values - targets) ** 2, valid)
            metrics = {"critic_loss": error, "entropy": entropy}
            return error - gain - config.entropy_bonus * entropy, metrics

        def epoch(state: Trainable, _: None) -> tuple[Trainable, dict]:
            return state.descend(loss, self.optimiser)

        state, metrics = jax.lax.scan(epoch, state, length=config.epochs)
        return state, jax.tree.map(jnp.mean, metrics)


if __name__ == "__main__":
    at_end = {"every": 0, "episodes": 50}
    random = mava_ext.train("mpe/simple_spread", "random", 1, evaluation=at_end).scores["return"]
    trained = mava_ext.train("mpe/simple_spread", MAT, 100_000, evaluation=at_end).scores["return"]
    print(f"Return on simple_spread: {random:.1f} at random, {trained:.1f} trained.")
    raise SystemExit(0 if trained > random + 3 else "The transformer did not learn.")
