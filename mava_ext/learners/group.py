"""Learners for a whole group of agents with equal specs, and the lift of one agent's learner."""

import dataclasses
from collections.abc import Callable
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    Learner,
    LearnerFactory,
    Memory,
    Metrics,
    Params,
    PyTree,
    State,
    TDParts,
)
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.learners.trees import Tree, mask_out, merge_axes, tree_where
from mava_ext.specs.arrays import ImageShapes, Layout, Observation
from mava_ext.specs.batches import Batch

Mode = Literal["greedy", "explore", "random"]
Rows = TypeVar("Rows")

_LARGEST_ONE_HOT = 16


@dataclasses.dataclass(frozen=True)
class GroupPlan:
    """What a team needs to know to build one of its groups, and to draw its skills."""

    layout: Layout
    size: int
    make_learner: LearnerFactory
    share_weights: bool = False
    agent_ids: bool = True
    """Whether agents that share weights are told who they are."""
    messages: bool = False
    """Whether its networks look across the agents that are present."""
    central_critic: Literal["state and actions", "state"] | None = None
    """What its critics see besides the agent's own observation."""
    central_images: bool = False
    """Whether a central critic that has no global state sees every agent's images."""
    state_images: ImageShapes = ()
    """The images in the global state, which a central critic sees."""
    skills: SkillSpace | None = None
    team_skill: bool = False
    """Whether the group's skill is one that it shares with every other such group."""
    distinct_skills: bool = False
    """Whether no two of its agents get the same discrete skill."""
    task_share: float = 0.0
    """The share of episodes that it wants played with the zero skill, for SMERL's `auto` target."""
    keeps_skill: bool = False
    """Whether it plays a skill even in those episodes, since it cannot learn the zero skill."""
    separate_skills: bool = False
    """Whether it trains a learner for each skill, and so wants each played as often."""
    mixed_teams: bool = False
    """Whether it wants episodes in which half of the team plays another skill."""

    @property
    def skill_size(self) -> int:
        return self.skills.size if self.skills else 0

    @property
    def option_count(self) -> int:
        """The width of the one-hot form of a discrete action."""
        return self.layout.options.size if self.layout.options.size > 1 else 0


class GroupLearner(Learner[State]):
    """An algorithm that can look across the N agents of a group: its arrays are [B, N, ...].

    A subclass is built as `cls(layout, size, config, setup)`, where `layout` is one agent's and
    `size` is N. Its methods are those of a `Learner`. `observation.present`, bool [B, N], says who
    is there, in `act` and in a batch's observations. An absent agent's arrays mean nothing.
    The group has one state, whatever `share_weights` says.
    """

    size: int


class Lifted(GroupLearner[PyTree]):
    """One agent's learner, for a group.

    Separate weights are stacked and mapped over; shared weights take agents as more rows.
    """

    def __init__(
        self,
        layout: Layout,
        size: int,
        make: LearnerFactory,
        shared: bool,
        agent_ids: bool = True,
        messages: bool = False,
    ) -> None:
        # Without ids, a lone agent's weights have the form of a larger team's.
        self.layout, self.size, self.shared = layout, size, shared and (size > 1 or not agent_ids)
        told, self._messages = self.shared and agent_ids, messages
        self._identities = _identities(size) if told else np.zeros((size, 0), np.float32)
        vector = layout.vector + self._identities.shape[1]
        self.learner = make(dataclasses.replace(layout, vector=vector))
        self.needs = self.learner.needs

    def memory_spec(self) -> PyTree:
        return self.learner.memory_spec()

    def init(self, key: Key) -> PyTree:
        if self.shared:
            return self.learner.init(key)
        return jax.vmap(self.learner.init)(jax.random.split(key, self.size))

    def policy(self, state: PyTree) -> Params:
        return self.learner.policy(state)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        rows = self.identify(observation), memory
        return self.map_rows(lambda p, k, x: self.learner.act(p, k, *x, greedy), policy, key, rows)

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        act, inputs = self.learner.act_randomly, (self.identify(observation), memory)
        return self.map_rows(lambda p, k, x: act(p, k, *x), policy, key, inputs)

    def update(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        """With separate weights, each metric has an entry for each agent."""
        return self.apply(self.learner.update, state, key, batch)

    def td_parts(self, state: PyTree, key: Key, batch: Batch) -> TDParts:
        # An agent that is about to join has not acted, but has a part in the next joint value.
        after, skill = mask_out(
            (batch.next_observations, batch.skill), batch.valid | batch.next_valid
        )
        after = self.identify(after, batch.next_valid)
        batch = self.prepare(batch)._replace(next_observations=after, skill=skill)
        return self.map_rows(self.learner.td_parts, state, key, batch)

    def apply(
        self,
        update: Callable[[PyTree, Key, Batch], tuple[PyTree, Metrics]],
        state: PyTree,
        key: Key,
        batch: Batch,
    ) -> tuple[PyTree, Metrics]:
        """Lifts any one-agent `update`, such as a learner's own or its pre-training."""

        def update_if_present(state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
            # With no rows the gradient is 0, but Adam's momentum and the targets would still move.
            updated, metrics = update(state, key, batch)
            return tree_where(jnp.any(batch.valid), updated, state), metrics

        batch = self.prepare(batch)
        if self.shared:
            return update_if_present(state, key, merge_axes(batch))
        keys = jax.random.split(key, self.size)
        if self.size == 1:
            # Under `vmap`, XLA would leave a lone agent's gradients transposed, which slows Adam.
            own = jax.tree.map(lambda x: x[0], state)
            result = update_if_present(own, keys[0], merge_axes(batch))
            return jax.tree.map(lambda x: x[None], result)
        return jax.vmap(update_if_present, in_axes=(0, 0, 1))(state, keys, batch)

    def map_rows(
        self, function: Callable[[PyTree, Key, Rows], Tree], state: PyTree, key: Key, rows: Rows
    ) -> Tree:
        """Lifts a one-agent function from rows [B, ...] to results [B, ...]."""
        if self.shared:
            return _by_agent(function(state, key, merge_axes(rows)), self.size)
        keys = jax.random.split(key, self.size)
        return jax.vmap(function, in_axes=(0, 0, 1), out_axes=1)(state, keys, rows)

    def prepare(self, batch: Batch) -> Batch:
        """The batch as the learner sees it: padding zeroed, and agents told who they are."""
        recent = None if batch.recent is None else self.prepare(batch.recent)
        batch = mask_out(batch._replace(recent=None), batch.valid)
        return batch._replace(
            observations=self.identify(batch.observations, batch.valid),
            next_observations=self.identify(batch.next_observations, batch.next_valid),
            recent=recent,
        )

    def identify(self, observation: Observation, present: Array | None = None) -> Observation:
        """Appends any code that tells each agent who it is. For messages, says who is `present`."""
        if self._messages and present is not None:
            observation = observation._replace(present=present)
        shape = (len(observation.vector), *self._identities.shape)
        codes = jnp.broadcast_to(self._identities, shape)
        return observation._replace(vector=jnp.concatenate([observation.vector, codes], axis=-1))


class AsRows(Learner[PyTree]):
    """A group learner, as one agent's learner under shared weights, so that any wrapper fits it.

    Its rows are [B * N, ...], with the agents of each step side by side.
    """

    def __init__(self, layout: Layout, size: int, group: GroupLearner) -> None:
        self.layout, self.size, self.group, self.needs = layout, size, group, group.needs
        group.layout, group.size = layout, size

    def memory_spec(self) -> PyTree:
        return self.group.memory_spec()

    def init(self, key: Key) -> PyTree:
        return self.group.init(key)

    def policy(self, state: PyTree) -> Params:
        return self.group.policy(state)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        act = self.group.act
        return self._decide(lambda o, m: act(policy, key, o, m, greedy), observation, memory)

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        act = self.group.act_randomly
        return self._decide(lambda o, m: act(policy, key, o, m), observation, memory)

    def update(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        return self.group.update(state, key, self._grouped(batch))

    def td_parts(self, state: PyTree, key: Key, batch: Batch) -> TDParts:
        return merge_axes(self.group.td_parts(state, key, self._grouped(batch)))

    def pretrain(self, state: PyTree, key: Key, batch: Batch) -> tuple[PyTree, Metrics]:
        return self.group.pretrain(state, key, self._grouped(batch))

    def relabel(self, state: PyTree, key: Key, batch: Batch) -> Array:
        return merge_axes(self.group.relabel(state, key, self._grouped(batch)))

    def _decide(
        self, act: Callable[..., Decision], observation: Observation, memory: Memory
    ) -> Decision:
        if observation.present is None:
            # The rows are unrelated, as when policies are compared, so each acts in an empty group.
            inputs = observation, memory
            observation, memory = jax.tree.map(lambda x: x.repeat(self.size, axis=0), inputs)
            first = jnp.arange(len(observation.mask)) % self.size == 0
            decision = self._decide(act, observation._replace(present=first), memory)
            return jax.tree.map(lambda x: x[:: self.size], decision)
        decision = act(*_by_agent((observation, memory), self.size))
        lead = len(observation.mask) // self.size, self.size
        if any(jnp.shape(x)[:2] != lead for x in jax.tree.leaves(decision)):
            raise ValueError(f"each array that it returns should be [B, N, ...], with {lead} first")
        return merge_axes(decision)

    def _grouped(self, rows: Batch) -> Batch:
        batch = _by_agent(rows._replace(recent=None), self.size)
        return batch._replace(
            observations=batch.observations._replace(present=batch.valid),
            next_observations=batch.next_observations._replace(present=batch.next_valid),
            recent=None if rows.recent is None else self._grouped(rows.recent),
        )


def _by_agent(rows: Tree, size: int) -> Tree:
    """From [B * size, ...] to [B, size, ...]."""
    return jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), rows)


def _identities(count: int) -> np.ndarray:
    """A code for each agent. Large groups count in binary, or inputs would grow as N squared."""
    if count <= _LARGEST_ONE_HOT:
        return np.eye(count, dtype=np.float32)
    bits = np.arange((count - 1).bit_length())
    return (np.arange(count)[:, None] >> bits & 1).astype(np.float32)
