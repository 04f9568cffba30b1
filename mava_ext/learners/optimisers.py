"""Parameters that an optax optimiser trains, its schedule, and target networks."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mava_ext.learners.base import Array, Params, PyTree

Optimiser: TypeAlias = optax.GradientTransformation
OptimiserFactory = Callable[[optax.ScalarOrSchedule], Optimiser]
"""From a learning rate to an optimiser, as `optax.adam` is."""

Aux = TypeVar("Aux")

UNSET = -1.0
"""The `progress` of a `Scheduled` optimiser outside a run's updates."""


class Trainable(NamedTuple):
    """Parameters, with the state of their optimiser and the number of steps that it has taken."""

    params: Params
    optimiser: optax.OptState
    steps: Array

    @classmethod
    def create(cls, params: Params, optimiser: Optimiser) -> "Trainable":
        return cls(params, optimiser.init(params), jnp.zeros((), jnp.int32))

    def descend(
        self, loss: Callable[[Params], tuple[Array, Aux]], optimiser: Optimiser
    ) -> tuple["Trainable", Aux]:
        """One step down the gradient of `loss`, whose second result is passed on."""
        gradients, aux = jax.grad(loss, has_aux=True)(self.params)
        changes, state = optimiser.update(gradients, self.optimiser, self.params)
        return Trainable(optax.apply_updates(self.params, changes), state, self.steps + 1), aux


def update_target(target: Params, online: Trainable, tau: float = 1.0, every: int = 1) -> Params:
    """Moves target parameters `tau` of the way to the online ones, once in `every` steps."""
    step_size = tau if every == 1 else jnp.where(online.steps % every == 0, tau, 0.0)
    return optax.incremental_update(online.params, target, step_size)


class Scheduled(NamedTuple):
    """The state of an optimiser whose learning rate follows a schedule."""

    inner: optax.OptState
    progress: Array
    """From 0 to 1. The run sets it for each update, and checkpoints leave it out."""


def remaining_rate(schedule: str, progress: Any, xp: ModuleType = jnp) -> Any:
    """The share of a learning rate that a `linear` or `cosine` schedule leaves at `progress`."""
    return 1 - progress if schedule == "linear" else (1 + xp.cos(xp.pi * progress)) / 2


def scheduled(make: OptimiserFactory, rate: float, schedule: str, steps: int) -> Optimiser:
    """An optimiser whose rate follows the run's progress, or outside a run its own `steps`."""

    def at(progress: Array | float) -> optax.GradientTransformationExtraArgs:
        def current_rate(count: Any) -> Array:
            share = jnp.where(progress == UNSET, count / float(steps), progress)
            return rate * remaining_rate(schedule, share.clip(0, 1).astype(jnp.float32))

        return optax.with_extra_args_support(make(current_rate))

    def init(params: Params) -> Scheduled:
        return Scheduled(at(UNSET).init(params), jnp.full((), UNSET, jnp.float32))

    def update(gradients: Params, state: Any, params: Params = None, **extra: Any) -> Any:
        changes, inner = at(state.progress).update(gradients, state.inner, params, **extra)
        return changes, state._replace(inner=inner)

    return optax.GradientTransformationExtraArgs(init, update)


def with_progress(state: PyTree, progress: Array | float) -> PyTree:
    """`state`, with each of its scheduled optimisers at `progress`."""
    return _map_scheduled(lambda x: x._replace(progress=jnp.full_like(x.progress, progress)), state)


def without_schedules(state: PyTree) -> PyTree:
    """`state` as a checkpoint holds it."""
    return _map_scheduled(lambda x: x.inner, state)


def like_scheduled(template: PyTree, state: PyTree) -> PyTree:
    """Undoes `without_schedules` for a state that was like `template`."""

    def wrap(like: Any, part: Any) -> Any:
        if not _is_scheduled(like):
            return part
        return like._replace(inner=part, progress=np.full(like.progress.shape, UNSET, np.float32))

    return jax.tree.map(wrap, template, state, is_leaf=_is_scheduled)


def _map_scheduled(function: Callable[[Scheduled], PyTree], state: PyTree) -> PyTree:
    return jax.tree.map(
        lambda x: function(x) if _is_scheduled(x) else x, state, is_leaf=_is_scheduled
    )


def _is_scheduled(node: object) -> bool:
    return isinstance(node, Scheduled)
