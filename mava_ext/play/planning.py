"""Model-predictive control over DADS skills, by the cross-entropy method."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.errors import UsageError
from mava_ext.learners.base import Key
from mava_ext.learners.wrappers.base import unwrap
from mava_ext.play.evaluation.traces import agent_features
from mava_ext.skills.dads import DADS, DADSState
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Array
from mava_ext.specs.frames import View
from mava_ext.specs.ids import AgentId

_PLANS = 128
_ELITES = 12
_ROUNDS = 3


class Planner:
    """Holds no memory between calls: equal observations and goals give equal skills."""

    def __init__(self, system: System, learners: Sequence[Any]) -> None:
        self._system, self._features = system, agent_features(system)
        self._key = derive_key(system.config.seed, "planner")
        self._models: dict[int, tuple[DADS, DADSState]] = {}
        for g in system.learning:
            if not system.groups[g].has_skills:
                continue
            group = system.learner.groups[g]
            learner, state = unwrap(group.learner, learners[g], Skilled)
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
        seen: Sequence[View],
        places: Mapping[AgentId, tuple[int, int]],
        goals: Any,
        horizon: int,
        hold: int,
    ) -> dict[AgentId, Any]:
        """The next skill of each agent in `places` that has a goal, or shares a skill with one."""
        for name, value in (("horizon", horizon), ("hold", hold)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise UsageError(f"{name} should be a whole number, 1 or more; it is {value!r}.")
        now = [np.array(f.own(seen[f.group], f.group)[0]) for f in self._features]
        wanted = self._goals(goals, now)
        for g, own in enumerate(now):
            absent = [i for i in range(len(own)) if (g, i) not in places.values()]
            own[absent], wanted[g][absent] = 0, np.nan  # Joint features show the absent as zeros.

        skills: dict[tuple[int, int], Any] = {}
        for g, (model, state) in self._models.items():
            features, size = self._system.features[g], len(now[g])
            assert features is not None
            start, goal, holders = now[g], wanted[g], [[(g, i)] for i in range(size)]
            if features.joint:
                start, goal = (
                    np.concatenate([part[s].ravel() for s in features.sources])[None]
                    for part in (now, wanted)
                )
                # Every member has learned the same joint model, so the first speaks for all.
                holders = [[(s, i) for s in features.sources for i in range(len(now[s]))]]
            if np.isnan(goal).all() or holders[0][0] in skills:
                continue
            found = np.asarray(_search(model, horizon, hold, state, self._key, start, goal))
            for own_goal, skill, held_by in zip(goal, found, holders, strict=True):
                if not np.isnan(own_goal).all():
                    value = int(skill.argmax()) if model.space.kind == "discrete" else skill
                    skills |= dict.fromkeys(held_by, value)
        return {agent: skills[place] for agent, place in places.items() if place in skills}

    def _goals(self, goals: Any, now: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[N, F] for each group, with NaN for what does not matter."""
        system, wanted = self._system, [np.full_like(features, np.nan) for features in now]
        if not isinstance(goals, Mapping):
            able = (agent for g in self._models for agent in system.codec.groups[g].agents)
            goals = dict.fromkeys(able, goals)
        for agent, goal in goals.items():
            g, i = system.codec.places[system.spec.find(agent)]
            if g not in self._models:
                raise UsageError(f"Agent {agent!r} has no DADS model to plan with.")
            try:
                values = np.array(goal, np.float32).reshape(wanted[g].shape[1])
            except (TypeError, ValueError):
                values = None
            if values is None or np.isinf(values).any() or np.isnan(values).all():
                raise UsageError(
                    f"The goal of agent {agent!r} should be {wanted[g].shape[1]} numbers, one for "
                    f"each of skills.features, with NaN for any that do not matter; it is {goal!r}."
                )
            wanted[g][i] = values
        return wanted


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _search(
    model: DADS, horizon: int, hold: int, states: DADSState, key: Key, starts: Array, goals: Array
) -> Array:
    """The first skill [n, Z] of the best plan, for each of the first n models in `states`."""
    states = jax.tree.map(lambda x: x[: len(starts)], states)
    best_plan = functools.partial(_best_plan, model, horizon, hold, key)
    return jax.vmap(best_plan)(states, starts, goals)[:, 0]


def _best_plan(
    model: DADS, horizon: int, hold: int, key: Key, state: DADSState, start: Array, goal: Array
) -> Array:
    """Skills [stages, Z] that keep the predicted features nearest to the goal."""
    space, stages = model.space, -(-horizon // hold)

    def costs(plans: Array) -> Array:
        def advance(features: Array, stage: Array) -> tuple[Array, Array]:
            features = model.predict(state, features, plans[:, stage])
            return features, jnp.linalg.norm(
                jnp.where(jnp.isnan(goal), 0, features - goal), axis=-1
            )

        starts = jnp.broadcast_to(start, (len(plans), len(start)))
        return jax.lax.scan(advance, starts, jnp.arange(horizon) // hold)[1].sum(axis=0)

    def refine(plans: Array, key: Key) -> tuple[Array, None]:
        """The best plans stay, the very best first; the rest are drawn again round them."""
        elites = plans[jax.lax.top_k(-costs(plans), _ELITES)[1]]
        shape = (_PLANS - _ELITES, stages)
        if space.kind == "discrete":
            logits = jnp.log(elites.mean(axis=0) + 0.2 / space.size)
            fresh = jax.nn.one_hot(jax.random.categorical(key, logits, shape=shape), space.size)
        else:
            noise = jax.random.normal(key, (*shape, space.size))
            fresh = jnp.clip(elites.mean(axis=0) + (elites.std(axis=0) + 0.05) * noise, -1, 1)
        return jnp.concatenate([elites, fresh]), None

    first_key, key = jax.random.split(key)
    plans = space.sample(first_key, (_PLANS, stages))
    # Keeping to one skill is often best, and random plans would seldom do so.
    plans = plans.at[: _PLANS // 2].set(plans[: _PLANS // 2, :1])
    return jax.lax.scan(refine, plans, jax.random.split(key, _ROUNDS + 1))[0][0]
