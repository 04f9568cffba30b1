"""Estimates the memory that the parts of a run take, from shapes alone."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from mava_ext._settings import size_limits
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import Updates, state_shapes
from mava_ext.config.placement import uses_reverb
from mava_ext.config.resolution import changed, flatten
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.learners.base import PyTree

# An update holds its state before and after, and gradients; likewise for each layer's output.
_COPIES = 3
_FLOAT = np.float32().itemsize
# A size above this share of its limit counts as unusual.
_ORDINARY = 1 / 50
# A setting is blamed if dividing it by ten cuts the memory to this share or less.
_RELIEF = 0.75


def bytes_in(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def step_bytes(system: System) -> int:
    return bytes_in(system.blank_step())


def row_bytes(system: System) -> int:
    """Unlike `system.row_bytes`, this builds no sequence, which may be too large to build."""
    return system.windows.length * bytes_in(_transition(system))


def network_bytes(system: System) -> int:
    return _COPIES * bytes_in(jax.eval_shape(system.init, _key()))


def batch_bytes(system: System) -> int:
    """About the least that an update takes for its rows and for the outputs of its layers."""
    rows, plans = system.schedule.batch_rows, system.learner.plans
    units = sum(plans[g].size * sum(system.groups[g].network.hidden) for g in system.learning)
    outputs = rows * system.windows.length * units
    for pretraining in filter(None, (needs.pretraining for needs in system.group_needs)):
        outputs = max(outputs, pretraining.batch_size * pretraining.units)
    if system.config.replay.priority_exponent or uses_reverb(system.config):
        rows *= system.schedule.most_updates  # A round's batches are drawn at once.
    if any(plan.separate_skills for plan in plans):
        rows *= 2  # The rollout is copied as it is dealt to the learners.
    return rows * row_bytes(system) + _COPIES * _FLOAT * outputs


def learner_bytes(system: System) -> int:
    return network_bytes(system) + batch_bytes(system)


def trace_update(system: System) -> Any:
    """The jaxpr of one update. It takes about a second, and raises a plug-in's mistakes."""
    length = system.windows.length
    lead = (system.schedule.batch_rows, *([length] if length > 1 else []))
    rows = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*lead, *x.shape[1:]), x.dtype), _transition(system)
    )
    recent = rows if system.needs.recent_rows else None
    return jax.make_jaxpr(Updates(system).update)(state_shapes(system), _key(), rows, recent)


def traced_bytes(system: System) -> int:
    """The largest array in one update, and its gradient.

    This finds what `batch_bytes` does not know of, such as a kernel between sampled actions.
    """
    return 2 * max(_array_sizes(trace_update(system)), default=0)


def unusual_sizes(config: Config) -> dict[str, Any]:
    """The sizes, of the run or of a group, that are far above what runs need."""
    values, found = dict(flatten(config.model_dump())), {}
    for size, limit in size_limits(type(config)).items():
        pattern = re.compile(rf"(groups\..+\.)?{re.escape(size)}")
        for name in filter(pattern.fullmatch, values):
            numbers = np.ravel(values[name])
            if numbers.dtype.kind == "i" and (numbers > _ORDINARY * limit).any():
                found[name] = values[name]
    return found


def causes(system: System, measure: Callable[[System], float]) -> list[str]:
    """The unusual sizes that make `measure` large, found by trying a tenth of each."""
    whole, found = measure(system), []
    for name, value in unusual_sizes(system.config).items():
        smaller = jax.tree.map(lambda size: math.ceil(size / 10), value)
        with contextlib.suppress(UsageError):
            trial = System(changed(system.config, {name: smaller}), system.spec)
            if measure(trial) <= _RELIEF * whole:
                found.append(name)
    return found


def _key() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.PRNGKey, 0)


def _transition(system: System) -> PyTree:
    return system.windows(system.blank_step(1), 1)


def _array_sizes(program: Any) -> Iterator[int]:
    """The bytes of each array that a jaxpr makes, or that one inside its loops and calls does."""
    for equation in getattr(getattr(program, "jaxpr", program), "eqns", ()):
        yield from (bytes_in(variable.aval) for variable in equation.outvars)
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from _array_sizes(inner)
