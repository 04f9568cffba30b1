"""Feature paths on a plane, and the colours of skills."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.play.evaluation.traces import agent_features
from mava_ext.specs.features import INFO, InfoEntry

# Okabe and Ito's palette, which suits most colour-blind readers, and three darker colours.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#444444"),
)
_MOST_FITTED = 2_000
_OFFSET_WEIGHT = 0.01  # Paths that stand still are then parted by where they stand.


class Plane(NamedTuple):
    paths: list[np.ndarray]  # each [steps, 2]
    axes: tuple[str, str]
    same_units: bool


def colour(index: int, count: int) -> str:
    return _PALETTE[index] if count <= len(_PALETTE) else _hue(index / count)


def skill_colour(space: SkillSpace | None, skill: np.ndarray) -> str:
    if space is None:
        return _PALETTE[0]
    if space.kind == "discrete":
        return colour(int(skill.argmax()), space.size)
    return _hue(skill_position(skill) / 360 % 1 if space.size > 1 else (skill[0] + 1) / 3)


def skill_position(skill: np.ndarray) -> float:
    """A continuous skill as one number: the angle of its first two values, or its only value."""
    return float(np.degrees(np.arctan2(skill[1], skill[0])) if len(skill) > 1 else skill[0])


def _hue(share: float) -> str:
    return "#" + bytes(round(255 * x) for x in colorsys.hls_to_rgb(share, 0.45, 0.7)).hex()


def flatten(paths: Sequence[np.ndarray], names: Sequence[str]) -> Plane:
    """Two features as they are; one against time; more on the two axes along which they move most.

    What is fixed within each path, such as its goal, would otherwise take both axes.
    """
    width = paths[0].shape[1]
    if width == 1:
        timed = [np.column_stack([np.arange(len(path)), path]) for path in paths]
        return Plane(timed, ("step", names[0]), False)
    points = np.concatenate(paths).astype(np.float64)
    if width == 2:
        spans = np.ptp(points, axis=0)
        return Plane(list(paths), (names[0], names[1]), bool(spans.max() <= 20 * spans.min()))
    centre, stride = points.mean(axis=0), -(-len(points) // _MOST_FITTED)
    means = np.array([path.mean(axis=0) for path in paths if len(path)])
    owners = np.repeat(np.arange(len(means)), [len(path) for path in paths if len(path)])
    own = means[owners[::stride]]
    moves = points[::stride] - own + _OFFSET_WEIGHT * (own - centre)
    axes = np.zeros((2, width))
    axes[: len(moves)] = np.linalg.svd(moves, full_matrices=False)[2][:2]
    labels = (f"principal axis 1 of {width} features", "principal axis 2")
    return Plane([(path - centre) @ axes.T for path in paths], labels, True)


def feature_names(system: System, group: int) -> list[str]:
    """The names of the first two features, such as `position[0]`."""
    codec, names = system.codec.groups[group].observations, dict[int, str]()
    for name, cells in codec.spans.items():
        for i, position in enumerate(cells if name else ()):
            names[position] = f"{name}[{i}]" if len(cells) > 1 else name
    describer = system.codec.groups[group].describer
    for source, span in zip(describer.sources, describer.spans, strict=True) if describer else ():
        label = INFO + source.key if isinstance(source, InfoEntry) else "descriptor"
        for i, position in enumerate(span):
            names[codec.summary_size + position] = f"{label}[{i}]" if len(span) > 1 else label
    positions = agent_features(system)[group].sources[group]
    return [
        names.get(p, f"observation[{p}]") for p in ((0, 1) if positions is None else positions[:2])
    ]
