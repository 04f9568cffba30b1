"""How far apart skills are, judged from the paths that they take."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_ext.skills.recognition import explained_share, recognise

FEWEST_PATHS_PER_SKILL = 4
_FEWEST_PATHS_PER_DIMENSION = 10
# Mean paths are compared at this many evenly spaced steps.
_SAMPLED_STEPS = 8
_Z_95 = 1.96


def distances(paths: Sequence[np.ndarray], labels: np.ndarray, count: int) -> np.ndarray:
    """[K, K]: the root-mean-square distance between skills' mean paths, in the features' units.

    The bias from sampling noise is subtracted, so skills that are alike are about 0 apart.
    """
    fractions = np.linspace(0, 1, _SAMPLED_STEPS + 1)[1:]
    sampled = np.stack([path[np.rint(fractions * (len(path) - 1)).astype(int)] for path in paths])
    sampled = sampled.reshape(len(paths), -1).astype(np.float64)
    by_skill = [sampled[labels == k] - sampled.mean(axis=0) for k in range(count)]
    means = np.stack([rows.mean(axis=0) for rows in by_skill])
    variances = np.array([rows.var(axis=0, ddof=1).sum() / len(rows) for rows in by_skill])
    sizes = (means**2).sum(axis=1) - variances
    squares = (sizes[:, None] + sizes - 2 * means @ means.T) / _SAMPLED_STEPS
    return np.sqrt(np.maximum(squares, 0)) * (1 - np.eye(count))


def discrete_figures(
    labels: np.ndarray, count: int, paths: Sequence[np.ndarray], noise: np.ndarray | float
) -> dict[str, Any]:
    """How well paths tell `count` skills apart, beside the same for shuffled `labels`."""
    if np.bincount(labels, minlength=count).min() < FEWEST_PATHS_PER_SKILL:
        need = f"{FEWEST_PATHS_PER_SKILL} episodes of each of the {count} skills"
        return {"accuracy": None, "note": f"Accuracy needs at least {need}."}
    guesses, confusion = recognise(paths, labels, noise), np.zeros((count, count), int)
    np.add.at(confusion, (labels, guesses), 1)
    accuracy, shuffled = float(np.mean(guesses == labels)), shuffle(labels)
    apart = distances(paths, labels, count)
    return {
        "accuracy": accuracy,
        "accuracy_interval": _wilson_interval(accuracy, len(labels)),
        "shuffled": float(np.mean(recognise(paths, shuffled, noise) == shuffled)),
        "noise_floor": float(np.median(noise)),
        "confusion": confusion.tolist(),
        "distances": apart.tolist(),
        "distance": float(apart[~np.eye(count, dtype=bool)].min()),
    }


def continuous_figures(
    vectors: np.ndarray, paths: Sequence[np.ndarray], noise: np.ndarray | float
) -> dict[str, Any]:
    """How much of the skill `vectors` their paths explain, beside the same for shuffled ones."""
    fewest = _FEWEST_PATHS_PER_DIMENSION * vectors.shape[1]
    if len(vectors) < fewest or (vectors == vectors[0]).all():
        note = f"R² needs at least {fewest} episodes, with skills that vary."
        return {"accuracy": None, "r2": None, "note": note}
    # Continuous skills are as far apart as the lower and the upper half of their first dimension.
    upper = np.argsort(np.argsort(vectors[:, 0])) >= len(vectors) // 2
    return {
        "accuracy": None,
        "r2": explained_share(paths, vectors, noise),
        "shuffled": explained_share(paths, shuffle(vectors), noise),
        "noise_floor": float(np.median(noise)),
        "distance": float(distances(paths, upper, 2)[0, 1]),
    }


def shuffle(skills: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(skills)


def _wilson_interval(share: float, trials: int) -> list[float]:
    pull = _Z_95**2 / trials
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [min(max((share + pull / 2 + side) / (1 + pull), 0.0), 1.0) for side in (-half, half)]
