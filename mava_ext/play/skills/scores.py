"""What episodes say about each agent's skills: their returns, and how far apart they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.play.evaluation.traces import Episode, mean, standard_error
from mava_ext.skills.recognition import noise_floor
from mava_ext.skills.separation import continuous_figures, discrete_figures

# Recognising skills costs the cube of the number of paths, and more would add little.
_MOST_JUDGED = 400


def skill_scores(
    system: System, episodes: Sequence[Episode], others: Sequence[Episode] = ()
) -> dict[str, dict[str, Any]]:
    """Skill metrics for each agent that played skills. `others` help to set the noise floor."""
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
            } | discrete_figures(labels[: len(paths)], count, paths, noise)
        else:
            skills[key] = continuous_figures(vectors[: len(paths)], paths, noise)
    return skills
