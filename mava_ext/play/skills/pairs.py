"""Team skills, one against another: how well they fit, and whether they only swap seats."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.learners.dealing import second_half
from mava_ext.play.evaluation.traces import Episode
from mava_ext.skills.separation import FEWEST_PATHS_PER_SKILL, distances, shuffle
from mava_ext.specs.arrays import Array

_MOST_SKILLS, _MOST_AGENTS = 16, 32
_SWAPPED = 0.3
"""Two skills are one formation if reseating agents leaves under this share of their distance."""
_ABOVE_NOISE = 3

Play = Callable[[Sequence[Array]], np.ndarray]
"""From each group's skills [episodes, N, Z] to the return of an episode with each row."""


def team_skill_count(system: System) -> int:
    """How many discrete skills several agents share. It is 0 if there are too many to pair."""
    plans = [plan for plan in system.learner.plans if plan.team_skill]
    if sum(plan.size for plan in plans) < 2 or not (space := plans[0].skills):
        return 0
    return space.size if space.kind == "discrete" and space.size <= _MOST_SKILLS else 0


def cross_play(
    system: System, played: Sequence[Episode], returns: np.ndarray, play: Play
) -> np.ndarray:
    """[K, K]: the return when half of the team plays the row's skill, and half the column's.

    The diagonal is from the `returns` of `played`. The rest share about as many new episodes.
    """
    count, plans = team_skill_count(system), system.learner.plans
    pairs = np.array(list(itertools.permutations(range(count), 2)))
    pairs = np.tile(pairs, (max(len(played) // len(pairs), FEWEST_PATHS_PER_SKILL), 1))
    skills = []
    for g, (plan, second) in enumerate(zip(plans, second_half(plans), strict=True)):
        if plan.team_skill:
            skills.append(np.eye(count, dtype=np.float32)[pairs[:, second.astype(int)]])
        else:
            skills.append(np.stack([played[e % len(played)].skills[g] for e in range(len(pairs))]))
    own = _team_skills(system, played)
    cells = tuple(np.concatenate([pairs, np.stack([own, own], axis=1)]).T)
    sums, episodes = np.zeros((2, count, count))
    np.add.at(sums, cells, np.concatenate([play(skills), returns]))
    np.add.at(episodes, cells, 1)
    return sums / episodes


def swapped_seats(system: System, played: Sequence[Episode]) -> list[list[int]]:
    """The pairs of skills in which agents take the same paths, but in one another's seats."""
    groups = [g for g, plan in enumerate(system.learner.plans) if plan.team_skill]
    tracks = [[track for episode in played for track in episode.tracks[g]] for g in groups]
    if any(len(each) > _MOST_AGENTS * len(played) or not all(map(len, each)) for each in tracks):
        return []
    count, labels = team_skill_count(system), _team_skills(system, played)
    as_seated, reseated = np.sum([_gaps(each, labels, count) for each in tracks], axis=0)
    shuffled = shuffle(labels)
    noise = np.sum([_gaps(each, shuffled, count)[0] for each in tracks], axis=0).max()
    swapped = (reseated < _SWAPPED**2 * as_seated) & (as_seated > _ABOVE_NOISE * noise)
    return np.argwhere(swapped).tolist()


def _gaps(tracks: Sequence[np.ndarray], labels: np.ndarray, count: int) -> np.ndarray:
    """[2, K, K]: squared distances between skills, as agents sit and as they would sit closest.

    `tracks` has each agent's, episode after episode, and `labels` each episode's skill.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and most runs need none

    size = len(tracks) // len(labels)
    seats = (size * labels[:, None] + np.arange(size)).ravel()
    squares = distances(tracks, seats, count * size).reshape(count, size, count, size) ** 2
    gaps = np.zeros((2, count, count))
    for a, b in itertools.combinations(range(count), 2):
        costs = squares[a, :, b]
        gaps[:, a, b] = costs.trace(), costs[linear_sum_assignment(costs)].sum()
    return gaps


def can_pair(system: System, played: Sequence[Episode]) -> bool:
    """Whether the team has skills to pair, and has played each often enough."""
    if not (count := team_skill_count(system)):
        return False
    episodes = np.bincount(_team_skills(system, played), minlength=count)
    return bool(episodes.min() >= FEWEST_PATHS_PER_SKILL)


def _team_skills(system: System, episodes: Sequence[Episode]) -> np.ndarray:
    g = next(g for g, plan in enumerate(system.learner.plans) if plan.team_skill)
    return np.array([episode.skills[g][0].argmax() for episode in episodes])
