"""Copies what fits of one learner's state into another's, whose inputs may differ.

Arrays are matched by name, whatever wrappers their learner has. A part of the state, such as the
actor, is kept whole or not at all. Where a skill or an agent's identity comes or goes, the layers
that read the input gain or lose those rows, so that the networks compute what they did before.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.learners.base import PyTree

Name = tuple[str, ...]
Arrays = dict[Name, np.ndarray]
InputAxes = dict[Name, tuple[int, int]]
"""For each array that reads the input vector: along which axis, and in how many frames."""

# An optimiser's momentum and SMERL's target return belong to the task that they were learned on.
_NEVER_COPIED = {"optimiser", "gate"}


class Inputs(NamedTuple):
    """A learner's input vector is frames of (observation, identity), then a skill, then the rest.

    `observation` is a size. If a new learner lacks the identity or the skill, that input is fixed
    at the value given here, and its effect is folded into the bias.
    """

    observation: int
    identity: np.ndarray
    skill: np.ndarray


def named(state: PyTree) -> Arrays:
    """The arrays that can be carried over. Whole numbers are counters, which start again."""
    pairs = ((_name(path), x) for path, x in jax.tree_util.tree_leaves_with_path(state))
    return {name: x for name, x in pairs if x.dtype.kind == "f" and not _NEVER_COPIED & {*name}}


def filled(state: PyTree, arrays: Arrays) -> PyTree:
    return jax.tree_util.tree_map_with_path(lambda path, x: arrays.get(_name(path), x), state)


def part(name: Name) -> Name:
    """The part of the state that holds an array: its path, less the layer and the array's name."""
    return name[: max(len(name) - 2, 1)]


def input_axes(usual: Arrays, wider: Arrays) -> InputAxes:
    """Compares a learner's state with that of one whose input vector has one more entry."""
    return {
        name: (axis, after - before)
        for name in usual
        for axis, (before, after) in enumerate(
            zip(usual[name].shape, wider[name].shape, strict=True)
        )
        if after != before
    }


def fitting_parts(
    fresh: Arrays, old: Arrays, axes: InputAxes, inputs: Inputs, saved: Inputs
) -> Arrays:
    """The old values of those parts of `fresh` in which every array fits."""
    found = {name: old[name] for name in fresh if name in old}
    same_inputs = len(inputs.identity) == len(saved.identity)
    same_inputs &= len(inputs.skill) == len(saved.skill)
    for name in [] if same_inputs else [name for name in found if name in axes]:
        (axis, frames), bias = axes[name], (*name[:-1], "b")
        new_rows, old_rows = (np.moveaxis(x, axis, 0) for x in (fresh[name], found.pop(name)))
        if moved := _move_rows(new_rows, old_rows, frames, inputs, saved):
            found[name] = np.moveaxis(moved[0], 0, axis)
            if bias in found and found[bias].shape == moved[1].shape:
                found[bias] = found[bias] + moved[1]
    lost = {part(n) for n in fresh if n not in found or found[n].shape != fresh[n].shape}
    return {name: array for name, array in found.items() if part(name) not in lost}


def _move_rows(
    fresh: np.ndarray, old: np.ndarray, frames: int, inputs: Inputs, saved: Inputs
) -> tuple[np.ndarray, np.ndarray] | None:
    """Moves the rows of `old` to their places in the new input vector. None if they do not fit.

    Also returns what to add to the layer's bias, to make up for the inputs that were removed.
    """
    new_sizes = _sizes(len(fresh), frames, inputs)
    old_sizes = _sizes(len(old), frames, saved)
    if fresh.shape[1:] != old.shape[1:] or not new_sizes[-1] == old_sizes[-1] >= 0:
        return None
    # An array with one axis holds statistics of the inputs, and new ones start as they do afresh.
    statistics = fresh.ndim == 1
    rows, offset = fresh.copy() if statistics else np.zeros_like(fresh), np.zeros_like(old[0])
    stand_ins = [*(None, saved.identity) * frames, saved.skill, None]
    targets, sources = np.split(rows, np.cumsum(new_sizes)), np.split(old, np.cumsum(old_sizes))
    for target, source, stand_in in zip(targets, sources, stand_ins, strict=False):
        count = min(len(target), len(source))
        target[:count] = source[:count]
        if statistics or stand_in is None or not len(source):
            continue
        if count:
            target[count:] = source.mean(axis=0)  # A new agent or skill starts as the average one.
        else:
            offset += np.tensordot(stand_in, source, 1)
    return rows, offset


def _sizes(length: int, frames: int, inputs: Inputs) -> list[int]:
    """The sections of an input of this length. A normaliser's ends before the skill."""
    sizes = [inputs.observation, len(inputs.identity)] * frames
    sizes.append(len(inputs.skill) if length > sum(sizes) else 0)
    return [*sizes, length - sum(sizes)]


def _name(path: Sequence[Any]) -> Name:
    labels = (jax.tree_util.keystr((entry,)).strip(".[]'") for entry in path)
    return tuple(label for label in labels if label not in ("inner", "params")) or ("state",)
