"""From an agent's nested observation to a vector and images."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add, or_
from types import ModuleType
from typing import Annotated

import numpy as np
import pydantic

from mava_ext._settings import ONE_OR_MORE, Count, Settings
from mava_ext.errors import TrainingError, UsageError, suggest
from mava_ext.specs.arrays import Array, EntitySet
from mava_ext.specs.sets import DEFAULT_MAX_ROWS, padded_rows, row_features
from mava_ext.specs.trees import CATEGORICAL, Leaf, Nest, SetArray, leaves

MASK_KEYS = ("action_mask", "legal_actions")
_OLT = ("observation", "legal_actions", "terminal")  # The fields of id-mava's observations.
_SMALLEST_IMAGE = 5
LARGEST_FLAT_BOARD = 4096
_LARGEST_ONE_HOT_CODE = 15
_WIDEST_ONE_HOT = 1_000_000


class ObservationConfig(Settings):
    """What policies and critics see."""

    keys: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The keys of a Dict observation to keep, nested ones joined with dots. Empty keeps all."""
    entities: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The keys that hold [one row for each entity](entities.md). A row of zeros is absent."""
    max_rows: Annotated[Count, pydantic.Field(le=100_000)] = DEFAULT_MAX_ROWS
    """The most entities in a `Sequence` or `Graph` space. Unless it is given, a new run raises it
    to twice as many as some random moves show."""
    images: bool = True
    """Whether uint8 images are seen. Off makes the agent blind to them."""
    history: Annotated[Count, pydantic.Field(le=1_000)] = 1
    """How many of its latest observations an agent sees, stacked."""
    image_size: Annotated[Count, pydantic.Field(le=10_000)] = 96
    """Larger images shrink by a whole factor, averaging pixels, until no side is longer."""
    boards: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The uint8 entries that hold codes or counts, not pixels; `*` is all of them. Unless it is
    given, a new run fills it in from the space's bounds and a sample."""
    stacks: bool = True
    """Whether a uint8 entry with four axes, such as stacked colour frames, is an image. Runs of
    release 0.1 flattened it, and have this off."""
    state_images: bool = True
    """Whether central critics and mixers read a global state that holds an image. Off, they read
    all observations in its place, as runs of release 0.1 did."""


def has_image_shape(spec: Nest) -> bool:
    """Whether an array could be a picture: uint8, with a height and a width."""
    if len(spec.shape) == 4:
        return spec.dtype == np.uint8 and _height_axis(spec.shape) is not None
    wide_axes = sum(size >= _SMALLEST_IMAGE for size in spec.shape)
    return spec.dtype == np.uint8 and len(spec.shape) in (2, 3) and wide_axes >= 2


def is_bounded_board(leaf: Leaf) -> bool:
    """Whether an array has a picture's shape, but bounds that only codes or counts would have."""
    return has_image_shape(leaf.spec) and bool(leaf.bounds()[1].max() < 255)


def _height_axis(shape: Sequence[int]) -> int | None:
    """Of four axes, the first of two wide neighbours: the last square pair, or else the last."""
    wide = [axis for axis in range(3) if min(shape[axis : axis + 2]) >= _SMALLEST_IMAGE]
    return max(wide, key=lambda axis: (shape[axis] == shape[axis + 1], axis), default=None)


def _channels_first(first: int, second: int, third: int) -> bool:
    """True of a few planes, or of a stack of square ones that is thinner than it is wide."""
    return first < _SMALLEST_IMAGE or first < second == third


def _is_categorical(spec: Nest) -> bool:
    return isinstance(spec, CATEGORICAL)


def within(name: str, key: str) -> bool:
    return name == key or name.startswith(f"{key}.")


def check_supported(
    unsupported: Mapping[str, str], spec: Nest, keys: Sequence[str], owner: str
) -> None:
    """Refuses an entry that has no spec, such as Text, unless `keys` leaves it out."""
    for name, space in unsupported.items():
        if not keys or any(within(name, key) for key in keys):
            usable = ",".join(f'"{leaf.name}"' for leaf in leaves(spec))
            raise UsageError(
                f"The observation of {owner} has an entry {name!r}, whose {space} space has no "
                "fixed shape that networks can take. Leave it out with the setting "
                f"observation.keys, such as --set 'observation.keys=[{usable}]'."
            )


class ObservationCodec:
    """Choices become one-hot, uint8 pictures stay pictures, and the rest is flattened in order."""

    def __init__(self, spec: Nest, config: ObservationConfig, owner: str) -> None:
        self._owner, self._image_size = owner, config.image_size
        found = list(leaves(spec))
        self.mask_path = next(
            (leaf.path[:1] for leaf in found if leaf.name.split(".")[0] in MASK_KEYS), None
        )
        """Where the observation keeps its action mask, if it does."""
        if config.keys:
            self._check_keys(config.keys, found, "observation.keys")
            kept = [leaf for leaf in found if any(within(leaf.name, key) for key in config.keys)]
        else:
            kept = [leaf for leaf in found if leaf.path[:1] != self.mask_path]
            if getattr(spec, "_fields", None) == _OLT:
                # `terminal` is never true while acting, so bootstrapped values must not see it.
                kept = [leaf for leaf in kept if leaf.name != "terminal"]
        self._check_keys(config.entities, kept, "observation.entities")
        self._sets = _sets_among(kept, config.entities, owner)
        in_sets = [leaf for members in self._sets.values() for leaf in members]
        kept = [leaf for leaf in kept if leaf.path not in {each.path for each in in_sets}]
        self._flat: list[Leaf] = []
        self._images: list[Leaf] = []
        self._gains: list[int] = []

        def is_grid(leaf: Leaf) -> bool:
            return has_image_shape(leaf.spec) and (config.stacks or len(leaf.spec.shape) < 4)

        for leaf in kept:
            board = any(key == "*" or within(leaf.name, key) for key in config.boards)
            if not is_grid(leaf) or (board and leaf.size <= LARGEST_FLAT_BOARD):
                self._flat.append(leaf)
            elif config.images:
                self._images.append(leaf)
                # A large board needs the convolutions, so it is stretched to an image's range.
                self._gains.append(
                    255 // int(np.clip(leaf.bounds()[1].max(), 1, 255)) if board else 1
                )
        self.leaves = self._flat + in_sets + self._images
        """What `encode` takes, in order."""
        self._one_hots = [
            _one_hot_table(leaf, owner) if _holds_choices(leaf, is_grid(leaf)) else None
            for leaf in self._flat
        ]
        self._widths = [
            leaf.size if table is None else len(table[0])
            for leaf, table in zip(self._flat, self._one_hots, strict=True)
        ]
        zeros = [np.zeros(leaf.spec.shape, leaf.spec.dtype) for leaf in self.leaves]
        sets, start = [], sum(self._widths)
        for name, rows in zip(self._sets, self._set_rows(zeros, 0, np), strict=True):
            sets.append(EntitySet(name, start, (rows.shape[0], rows.shape[1])))
            start = sets[-1].end
        self.sets = tuple(sets)
        """The sets of entities, which follow the other entries in the vector."""
        self.image_names = tuple(leaf.name for leaf in self._images)
        blank = self.encode(zeros, ())
        self.size: int = blank[0].size
        self.image_shapes = tuple(image.shape for image in blank[1])

    def encode(
        self, values: Sequence[Array], lead: tuple[int, ...], xp: ModuleType = np
    ) -> tuple[Array, tuple[Array, ...]]:
        """The vector and images, in fresh arrays, for `leaves` with leading axes `lead`."""
        parts = []
        for leaf, table, value in zip(self._flat, self._one_hots, values, strict=False):
            flat = value.reshape(*lead, leaf.size)
            parts.append(flat if table is None else flat[..., table[0]] == table[1])
        for rows in self._set_rows(values, len(lead), xp):
            parts.append(rows.reshape(*lead, rows.shape[-2] * rows.shape[-1]))
        # Networks need at least one input.
        parts = parts or [xp.zeros((*lead, 0 if self._images else 1))]
        vector = xp.concatenate([part.astype(np.float32) for part in parts], axis=-1)
        images = (
            self._image(value if gain == 1 else value * np.uint8(gain), len(lead), xp)
            for value, gain in zip(
                values[len(values) - len(self._gains) :], self._gains, strict=True
            )
        )
        return vector, tuple(images)

    def _set_rows(self, values: Sequence[Array], lead: int, xp: ModuleType) -> list[Array]:
        """The flagged rows [..., R, 1 + F] of each set."""
        found, unread = [], iter(values[len(self._flat) :])
        for members in self._sets.values():
            own = [next(unread) for _ in members]
            if isinstance(members[0].spec, SetArray):
                found.append(own[0])
                continue
            filled = (row_features(None, x != 0, lead + 1, xp).any(-1, keepdims=True) for x in own)
            present = reduce(or_, filled)
            pairs = zip(members, own, strict=True)
            features = (row_features(leaf.spec, x, lead + 1, xp) for leaf, x in pairs)
            found.append(present * xp.concatenate([present, *features], axis=-1))
        return found

    def _image(self, image: Array, lead: int, xp: ModuleType) -> Array:
        if image.ndim == lead + 2:
            image = image[..., None]
        elif image.ndim == lead + 4:
            # Frames and colours together become the channels.
            first = lead + (_height_axis(image.shape[lead:]) or 0)
            image = xp.moveaxis(image, (first, first + 1), (lead, lead + 1))
            image = image.reshape(*image.shape[:-2], image.shape[-2] * image.shape[-1])
        elif _channels_first(*image.shape[lead:]):
            image = xp.moveaxis(image, lead, -1)
        height, width = image.shape[-3:-1]
        factor = min(-(-max(height, width) // self._image_size), height, width)
        if factor == 1:
            return image.copy()
        image = image[..., : height - height % factor, : width - width % factor, :]
        rows = reduce(add, (image[..., i::factor, :, :].astype(np.uint32) for i in range(factor)))
        blocks = reduce(add, (rows[..., i::factor, :] for i in range(factor)))
        return (blocks // factor**2).astype(np.uint8)

    @property
    def spans(self) -> dict[str, range]:
        """Each entry's positions in the vector, with a set `summarised` as skill models see it."""
        names = [leaf.name for leaf in self._flat] + [each.name for each in self.sets]
        widths = self._widths + [2 * (each.shape[1] - 1) for each in self.sets]
        ends = np.cumsum(widths, dtype=int).tolist()
        return {
            name: range(end - width, end)
            for name, width, end in zip(names, widths, ends, strict=True)
        }

    @property
    def summary_size(self) -> int:
        return max(span.stop for span in self.spans.values()) if self.sets else self.size

    def indices(self, chosen: Sequence[int | str], setting: str) -> np.ndarray:
        """Positions in the `summarised` vector for a mix of positions and Dict keys."""
        size, entries = self.summary_size, [Leaf((), name, None) for name in self.spans]
        self._check_keys([key for key in chosen if isinstance(key, str)], entries, setting)
        positions: list[int] = []
        for item in chosen:
            if isinstance(item, str):
                for name, span in self.spans.items():
                    positions += span if within(name, item) else ()
            elif -size <= item < size:
                positions.append(item % size)
            else:
                raise UsageError(
                    f"{setting} has index {item}, but the observation of {self._owner} "
                    f"has {size} values (0 to {size - 1})."
                )
        return np.array(positions, dtype=np.int32)

    def _check_keys(self, keys: Sequence[str], among: Sequence[Leaf], setting: str) -> None:
        for key in keys:
            if not any(within(leaf.name, key) for leaf in among):
                names = [leaf.name for leaf in among if leaf.name]
                hint = suggest(key, names) if names else "It has no keys."
                raise UsageError(
                    f"{setting} names {key!r}, which is not among the values that "
                    f"{self._owner} observes. {hint}"
                )


def _sets_among(found: Sequence[Leaf], keys: Sequence[str], owner: str) -> dict[str, list[Leaf]]:
    """The arrays of each set, by its name."""
    sets: dict[str, list[Leaf]] = {}
    for leaf in found:
        key = next((key for key in keys if within(leaf.name, key)), None)
        if isinstance(leaf.spec, SetArray):
            sets[leaf.name] = [leaf]
        elif key is not None:
            sets.setdefault(key, []).append(leaf)
    for name, members in sets.items():
        rows = {leaf.spec.shape[:1] for leaf in members}
        if len(rows) > 1 or rows == {()}:
            shapes = " and ".join(str(leaf.spec.shape) for leaf in members)
            raise UsageError(
                f"observation.entities names {name!r}, so the first axis of its arrays should "
                f"count the entities. For {owner}, it holds {shapes}."
            )
    return sets


def _holds_choices(leaf: Leaf, is_board: bool) -> bool:
    """Whether a flattened entry's values name things: a discrete space, or a board of few codes."""
    if is_board and not _is_categorical(leaf.spec):
        return bool(1 < leaf.bounds()[1].max() <= _LARGEST_ONE_HOT_CODE)
    return _is_categorical(leaf.spec)


def _one_hot_table(leaf: Leaf, owner: str) -> tuple[np.ndarray, np.ndarray]:
    """For each one-hot cell of a categorical leaf: the element it reads, and the value it means."""
    spans = [range(int(low), int(high) + 1) for low, high in zip(*leaf.bounds(), strict=True)]
    if sum(map(len, spans)) > _WIDEST_ONE_HOT:
        raise UsageError(
            f"The discrete observation of {owner} has over {_WIDEST_ONE_HOT:,} values, too many "
            "to give each an input. Make it a Box, or leave it out with observation.keys."
        )
    ranges = [np.arange(span.start, span.stop) for span in spans]
    elements = np.repeat(np.arange(leaf.size), [len(values) for values in ranges])
    return elements, np.concatenate(ranges)


def read_leaf(leaf: Leaf, nest: Nest, field: str, lead: tuple[int, ...] = ()) -> np.ndarray:
    """One leaf of what an environment returned, checked against its spec after the axes `lead`."""
    label = leaf.label(field)
    try:
        value = leaf.pick(nest)
        is_set = isinstance(leaf.spec, SetArray)
        value = np.asarray(padded_rows(leaf.spec, value, label) if is_set else value)
    except UsageError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UsageError(f"{label} is missing or ragged") from error
    if value.dtype.kind not in "biuf":
        raise UsageError(f"{label} is not numeric: {str(leaf.pick(nest))[:80]}")
    if value.shape != (shape := (*lead, *leaf.spec.shape)):
        raise UsageError(f"{label} has shape {value.shape}, but its space has {shape}")
    # A cast to integers would hide a NaN, a fraction or an overflow, and one-hot a stray choice.
    spec = leaf.spec
    if value.dtype != spec.dtype and spec.dtype.kind != "f" and value.size:
        if not np.isfinite(value).all():
            raise TrainingError(f"{label} is NaN or infinite")
        if value.dtype.kind == "f" and (fractions := value[value != np.rint(value)]).size:
            raise UsageError(
                f"{label} holds {fractions[0]:g}, but its space is of {spec.dtype}, which has no "
                "fractions. Give the space a float dtype"
            )
        if spec.dtype.kind != "b":
            limits = np.iinfo(spec.dtype)
            if value.min().item() < limits.min or value.max().item() > limits.max:
                raise UsageError(f"{label} has values that its space's {spec.dtype} cannot hold")
    if _is_categorical(spec) and ((value < spec.minimum) | (value > spec.maximum)).any():
        raise UsageError(f"{label} is {value}, which is outside its space")
    return value
