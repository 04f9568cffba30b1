"""A whole team as one learner, its groups side by side, and the way in which they update."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.learners.base import Array, Decision, Key, Memory, Metrics, Params, PyTree
from mava_ext.learners.central import Contexts
from mava_ext.learners.dealing import draw_skills
from mava_ext.learners.group import GroupLearner, GroupPlan, Lifted, Mode
from mava_ext.learners.setup import Setup
from mava_ext.learners.trees import mask_out, tree_where
from mava_ext.specs.arrays import Action, Observation
from mava_ext.specs.batches import Notes, TeamBatch, TeamStep
from mava_ext.specs.frames import Frame, View

TeamState = tuple[PyTree, ...]
TeamMemory = tuple[Memory, ...]
TeamMetrics = tuple[Metrics, ...]


class TeamDecision(NamedTuple):
    """What the team decided at one step. Leaves are [E, N, ...]."""

    actions: tuple[Action, ...]
    memory: TeamMemory
    """To pass to the next step."""
    notes: tuple[Notes, ...]
    previous_memory: TeamMemory
    """What the decision started from: zeros where a life begins."""

    def as_step(self, frame: Frame, skills: Sequence[Array], outcome: Frame) -> TeamStep:
        memories = self.previous_memory, self.memory[: len(self.actions)]
        return TeamStep(frame, self.actions, tuple(skills), outcome, *memories, self.notes)


class TeamLearner:
    """States, policies, observations and actions are tuples, with one entry for each group."""

    def __init__(self, plans: Sequence[GroupPlan], state_size: int = 0) -> None:
        self.plans, self.state_size = tuple(plans), state_size
        self._contexts = Contexts(plans, state_size)
        self.groups = tuple(
            Lifted(
                self._contexts.layout(x),
                x.size,
                x.make_learner,
                x.share_weights,
                x.agent_ids,
                x.messages,
            )
            for x in plans
        )

    def init(self, key: Key) -> TeamState:
        return tuple(group.init(k) for group, k in zip(self.groups, self._keys(key), strict=True))

    def policy(self, state: Sequence[PyTree]) -> tuple[Params, ...]:
        return tuple(group.policy(state[g]) for g, group in enumerate(self.groups))

    def initial_memory(self, *lead: int) -> TeamMemory:
        """Zeros [*lead, N, ...] for each group that has memory, and None for the others."""
        return tuple(group.initial_memory(*lead, group.size) for group in self.groups)

    def draw_skills(self, key: Key, count: int, task_only: bool = True) -> tuple[Array, ...]:
        """Skills [count, N, Z] for new episodes. With `task_only`, some episodes get zeros."""
        return draw_skills(self.plans, key, count, task_only)

    def act(
        self,
        policy: Sequence[Params],
        key: Key,
        views: Sequence[View],
        skills: Sequence[Array],
        memory: Sequence[Memory],
        mode: Mode,
    ) -> TeamDecision:
        """The one acting step of every loop and every kind of play.

        An agent's memory is reset where it has made no move yet, and changes only where it acts.
        """
        decided = []
        for g, (group, group_key) in enumerate(zip(self.groups, self._keys(key), strict=True)):
            view = views[g]
            before = mask_out(memory[g], view.moves > 0)
            observation = view.observation._replace(skill=skills[g], present=view.acting)
            action, after, notes = _act(group, policy[g], group_key, observation, before, mode)
            decided.append((action, tree_where(view.acting, after, before), notes or {}, before))
        return TeamDecision(*zip(*decided, strict=True))

    def update(
        self, state: Sequence[PyTree], key: Key, batch: TeamBatch
    ) -> tuple[TeamState, TeamMetrics]:
        """One update of every agent, each for itself."""
        return self.update_groups(state, *self.prepare(state, key, batch))

    def update_groups(
        self, state: Sequence[PyTree], keys: Array, batch: TeamBatch
    ) -> tuple[TeamState, TeamMetrics]:
        """Updates each group on what `prepare` gave. Metrics have an entry for each agent."""
        updated, metrics = list(state), list[Metrics]()
        for g, group in enumerate(self.groups):
            updated[g], own = group.update(state[g], keys[g], batch.groups[g])
            metrics.append({name: jnp.broadcast_to(x, group.size) for name, x in own.items()})
        return tuple(updated), tuple(metrics)

    def prepare(
        self, state: Sequence[PyTree], key: Key, batch: TeamBatch
    ) -> tuple[Array, TeamBatch]:
        """A key for each group, and the batch with what central critics see."""
        if any(plan.central_critic for plan in self.plans):
            key, context_key = jax.random.split(key)
            batch = self._with_contexts(self.policy(state), context_key, batch)
        return self._keys(key), batch

    def _with_contexts(self, policy: Sequence[Params], key: Key, batch: TeamBatch) -> TeamBatch:
        """Adds contexts that hold the others' stored actions, and their policies' next ones."""
        skills, next_actions = [], []
        for g, (rows, group_key) in enumerate(zip(batch.groups, self._keys(key), strict=True)):
            no_skill = jnp.zeros((*rows.valid.shape, 0), jnp.float32)
            skills.append(no_skill if rows.skill is None else rows.skill)
            after = rows.next_observations._replace(skill=skills[g], present=rows.next_valid)
            decision = self.groups[g].act(policy[g], group_key, after, rows.next_memory, False)
            next_actions.append(decision.action)

        def field(name: str) -> list[PyTree]:
            return [getattr(rows, name) for rows in batch.groups]

        current = field("valid"), field("observations"), field("actions")
        following = field("next_valid"), field("next_observations"), next_actions
        contexts = self._contexts.build(batch.state, *current, skills, batch.state_images)
        next_contexts = self._contexts.build(
            batch.next_state, *following, skills, batch.next_state_images
        )
        groups = (
            rows._replace(context=contexts[g], next_context=next_contexts[g])
            for g, rows in enumerate(batch.groups)
        )
        return batch._replace(groups=tuple(groups))

    def _keys(self, key: Key) -> Array:
        return jax.random.split(key, len(self.groups))


class TeamUpdate:
    """How a team learns from one batch. In this one, `independent`, each group learns for itself.

    Others are subclasses in the registry, which `Needs.team_update` or the setting `mixer` names.

    Args:
        team: The groups.
        setups: The setup of each group that learns, by its number.
        normalize_rewards: Whether any of them has that setting.
    """

    joint: ClassVar[bool] = False
    """Whether it needs the global state, and every agent's transitions to span the same steps."""
    scales_rewards: ClassVar[bool] = False
    """Whether it normalises the team's rewards, so that learners must not normalise their own."""

    def __init__(
        self, team: TeamLearner, setups: Mapping[int, Setup], normalize_rewards: bool
    ) -> None:
        self.team, self.learning = team, tuple(setups)

    def init(self, key: Key) -> PyTree:
        """Its own state, which a checkpoint holds under `mixer`."""
        return ()

    def update(
        self, state: PyTree, learners: TeamState, key: Key, batch: TeamBatch
    ) -> tuple[PyTree, TeamState, TeamMetrics]:
        """Its own state and the groups' after learning from `batch`, and each group's metrics."""
        return state, *self.team.update(learners, key, batch)


def _act(
    group: GroupLearner, policy: Params, key: Key, obs: Observation, memory: Memory, mode: Mode
) -> Decision:
    if mode == "random":
        return group.act_randomly(policy, key, obs, memory)
    return group.act(policy, key, obs, memory, mode == "greedy")
