"""What episodes say about each agent's skills: their returns, and how far apart they are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.play.evaluation.traces import Episode
from mava_ext.skills.recognition import explained_share, noise_floor, recognise

FEWEST_PATHS_PER_SKILL = 4
_FEWEST_PATHS_PER_DIMENSION = 10
# The judge's cost grows as the cube of its paths, and more than these would tell it little.
_MOST_JUDGED = 400
# Mean paths are compared at so many moments of a life.
_MOMENTS = 8
_Z_95 = 1.96


def skill_scores(
    system: System, episodes: Sequence[Episode], others: Sequence[Episode] = ()
) -> dict[str, dict[str, Any]]:
    """The figures of each agent that played skills. `others` help to set the noise floor."""
    skills = {}
    for agent, key in system.spec.keys.items():
        g, i = system.codec.places[agent]
        if not (space := system.learner.plans[g].skills):
            continue
        played = [episode for episode in episodes if episode.moves[g][i] > 0]
        vectors = np.reshape([episode.skills[g][i] for episode in played], (-1, space.size))
        if len(vectors) and not vectors.any():
            continue  # The zero skill is SMERL's policy for the task alone.
        paths = [e.paths[g][i] for e in played[: max(_MOST_JUDGED, 10 * space.size)]]
        noise: np.ndarray | float = 0.0
        if (chosen := system.groups[g].skills.noise_floor) != "auto":
            noise = chosen
        elif paths:
            noise = noise_floor(paths, [e.paths[g][i] for e in others if e.moves[g][i] > 0])
        if space.kind == "discrete":
            returns = np.array([episode.returns[g][i] for episode in played], np.float64)
            ends = np.array([episode.terminated[g][i] for episode in played], bool)
            labels, count = vectors.argmax(axis=1), space.size
            skills[key] = {
                "returns": [mean(returns[labels == k]) for k in range(count)],
                "stderr": [standard_error(returns[labels == k]) for k in range(count)],
                "terminated": [mean(ends[labels == k]) for k in range(count)],
            } | _told_apart(labels[: len(paths)], count, paths, noise)
        else:
            skills[key] = _explained(vectors[: len(paths)], paths, noise)
    return skills


def mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def standard_error(values: Sequence[float] | np.ndarray) -> float | None:
    """The standard error of the mean. One value says nothing about spread, so it gives None."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def distances(paths: Sequence[np.ndarray], labels: np.ndarray, count: int) -> np.ndarray:
    """[K, K]: the root-mean-square distance between skills' mean paths, in the features' units.

    What sampling adds to a distance is taken off, so skills that are alike are about 0 apart.
    """
    moments = np.linspace(0, 1, _MOMENTS + 1)[1:]
    sampled = np.stack([path[np.rint(moments * (len(path) - 1)).astype(int)] for path in paths])
    sampled = sampled.reshape(len(paths), -1).astype(np.float64)
    by_skill = [sampled[labels == k] - sampled.mean(axis=0) for k in range(count)]
    means = np.stack([rows.mean(axis=0) for rows in by_skill])
    doubts = np.array([rows.var(axis=0, ddof=1).sum() / len(rows) for rows in by_skill])
    sizes = (means**2).sum(axis=1) - doubts
    squares = (sizes[:, None] + sizes - 2 * means @ means.T) / _MOMENTS
    return np.sqrt(np.maximum(squares, 0)) * (1 - np.eye(count))


def _told_apart(
    labels: np.ndarray, count: int, paths: Sequence[np.ndarray], noise: np.ndarray | float
) -> dict[str, Any]:
    if np.bincount(labels, minlength=count).min() < FEWEST_PATHS_PER_SKILL:
        need = f"{FEWEST_PATHS_PER_SKILL} episodes of each of the {count} skills"
        return {"accuracy": None, "note": f"Accuracy needs at least {need}."}
    guesses, confusion = recognise(paths, labels, noise), np.zeros((count, count), int)
    np.add.at(confusion, (labels, guesses), 1)
    accuracy, shuffled = float(np.mean(guesses == labels)), _shuffled(labels)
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


def _explained(
    vectors: np.ndarray, paths: Sequence[np.ndarray], noise: np.ndarray | float
) -> dict[str, Any]:
    fewest = _FEWEST_PATHS_PER_DIMENSION * vectors.shape[1]
    if len(vectors) < fewest or (vectors == vectors[0]).all():
        note = f"R² needs at least {fewest} episodes, with skills that vary."
        return {"accuracy": None, "r2": None, "note": note}
    # Continuous skills are as far apart as the lower and the upper half of their first dimension.
    upper = np.argsort(np.argsort(vectors[:, 0])) >= len(vectors) // 2
    return {
        "accuracy": None,
        "r2": explained_share(paths, vectors, noise),
        "shuffled": explained_share(paths, _shuffled(vectors), noise),
        "noise_floor": float(np.median(noise)),
        "distance": float(distances(paths, upper, 2)[0, 1]),
    }


def _shuffled(skills: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(skills)


def _wilson_interval(share: float, trials: int) -> list[float]:
    pull = _Z_95**2 / trials
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [min(max((share + pull / 2 + side) / (1 + pull), 0.0), 1.0) for side in (-half, half)]
