"""The judge: it recognises skills from paths, with models that training never saw.

Every guess is made by a model that was fitted to other episodes. Several kinds of model compete,
since skills may differ in a mean, in a spread, or only in a combination of features.
"""

from collections.abc import Callable, Sequence

import numpy as np

_FOLDS = 5
_SHRINKAGE = 0.05
_KERNEL_RIDGE = 0.1
# The noise floor, as a share of each feature's standard deviation.
_NOISE_SHARE = 0.1
# The spread of another set of paths counts this much, so that a team that stays put is not
# measured by its own jitter.
_OTHERS_SHARE = 0.25

Model = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From rows [n, D], their targets [n, Z] and queries [m, D] to a score for each target, [m, Z]."""


def noise_floor(paths: Sequence[np.ndarray], others: Sequence[np.ndarray] = ()) -> np.ndarray:
    """[F]: a tenth of each feature's spread. A near-constant one takes that of a typical one."""
    spread = np.concatenate(paths).std(axis=0, dtype=np.float64)
    if len(others):
        spread = np.maximum(spread, _OTHERS_SHARE * np.concatenate(others).std(axis=0))
    typical = np.median(spread[spread > 0]) if spread.any() else 0.0
    return _NOISE_SHARE * np.maximum(spread, typical)


def recognise(
    paths: Sequence[np.ndarray], skills: np.ndarray, noise: np.ndarray | float = 0.0
) -> np.ndarray:
    """A guess at each path's skill, from its summary seen through `noise`."""
    # Stratified folds: every skill is in every fold.
    folds = np.argsort(np.argsort(skills, kind="stable")) % _FOLDS
    x, one_hots = _summaries(paths, noise), np.eye(skills.max() + 1)[skills]
    models = (_linear_discriminant, _naive_bayes, _kernel_ridge)
    guesses = np.stack([_held_out(model, x, one_hots, folds).argmax(axis=1) for model in models])
    return _by_best_model(guesses, guesses != skills, folds)


def explained_share(
    paths: Sequence[np.ndarray], skills: np.ndarray, noise: np.ndarray | float = 0.0
) -> float:
    """R squared of continuous skills [paths, Z]: 1 if paths determine them, about 0 if not."""
    x, folds = _summaries(paths, noise), np.arange(len(paths)) % _FOLDS
    targets = skills.astype(np.float64)
    guesses = np.stack([_held_out(model, x, targets, folds) for model in (_ridge, _kernel_ridge)])
    errors = ((guesses - targets) ** 2).sum(axis=-1)
    total = ((targets - targets.mean(axis=0)) ** 2).sum()
    return float(1 - _by_best_model(errors, errors, folds).sum() / total)


def _held_out(model: Model, x: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    scores = np.zeros_like(targets)
    for fold in np.unique(folds):
        held_out = folds == fold
        scores[held_out] = model(x[~held_out], targets[~held_out], x[held_out])
    return scores


def _by_best_model(values: np.ndarray, errors: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Of `values` [models, paths], those of the model that erred least in the other folds."""
    best = np.array([errors[:, folds != fold].sum(axis=1).argmin() for fold in range(_FOLDS)])
    return values[best[folds], np.arange(len(folds))]


def _summaries(paths: Sequence[np.ndarray], noise: np.ndarray | float) -> np.ndarray:
    """For each path: its start, early mean, mean, end and spread, noisy and standardised.

    The noise is added to these and not to each step, where a long path would average it away.
    """
    lengths = np.array([len(path) for path in paths])
    summaries = np.zeros((len(paths), 5, paths[0].shape[1]))
    for length in np.unique(lengths):
        (chosen,) = (lengths == length).nonzero()
        block = np.stack([paths[p] for p in chosen], axis=1).astype(np.float64)  # [T, paths, F]
        early = block[: length // 2 + 1].mean(axis=0)
        parts = [block[0], early, block.mean(axis=0), block[-1], block.std(axis=0)]
        summaries[chosen] = np.stack(parts, axis=1)
    # Drop summaries that are constant across paths: they would only add noise.
    varies = np.ptp(summaries, axis=0) > 0
    varies[0, 0] |= not varies.any()
    x = (summaries + noise * np.random.default_rng(0).normal(size=summaries.shape))[:, varies]
    return (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-9)


def _class_means(x: np.ndarray, one_hots: np.ndarray) -> np.ndarray:
    return one_hots.T @ x / np.maximum(one_hots.sum(axis=0), 1)[:, None]


def _linear_discriminant(x: np.ndarray, one_hots: np.ndarray, queries: np.ndarray) -> np.ndarray:
    means = _class_means(x, one_hots)
    # Inverting the covariance through the SVD costs little even with thousands of features.
    _, singular, axes = np.linalg.svd((x - one_hots @ means) / np.sqrt(len(x)), full_matrices=False)
    explained = singular**2 / (singular**2 + _SHRINKAGE)
    directions = means - (means @ axes.T * explained) @ axes
    return queries @ directions.T - (means * directions).sum(axis=1) / 2


def _naive_bayes(x: np.ndarray, one_hots: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Each skill has spreads of its own, so this sees one that holds a feature steady."""
    means = _class_means(x, one_hots)
    variances = _class_means((x - one_hots @ means) ** 2, one_hots)
    variances += 1 / (1 + one_hots.sum(axis=0))[:, None]
    misfit = queries**2 @ (1 / variances).T - 2 * queries @ (means / variances).T
    return -(misfit + (means**2 / variances + np.log(variances)).sum(axis=1))


def _kernel_ridge(x: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """With a Gaussian kernel, about as wide as half the usual distance between two rows."""

    def kernel(rows: np.ndarray) -> np.ndarray:
        squares = (rows**2).sum(axis=1)[:, None] + (x**2).sum(axis=1) - 2 * rows @ x.T
        return np.exp(-squares / x.shape[1])

    mean = targets.mean(axis=0)
    weights = np.linalg.solve(kernel(x) + _KERNEL_RIDGE * np.eye(len(x)), targets - mean)
    return mean + kernel(queries) @ weights


def _ridge(x: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    centre, mean = x.mean(axis=0), targets.mean(axis=0)
    rows, singular, axes = np.linalg.svd(x - centre, full_matrices=False)
    weights = (axes.T * singular / (singular**2 + _SHRINKAGE * len(x))) @ rows.T @ (targets - mean)
    return mean + (queries - centre) @ weights
