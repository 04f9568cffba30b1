"""VDN and QMIX: one TD loss on a joint value, which is mixed from the agents' own.

A mixer finds how the loss changes with each agent's value. Each learner then takes that gradient
back through its own network, so groups with different specs and weights learn together.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Metrics, Mixing, Params, TDParts
from mava_ext.learners.central import world_sets, world_size, world_vector
from mava_ext.learners.losses import check_shape, lambda_returns, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.setup import Setup
from mava_ext.learners.team import TeamLearner, TeamMetrics, TeamState, TeamUpdate
from mava_ext.learners.trees import as_sequences, merge_axes
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import EntitySet, ImageShapes
from mava_ext.specs.batches import TeamBatch
from mava_ext.specs.sets import summarised

_MIXING_WIDTH = 32
_HYPERNETWORK_WIDTH = 64


def vdn(networks: Networks, values: Array, world: Array, *images: Array) -> Array:
    """The sum of the agents' values [B, A]."""
    return values.sum(axis=-1)


def qmix(networks: Networks, values: Array, world: Array, *images: Array) -> Array:
    """A network of the values [B, A] whose weights are positive, and made from the world [B, S]."""
    encoded = [networks.encode_image(x, f"state_image_{i}") for i, x in enumerate(images)]
    world = jnp.concatenate([world, *encoded], axis=-1)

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
        mix: Callable[..., Array],
        agents: int,
        world: int,
        length: int,
        config: Mixing,
        setup: Setup,
        normalize_rewards: bool = False,
        state_images: ImageShapes = (),
        sets: Sequence[EntitySet] = (),
    ) -> None:
        """`mix` sees `world` numbers and `state_images`. Of any `sets` among them, it sees the
        mean and the maximum. `length` is that of the sequences."""
        self.config, self.discount, self._normalises = config, setup.discount, normalize_rewards
        world = len(summarised(np.zeros(world), sets, np))
        self._world, self._length, self._sets = world, length, sets
        examples = (np.zeros((1, size), np.float32) for size in (agents, world))
        blank_images = (np.zeros((1, *shape), np.uint8) for shape in state_images)
        self.network = Network(functools.partial(mix, setup.networks), *examples, *blank_images)
        self.optimiser = setup.optimiser(config.learning_rate)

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
        next_valid = _by_agent([rows.next_valid for rows in mixed])
        now = [rows.valid for rows in everyone], [rows.observations for rows in everyone]
        after = [x.next_valid for x in everyone], [x.next_observations for x in everyone]
        world = summarised(world_vector(batch.state, *now), self._sets, jnp)
        next_world = summarised(world_vector(batch.next_state, *after), self._sets, jnp)
        # A joint value needs every agent's, and separate skills may have had no room for one.
        valid = jnp.any(trained, axis=-1) & jnp.all(trained | ~acting, axis=-1)
        moments = state.world.update(world, valid)

        sizes, scale = state.sizes, jnp.float32(1)
        if sizes is not None:
            raw_reward = _mean_over(acting, rewards) / self.config.reward_scale
            sizes = sizes.update(raw_reward, valid & (raw_reward != 0))
            scale = sizes.unit_scale()
        rewards = scale * rewards
        reward = _mean_over(acting, rewards)
        discounts = jnp.where(next_valid, _by_agent([rows.discounts for rows in mixed]), 0.0)
        next_values = jnp.where(next_valid, next_values, 0.0)
        next_inputs = moments.standardise(next_world), *batch.next_state_images
        next_value = self.network(state.target, next_values, *next_inputs)
        discount = self.discount * discounts.max(axis=-1)
        check_shape(valid.shape, reward=reward, discount=discount, next_value=next_value)
        target = reward + discount * next_value
        if self.config.td_lambda:
            follows = jnp.any(acting & ~_by_agent([rows.first for rows in mixed]), axis=-1)
            steps = as_sequences((reward, discount, next_value, follows), self._length)
            target = merge_axes(lambda_returns(*steps, self.config.td_lambda))
        importance = 1.0 if mixed[0].importance is None else mixed[0].importance[:, 0]

        def loss(params: Params, values: Array) -> Array:
            inputs = moments.standardise(world), *batch.state_images
            joint = self.network(params, jnp.where(acting, values, 0.0), *inputs)
            # Squared error: Huber's is flat where a sum cannot fit the payoffs.
            return masked_mean(importance * 0.5 * (joint - target) ** 2, valid)

        value, gradient = jax.value_and_grad(loss, argnums=1)(state.network.params, values)
        network, _ = state.network.descend(
            lambda params: (loss(params, values), ()), self.optimiser
        )
        rate = self.config.tau, self.config.target_update_every
        state = MixerState(network, update_target(state.target, network, *rate), moments, sizes)

        ends = np.cumsum([rows.valid.shape[1] for rows in mixed])[:-1]
        groups = list(everyone)
        for g, share in zip(parts, jnp.split(gradient, ends, axis=1), strict=True):
            groups[g] = groups[g]._replace(value_gradient=share)
        metrics = {"critic_loss": value, "joint_q": masked_mean(next_value, valid)}
        # The share of the rewards' mean square that the agents do not have in common.
        unshared, whole = (masked_mean(x**2, acting) for x in (rewards - reward[:, None], rewards))
        metrics["unshared_rewards"] = unshared / jnp.maximum(whole, 1e-30)
        if sizes is not None:
            metrics["reward_scale"] = scale
        return state, batch._replace(groups=tuple(groups)), metrics


class VDN(TeamUpdate):
    """A mixer learns first, and each group then follows the gradient of its joint loss."""

    joint = scales_rewards = True
    mix: ClassVar[Callable[..., Array]] = staticmethod(vdn)

    def __init__(
        self, team: TeamLearner, setups: Mapping[int, Setup], normalize_rewards: bool
    ) -> None:
        super().__init__(team, setups, normalize_rewards)
        mixings = {g: team.groups[g].needs.mixing for g in setups}
        if len({(setups[g].discount, mixings[g].td_lambda) for g in setups}) > 1:
            raise UsageError("Under a mixer, groups need the same discount and dqn.td_lambda.")
        first, agents = self.learning[0], sum(team.groups[g].size for g in setups)
        length = max((group.needs.sequences or (1,))[0] for group in team.groups)
        sizes = agents, world_size(team.plans, team.state_size), length
        seen = team.plans[first].state_images, world_sets(team.plans, team.state_size)
        self._mixer = Mixer(
            type(self).mix, *sizes, mixings[first], setups[first], normalize_rewards, *seen
        )

    def init(self, key: Key) -> MixerState:
        return self._mixer.init(key)

    def update(
        self, state: MixerState, learners: TeamState, key: Key, batch: TeamBatch
    ) -> tuple[MixerState, TeamState, TeamMetrics]:
        groups, (keys, batch) = self.team.groups, self.team.prepare(learners, key, batch)
        parts = {
            g: groups[g].td_parts(learners[g], keys[g], batch.groups[g]) for g in self.learning
        }
        state, batch, joint = self._mixer.update(state, parts, batch)
        learners, metrics = self.team.update_groups(learners, keys, batch)
        for g in self.learning:
            metrics[g].update({name: jnp.full(groups[g].size, x) for name, x in joint.items()})
        return state, learners, metrics


class QMIX(VDN):
    mix = staticmethod(qmix)


def _mean_over(acting: Array, values: Array) -> Array:
    """[B]: the mean of `values` [B, A] over the agents that act."""
    return jnp.where(acting, values, 0.0).sum(-1) / jnp.maximum(acting.sum(-1), 1)


def _by_agent(groups: Sequence[Array | None]) -> Array:
    """[B, A], from each group's [B, N]."""
    return jnp.concatenate([x for x in groups if x is not None], axis=1)
