"""`Team.plan`: from agents' observations and goals to the skills that DADS's model picks."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.learners.team import TeamState
from mava_ext.learners.wrappers.base import unwrap
from mava_ext.play.evaluation.episodes import check_count
from mava_ext.play.evaluation.traces import agent_features
from mava_ext.skills.dads import DADS, DADSState
from mava_ext.skills.planning import first_skills
from mava_ext.skills.repertoire import Repertoire
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.frames import View
from mava_ext.specs.ids import AgentId


class Planner:
    """Holds no memory between calls: equal observations and goals give equal skills."""

    def __init__(self, system: System, learners: TeamState) -> None:
        self._system, self._features = system, agent_features(system)
        self._key = derive_key(system.config.seed, "planner")
        self._models: dict[int, tuple[DADS, DADSState]] = {}
        for g in system.learning:
            if not system.groups[g].skill_reward:
                continue
            group = system.learner.groups[g]
            learner, state = unwrap(group.learner, learners[g], Skilled, Repertoire)
            if hasattr(learner.model, "predict"):
                # Every agent gets a model of its own, so a shared one is repeated.
                repeat = functools.partial(np.repeat, repeats=group.size, axis=0)
                shared = jax.tree.map(lambda x: np.asarray(x)[None], state.model)
                model = jax.tree.map(repeat, shared) if group.shared else state.model
                self._models[g] = cast(DADS, learner.model), jax.device_put(model)
        if not self._models:
            raise UsageError(
                "Planning needs the model that dads or dads-smerl learns; "
                f"this team was trained with {system.config.algo}."
            )

    def plan(
        self,
        views: Sequence[View],
        places: Mapping[AgentId, tuple[int, int]],
        goals: Any,
        horizon: int,
        hold: int,
    ) -> dict[AgentId, Any]:
        """The next skill of each agent in `places` that has a goal, or shares a skill with one."""
        check_count("horizon", horizon)
        check_count("hold", hold)
        current = [np.array(f.own(views[f.group], f.group)[0]) for f in self._features]
        targets = self._goals(goals, current)
        for g, own in enumerate(current):
            absent = [i for i in range(len(own)) if (g, i) not in places.values()]
            own[absent], targets[g][absent] = 0, np.nan  # Joint features show the absent as zeros.

        skills: dict[tuple[int, int], Any] = {}
        for g, (model, state) in self._models.items():
            features, size = self._system.features[g], len(current[g])
            assert features is not None
            start, goal, holders = current[g], targets[g], [[(g, i)] for i in range(size)]
            if features.joint:
                start, goal = (
                    np.concatenate([part[s].ravel() for s in features.sources])[None]
                    for part in (current, targets)
                )
                # Every member has learned the same joint model, so the first one's is used.
                holders = [[(s, i) for s in features.sources for i in range(len(current[s]))]]
            if np.isnan(goal).all() or holders[0][0] in skills:
                continue
            found = np.asarray(first_skills(model, horizon, hold, state, self._key, start, goal))
            for own_goal, skill, held_by in zip(goal, found, holders, strict=True):
                if not np.isnan(own_goal).all():
                    value = int(skill.argmax()) if model.space.kind == "discrete" else skill
                    skills |= dict.fromkeys(held_by, value)
        return {agent: skills[place] for agent, place in places.items() if place in skills}

    def _goals(self, goals: Any, current: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[N, F] for each group, with NaN for what does not matter."""
        system, targets = self._system, [np.full_like(features, np.nan) for features in current]
        if not isinstance(goals, Mapping):
            able = (agent for g in self._models for agent in system.codec.groups[g].agents)
            goals = dict.fromkeys(able, goals)
        for agent, goal in goals.items():
            g, i = system.codec.places[system.spec.find(agent)]
            if g not in self._models:
                raise UsageError(f"Agent {agent!r} has no DADS model to plan with.")
            try:
                values = np.array(goal, np.float32).reshape(targets[g].shape[1])
            except (TypeError, ValueError):
                values = None
            if values is None or np.isinf(values).any() or np.isnan(values).all():
                raise UsageError(
                    f"The goal of agent {agent!r} should be {targets[g].shape[1]} numbers, one for "
                    f"each of skills.features, with NaN for any that do not matter; it is {goal!r}."
                )
            targets[g][i] = values
        return targets
