"""Recognises skills from paths, with a classifier that training never saw."""

from collections.abc import Sequence

import numpy as np

_FOLDS = 10
_SHRINKAGE = 0.05


def recognise(paths: Sequence[np.ndarray], skills: np.ndarray) -> np.ndarray:
    """A guess at each path's skill, by linear discriminant analysis fitted to the other paths."""
    x = np.stack([_summarise(path) for path in paths]).astype(np.float64)
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)
    # Dealing paths out in skill order puts every skill in every fold.
    folds = np.argsort(np.argsort(skills, kind="stable")) % _FOLDS
    guesses = np.full(len(skills), -1)
    for fold in np.unique(folds):
        held_out = folds == fold
        if not held_out.all():
            guesses[held_out] = _classify(x[~held_out], skills[~held_out], x[held_out])
    return guesses


def _summarise(path: np.ndarray) -> np.ndarray:
    early = path[: len(path) // 2 + 1].mean(axis=0)
    return np.concatenate([path[0], early, path.mean(axis=0), path[-1], path.std(axis=0)])


def _classify(x: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    classes, positions = np.unique(labels, return_inverse=True)
    means = np.stack([x[labels == label].mean(axis=0) for label in classes])
    # Inverting the covariance through the SVD costs little even with thousands of features.
    _, spread, axes = np.linalg.svd((x - means[positions]) / np.sqrt(len(x)), full_matrices=False)
    explained = spread**2 / (spread**2 + _SHRINKAGE)
    directions = means - (means @ axes.T * explained) @ axes
    scores = queries @ directions.T - (means * directions).sum(axis=1) / 2
    return classes[scores.argmax(axis=1)]
