"""What a list of episodes says about a team."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_ext.systems.episodes import Episode
from mava_ext.systems.recognition import recognise
from mava_ext.systems.system import System

_FEWEST_PATHS_PER_SKILL = 3


def score(system: System, episodes: Sequence[Episode]) -> dict[str, Any]:
    """Mean returns, for the team and by agent, and each agent's skills. Ready for JSON.

    An agent's figures count only the episodes in which it played, and are None if there is none.
    """
    agents, skills, everyone = {}, {}, []
    for agent, key in system.spec.keys.items():
        g, i = system.codec.places[agent]
        played = [episode for episode in episodes if episode.moves[g][i] > 0]
        returns = np.array([episode.returns[g][i] for episode in played], np.float64)
        agents[key] = _mean(returns)
        everyone += returns.tolist()
        if space := system.learner.plans[g].skills:
            skills[key] = {"accuracy": None}
            if space.kind == "discrete":
                labels = np.array([episode.skills[g][i].argmax() for episode in played], int)
                paths = [episode.paths[g][i] for episode in played]
                skills[key] = _discrete_skills(space.size, labels, returns, paths)
    result = {"return": _mean(np.array(everyone)), "agents": agents, "episodes": len(episodes)}
    return result | {"skills": skills} if skills else result


def _discrete_skills(
    count: int, labels: np.ndarray, returns: np.ndarray, paths: Sequence[np.ndarray]
) -> dict[str, Any]:
    result: dict[str, Any] = {"returns": [_mean(returns[labels == k]) for k in range(count)]}
    if np.bincount(labels, minlength=count).min() < _FEWEST_PATHS_PER_SKILL:
        return result | {"accuracy": None}
    guesses, confusion = recognise(paths, labels), np.zeros((count, count), int)
    np.add.at(confusion, (labels, guesses), 1)
    return result | {"accuracy": _mean(guesses == labels), "confusion": confusion.tolist()}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
