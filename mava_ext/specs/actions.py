"""Between a learner's `Action` and the nested action that an environment takes."""

import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import pydantic

from mava_ext._settings import Number, Settings
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.trees import CATEGORICAL, Leaf, Nest, flat_bounds, flatten, leaves, map_leaves

# Choices share a head, which values each combination exactly, until it grows past this.
_JOINT_HEAD = 64
_WIDEST_CHOICE = 100_000
_UNBOUNDED = 1e30


class ActionConfig(Settings):
    """How actions reach the environment."""

    bounds: tuple[Number | tuple[Number, ...], ...] = ()
    """`[low, high]` for continuous actions, each a number or a list. It narrows the space's own
    bounds, and is required where those are infinite."""

    @pydantic.field_validator("bounds")
    @classmethod
    def _a_pair(cls, bounds: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(bounds) not in (0, 2):
            raise ValueError("should be [low, high]")
        return bounds


def _is_continuous(leaf: Leaf) -> bool:
    return leaf.spec.dtype.kind == "f"


def _is_switches(leaf: Leaf) -> bool:
    """True of MultiBinary, and of an integer Box from 0 to 1."""
    low, high = leaf.bounds()
    return not isinstance(leaf.spec, CATEGORICAL) and bool((low == 0).all() and (high == 1).all())


def _switch_flags(mask: np.ndarray) -> np.ndarray:
    """From one value for each switch to a flag for its off and a flag for its on.

    Numbers mean what they do in Gymnasium: 0 is off, 1 is on and 2 is either. A boolean says
    whether the switch may be on.
    """
    codes = 2 * mask.ravel() if mask.dtype == bool else mask.ravel()
    if not np.isin(codes, (0, 1, 2)).all():
        raise UsageError(f"action_mask is {codes}, but a switch is 0 (off), 1 (on) or 2 (free)")
    return np.stack([codes != 1, codes != 0], axis=-1).ravel()


def _joined_bounds(found: Sequence[Leaf]) -> tuple[np.ndarray, np.ndarray]:
    pairs = [np.array(leaf.bounds(), np.float64) for leaf in found]
    low, high = np.concatenate([np.zeros((2, 0)), *pairs], axis=1)
    return low, high


class ActionCodec:
    """Floats are scaled to [-1, 1]. Each integer is a choice, and choices are packed in heads."""

    def __init__(self, spec: Nest, config: ActionConfig, owner: str) -> None:
        self._spec = spec
        self.leaves = list(leaves(spec))
        self._low, self._high = _continuous_bounds(self.leaves, config, owner)
        self._centre, self._half = (self._high + self._low) / 2, (self._high - self._low) / 2
        self.continuous = len(self._low)

        first, last = _joined_bounds([leaf for leaf in self.leaves if not _is_continuous(leaf)])
        if (last - first >= _WIDEST_CHOICE).any():
            raise UsageError(
                f"The integer actions of {owner} have over {_WIDEST_CHOICE:,} values each, too "
                "many to choose among. Narrow the space, or make it a float Box."
            )
        self._first, self._sizes = first.astype(np.int64), (last - first + 1).astype(np.int64)
        self.mask_size = int(self._sizes.sum())
        """The length of a mask from the environment: each choice's options, end to end."""
        self._only_switches = all(
            _is_continuous(leaf) or _is_switches(leaf) for leaf in self.leaves
        )

        # A head's value is a mixed-radix number, with one digit for each of its choices.
        heads, head_of, strides = [1], [], []
        for size in self._sizes.tolist():
            if heads[-1] > 1 and heads[-1] * size > _JOINT_HEAD:
                heads.append(1)
            head_of.append(len(heads) - 1)
            strides.append(heads[-1])
            heads[-1] *= size
        self.heads = tuple(heads)
        self._head_of, self._strides = np.array(head_of, np.int32), np.array(strides, np.int32)

    def decode(self, action: Action, xp: ModuleType = np) -> Nest:
        """The environment's action, with the leading axes of `action`."""
        floats = xp.clip(self._centre + self._half * action.continuous, self._low, self._high)
        integers = action.discrete[..., self._head_of] // self._strides % self._sizes + self._first
        lead, used = action.discrete.shape[:-1], {True: 0, False: 0}

        def take(spec: Nest) -> Array:
            continuous = spec.dtype.kind == "f"
            start = used[continuous]
            used[continuous] += math.prod(spec.shape)
            value = (floats if continuous else integers)[..., start : used[continuous]]
            # JAX keeps its own 32-bit types.
            return (value.astype(spec.dtype) if xp is np else value).reshape((*lead, *spec.shape))

        return map_leaves(take, self._spec)

    def encode(self, values: Sequence[np.ndarray], lead: tuple[int, ...]) -> tuple[Action, Array]:
        """The `Action` for `leaves` with leading axes `lead`, and where it had to be clipped."""
        parts: dict[bool, list[np.ndarray]] = {
            kind: [np.zeros((*lead, 0))] for kind in (True, False)
        }
        for leaf, value in zip(self.leaves, values, strict=True):
            parts[_is_continuous(leaf)].append(np.reshape(value, (*lead, leaf.size)))
        floats = np.concatenate(parts[True], -1) - self._centre
        scaled = floats / np.where(self._half > 0, self._half, 1)
        digits = np.concatenate(parts[False], -1) - self._first
        legal_digits = np.clip(np.rint(digits), 0, self._sizes - 1)
        outside = (np.abs(scaled) > 1 + 1e-6).any(-1) | (digits != legal_digits).any(-1)
        membership = self._head_of[:, None] == np.arange(len(self.heads))
        discrete = (legal_digits * self._strides) @ membership
        return Action(np.clip(scaled, -1, 1).astype(np.float32), discrete.astype(np.int32)), outside

    def read_mask(self, mask: Nest) -> np.ndarray:
        """An environment's mask, flat or nested like the action, as `mask_size` flags."""
        if not isinstance(mask, np.ndarray):
            mask = self._flatten_mask(mask)
        if mask.size != self.mask_size and mask.size == len(self._sizes) and self._only_switches:
            mask = _switch_flags(mask)
        if mask.size != self.mask_size:
            raise UsageError(f"action_mask has {mask.size} entries, not {self.mask_size}")
        return mask.ravel() != 0

    def _flatten_mask(self, mask: Nest) -> np.ndarray:
        """In the action's order, not the mask's. A part that is None allows everything."""
        nested = isinstance(mask, Mapping) or (
            isinstance(mask, tuple | list) and any(not np.isscalar(part) for part in mask)
        )
        if not nested:
            return np.asarray(mask)
        parts = []
        for leaf in self.leaves:
            if _is_continuous(leaf):
                continue
            try:
                part = leaf.pick(mask)
            except (KeyError, IndexError, TypeError) as error:
                raise UsageError(f"action_mask has no part {leaf.name!r}") from error
            if part is None:
                part = np.ones(mask_size(leaf.spec))
            flags = np.concatenate([np.ravel(piece) for piece in flatten(part)])
            one_each = _is_switches(leaf) and flags.size == leaf.size
            parts.append(_switch_flags(flags) if one_each else flags)
        return np.concatenate(parts)

    def encode_mask(self, flags: Array, xp: ModuleType = np) -> Array:
        """From [..., mask_size] flags to [..., H, M]: an option is legal if all its digits are."""
        options, starts = np.arange(max(self.heads)), np.cumsum(self._sizes) - self._sizes
        rows = [xp.broadcast_to(options < n, (*flags.shape[:-1], len(options))) for n in self.heads]
        for head, stride, size, start in zip(
            self._head_of, self._strides, self._sizes, starts, strict=True
        ):
            rows[head] = rows[head] & flags[..., start + options // stride % size]
        return xp.stack(rows, axis=-2)


def _continuous_bounds(
    found: Sequence[Leaf], config: ActionConfig, owner: str
) -> tuple[np.ndarray, np.ndarray]:
    low, high = _joined_bounds([leaf for leaf in found if _is_continuous(leaf)])
    if config.bounds and len(low):
        if any(np.size(side) not in (1, len(low)) for side in config.bounds):
            raise UsageError(f"action.bounds needs 1 or {len(low)} numbers a side for {owner}.")
        low, high = np.maximum(low, config.bounds[0]), np.minimum(high, config.bounds[1])
        if (low > high).any():
            raise UsageError(f"action.bounds leaves {owner} no action: low is above high.")
    if (np.abs([low, high]) >= _UNBOUNDED).any():
        raise UsageError(
            f"The actions of {owner} are unbounded, so they cannot be scaled. "
            "Give bounds with the setting action.bounds, such as --set 'action.bounds=[-1,1]'."
        )
    return low, high


def mask_size(spec: Nest) -> int:
    """How many flags a mask has for these actions: each choice's options, end to end."""
    first, last = _joined_bounds([leaf for leaf in leaves(spec) if not _is_continuous(leaf)])
    return int((last - first + 1).sum())


def idle_action(spec: Nest) -> Nest:
    """The action nearest to zero, for an agent whose action does not matter."""

    def nearest_zero(part: Any) -> np.ndarray:
        low, high = flat_bounds(part)
        return np.clip(0, low, high).astype(part.dtype).reshape(1, *part.shape)

    return action_at(map_leaves(nearest_zero, spec), 0)


def action_at(batch: Nest, index: Any) -> Nest:
    """One agent's action out of a decoded batch, in the form that its space would sample."""
    if not hasattr(batch, "dtype"):
        return map_leaves(lambda part: action_at(part, index), batch)
    value = batch[index]
    return int(value) if value.ndim == 0 and batch.dtype.kind in "iu" else np.asarray(value)
