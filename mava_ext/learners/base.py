"""What a learner is, and the few pieces that all of them use."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mava_ext.learners.distributions import Choices
from mava_ext.specs.arrays import Action, Array, Layout, Observation, Transition

Key = Array
Params = Any
Metrics = dict[str, Array]


class Learner(abc.ABC):
    """One agent's algorithm, as pure functions of a state. Arrays have one leading axis, B.

    In a batch, `extras["valid"]` marks the rows that count. A central critic's input is
    `extras["context"]` and `next_extras["context"]`.
    """

    layout: Layout

    @abc.abstractmethod
    def init(self, key: Key) -> Any:
        """A fresh state: a nest of arrays."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Params:
        """The part of the state that `act` needs, which is all that actors fetch."""

    @abc.abstractmethod
    def act(self, policy: Params, key: Key, observation: Observation, greedy: bool) -> Action: ...

    @abc.abstractmethod
    def update(self, state: Any, key: Key, batch: Transition) -> tuple[Any, Metrics]: ...

    def act_randomly(self, policy: Params, key: Key, observation: Observation) -> Action:
        """A uniform legal action, for warm-up."""
        continuous_key, discrete_key = jax.random.split(key)
        shape = (len(observation.mask), self.layout.continuous)
        return Action(
            jax.random.uniform(continuous_key, shape, minval=-1.0, maxval=1.0),
            Choices.uniform(observation.mask).sample(discrete_key),
        )


LearnerFactory = Callable[[Layout], Learner]


class Trainable(NamedTuple):
    """Parameters, with the state of their optimiser."""

    params: Params
    optimiser: optax.OptState

    @classmethod
    def create(cls, params: Params) -> "Trainable":
        return cls(params, optax.scale_by_adam().init(params))

    def descend(
        self, loss: Callable[[Params], tuple[Array, Any]], learning_rate: float
    ) -> tuple["Trainable", Any]:
        """One Adam step on `loss`, whose second result is passed on."""
        gradients, aside = jax.grad(loss, has_aux=True)(self.params)
        directions, optimiser = optax.scale_by_adam().update(gradients, self.optimiser)
        params = jax.tree.map(lambda p, d: p - learning_rate * d, self.params, directions)
        return Trainable(params, optimiser), aside

    @property
    def steps(self) -> Array:
        return self.optimiser.count


def follow(target: Params, online: Trainable, rate: float = 1.0, every: int = 1) -> Params:
    """Moves target parameters `rate` of the way to the online ones, every so many steps."""
    step_size = rate if every == 1 else jnp.where(online.steps % every == 0, rate, 0.0)
    return optax.incremental_update(online.params, target, step_size)


def masked_mean(values: Array, valid: Array) -> Array:
    """The mean over valid rows; 0 if there are none."""
    # Equal shapes rule out the silent [B] x [B, 1] broadcast.
    assert values.shape == valid.shape, (values.shape, valid.shape)
    return jnp.where(valid, values, 0.0).sum() / jnp.maximum(valid.sum(), 1)


def td_target(batch: Transition, discount: float, next_value: Array, scale: float = 1.0) -> Array:
    """scale * R + g * D * V(s'), with no gradient."""
    assert batch.rewards.shape == batch.discounts.shape == next_value.shape
    return jax.lax.stop_gradient(scale * batch.rewards + discount * batch.discounts * next_value)
