"""Reads the spaces of one Gymnasium environment as those of a team."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium import spaces

from mava_ext.envs.adapters.by_agent import PackedEnv
from mava_ext.envs.adapters.gym_api import GymApi
from mava_ext.envs.adapters.trials import watch_turns
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.envs.base import UserEnv
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import check_team_size

_BY_POSITION = (spaces.Tuple, tuple, list)


def declared_spaces(env: UserEnv) -> tuple[Any, Any]:
    """The observation and action spaces, under either of their usual names."""
    observation, action = (
        getattr(env, f"{field}_space", getattr(env, f"{field}_spaces", None))
        for field in ("observation", "action")
    )
    return observation, action


def split_by_spaces(env: UserEnv) -> PackedEnv | None:
    """The team, if observations and actions have matching parts: one for each agent."""
    observation, action = declared_spaces(env)
    if isinstance(observation, _BY_POSITION) and isinstance(action, _BY_POSITION):
        if len(observation) != len(action) or not len(action):
            return None
        check_team_size(len(action))
        pairs = {f"agent_{i}": (observation[i], action[i]) for i in range(len(action))}
        container = "list" if isinstance(action, list) else "tuple"
        return PackedEnv(env, spec_from_spaces(pairs, container=container))
    if not (isinstance(observation, Mapping) and isinstance(action, Mapping)):
        return None
    if not len(action) or set(observation) != set(action):
        return None
    return PackedEnv(env, spec_from_spaces({a: (observation[a], action[a]) for a in action}))


def split_by_observations(env: UserEnv) -> PackedEnv | None:
    """The team, if the spaces are those of one agent and `reset` gives a dict by agent."""
    pair, first = declared_spaces(env), None
    with contextlib.suppress(Exception, SystemExit):  # The real run reports it.
        first = GymApi(env).reset(0)[0]
    if not (isinstance(first, Mapping) and first):
        return None
    if isinstance(pair[0], Mapping) and set(first) & set(pair[0]):
        return None

    def team_of(agents: Iterable[AgentId]) -> PackedEnv:
        return PackedEnv(env, spec_from_spaces(dict.fromkeys(agents, pair)))

    # RLlib keeps its ids in a set, whose order changes from one process to the next.
    announced = sorted(getattr(env, "_agent_ids", None) or (), key=str)
    return team_of([*(watch_turns(team_of(first))[0] or first), *announced])
