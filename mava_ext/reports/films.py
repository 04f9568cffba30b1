"""An episode's picture at any step: the environment's own, or a drawing of feature paths."""

import functools
import logging
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mava_ext.assembly.system import System
from mava_ext.play.evaluation.traces import Episode
from mava_ext.reports import paths

log = logging.getLogger("mava_ext")

SIDE = 256
_SMOOTHING = 2
_BORDER = 0.08

Film = Callable[[int], Image.Image]


class Camera:
    """Keeps at most about twice `frames` small pictures, spread evenly, however long it runs."""

    def __init__(self, render: Callable[[], np.ndarray | None] | None, frames: int) -> None:
        self._render, self._frames, self._stride = render, frames, 1
        self._pictures: dict[int, Image.Image] = {}
        self.moments = 0

    @property
    def works(self) -> bool:
        return self._render is not None

    def shoot(self, last: bool) -> None:
        moment, self.moments = self.moments, self.moments + 1
        if self._render is None or (moment % self._stride and not last):
            return
        if len(self._pictures) == 2 * self._frames:
            self._stride *= 2
            self._pictures = {t: p for t, p in self._pictures.items() if t % self._stride == 0}
        try:
            pixels = self._render()
            if pixels is not None:
                self._pictures[moment] = _small(pixels)
                return
        except Exception as error:  # Most often a missing display or graphics library.
            log.warning("The environment cannot draw itself: %s: %s", type(error).__name__, error)
        self._render = None

    def picture(self, moment: int) -> Image.Image:
        return self._pictures[max(t for t in self._pictures if t <= moment)]


def _small(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = pixels * 255
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    picture = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).convert("RGB")
    # A grid world with a pixel for each cell should stay sharp.
    tiny = 2 * max(picture.size) <= SIDE
    method = Image.Resampling.NEAREST if tiny else Image.Resampling.BILINEAR
    return ImageOps.contain(picture, (SIDE, SIDE), method)


def draw_paths(system: System, episodes: Sequence[Episode]) -> list[Film]:
    """A colour for each agent. All films share their axes, which are fitted to each group."""
    lines: list[list[tuple[np.ndarray, str]]] = [[] for _ in episodes]
    colours = {
        system.codec.places[agent]: paths.colour(n, len(system.spec.agents))
        for n, agent in enumerate(system.spec.agents)
    }
    labels = set()
    for g in range(len(system.groups)):
        owners = [
            (e, i) for e, one in enumerate(episodes) for i, t in enumerate(one.tracks[g]) if len(t)
        ]
        if not owners:
            continue
        tracks = [episodes[e].tracks[g][i] for e, i in owners]
        plane = paths.flatten(tracks, paths.feature_names(system, g))
        labels.add(
            f"x: {plane.axes[0]}, y: {plane.axes[1]}"
            if tracks[0].shape[1] < 3
            else "principal axes"
        )
        for (e, i), line in zip(owners, _to_pixels(plane), strict=True):
            lines[e].append((line, colours[g, i]))
    label = labels.pop() if len(labels) == 1 else "each group on its own axes"
    # In a turn-based game an agent moves at only some of the moments.
    stride = len(system.spec.agents) if system.spec.turn_based else 1
    return [functools.partial(_drawing, panel, label, stride) for panel in lines]


def _to_pixels(plane: paths.Plane) -> list[np.ndarray]:
    points = np.concatenate(plane.paths).astype(np.float64)
    centre, spans = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    spans = np.maximum(spans.max() if plane.same_units else spans, 1e-12) / (1 - 2 * _BORDER)
    return [(0.5 + (path - centre) / spans * (1, -1)) * SIDE * _SMOOTHING for path in plane.paths]


def _drawing(
    lines: Sequence[tuple[np.ndarray, str]], label: str, stride: int, moment: int
) -> Image.Image:
    picture = Image.new("RGB", (SIDE * _SMOOTHING,) * 2, "white")
    pen, radius = ImageDraw.Draw(picture), 4 * _SMOOTHING
    for line, colour in lines:
        so_far = line[: -(-moment // stride) + 1]
        pen.line(so_far.ravel().tolist(), colour, 2 * _SMOOTHING)
        pen.ellipse([*(so_far[-1] - radius), *(so_far[-1] + radius)], colour)
    picture = picture.reduce(_SMOOTHING)
    label = " ".join(label.split())
    ImageDraw.Draw(picture).text((4, SIDE - 4), label, "#5b6470", ImageFont.load_default(11), "ls")
    return picture
