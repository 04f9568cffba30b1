"""Charts as inline SVG. No pyplot, so there is no window and no global figure."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from mava_ext.reports.markup import Markup
from mava_ext.reports.paths import Plane
from mava_ext.reports.statistics import Band

_INK, _FAINT = "#444b55", "#e4e7eb"
_STYLE = {
    # Labels come from users: a pair of dollar signs is not mathematics, and TeX never runs.
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType, since publishers refuse the default Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "mava-ext",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b4bac2",
    "axes.labelcolor": _INK,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": _FAINT,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_MOST_POINTS = 120
_MOST_LABELLED = 10
_LONGEST_LABEL = 48


@contextlib.contextmanager
def chart_style() -> Iterator[None]:
    """Charts are drawn inside this, so that no matplotlibrc changes them."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def curves(bands: Sequence[tuple[Band, str]], share: bool = False) -> Markup:
    """Each band in its colour. A `share` is drawn from 0 to 1."""
    axes = _axes("steps", "", height=2.6)
    draw_bands(axes, bands)
    if share:
        axes.set_ylim(-0.03, 1.03)
    return _svg(axes)


def draw_bands(axes: Axes, bands: Sequence[tuple[Band, str]]) -> list[Line2D]:
    """Returns each band's middle line."""
    lines = []
    for band, colour in bands:
        marker = "o" if len(band.steps) <= 12 else ""
        lines += axes.plot(band.steps, band.middle, color=colour, lw=1.6, marker=marker, ms=3)
        if len(band.steps) > 1:
            axes.fill_between(band.steps, band.low, band.high, color=colour, alpha=0.18, lw=0)
        else:
            axes.vlines(band.steps, band.low, band.high, color=colour, alpha=0.4)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    return lines


def paths(plane: Plane, colours: Sequence[str]) -> Markup:
    axes = _axes(*plane.axes)
    thinned = [np.concatenate([p[:: len(p) // _MOST_POINTS + 1], p[-1:]]) for p in plane.paths]
    axes.add_collection(LineCollection(thinned, colors=colours, linewidths=1.1, alpha=0.75))
    x, y = np.transpose([path[-1] for path in thinned])
    axes.scatter(x, y, s=12, c=colours, lw=0, zorder=3)
    if plane.same_units:
        axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=5)
    return _svg(axes)


def returns_by_skill(
    skills: np.ndarray,
    returns: np.ndarray,
    colours: Sequence[str],
    threshold: float | None,
    label: str,
) -> Markup:
    """A dot for each episode. Whole-numbered skills also get a bar at their mean."""
    axes, discrete = _axes(label, "return"), skills.dtype.kind == "i"
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(skills)) * discrete
    axes.scatter(skills + jitter, returns, s=14, c=colours, alpha=0.7, lw=0)
    if discrete:
        played = np.unique(skills)
        means = [returns[skills == skill].mean() for skill in played]
        axes.hlines(means, played - 0.35, played + 0.35, color="#1d232b", linewidth=1.4)
        axes.xaxis.set_major_locator(MaxNLocator(_MOST_LABELLED + 1, integer=True))
        axes.grid(axis="x", visible=False)
    if threshold is not None:
        note = f"SMERL threshold {threshold:.4g}"
        axes.axhline(threshold, color="#b3261e", linestyle="--", linewidth=1.2, label=note)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False, borderpad=0)
    return _svg(axes)


class Point(NamedTuple):
    diversity: float
    mean_return: float
    error: float
    colour: str


def return_against_diversity(
    points: Sequence[Point],
    label: str,
    threshold: float | None = None,
    untrained: tuple[float, float] | None = None,
) -> Markup:
    """Up and to the right is better. Bars are standard errors."""
    axes = _axes(label, "return")
    for x, y, error, colour in points:
        axes.errorbar(x, y, error, fmt="o", color=colour, markersize=5, linewidth=1.2)
    if untrained:
        axes.plot(*untrained, "x", color=_INK, markersize=7, label="untrained")
    if threshold is not None:
        axes.axhline(threshold, color="#b3261e", linestyle="--", linewidth=1.2, label="threshold")
    if untrained or threshold is not None:
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False, borderpad=0, ncols=2
        )
    axes.update_datalim([(0, points[0].mean_return)])
    axes.autoscale_view()
    axes.locator_params(nbins=5)
    return _svg(axes)


def confusion(counts: np.ndarray) -> Markup:
    axes, edges = _axes("recognised as", "skill played"), np.arange(len(counts) + 1) - 0.5
    shares, few = counts / counts.sum(axis=1, keepdims=True), len(counts) <= _MOST_LABELLED
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15, rasterized=not few)
    for row, column in np.argwhere(counts) if few else ():
        ink = "white" if shares[row, column] > 0.6 else _INK
        axes.text(column, row, counts[row, column], ha="center", va="center", color=ink)
    axes.invert_yaxis()
    axes.set_aspect("equal")
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(_MOST_LABELLED + 1, integer=True))
    return _svg(axes)


def _axes(x: str, y: str, height: float = 3.3) -> Axes:
    # Fixed margins: a layout engine would draw every chart twice.
    axes = Figure((3.9, height)).add_axes((0.17, 0.46 / height, 0.79, 1 - 0.68 / height))
    axes.set(xlabel=_printable(x), ylabel=_printable(y))
    return axes


def _printable(label: str) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"


def _svg(axes: Axes) -> Markup:
    file, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    text = file.getvalue()
    opening, _, body = text[text.index("<svg") :].partition(">")
    box = re.findall(r'viewBox="[^"]*"', opening)[0]
    # Every chart names its groups alike, and a tenth of a point is as fine as a screen shows.
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(r'<path d="[^"]*"', lambda d: re.sub(r"(\.\d)\d+|\n", r"\1", d[0]), body)
    return Markup(f'<svg {box} role="img">{body}')
