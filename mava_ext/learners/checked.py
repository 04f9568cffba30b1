"""Checks what plug-ins return, so that a mistake is reported by name, while tracing."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from mava_ext.errors import UsageError
from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    Learner,
    Memory,
    Metrics,
    Params,
    PyTree,
    TDParts,
)
from mava_ext.learners.losses import check_shape
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch

_LIBRARY = Path(__file__).parents[1]


@contextlib.contextmanager
def blaming(plugin: str, method: str) -> Iterator[None]:
    """Turns whatever is raised into an error that names the plug-in, the method and the line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        lines = [
            f" ({frame.filename}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if "site-packages" not in frame.filename
            and not frame.filename.startswith((str(_LIBRARY), str(Path(traceback.__file__).parent)))
        ]
        problem = f"{type(error).__name__}: {str(error).strip().rstrip('.')}"
        where = lines[-1] if lines else ""
        raise UsageError(f"The plug-in {plugin!r} fails in {method}{where}. {problem}.") from error


class CheckedLearner(Learner[PyTree]):
    """A user's learner, with the same state."""

    def __init__(self, name: str, layout: Layout, build: Callable[[Layout], Learner]) -> None:
        with blaming(name, "__init__"):
            self.learner = build(layout)
        self._name, self.layout = name, layout
        self.learner.layout = layout
        self.needs = self.learner.needs

    def memory_spec(self) -> PyTree:
        with blaming(self._name, "memory_spec"):
            return self.learner.memory_spec()

    def init(self, key: Key) -> PyTree:
        with blaming(self._name, "init"):
            return jax.tree.map(jnp.asarray, self.learner.init(key))

    def policy(self, state: PyTree) -> Params:
        with blaming(self._name, "policy"):
            return self.learner.policy(state)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        with blaming(self._name, "act"):
            decision = self.learner.act(policy, key, observation, memory, greedy)
            return self._checked(decision, len(observation.mask))

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        self.act(policy, key, observation, memory, False)  # It builds on `act`, so that goes first.
        with blaming(self._name, "act_randomly"):
            decision = self.learner.act_randomly(policy, key, observation, memory)
            return self._checked(decision, len(observation.mask))

    def update(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        with blaming(self._name, "update"):
            return checked_update(state, self.learner.update(state, key, batch))

    def td_parts(self, state: PyTree, key: Key, batch: Batch) -> TDParts:
        with blaming(self._name, "td_parts"):
            parts = self.learner.td_parts(state, key, batch)
            check_shape(batch.valid.shape, **parts._asdict())
            return parts

    def log_ratios(self, state: PyTree, key: Key, batch: Batch) -> Array:
        with blaming(self._name, "log_ratios"):
            return self.learner.log_ratios(state, key, batch)

    def pretrain(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        with blaming(self._name, "pretrain"):
            return checked_update(state, self.learner.pretrain(state, key, batch))

    def relabel(self, state: PyTree, key: Key, batch: Batch) -> Array:
        with blaming(self._name, "relabel"):
            discrete = self.learner.relabel(state, key, batch)
            check_shape(batch.actions.discrete.shape, discrete=discrete)
            return discrete

    def with_stored_skills(self, state: PyTree, policy: Params) -> PyTree:
        with blaming(self._name, "with_stored_skills"):
            return self.learner.with_stored_skills(state, policy)

    def _checked(self, decision: Decision, rows: int) -> Decision:
        if not (isinstance(decision, Decision) and isinstance(decision.action, Action)):
            raise TypeError("it should return Decision(Action(continuous, discrete))")
        continuous, discrete = decision.action
        check_shape((rows, self.layout.continuous), continuous=continuous)
        check_shape((rows, len(self.layout.heads)), discrete=discrete)
        spec = self.memory_spec()
        if spec is None and decision.memory is not None:
            raise ValueError("it returns memory, but memory_size is 0")
        jax.tree.map(
            lambda x, new: check_shape((rows, *x.shape), memory=new), spec, decision.memory
        )
        for name, note in (decision.notes or {}).items():
            check_shape((rows, *jnp.shape(note)[1:]), **{name: note})
        action = Action(jnp.asarray(continuous, jnp.float32), jnp.asarray(discrete, jnp.int32))
        return decision._replace(action=action)


def checked_module(plugin: str, make: Callable[..., Any]) -> Callable[..., Any]:
    """For a user's torso or encoder, which must give one vector of features for each row."""

    def make_checked(*arguments: object) -> Callable[..., Array]:
        with blaming(plugin, "__init__"):
            module = make(*arguments)

        def call(x: Array | Observation) -> Array:
            with blaming(plugin, "__call__"):
                features, vector = module(x), x.vector if isinstance(x, Observation) else x
                check_shape((*vector.shape[:-1], *jnp.shape(features)[-1:]), features=features)
                return features

        return call

    return make_checked


def checked_update(before: PyTree, result: object) -> tuple[PyTree, Metrics]:
    if not (type(result) is tuple and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError("it should return the new state and a dict of metrics")
    state, metrics = result
    forms = [
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)
        for tree in (before, state)
    ]
    if forms[0] != forms[1]:
        raise ValueError(f"the state should keep the form {forms[0]}, but became {forms[1]}")
    check_shape((), **metrics)
    return state, {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}
