"""Small pictures of flat arenas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

_SIDE = 256
_SMOOTHING = 2


class Sketch:
    """A square picture of [-reach, reach] in x and y, with y upward."""

    def __init__(self, reach: float) -> None:
        self._reach = reach
        self._image = Image.new("RGB", (_SIDE * _SMOOTHING,) * 2, "white")
        self._pen = ImageDraw.Draw(self._image)

    def box(self, box: Sequence[float], colour: Any) -> None:
        self._pen.rectangle(self._corners(*box), fill=colour)

    def circle(self, centre: Any, radius: float, colour: Any, filled: bool = True) -> None:
        x, y = centre
        corners = self._corners(x - radius, y - radius, x + radius, y + radius)
        self._pen.ellipse(corners, colour if filled else None, colour, 2 * _SMOOTHING)

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_SMOOTHING))

    def _corners(self, left: float, bottom: float, right: float, top: float) -> list[float]:
        shares = (np.array([left, -top, right, -bottom], float) / self._reach + 1) / 2
        return (np.clip(shares, -1, 2) * self._image.width).tolist()
