"""A baseline for returns: how far above the average an episode's start puts its return."""

from typing import NamedTuple

import jax.numpy as jnp

from mava_ext.learners.base import Array, Key, Metrics, Params
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.skills.crossfit import CrossFitted
from mava_ext.specs.batches import Batch

_HIDDEN = (32, 32)
_LEARNING_RATE = 3e-3
# How many updates the statistics of returns remember.
_MEMORY = 100


class Starts(NamedTuple):
    """What the model reads of each row's episode."""

    observation: Array  # [B, D]: the agent's first
    returns: Array  # [B]
    half: Array  # [B]
    valid: Array  # [B]
    length: Array  # [B]

    @classmethod
    def of(cls, batch: Batch) -> "Starts":
        assert batch.start is not None and batch.half is not None
        assert batch.episode_return is not None and batch.episode_length is not None
        return cls(batch.start, batch.episode_return, batch.half, batch.valid, batch.episode_length)


class BaselineState(NamedTuple):
    networks: Trainable
    observations: Moments
    returns: Moments


class ReturnBaseline:
    """A regression from an agent's first observation to its return, in standard units."""

    def __init__(self, observation_size: int, setup: Setup) -> None:
        self._size = observation_size
        network = setup.networks.mlp(observation_size, (*_HIDDEN, 1), "baseline")
        self._networks = CrossFitted(network, setup.optimiser(_LEARNING_RATE), least_trust=0.0)

    def init(self, key: Key) -> BaselineState:
        networks = self._networks.init(key, trust=0.0)
        return BaselineState(networks, Moments.create(self._size), Moments.create())

    def remove(self, state: BaselineState, batch: Batch) -> Batch:
        """The batch, with each episode's return as it would have been from an average start."""
        starts = Starts.of(batch)
        inputs = state.observations.standardise(starts.observation)
        baseline = self._networks(state.networks.params, inputs, starts.half).held_out[:, 0]
        spread = jnp.sqrt(state.returns.variance)
        return batch._replace(episode_return=starts.returns - spread * baseline)

    def update(self, state: BaselineState, starts: Starts) -> tuple[BaselineState, Metrics]:
        """`start_luck` is the share of the variance of returns that held-out starts explain."""
        weights = starts.valid / jnp.maximum(starts.length, 1).astype(jnp.float32)
        returns = state.returns.update(starts.returns, weights, _MEMORY * weights.sum())
        inputs = state.observations.standardise(starts.observation)
        targets, shares = returns.standardise(starts.returns), weights / (weights.sum() + 1e-30)

        def loss(params: Params) -> tuple[Array, Metrics]:
            fitted, held_out = (
                (shares * (guess[:, 0] - targets) ** 2).sum()
                for guess in self._networks(params, inputs, starts.half)
            )
            return fitted + held_out, {"start_luck": (shares * targets**2).sum() - held_out}

        networks, metrics = self._networks.descend(state.networks, loss)
        observations = state.observations.update(starts.observation, starts.valid)
        return BaselineState(networks, observations, returns), metrics
