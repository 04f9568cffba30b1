"""Summaries over seeds that one lucky or failed run cannot move far."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_RESAMPLES = 2_000
_CURVE_POINTS = 200


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean along the first axis, less the lowest and highest quarter (rounded down)."""
    return stats.trim_mean(np.asarray(values, np.float64), 0.25, axis=0)


def bootstrap_interval(
    values: ArrayLike,
    statistic: Callable[[np.ndarray], np.ndarray] = interquartile_mean,
    confidence: float = 0.95,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The percentile interval of a statistic that reduces the first axis, which counts runs.

    One run says nothing about spread, so it gives None. Equal inputs give equal intervals.
    """
    runs = np.asarray(values, np.float64)
    if len(runs) < 2:
        return None
    picks = np.random.default_rng(0).integers(len(runs), size=(len(runs), _RESAMPLES))
    tail = (1 - confidence) / 2
    low, high = np.quantile(statistic(runs[picks]), [tail, 1 - tail], axis=0)
    return low, high


def mean_interval(values: ArrayLike, confidence: float = 0.95) -> tuple[float, float]:
    """Student's interval for the mean of two or more values."""
    runs = np.asarray(values, np.float64)
    half = stats.sem(runs) * stats.t.ppf((1 + confidence) / 2, len(runs) - 1)
    return float(runs.mean() - half), float(runs.mean() + half)


def probability_above(values: ArrayLike, others: ArrayLike) -> float:
    """The share of all pairs in which the first is higher, with a tie as half."""
    return float(np.sign(np.subtract.outer(values, others)).mean() + 1) / 2


class Band(NamedTuple):
    """`low` and `high` are NaN where fewer than two runs have a value."""

    steps: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def combine_curves(curves: Sequence[tuple[ArrayLike, ArrayLike]]) -> Band:
    """The interquartile mean of (steps, values) curves. Each counts only within its own steps."""
    pairs = [(np.asarray(x, np.float64), np.asarray(y, np.float64)) for x, y in curves]
    steps = np.unique(np.concatenate([x for x, _ in pairs]))
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).round().astype(int))]
    values = np.stack([np.interp(steps, x, y, left=np.nan, right=np.nan) for x, y in pairs])
    middle, low, high = np.full((3, len(steps)), np.nan)
    present = ~np.isnan(values)
    for runs in np.unique(present.T, axis=0):
        columns = (runs == present.T).all(axis=1)
        block = values[runs][:, columns]
        middle[columns] = interquartile_mean(block)
        low[columns], high[columns] = bootstrap_interval(block) or (np.nan, np.nan)
    return Band(steps, middle, low, high)
