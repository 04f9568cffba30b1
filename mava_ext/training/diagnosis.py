"""The ways in which a run that looks healthy has failed, each with the setting to change."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from mava_ext.assembly.system import System
from mava_ext.config.settings import AgentConfig
from mava_ext.play.skills.verdict import diversity_advice

# An agent's recent share of open gates, or skill reward in nats, below which it counts as none.
_SHUT = 0.02
_NO_SKILL_REWARD = 0.02


def diagnose(
    system: System, updates: int, latest: Mapping[str, float], scores: Mapping[str, Any] | None
) -> Iterator[str]:
    """`latest` holds the recent value of each metric; `scores` is the final evaluation."""
    if not updates:
        return
    verdict = (scores or {}).get("verdict", {})
    judged = verdict.get("accuracy") is not None
    for group, codec in zip(system.groups, system.codec.groups, strict=True):
        if not (group.has_skills and group.learns):
            continue
        shut = [key for key in codec.keys if latest.get(f"gate_open/{key}", 1) < _SHUT]
        if shut:
            yield (
                f"The SMERL gate stays shut for {', '.join(shut)}: episodes do not reach a return "
                f"of {latest[f'smerl_threshold/{shut[0]}']:.4g}, so skills earn nothing and this "
                "is plain task learning. Lower smerl.target, widen smerl.margin, or raise steps."
            )
        unpaid = [key for key in codec.keys if key not in shut and _at_chance(key, latest, group)]
        if unpaid and not judged:
            yield f"The skills of {', '.join(unpaid)} stay at chance. {diversity_advice(group)}"
    if judged:
        yield from verdict["advice"]["distinct"]
        # Skills that were never asked to do the task are not at fault for failing it.
        if any(group.keeps_to_task for group in system.groups):
            yield from verdict["advice"]["competent"]


def _at_chance(key: str, latest: Mapping[str, float], group: AgentConfig) -> bool:
    """DADS's mean reward can be near 0 while its skills are told apart, so accuracy counts too."""
    guessing = 0.5 if group.skills.dimensions else 1 / group.skills.count
    return (
        latest.get(f"skill_reward/{key}", math.inf) < _NO_SKILL_REWARD
        and latest.get(f"skill_accuracy/{key}", 0) < (1 + guessing) / 2
    )
