"""A full evaluation: returns, skills, coverage and diversity, from one set of episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from mava_ext.assembly.system import System
from mava_ext.envs.sources.source import EnvSource
from mava_ext.learners.base import Params
from mava_ext.play.evaluation.diversity import DiversityMeter
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.scores import CELL_SIZE, coverage, score
from mava_ext.play.evaluation.sides import side_scores
from mava_ext.play.evaluation.traces import Episode
from mava_ext.play.skills.verdict import play_and_judge
from mava_ext.specs.arrays import Array
from mava_ext.specs.sides import Sides


def measure(
    system: System,
    policy: Params,
    source: EnvSource,
    episodes: int,
    skills: Sequence[Array] | None = None,
    seed: int = 0,
    greedy: bool = True,
    cell_size: float = CELL_SIZE,
    thresholds: Mapping[str, float] | None = None,
    sides: Sides | None = None,
) -> tuple[dict[str, Any], list[Episode]]:
    """Plays fresh episodes. Returns what `Team.evaluate` reports, and the episodes themselves.

    When every skill is played, that includes the verdict, which holds skills to `thresholds`.
    """
    with Player(system, source, episodes, seed) as player:
        meter = DiversityMeter(system, seed)
        if system.has_skills and skills is None:
            scores, played = play_and_judge(
                player, policy, episodes, greedy, thresholds or {}, meter.watch, sides=sides
            )
        else:
            played = player.play(policy, episodes, greedy, skills, meter.watch, keep_paths=True)
            scores = score(system, played)
    more = {"coverage": coverage(system, played, cell_size), "snd": meter.measure(policy)}
    if sides:
        more["sides"] = side_scores(system, played, sides)
    return scores | more, played
