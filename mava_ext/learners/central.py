"""What central critics see: the world, and what the other agents are doing in it."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import Array
from mava_ext.learners.group import GroupPlan
from mava_ext.learners.trees import mask_out
from mava_ext.specs.arrays import Action, EntitySet, Layout, Observation
from mava_ext.specs.batches import Context


def world_size(plans: Sequence[GroupPlan], state_size: int) -> int:
    return state_size or sum(plan.size * plan.layout.vector for plan in plans)


def world_sets(plans: Sequence[GroupPlan], state_size: int) -> tuple[EntitySet, ...]:
    """Every agent's sets in `world_vector`. Groups' sets get names of their own."""
    sets, start = [], 0
    for g, plan in enumerate(() if state_size else plans):
        for _ in range(plan.size):
            sets += [x.shifted(start)._replace(name=f"{g}.{x.name}") for x in plan.layout.sets]
            start += plan.layout.vector
    return tuple(sets)


def world_vector(state: Array, present: Sequence[Array], obs: Sequence[Observation]) -> Array:
    """[B, world_size]: the state's vector, or else the observations of the agents present."""
    if state.shape[-1]:
        return state
    vectors = [mask_out(o.vector, alive) for o, alive in zip(obs, present, strict=True)]
    return jnp.concatenate([v.reshape(len(v), v.shape[1] * v.shape[2]) for v in vectors], axis=-1)


class Contexts:
    """Builds each agent's `Context`. Sequences have one entry for each group."""

    def __init__(self, plans: Sequence[GroupPlan], state_size: int) -> None:
        self._plans, self._has_state = plans, state_size > 0
        # What a central critic is told of each agent: presence, action and skill.
        widths = [
            1 + plan.layout.continuous + plan.option_count + plan.skill_size
            for plan in plans
            for _ in range(plan.size)
        ]
        of_world = np.full(world_size(plans, state_size), -1)
        self._owners = np.concatenate([of_world, np.repeat(np.arange(len(widths)), widths)])
        """For each column, the agent that it describes (-1 for the world), who does not see it."""

    def layout(self, plan: GroupPlan) -> Layout:
        """The group's layout, with the sizes of its context."""
        if not plan.central_critic:
            return plan.layout
        shapes = [(other.size, *image) for other in self._plans for image in other.layout.images]
        of_state = [(1, *shape) for shape in plan.state_images]
        images = tuple(shapes if self._sees_images(plan) else of_state)
        sets = world_sets(self._plans, self._has_state)
        return dataclasses.replace(
            plan.layout, context=len(self._owners), context_images=images, context_sets=sets
        )

    def build(
        self,
        state: Array,
        present: Sequence[Array],
        obs: Sequence[Observation],
        actions: Sequence[Action],
        skills: Sequence[Array],
        state_images: Sequence[Array] = (),
    ) -> list[Context | None]:
        """Contexts with leaves [B, N, ...], and None for a group without a central critic."""
        world, contexts, first = world_vector(state, present, obs), [], 0
        images = [
            mask_out(x, alive) for o, alive in zip(obs, present, strict=True) for x in o.images
        ]
        for plan in self._plans:
            visible = jnp.arange(first, first + plan.size)[:, None] != self._owners
            first += plan.size
            hides_actions = plan.central_critic == "state"
            given = jax.tree.map(jnp.zeros_like, actions) if hides_actions else actions
            agents = self._agent_columns(present, given, skills)
            vector = jnp.where(visible, jnp.concatenate([world, agents], axis=-1)[:, None], 0.0)
            sources = images if self._sees_images(plan) else [x[:, None] for x in state_images]
            repeated = [x[:, None].repeat(plan.size, 1) for x in sources]
            contexts.append(Context(vector, tuple(repeated)) if plan.central_critic else None)
        return contexts

    def _agent_columns(
        self, present: Sequence[Array], actions: Sequence[Action], skills: Sequence[Array]
    ) -> Array:
        columns = []
        for plan, alive, action, skill in zip(self._plans, present, actions, skills, strict=True):
            parts = [alive[..., None], action.continuous, skill]
            if plan.option_count:
                options = jax.nn.one_hot(action.discrete, max(plan.layout.heads), dtype=jnp.float32)
                parts.append(options.reshape(len(alive), plan.size, -1))
            columns.append(mask_out(jnp.concatenate(parts, axis=-1), alive).reshape(len(alive), -1))
        return jnp.concatenate(columns, axis=-1)

    def _sees_images(self, plan: GroupPlan) -> bool:
        return plan.central_images and not (self._has_state or plan.state_images)
