"""From skills as users name them to the vectors that policies take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.learners.team import GroupPlan
from mava_ext.specs.ids import AgentId

TASK = "task"
"""The name of SMERL's policy for the task alone, whose skill vector is zero."""


def check_has_skills(system: System) -> None:
    if not system.has_skills:
        raise UsageError(f"This team has no skills: it was trained with {system.config.algo}.")


def to_vectors(
    system: System, skills: Mapping[AgentId, Any], count: int = 1
) -> tuple[np.ndarray, ...]:
    """[count, N, Z] for each group. An agent that is left out plays the first skill.

    Where skills are roles, it plays the first that no team-mate has.
    """
    by_agent = {system.spec.find(agent): skill for agent, skill in skills.items()}
    vectors = []
    for group, plan in zip(system.codec.groups, system.learner.plans, strict=True):
        rows = np.zeros((count, plan.size, plan.skill_size), np.float32)
        for i, agent in enumerate(group.agents if plan.skills else ()):
            rows[:, i] = _vector(plan, by_agent.get(agent), agent)
        if plan.distinct_skills and plan.skills:
            left_out = [i for i, agent in enumerate(group.agents) if by_agent.get(agent) is None]
            rows[:, left_out] = 0
            free = np.flatnonzero(~rows[0].any(axis=0))
            rows[:, left_out, free[: len(left_out)]] = 1
        vectors.append(rows)
    return tuple(vectors)


def _vector(plan: GroupPlan, skill: Any, agent: AgentId) -> np.ndarray:
    space = plan.skills
    assert space is not None
    if skill is None:
        return np.eye(1, space.size)[0]
    if isinstance(skill, str) and skill == TASK:
        if not plan.task_share:
            raise UsageError(
                f"Agent {agent!r} has no policy for the task alone. Only SMERL or DOMiNO with "
                "smerl.target=auto learns one."
            )
        return np.zeros(space.size)
    value = np.asarray(skill)
    if space.kind == "discrete":
        if value.shape == () and value.dtype.kind in "iu" and 0 <= value < space.size:
            return np.eye(1, space.size, int(value))[0]
        wanted = f"a whole number from 0 to {space.size - 1}"
    elif value.size == space.size and value.dtype.kind in "iuf" and np.isfinite(value).all():
        return value.ravel()
    else:
        wanted = f"a vector of {space.size} numbers"
    raise UsageError(f"The skill of agent {agent!r} should be {wanted}; it is {skill!r}.")
