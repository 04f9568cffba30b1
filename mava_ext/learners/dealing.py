"""Deals skills to a team's agents, for new episodes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import Array, Key
from mava_ext.learners.group import GroupPlan

_MIXED_EVERY = 4
"""Under conventions, one in so many episodes of each skill is shared with another skill."""


def draw_skills(
    plans: Sequence[GroupPlan], key: Key, count: int, training: bool
) -> tuple[Array, ...]:
    """Skills [count, N, Z] for each group. In `training`, some episodes get zeros."""
    agent_key, team_key, task_key = jax.random.split(key, 3)
    # One draw for the team: a return measures the task only if nobody is playing a skill.
    task_share = max(plan.task_share for plan in plans) if training else 0.0
    has_skills = jax.random.uniform(task_key, (count, 1, 1)) >= task_share
    candidates = (plan for plan in plans if plan.separate_skills and training)
    separate = max(candidates, key=lambda plan: plan.team_skill, default=None)
    if separate:
        dealt = _even_deal(plans, separate, task_key, count)
        has_skills = jnp.any(dealt[0], axis=(1, 2), keepdims=True)
    skills = []
    for g, (plan, own_key) in enumerate(
        zip(plans, jax.random.split(agent_key, len(plans)), strict=True)
    ):
        if plan.skills is None:
            skill: Array = jnp.zeros((count, plan.size, 0), jnp.float32)
        elif plan.team_skill and separate and separate.team_skill:
            skill = jnp.where(has_skills, dealt[g], plan.skills.sample(team_key, (count, 1)))
        elif plan.team_skill:
            skill = jnp.repeat(plan.skills.sample(team_key, (count, 1)), plan.size, axis=1)
        elif plan.distinct_skills:
            skill = plan.skills.deal(own_key, count, plan.size)
        else:
            skill = plan.skills.sample(own_key, (count, plan.size))
        skills.append(skill * has_skills if task_share and not plan.keeps_skill else skill)
    return tuple(skills)


def second_half(plans: Sequence[GroupPlan]) -> list[np.ndarray]:
    """bool [N] for each group: the agents that play the second skill in a mixed team."""
    shares = np.repeat([plan.team_skill for plan in plans], [plan.size for plan in plans])
    second = shares & (shares.cumsum() > shares.sum() // 2)
    return np.split(second, np.cumsum([plan.size for plan in plans])[:-1])


def _even_deal(plans: Sequence[GroupPlan], plan: GroupPlan, key: Key, count: int) -> list[Array]:
    """Team skills that give each of `plan`'s skills, and the task alone, as many episodes."""
    order_key, start_key, other_key = jax.random.split(key, 3)
    size, cycle = plan.skill_size, _MIXED_EVERY * (plan.skill_size + 1)
    start = jax.random.randint(start_key, (), 0, cycle)
    turn, first = jnp.divmod((jax.random.permutation(order_key, count) + start) % cycle, size + 1)
    other = (first + jax.random.randint(other_key, (), 1, size)) % size
    own, others = (jax.nn.one_hot(x[:, None], size, dtype=jnp.float32) for x in (first, other))
    mixed = (plan.mixed_teams & (turn == 0) & (first < size))[:, None, None]
    return [
        jnp.where(mixed, jnp.where(second[:, None], others - own, own - others), own)
        for second in second_half(plans)
    ]
