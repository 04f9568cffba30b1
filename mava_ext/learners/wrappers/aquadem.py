"""AQuaDem: a few candidate actions for each state, learned from demonstrations, and a discrete
learner that chooses among them.

An `Action` here holds the candidate as its continuous part, which the environment gets, and the
candidate's index as its discrete part, which the inner learner gets.
"""

import dataclasses
import math
from typing import Annotated, Literal, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import pydantic

from mava_ext._settings import Count, Fraction, Number, Positive, Settings
from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    LearnerFactory,
    Memory,
    Metrics,
    Needs,
    Params,
    Pretraining,
    PyTree,
)
from mava_ext.learners.losses import check_shape, masked_mean
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable
from mava_ext.learners.setup import Setup
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.learners.wrappers.normalise import (
    SetMoments,
    create_moments,
    standardised,
    update_moments,
)
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.layers import Dense
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch


class AQuaDemConfig(Settings):
    """Action quantisation from demonstrations."""

    candidates: Annotated[Count, pydantic.Field(le=1_000)] = 10
    """The actions to choose among in each state."""
    learner: str = "dqn"
    """The algorithm that chooses: any that learns discrete actions from replay."""
    demonstration_ratio: Fraction = 0.25
    """The share of each batch that comes from the demonstrations."""
    min_demo_reward: Number | Literal["off"] = "off"
    """Each step of a demonstration earns at least this."""
    temperature: Positive = 1e-3
    """Low, each demonstrated action pulls on its nearest candidate only; high, on all of them."""
    fit_steps: Count = 3_000
    """Updates of the candidates, all made before the first step in the environment."""
    fit_batch_size: Annotated[Count, pydantic.Field(le=1_000_000)] = 128
    """Demonstrated steps in each of those updates."""
    fit_evaluate_every: Count = 1_000
    """Those updates between two measurements of the candidates' error."""
    learning_rate: Positive = 1e-3
    """The step size for the candidates."""
    shared_hidden: Annotated[Count, pydantic.Field(le=100_000)] = 64
    """The width of the layer that all candidates share."""
    head_hidden: Annotated[Count, pydantic.Field(le=100_000)] = 32
    """The width of each candidate's own layer."""
    dropout: Annotated[Fraction, pydantic.Field(lt=1)] = 0.1
    """The share of hidden units dropped while fitting."""


class AQuaDemState(NamedTuple):
    moments: Moments | SetMoments  # of the demonstrated observations
    encoder: Trainable
    inner: PyTree


def candidate_network(layout: Layout, config: AQuaDemConfig, networks: Networks) -> Network[Array]:
    """(observation, a key for dropout or None) -> candidates [B, K, C], not yet clipped"""
    count, width, size = config.candidates, config.head_hidden, layout.continuous

    def candidates(observation: Observation, key: Key | None) -> Array:
        x = networks.encode(observation, layout)
        for i, outputs in enumerate((config.shared_hidden, count * width)):
            x = jax.nn.relu(Dense(outputs, networks.config.precision, f"candidates_{i}")(x))
            if key is not None and config.dropout:
                x = hk.dropout(jax.random.fold_in(key, i), config.dropout, x)
        with hk.name_scope("candidates_out"):
            glorot = jax.nn.initializers.glorot_uniform(batch_axis=0)
            w = hk.get_parameter(
                "w", (count, width, size), jnp.float32, lambda *x: glorot(hk.next_rng_key(), *x)
            )
            b = hk.get_parameter("b", (count, size), jnp.float32, jnp.zeros)
        return jnp.einsum("bkh,khc->bkc", x.reshape(-1, count, width), w) + b

    return Network(candidates, layout.blank_observation(1), None)


class AQuaDem(Wrapper[AQuaDemState]):
    """`pretrain` trains the candidates and nothing else; `update` trains everything else."""

    settings = AQuaDemConfig
    needs = Needs(actions="continuous")

    def __init__(
        self, layout: Layout, make_inner: LearnerFactory, config: AQuaDemConfig, setup: Setup
    ) -> None:
        choosing = dataclasses.replace(layout, continuous=0, heads=(config.candidates,))
        super().__init__(layout, make_inner, choosing)
        units = config.shared_hidden + config.candidates * config.head_hidden
        self.needs = dataclasses.replace(
            self.needs,
            demonstrations=config.demonstration_ratio,
            min_demo_reward=None if config.min_demo_reward == "off" else config.min_demo_reward,
            pretraining=Pretraining(
                config.fit_steps, config.fit_batch_size, config.fit_evaluate_every, units
            ),
            candidates=config.candidates,
        )
        self.config, self.encoder = config, candidate_network(layout, config, setup.networks)
        self.optimiser = setup.optimiser(config.learning_rate, config.fit_steps)

    def init(self, key: Key) -> AQuaDemState:
        encoder_key, inner_key = jax.random.split(key)
        encoder = Trainable.create(self.encoder.init(encoder_key), self.optimiser)
        moments = create_moments(self.layout.vector, self.layout.sets)
        return AQuaDemState(moments, encoder, self.inner.init(inner_key))

    def policy(self, state: AQuaDemState) -> Params:
        return state.moments, state.encoder.params, self.inner.policy(state.inner)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        choice = self.inner.act(policy[-1], key, self._inner_view(observation), memory, greedy)
        return self._decode(policy, observation, choice)

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        choice = self.inner.act_randomly(policy[-1], key, self._inner_view(observation), memory)
        return self._decode(policy, observation, choice)

    def prepare(
        self, state: AQuaDemState, key: Key, batch: Batch
    ) -> tuple[AQuaDemState, Batch, Metrics]:
        def as_choices(rows: Batch) -> Batch:
            return rows._replace(
                observations=self._inner_view(rows.observations),
                actions=rows.actions._replace(continuous=rows.actions.continuous[:, :0]),
                next_observations=self._inner_view(rows.next_observations),
            )

        return state, self.convert(batch, as_choices), {}

    def pretrain(self, state: AQuaDemState, key: Key, batch: Batch) -> tuple[AQuaDemState, Metrics]:
        """One update of the candidates. The loss that it reports is without dropout."""
        moments = update_moments(
            state.moments, batch.observations.vector, batch.valid, self.layout.sets
        )
        encoder, _ = state.encoder.descend(
            lambda params: self.candidate_loss(params, moments, key, batch), self.optimiser
        )
        _, metrics = self.candidate_loss(state.encoder.params, moments, None, batch)
        return state._replace(moments=moments, encoder=encoder), metrics

    def relabel(self, state: AQuaDemState, key: Key, batch: Batch) -> Array:
        """The index of the candidate nearest to each demonstrated action."""
        candidates = self.candidates(self.policy(state), batch.observations)
        distances = ((candidates - batch.actions.continuous[:, None]) ** 2).sum(axis=-1)
        return distances.argmin(axis=-1, keepdims=True).astype(jnp.int32)

    def candidate_loss(
        self, params: Params, moments: Moments | SetMoments, key: Key | None, batch: Batch
    ) -> tuple[Array, Metrics]:
        """A soft minimum of the squared distances from the action to the candidates."""
        seen = standardised(moments, batch.observations, self.layout.sets)
        candidates = self.encoder(params, seen, key)
        check_shape(candidates[:, 0].shape, actions=batch.actions.continuous)
        distances = ((candidates - batch.actions.continuous[:, None]) ** 2).sum(axis=-1)
        temperature, count = self.config.temperature, self.config.candidates
        log_mean = jax.nn.logsumexp(-distances / temperature, axis=-1) - math.log(count)
        loss = masked_mean(-temperature * log_mean, batch.valid)
        return loss, {"candidate_loss": loss}

    def candidates(self, policy: Params, observation: Observation) -> Array:
        """[B, K, C], within the bounds."""
        moments, params, _ = policy
        seen = standardised(moments, observation, self.layout.sets)
        return jnp.clip(self.encoder(params, seen, None), -1.0, 1.0)

    def _decode(self, policy: Params, observation: Observation, choice: Decision) -> Decision:
        """The inner learner's decision, with the candidate that it chose."""
        index = choice.action.discrete.astype(jnp.int32)
        candidate = self.candidates(policy, observation)[jnp.arange(len(index)), index[:, 0]]
        return choice._replace(action=Action(candidate, index))

    def _inner_view(self, observation: Observation) -> Observation:
        """The observation as the inner learner sees it, with every candidate legal."""
        shape = (len(observation.mask), 1, self.config.candidates)
        return observation._replace(mask=jnp.ones(shape, bool))
