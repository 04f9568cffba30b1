"""Memory: a GRU in front of a learner's networks, and training it on sequences."""

import dataclasses
from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mava_ext.learners.base import Array, Key, Memory, Params, Sequences
from mava_ext.learners.trees import as_sequences, mask_out, merge_axes
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import Layout, Observation
from mava_ext.specs.batches import Batch

_SCOPE = "memory"
_LONGEST_TIME_SCALE = 20


class Recurrence:
    """Appends a GRU's state to each observation, so that plain networks can act on the past.

    Its parameters are merged into those of the network whose loss trains it. With
    `network.memory = 0` it has none, and every method returns what it was given.
    """

    def __init__(self, layout: Layout, networks: Networks, burn_in: int, n_step: int) -> None:
        config = networks.config
        self.size, self._burn_in = config.memory, burn_in
        self.layout = dataclasses.replace(layout, vector=layout.vector + self.size)
        """The layout of the observations that it returns."""
        # A window's next observation follows its last step, so a sequence runs on that far.
        period = config.sequence_length
        self.sequences = Sequences(burn_in + period + n_step - 1, period) if self.size else None

        def embed(observation: Observation) -> Array:
            with hk.name_scope(_SCOPE):
                x = Dense(self.size, config.precision, "input")(
                    networks.encode(observation, layout)
                )
                return jax.nn.relu(x)

        def gru(x: Array, state: Array) -> Array:
            return hk.GRU(self.size, b_init=_gate_biases, name=_SCOPE)(x, state)[1]

        example = np.zeros((1, self.size), np.float32)
        self._embed = Network(embed, layout.blank_observation(1))
        self._gru = Network(gru, example, example)

    def init(self, key: Key) -> Params:
        if not self.size:
            return {}
        embed_key, gru_key = jax.random.split(key)
        return self._embed.init(embed_key) | self._gru.init(gru_key)

    @staticmethod
    def params_in(params: Params) -> Params:
        """Its own share of merged parameters."""
        return {name: layer for name, layer in params.items() if name.startswith(_SCOPE)}

    def step(
        self, params: Params, observation: Observation, memory: Memory
    ) -> tuple[Observation, Memory]:
        """The observation with the new state appended, and that state."""
        if not self.size:
            return observation, memory
        state = self._gru(params, self._embed(params, observation), memory)
        return _with_state(observation, state), state

    def unroll(self, params: Params, batch: Batch) -> Batch:
        """The batch with states appended to both observations, as `params` would remember them.

        Each sequence starts from its stored state. Steps that are there only to refresh the state,
        or to end a window, are marked invalid.
        """
        if self.sequences is None:
            return batch
        length, period = self.sequences
        inputs = self._embed(params, batch.observations), batch.memory, batch.first, batch.span
        embedded, stored, first, span = as_sequences(inputs, length)
        times = jnp.arange(length)

        def advance(state: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            time, x, starts_life = step
            state = jnp.where(time == self._burn_in, jax.lax.stop_gradient(state), state)
            state = self._gru(params, x, jnp.where(starts_life[:, None], 0.0, state))
            return state, state

        assert stored is not None and first is not None and span is not None
        _, states = jax.lax.scan(advance, stored[0], (times, embedded, first))
        window_ends = jnp.clip(times[:, None] + span - 1, 0, length - 1)
        before_next = jnp.take_along_axis(states, window_ends[..., None], axis=0)
        # An agent that has not acted yet remembers nothing.
        remembered = mask_out(merge_axes(before_next), batch.valid)
        next_observations, _ = self.step(params, batch.next_observations, remembered)
        trained = (times >= self._burn_in) & (times < self._burn_in + period)
        return batch._replace(
            observations=_with_state(batch.observations, merge_axes(states)),
            next_observations=next_observations,
            valid=batch.valid & jnp.repeat(trained, len(batch.valid) // length),
        )


def _gate_biases(shape: Sequence[int], dtype: DTypeLike) -> jax.Array:
    """Update gates start with a range of time scales. With zeros, all would halve at each step."""
    size = shape[0] // 3
    update = -np.log(np.geomspace(1, _LONGEST_TIME_SCALE, size))
    return jnp.asarray(np.concatenate([update, np.zeros(2 * size)]), dtype)


def _with_state(observation: Observation, state: Array) -> Observation:
    return observation._replace(vector=jnp.concatenate([observation.vector, state], axis=-1))
