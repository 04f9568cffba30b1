"""What a list of episodes says about a team."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.play.evaluation.traces import Episode, mean, standard_error
from mava_ext.play.skills.scores import skill_scores

CELL_SIZE = 0.1


def score(
    system: System, episodes: Sequence[Episode], skills: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Mean returns and terminations, for the team and by agent, and each agent's skills.

    An agent's figures count only the episodes in which it played, and are None if there is none.
    The result is ready for JSON. `skills` is the result of `skill_scores`, if that is at hand.
    """
    skills = skill_scores(system, episodes) if skills is None else skills
    returns, ends = {}, {}
    for agent, key in system.spec.keys.items():
        g, i = system.codec.places[agent]
        played = [episode for episode in episodes if episode.moves[g][i] > 0]
        returns[key] = np.array([episode.returns[g][i] for episode in played], np.float64)
        ends[key] = np.array([episode.terminated[g][i] for episode in played], bool)
    pooled, team_returns = _pooled(returns), [episode.team_return for episode in episodes]
    result = {
        "return": pooled["mean"],
        "agents": pooled["agents"],
        "episodes": len(episodes),
        "returns": team_returns,
        "stderr": standard_error(team_returns),
        "metrics": mean_measures(episodes),
        "terminated": _pooled(ends),
        "cut": sum(episode.cut for episode in episodes),
    }
    return result | {"skills": skills} if skills else result


def mean_measures(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each of the environment's own measures, over the episodes that reported it."""
    reported: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.measures.items():
            reported.setdefault(name, []).append(value)
    return {name: float(np.mean(values)) for name, values in reported.items()}


def coverage(system: System, episodes: Sequence[Episode], cell_size: float) -> dict[str, Any]:
    """How many cells of a grid each agent's own features visit, and in how many states.

    The grid is fixed in the features' units, not fitted to the data, so that runs can be compared.
    """
    cells, states = {}, []
    for agent, key in system.spec.keys.items():
        g, i = system.codec.places[agent]
        points = np.concatenate([episode.tracks[g][i] for episode in episodes]).astype(np.float64)
        # Centred on multiples of the size, so that jitter round 0 or a round number is one cell.
        cells[key] = _distinct_rows(np.floor(points / cell_size + 0.5))
        states.append(len(points))
    return {
        "mean": float(np.mean(list(cells.values()))),
        "agents": cells,
        "cell_size": cell_size,
        "states": float(np.mean(states)),
    }


def _distinct_rows(rows: np.ndarray) -> int:
    """Compares rows as bytes, which is many times quicker than `np.unique` along an axis."""
    rows = np.ascontiguousarray(rows)
    return len(set(rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()))


def _pooled(by_agent: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        "mean": mean(np.concatenate(list(by_agent.values()))),
        "agents": {key: mean(values) for key, values in by_agent.items()},
    }
