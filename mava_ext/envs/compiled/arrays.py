"""Checks, casts and stacks the arrays that a `JaxEnv` returns, while it is traced.

Agents lie along an axis: A for the team, in the spec's order, or N for one group.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import DTypeLike

from mava_ext.envs.jax_env import ByAgent, Stacked
from mava_ext.errors import UsageError
from mava_ext.specs.actions import mask_size
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Leaf, Nest, flatten, leaves, map_leaves, unflatten


class Members:
    """Some of a team's agents. Observations and masks can be read only if their specs are equal.

    Every operation on one agent's values is compiled apart, so values are stacked before anything
    is done with them. Those that come as `Stacked` need no work for each agent at all.
    """

    def __init__(self, spec: TeamSpec, places: Sequence[int]) -> None:
        """`places` are their positions in the team."""
        self._team, self._keys, self.places = tuple(spec.agents), spec.keys, list(places)
        self.agents = [self._team[place] for place in places]
        self.spec = spec.agents[self.agents[0]]

    def take(self, values: Any) -> Any:
        """From [A, ...] to [N, ...]. Members are usually adjacent, and a slice is cheaper."""
        first, last = self.places[0], self.places[-1]
        if self.places == list(range(first, last + 1)):
            return values[first : last + 1]
        return values[np.array(self.places)]

    def rows(self, values: Stacked, field: str) -> Nest:
        """These agents' rows of every array."""
        if values.agents != self._team:
            raise UsageError(f"A Stacked {field} must list every agent, in the spec's order.")

        def taken(array: Any) -> jax.Array:
            if jnp.shape(array)[:1] != (len(self._team),):
                raise UsageError(
                    f"A Stacked {field} needs a row for each of the {len(self._team)} agents, but "
                    f"holds an array of shape {jnp.shape(array)}."
                )
            return self.take(jnp.asarray(array))

        return map_leaves(lambda array: None if array is None else taken(array), values.rows)

    def read(self, values: object, spec: Nest, field: str) -> list[jax.Array]:
        """[N, ...] for each leaf of `spec`."""
        if isinstance(values, Stacked):
            return read(spec, self.rows(values, field), self.label(field), (len(self.agents),))
        each = [checked(spec, *self._entry(values, i, field)) for i in range(len(self.agents))]
        return [
            jax.lax.convert_element_type(stack(column), jax_dtype(leaf.spec))
            for leaf, column in zip(leaves(spec), zip(*each, strict=True), strict=True)
        ]

    def scalars(self, values: object, field: str, dtype: DTypeLike) -> jax.Array:
        """[N], from a dict by agent or from one value for everyone."""
        spec = specs.Array((), dtype)
        if isinstance(values, Mapping):
            return self.read(values, spec, field)[0]
        return jnp.broadcast_to(read(spec, values, f"The team's {field}")[0], len(self.agents))

    def masks(self, masks: ByAgent, field: str = "action_mask") -> jax.Array | None:
        """Flat flags [N, size], or None if none of these agents has a mask."""
        if isinstance(masks, Stacked):
            return self.flat_masks(self.rows(masks, field), field)
        given = [masks.get(agent) for agent in self.agents]
        if all(mask is None for mask in given):
            return None
        shapes = {getattr(mask, "shape", None) for mask in given}
        if len(shapes) == 1 and None not in shapes:
            return self.flat_masks(stack(given), field)
        actions = self.spec.actions
        return stack([flat_mask(x, actions, self.label(field, i)) for i, x in enumerate(given)])

    def flat_masks(self, masks: Nest, field: str) -> jax.Array:
        """Flat flags [N, size], from a mask whose arrays have a row for each agent."""

        def one_agent(parts: list[Any]) -> jax.Array:
            return flat_mask(unflatten(masks, parts), self.spec.actions, self.label(field))

        return jax.vmap(one_agent, axis_size=len(self.agents))(flatten(masks))

    def label(self, field: str, member: int = 0) -> str:
        """The name of one member's field in an error message."""
        return f"Agent {self._keys[self.agents[member]]!r}: {field}"

    def _entry(self, values: object, member: int, field: str) -> tuple[Any, str]:
        agent, label = self.agents[member], self.label(field, member)
        if not isinstance(values, Mapping) or agent not in values:
            raise UsageError(f"{label} is missing. Return a dict with every agent, alive or not.")
        return values[agent], label


def jax_dtype(spec: specs.Array) -> DTypeLike:
    """The spec's dtype, in 32 bits unless JAX is told otherwise."""
    return jax.dtypes.canonicalize_dtype(spec.dtype)


def stack(arrays: Sequence[Any]) -> jax.Array:
    """Unlike `jnp.stack` under `vmap`, this lets XLA see that rows of one array are that array."""
    if all(array is arrays[0] for array in arrays):
        return jnp.broadcast_to(arrays[0], (len(arrays), *jnp.shape(arrays[0])))
    return jnp.concatenate([array.reshape(1, *array.shape) for array in arrays])


def read(spec: Nest, nest: Nest, field: str, lead: tuple[int, ...] = ()) -> list[jax.Array]:
    """The leaves of `nest`, checked against `spec` and cast to its types."""
    return [
        jax.lax.convert_element_type(array, jax_dtype(leaf.spec))
        for leaf, array in zip(leaves(spec), checked(spec, nest, field, lead), strict=True)
    ]


def checked(spec: Nest, nest: Nest, field: str, lead: tuple[int, ...] = ()) -> list[jax.Array]:
    """The leaves of `nest`, which must have the shapes of `spec` after the axes `lead`."""
    arrays = []
    for leaf in leaves(spec):
        label = leaf.label(field)
        value = _part(leaf, nest, label)
        try:
            if value is None:
                raise TypeError
            arrays.append(value if isinstance(value, jax.Array) else jnp.asarray(value))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{label} is a {type(value).__name__}, not an array.") from error
        if (shape := arrays[-1].shape[len(lead) :]) != leaf.spec.shape:
            raise UsageError(f"{label} has shape {shape}, but should have {leaf.spec.shape}.")
    return arrays


def flat_mask(mask: Nest, action: Nest, label: str) -> jax.Array:
    """A mask, flat or nested like the `action` spec, as each choice's flags end to end.

    The order is the action's, since JAX sorts the keys of a dict. None allows everything.
    """
    scalars = isinstance(mask, tuple | list) and all(map(np.isscalar, mask))
    if mask is None or scalars or hasattr(mask, "shape"):
        return _flags(mask, mask_size(action), label)
    parts = [jnp.zeros(0, bool)]
    for leaf in leaves(action):
        if leaf.spec.dtype.kind != "f":
            name = leaf.label(label)
            parts.append(_flags(_part(leaf, mask, name), mask_size(leaf.spec), name))
    return jnp.concatenate(parts)


def _flags(mask: Nest, size: int, label: str) -> jax.Array:
    if mask is None:
        return jnp.ones(size, bool)
    flags = jnp.concatenate([jnp.ravel(jnp.asarray(part)) != 0 for part in flatten(mask)])
    if flags.size != size:
        raise UsageError(f"{label} has {flags.size} entries, not {size}.")
    return flags


def _part(leaf: Leaf, nest: Nest, label: str) -> Any:
    try:
        return leaf.pick(nest)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"{label} is missing.") from error
