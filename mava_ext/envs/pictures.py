"""Pictures of the built-in task, and of environments whose own renderers need a window."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from mava_ext.envs.base import UserEnv, package_of
from mava_ext.specs.arrays import Array

Colour = str | tuple[int, ...]
Pair = tuple[int, ...] | Array

_SIDE = 256
_SMOOTHING = 2  # a sketch is drawn this many times larger, then shrunk
GRIDWORLDS = ("lbforaging", "rware")
_CELL = 32
_FACING = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}
_BLUE, _RED = "#0072b2", "#d55e00"
AGENT_COLOURS = (_BLUE, _RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_ONION, _PLATE, _SOUP = "#f0e442", "#f7f7f7", "#e69f00"
# Overcooked's observation has one plane for each kind of thing. These are by plane.
_TILES = {11: "#b9a58b", 10: "#333333", 12: "#a39a1c", 14: "#c9c9c9", 15: "#009e73"}
_ITEMS = {12: _ONION, 14: _PLATE, 23: _ONION, 22: _PLATE, 18: "#8a5a00", 21: _SOUP}
_ONIONS_IN_POT, _FIRST_HEADING = 16, 2
_HEADINGS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])


class Sketch:
    """A square picture of [-reach, reach] in x and y, with y upward."""

    def __init__(self, reach: float) -> None:
        self._reach = reach
        self._image = Image.new("RGB", (_SIDE * _SMOOTHING,) * 2, "white")
        self._pen = ImageDraw.Draw(self._image)

    def box(self, box: Sequence[float], colour: Colour) -> None:
        """`box` is left, bottom, right, top."""
        self._pen.rectangle(self._corners(*box), fill=colour)

    def circle(self, centre: ArrayLike, radius: float, colour: Colour, filled: bool = True) -> None:
        x, y = np.asarray(centre)
        corners = self._corners(x - radius, y - radius, x + radius, y + radius)
        self._pen.ellipse(corners, colour if filled else None, colour, 2 * _SMOOTHING)

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_SMOOTHING))

    def _corners(self, left: float, bottom: float, right: float, top: float) -> list[float]:
        shares = (np.array([left, -top, right, -bottom], float) / self._reach + 1) / 2
        return (np.clip(shares, -1, 2) * self._image.width).tolist()


def gridworld(core: UserEnv) -> np.ndarray | None:
    """An RGB picture of an unwrapped environment, or None if it is of another library."""
    library = package_of(type(core))
    if library == "lbforaging":
        food = [(cell, core.field[tuple(cell)]) for cell in np.argwhere(core.field)]
        return foraging(core.field.shape, food, [(p.position, p.level) for p in core.players])
    if library == "rware":
        shelves = [((each.x, each.y), each in core.request_queue) for each in core.shelfs]
        robots = [((r.x, r.y), _FACING[r.dir.name], bool(r.carrying_shelf)) for r in core.agents]
        return warehouse(core.grid_size, core.goals, shelves, robots)
    return None


def foraging(
    shape: Pair, food: Iterable[tuple[Pair, int]], players: Iterable[tuple[Pair, int]]
) -> np.ndarray:
    """Food is red and players are blue, each at its (row, column) and with its level."""
    grid = _Grid(*shape)
    for things, colour in ((food, "firebrick"), (players, "royalblue")):
        for (row, column), level in things:
            grid.disc(column, row, colour, str(level))
    return np.array(grid.image)


def warehouse(
    shape: Pair,
    goals: Iterable[Pair],
    shelves: Iterable[tuple[Pair, bool]],
    robots: Iterable[tuple[Pair, Pair, bool]],
) -> np.ndarray:
    """Goals are grey and requested shelves teal. A robot is orange, or red with a load."""
    grid = _Grid(*shape)
    for x, y in goals:
        grid.square(x, y, "dimgray")
    for (x, y), requested in shelves:
        grid.square(x, y, "teal" if requested else "darkslateblue")
    for (x, y), ahead, loaded in robots:
        grid.disc(x, y, "red" if loaded else "darkorange")
        grid.pointer(x, y, *ahead)
    return np.array(grid.image)


class _Grid:
    def __init__(self, rows: int, columns: int) -> None:
        self.image = Image.new("RGB", (columns * _CELL, rows * _CELL), "white")
        self._pen = ImageDraw.Draw(self.image)
        for x, y in np.ndindex(columns, rows):
            self._pen.rectangle(_box(x, y, 0.5), outline="gainsboro")

    def square(self, x: int, y: int, colour: str) -> None:
        self._pen.rectangle(_box(x, y, 0.44), colour)

    def disc(self, x: int, y: int, colour: str, label: str = "") -> None:
        self._pen.ellipse(_box(x, y, 0.36), colour)
        font = ImageFont.load_default(_CELL // 2)
        self._pen.text(_pixel(x, y), label, "white", font, anchor="mm")

    def pointer(self, x: int, y: int, dx: int, dy: int) -> None:
        self._pen.line([_pixel(x, y), _pixel(x + 0.36 * dx, y + 0.36 * dy)], "black", 2)


def _pixel(x: float, y: float) -> tuple[float, float]:
    return float(x + 0.5) * _CELL, float(y + 0.5) * _CELL


def _box(x: int, y: int, radius: float) -> tuple[float, float, float, float]:
    return (*_pixel(x - radius, y - radius), *_pixel(x + radius, y + radius))


def particles(env: UserEnv, state: Any) -> np.ndarray:
    """MPE's agents and landmarks, in their own colours. Agents that all look alike get one each."""
    positions, radii = np.asarray(state.p_pos), np.asarray(env.rad)
    sketch = Sketch(max(1.25, float((np.abs(positions).max(-1) + radii).max())))
    colours = [f"#{bytes(map(int, colour)).hex()}" for colour in env.colour]
    if env.num_agents > 1 and len(set(colours[: env.num_agents])) == 1:
        colours[: env.num_agents] = [
            AGENT_COLOURS[i % len(AGENT_COLOURS)] for i in range(env.num_agents)
        ]
    for position, radius, colour in zip(positions, radii, colours, strict=False):
        sketch.circle(position, radius, colour)
    return sketch.pixels()


def battle(env: UserEnv, state: Any) -> np.ndarray:
    """SMAX's living units as rings, filled by their health: allies blue, enemies red."""
    centre = np.array([env.map_width, env.map_height]) / 2
    radii = 1.5 * np.asarray(env.unit_type_radiuses)[state.unit_types]
    health = state.unit_health / np.asarray(env.unit_type_health)[state.unit_types]
    sketch = Sketch(float(centre.max()))
    for unit in np.flatnonzero(state.unit_alive):
        position = state.unit_positions[unit] - centre
        colour = _BLUE if unit < env.num_allies else _RED
        sketch.circle(position, radii[unit], colour, filled=False)
        sketch.circle(position, radii[unit] * np.sqrt(health[unit]), colour)
    return sketch.pixels()


def kitchen(planes: np.ndarray) -> np.ndarray:
    """Overcooked, from the first cook's observation [height, width, 26]."""
    height, width = planes.shape[:2]
    sketch = Sketch(max(height, width) / 2)
    for row, column in np.ndindex(height, width):
        cell = planes[row, column]
        centre = np.array([column - (width - 1) / 2, (height - 1) / 2 - row])
        for plane, colour in _TILES.items():
            if cell[plane]:
                sketch.box((*(centre - 0.49), *(centre + 0.49)), colour)
        for cook, colour in enumerate((_BLUE, _RED)):
            if cell[cook]:
                heading = _HEADINGS[cell[_FIRST_HEADING + 4 * cook :][:4].argmax()]
                sketch.circle(centre, 0.33, colour)
                sketch.circle(centre + 0.33 * heading, 0.13, colour)
        for plane, colour in _ITEMS.items():
            if cell[plane]:
                sketch.circle(centre, 0.2, colour)
        for onion in range(cell[_ONIONS_IN_POT]):
            sketch.circle(centre + np.array([0.28 * (onion - 1), 0]), 0.12, _ONION)
    return sketch.pixels()
