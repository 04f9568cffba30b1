"""A discrete learner that chooses among an earlier run's skills, and holds each for some steps.

The chooser sees every step, with how much of the hold has passed. Within a hold, its action mask
allows only the skill that it chose. So the holds are part of an ordinary MDP: any learner of
discrete actions applies, and a reward k steps away is discounted by gamma ** k.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic

from mava_ext._settings import Count, Settings, Several
from mava_ext.errors import UsageError
from mava_ext.learners.base import (
    Array,
    Decision,
    Key,
    LearnerFactory,
    Memory,
    Metrics,
    Needs,
    Params,
    PyTree,
)
from mava_ext.learners.setup import Setup
from mava_ext.learners.stored import StoredRun
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.arrays import Action, Layout, Observation
from mava_ext.specs.batches import Batch


class HierarchyConfig(Settings):
    """Choosing among an earlier run's skills. A transition runs to the end of its hold, so `n_step`
    does not apply."""

    skills: str = ""
    """The folder of the run whose skills are played. They do not change."""
    hold: Annotated[Count, pydantic.Field(le=200)] = 5
    """The steps for which each choice lasts."""
    learner: str = "dqn"
    """The algorithm that chooses: any that learns discrete actions online, or `random`."""
    choices: Annotated[Several, pydantic.Field(le=1_000)] = 8
    """Of continuous skills, how many to choose among. They are picked to lie far apart."""
    greedy_skills: bool = True
    """Whether skills take their best action, or sample. It holds in training and afterwards."""
    stored: tuple[StoredRun, ...] = ()
    """The settings of that run. A run fills this in."""


class HierarchyState(NamedTuple):
    skill_policy: Params
    skill_vectors: Array  # [choices, Z]
    inner: PyTree


class HierarchyMemory(NamedTuple):
    elapsed: Array  # int32 [B]: the steps of this hold that have passed
    held: Array  # int32 [B]: the choice that is being played
    skills: Memory
    inner: Memory


class Hierarchy(Wrapper[HierarchyState]):
    """The inner learner is the chooser. The skills never change."""

    settings = HierarchyConfig
    needs = Needs(stored_skills=True)

    def __init__(
        self, layout: Layout, make_inner: LearnerFactory, config: HierarchyConfig, setup: Setup
    ) -> None:
        if setup.stored_skills is None:
            raise UsageError(
                "hierarchy needs skills to choose among: set hierarchy.skills to a run."
            )
        make_skills, self.space = setup.stored_skills
        self.config = config
        self.choices = self.space.size if self.space.kind == "discrete" else config.choices
        choosing = dataclasses.replace(
            layout, vector=layout.vector + 1, continuous=0, heads=(self.choices,)
        )
        super().__init__(layout, make_inner, choosing)
        if self.needs.data == "dataset":
            raise UsageError(
                "A dataset holds no choices of skills: use an online hierarchy.learner."
            )
        self.skills = make_skills(
            dataclasses.replace(layout, context=0, context_sets=(), context_images=())
        )

    @classmethod
    def steps_per_decision(cls, config: HierarchyConfig) -> int:
        return config.hold

    def memory_spec(self) -> HierarchyMemory:
        number: PyTree = jax.ShapeDtypeStruct((), jnp.int32)
        return HierarchyMemory(number, number, self.skills.memory_spec(), self.inner.memory_spec())

    def init(self, key: Key) -> HierarchyState:
        vectors = jnp.zeros((self.choices, self.space.size), jnp.float32)
        return HierarchyState(
            self.skills.policy(self.skills.init(key)), vectors, self.inner.init(key)
        )

    def with_stored_skills(self, state: HierarchyState, policy: Params) -> HierarchyState:
        # The same for every seed, so that runs choose among the same skills.
        spread = np.array(self.space.spread(self.choices, np.random.default_rng(0)), np.float32)
        vectors = jnp.broadcast_to(spread, state.skill_vectors.shape)
        return HierarchyState(policy, vectors, state.inner)

    def policy(self, state: HierarchyState) -> Params:
        return state.skill_policy, state.skill_vectors, self.inner.policy(state.inner)

    def act(
        self, policy: Params, key: Key, observation: Observation, memory: Memory, greedy: bool
    ) -> Decision:
        choose = functools.partial(self.inner.act, policy[-1], greedy=greedy)
        return self._follow(choose, policy, key, observation, memory)

    def act_randomly(
        self, policy: Params, key: Key, observation: Observation, memory: Memory
    ) -> Decision:
        choose = functools.partial(self.inner.act_randomly, policy[-1])
        return self._follow(choose, policy, key, observation, memory)

    def prepare(
        self, state: HierarchyState, key: Key, batch: Batch
    ) -> tuple[HierarchyState, Batch, Metrics]:
        def as_choices(rows: Batch) -> Batch:
            notes = dict(rows.notes or {})
            return rows._replace(
                observations=self._chooser_view(rows.observations, rows.memory),
                actions=Action(rows.actions.continuous[:, :0], notes.pop("chosen_skill")[:, None]),
                next_observations=self._chooser_view(rows.next_observations, rows.next_memory),
                memory=rows.memory.inner,
                next_memory=rows.next_memory.inner,
                notes=notes or None,
            )

        return state, self.convert(batch, as_choices), {}

    def _follow(
        self,
        choose: Callable[[Key, Observation, Memory], Decision],
        policy: Params,
        key: Key,
        observation: Observation,
        memory: HierarchyMemory,
    ) -> Decision:
        """Plays the skill that is being held, or a newly chosen one where the hold is over."""
        skill_policy, vectors, _ = policy
        choice_key, skill_key = jax.random.split(key)
        choice = choose(choice_key, self._chooser_view(observation, memory), memory.inner)
        held = jnp.where(memory.elapsed == 0, choice.action.discrete[:, 0], memory.held)
        held = held.astype(jnp.int32)

        observation = observation._replace(skill=jnp.asarray(vectors)[held])
        played = self.skills.act(
            skill_policy, skill_key, observation, memory.skills, self.config.greedy_skills
        )
        elapsed = (memory.elapsed + 1) % self.config.hold
        memory = HierarchyMemory(elapsed, held, played.memory, choice.memory)
        return Decision(played.action, memory, {**(choice.notes or {}), "chosen_skill": held})

    def _chooser_view(self, observation: Observation, memory: HierarchyMemory) -> Observation:
        """The observation as the chooser sees it."""
        elapsed, held = memory.elapsed[:, None].astype(jnp.float32), memory.held[:, None]
        allowed = (elapsed == 0) | (held == jnp.arange(self.choices))
        vector = jnp.concatenate([observation.vector, elapsed / self.config.hold], axis=-1)
        return observation._replace(vector=vector, mask=allowed[:, None])
