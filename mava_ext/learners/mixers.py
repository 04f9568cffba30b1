"""VDN and QMIX: one TD loss on a joint value, which is mixed from the agents' own.

A mixer finds how the loss changes with each agent's value. Each learner then takes that gradient
back through its own network, so groups with different specs and weights learn together.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.algorithms.dqn import DQNConfig
from mava_ext.learners.base import Array, Key, Metrics, Params, TDParts
from mava_ext.learners.central import world_vector
from mava_ext.learners.losses import check_shape, lambda_returns, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import as_sequences, merge_axes
from mava_ext.networks.builder import Network
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import ImageShapes
from mava_ext.specs.batches import TeamBatch

_MIXING_WIDTH = 32
_HYPERNETWORK_WIDTH = 64


def vdn(values: Array, world: Array) -> Array:
    """The sum of the agents' values [B, A]."""
    return values.sum(axis=-1)


def qmix(values: Array, world: Array) -> Array:
    """A network of the values [B, A] whose weights are positive, and made from the world [B, S]."""

    def hypernetwork(outputs: int, name: str) -> Array:
        hidden = jax.nn.standardize(Dense(_HYPERNETWORK_WIDTH, name=f"{name}_0")(world))
        return Dense(outputs, name=f"{name}_1")(jax.nn.relu(hidden))

    rows, agents = values.shape
    first = jnp.abs(hypernetwork(agents * _MIXING_WIDTH, "first")).reshape(rows, agents, -1)
    hidden = jax.nn.elu(
        (values[..., None] * first).sum(axis=1) + hypernetwork(_MIXING_WIDTH, "bias")
    )
    second = jnp.abs(hypernetwork(_MIXING_WIDTH, "second"))
    return (hidden * second).mean(axis=-1) + hypernetwork(1, "value")[:, 0]


class MixerState(NamedTuple):
    network: Trainable
    target: Params
    world: Moments
    sizes: Moments | None  # of the joint rewards that are not 0, if rewards are normalised


class Mixer:
    """The joint loss. Its reward is the mean over agents that act; its episode is the team's."""

    def __init__(
        self,
        name: str,
        agents: int,
        world: int,
        length: int,
        config: DQNConfig,
        setup: Setup,
        normalize_rewards: bool = False,
        state_images: ImageShapes = (),
    ) -> None:
        """`name` sees `world` numbers and `state_images`. `length` is that of the sequences."""
        self.config, self.discount, self._normalises = config, setup.discount, normalize_rewards
        self._world, self._length = world, length
        examples = (np.zeros((1, size), np.float32) for size in (agents, world))
        blank_images = (np.zeros((1, *shape), np.uint8) for shape in state_images)

        def mix(values: Array, world: Array, *images: Array) -> Array:
            if name == "vdn":  # It reads no state, so it needs no encoder.
                return vdn(values, world)
            encode = setup.networks.encode_image
            encoded = [encode(image, f"state_image_{i}") for i, image in enumerate(images)]
            return qmix(values, jnp.concatenate([world, *encoded], axis=-1))

        self.network = Network(mix, *examples, *blank_images)
        self.optimiser = setup.optimiser(config.mixer_learning_rate)

    def init(self, key: Key) -> MixerState:
        params = self.network.init(key)
        network = Trainable.create(params, self.optimiser)
        sizes = Moments.create() if self._normalises else None
        return MixerState(network, params, Moments.create(self._world), sizes)

    def update(
        self, state: MixerState, parts: Mapping[int, TDParts], batch: TeamBatch
    ) -> tuple[MixerState, TeamBatch, Metrics]:
        """Takes each learning group's terms, and returns the batch with `value_gradient` set."""
        everyone, mixed = batch.groups, [batch.groups[g] for g in parts]
        values, rewards, next_values, trained = map(_by_agent, zip(*parts.values(), strict=True))
        acting = _by_agent([rows.valid for rows in mixed])
        going_on = _by_agent([rows.next_valid for rows in mixed])
        world = world_vector(
            batch.state, [rows.valid for rows in everyone], [rows.observations for rows in everyone]
        )
        next_world = world_vector(
            batch.next_state,
            [rows.next_valid for rows in everyone],
            [rows.next_observations for rows in everyone],
        )
        valid = jnp.any(trained, axis=-1)
        moments = state.world.update(world, valid)

        sizes, scale = state.sizes, jnp.float32(1)
        if sizes is not None:
            paid = _mean_over(acting, rewards) / self.config.reward_scale
            sizes = sizes.update(paid, valid & (paid != 0))
            scale = sizes.unit_scale()
        rewards = scale * rewards
        reward = _mean_over(acting, rewards)
        discounts = jnp.where(going_on, _by_agent([rows.discounts for rows in mixed]), 0.0)
        next_values = jnp.where(going_on, next_values, 0.0)
        seen_next = moments.standardise(next_world), *batch.next_state_images
        next_value = self.network(state.target, next_values, *seen_next)
        discount = self.discount * discounts.max(axis=-1)
        check_shape(valid.shape, reward=reward, discount=discount, next_value=next_value)
        target = reward + discount * next_value
        if self.config.td_lambda:
            follows = jnp.any(acting & ~_by_agent([rows.first for rows in mixed]), axis=-1)
            steps = as_sequences((reward, discount, next_value, follows), self._length)
            target = merge_axes(lambda_returns(*steps, self.config.td_lambda))
        importance = 1.0 if mixed[0].importance is None else mixed[0].importance[:, 0]

        def loss(params: Params, values: Array) -> Array:
            seen = moments.standardise(world), *batch.state_images
            joint = self.network(params, jnp.where(acting, values, 0.0), *seen)
            # Not Huber's, which is flat where a sum cannot fit the payoffs.
            return masked_mean(importance * 0.5 * (joint - target) ** 2, valid)

        value, gradient = jax.value_and_grad(loss, argnums=1)(state.network.params, values)
        network, _ = state.network.descend(
            lambda params: (loss(params, values), ()), self.optimiser
        )
        pace = self.config.tau, self.config.target_update_every
        state = MixerState(network, update_target(state.target, network, *pace), moments, sizes)

        ends = np.cumsum([rows.valid.shape[1] for rows in mixed])[:-1]
        groups = list(everyone)
        for g, share in zip(parts, jnp.split(gradient, ends, axis=1), strict=True):
            groups[g] = groups[g]._replace(value_gradient=share)
        metrics = {"critic_loss": value}
        metrics["joint_q"] = masked_mean(next_value, valid)
        if sizes is not None:
            metrics["reward_scale"] = scale
        return state, batch._replace(groups=tuple(groups)), metrics


def _mean_over(acting: Array, values: Array) -> Array:
    """[B]: the mean of `values` [B, A] over the agents that act."""
    return jnp.where(acting, values, 0.0).sum(-1) / jnp.maximum(acting.sum(-1), 1)


def _by_agent(groups: Sequence[Array | None]) -> Array:
    """[B, A], from each group's [B, N]."""
    return jnp.concatenate([x for x in groups if x is not None], axis=1)
