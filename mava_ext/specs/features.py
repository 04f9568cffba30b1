"""f(s): what a skill model sees of each agent.

A feature is an entry of the observation, an entry of the info (`info.KEY`), or a descriptor's
result. The last two are computed at the environment boundary, and travel in `View.described`,
which no policy reads.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from mava_ext.errors import TrainingError, UsageError, suggest
from mava_ext.specs.arrays import Array, EntitySet, select
from mava_ext.specs.frames import View
from mava_ext.specs.sets import summarised

_GRID = 4
INFO = "info."


@dataclasses.dataclass(frozen=True)
class Features:
    """Read from the environment's observation, so neither skill nor agent id can leak in."""

    group: int
    sources: Mapping[int, np.ndarray | None]
    """For each group that is read, positions in its observation's vector followed by
    `View.described`; None for the whole observation."""
    joint: bool = False
    """Whether every agent sees the features of all, for a skill that the team shares."""
    sets: Mapping[int, Sequence[EntitySet]] = dataclasses.field(default_factory=dict)
    """Each group's sets of entities, which are read as their mean and maximum."""

    def __call__(self, views: Sequence[View], xp: ModuleType = np) -> Array:
        """The group's features, [..., N, F]."""
        if not self.joint:
            return self.own(views[self.group], self.group, xp)
        parts = []
        for group in self.sources:
            view = views[group]
            each = select(view.acting | view.done, self.own(view, group, xp), 0, xp)
            parts.append(each.reshape(*each.shape[:-2], 1, each.shape[-2] * each.shape[-1]))
        joint = xp.concatenate(parts, axis=-1)
        return xp.broadcast_to(joint, (*views[self.group].acting.shape, joint.shape[-1]))

    def own(self, view: View, group: int, xp: ModuleType = np) -> Array:
        """What each agent of `group` contributes."""
        positions, observation = self.sources[group], view.observation
        vector = summarised(observation.vector, self.sets.get(group, ()), xp)
        if positions is not None:
            described = [] if view.described is None else [view.described]
            return xp.concatenate([vector, *described], axis=-1)[..., positions]
        thumbnails = [_thumbnail(image, xp) for image in observation.images]
        return xp.concatenate([vector, *thumbnails], axis=-1)


def _thumbnail(image: Array, xp: ModuleType) -> Array:
    """Mean colours on a coarse grid: a window of whole images would not fit in replay."""
    *lead, height, width, channels = image.shape
    rows, columns = min(_GRID, height), min(_GRID, width)
    image = image[..., : height - height % rows, : width - width % columns, :]
    cells = image.reshape(*lead, rows, height // rows, columns, width // columns, channels)
    means = cells.astype(np.float32).mean(axis=(-4, -2)) / 255
    return xp.reshape(means, (*lead, rows * columns * channels))


class NotInInfo(UsageError):
    """An `info` lacks a key. Many environments fill theirs only in `step`."""


class InfoEntry(NamedTuple):
    """The feature `info.KEY`. Dots in the key may lead into nested dicts."""

    key: str

    @property
    def name(self) -> str:
        return f"the skill feature {INFO + self.key!r}"

    def __call__(self, observation: object, info: Mapping[str, object]) -> object:
        value: object = info
        for part in [self.key] if self.key in info else self.key.split("."):
            if not (isinstance(value, Mapping) and part in value):
                keys = [str(key) for key in value] if isinstance(value, Mapping) else []
                hint = suggest(part, keys) if keys else "That is empty."
                raise NotInInfo(f"{self.name} is not in its info. {hint}".rstrip("."))
            value = value[part]
        return value


class Descriptor:
    """A user's function of one agent's observation, and of its `info` if it asks for that.

    `load` gives the function. It is called on first use, so that loading a run runs no code.
    """

    def __init__(self, name: str, load: Callable[[], Callable]) -> None:
        self.name, self._load = f"the descriptor {name!r}", load
        self._call: Callable[[object, Mapping[str, object]], object] | None = None

    def __getstate__(self) -> dict[str, object]:
        """A worker process gets the function itself, which it may have no way to find."""
        function = self._load()
        return {"name": self.name, "_load": lambda: function, "_call": None}

    def __call__(self, observation: object, info: Mapping[str, object]) -> object:
        self._call = self._call or _taking_info(self._load())
        try:
            return self._call(observation, info)
        except Exception as error:
            kind = NotInInfo if isinstance(error, KeyError) else UsageError
            raise kind(f"{self.name} raised {type(error).__name__}: {error}") from error


def _taking_info(function: Callable) -> Callable[[object, Mapping[str, object]], object]:
    """A function asks for `info` with a parameter of that name, or with a second required one."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # Functions written in C have no signature.
        parameters = []
    named = [p for p in parameters if p.name == "info" and p.kind is not p.POSITIONAL_ONLY]
    if named:
        return lambda observation, info: function(observation, info=info)
    if any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters):
        return function
    return lambda observation, info: function(observation)


Source = InfoEntry | Descriptor


def read_source(source: Source, observation: object, info: object, xp: ModuleType = np) -> Array:
    """One source's value as a flat float32 vector. Callers put the agent before its errors."""
    try:
        value = source(observation, info if isinstance(info, Mapping) else {})
    except UsageError as error:
        if xp is np or isinstance(error, NotInInfo) or not error.__cause__:
            raise
        raise UsageError(
            f"{source.name} cannot be compiled ({type(error.__cause__).__name__}). Write it with "
            "jax.numpy and with no `if` on values, or set loop=host"
        ) from error
    try:
        array = xp.asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or array.dtype.kind not in "biuf" or not array.size:
        raise UsageError(f"{source.name} should give numbers, and gave {repr(value)[:80]}")
    with np.errstate(over="ignore"):
        vector = array.astype(np.float32).ravel()
    if xp is np and not np.isfinite(vector).all():
        raise TrainingError(f"{source.name} gave NaN or infinity")
    return vector


class Describer:
    """The sources of one group, each with the number of values that it gives."""

    def __init__(self, sources: Sequence[Source], sizes: Sequence[int]) -> None:
        self.sources, self.size = tuple(sources), sum(sizes)
        ends = np.cumsum(sizes).tolist()
        self.spans = [range(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        """Where each source's values are in `View.described`."""

    def __call__(self, observation: object, info: object, xp: ModuleType = np) -> Array:
        """One agent's values, [size]."""
        return xp.concatenate(
            [self._read(s, observation, info, xp) for s in range(len(self.spans))]
        )

    def write(
        self, out: np.ndarray, observation: object, info: object, first: bool, last: bool
    ) -> None:
        """Copies one agent's values into `out`, which holds those of its previous step.

        An `info` may lack a key at the `first` moment of a life, which leaves NaN for
        `fill_unknown`, and at the `last`, which keeps the value before.
        """
        for s, span in enumerate(self.spans):
            try:
                out[span.start : span.stop] = self._read(s, observation, info, np)
            except NotInInfo:
                if first:
                    out[span.start : span.stop] = np.nan
                elif not last:
                    raise

    def _read(self, s: int, observation: object, info: object, xp: ModuleType) -> Array:
        source, size = self.sources[s], len(self.spans[s])
        vector = read_source(source, observation, info, xp)
        if len(vector) != size:
            raise UsageError(changed_size(source, size, len(vector)))
        return vector


def changed_size(source: Source, before: int, now: int) -> str:
    return f"{source.name} changed shape, from {before} values to {now}"


def fill_unknown(path: Array, xp: ModuleType = np) -> Array:
    """Features [T, ...] with each NaN, from a key missing at reset, replaced by the next value."""
    following = xp.concatenate([path[1:], path[-1:]])
    return xp.where(xp.isnan(path), xp.nan_to_num(following), path)
