"""The spec of an environment with Gymnasium's spaces, where much else is optional."""

import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np
from dm_env import specs
from gymnasium import spaces

from mava_ext.envs.base import UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.spaces import space_to_spec
from mava_ext.specs.team import AgentSpec, TeamSpec, check_team_size
from mava_ext.specs.trees import map_leaves


def spec_from_spaces(
    pairs: Mapping[Any, tuple[Any, Any]], sets: bool = True, **fields: Any
) -> TeamSpec:
    """From each agent's observation space and action space. `fields` go to `TeamSpec`.

    Without `sets`, a `Sequence` or a `Graph` counts as unsupported.
    """
    check_team_size(len(pairs))
    agents, unsupported, converted = {}, {}, {}
    for agent, (observation, action) in pairs.items():
        if (identity := (id(observation), id(action))) not in converted:
            whose = "" if fields.get("container") == "bare" else f" of agent {agent!r}"
            left_out: dict[str, str] = {}
            observations = space_to_spec(
                observation, f"The observation space{whose}", left_out, sets=sets
            )
            actions = space_to_spec(action, f"The action space{whose}")
            converted[identity] = AgentSpec(observations, actions), left_out
        agents[agent], unsupported[agent] = converted[identity]
    return TeamSpec(agents, unsupported=unsupported, **fields)


def zoo_spec(env: UserEnv, start: Callable[[], Iterable[AgentId]], turn_based: bool) -> TeamSpec:
    """`start` resets `env` and gives its first agents. It is called only where needed."""
    listed = getattr(env, "possible_agents", None)
    if listed is not None and not len(listed):  # RLlib's default.
        listed = getattr(env, "observation_spaces", None) or ()
    ids = list(start() if listed is None else listed)
    check_team_size(len(ids))
    counts = Counter(ids)
    if twice := [agent for agent, count in counts.items() if count > 1]:
        raise UsageError(f"The environment lists agent {twice[0]!r} twice.")
    pairs = {
        agent: (
            _space_of(env, "observation", agent, counts),
            _space_of(env, "action", agent, counts),
        )
        for agent in ids
    }
    return spec_from_spaces(pairs, state=state_spec(env, start), turn_based=turn_based)


def _space_of(env: UserEnv, field: str, agent: AgentId, ids: Container[AgentId]) -> Any:
    source = getattr(env, f"{field}_space", None)
    if source is None:
        source = getattr(env, f"{field}_spaces", {})
    try:
        if callable(source):
            return source(agent)
        shared = isinstance(source, spaces.Dict) and not any(key in ids for key in source)
        return source[agent] if isinstance(source, Mapping) and not shared else source
    except (KeyError, AttributeError) as error:
        raise UsageError(
            f"The environment has no {field} space for agent {agent!r} ({error!r}). "
            f"Give it a method {field}_space(agent)."
        ) from error


def state_spec(env: UserEnv, start: Callable[[], object]) -> Any:
    """None unless `state()` works: some environments declare a `state_space` and no more."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user did not ask for the state, or its warnings.
        state = _sample_state(env, start)
    if state is None:
        return None
    try:
        space = getattr(env, "state_space", None)
        return spec_like(state) if space is None else space_to_spec(space, "The state")
    except UsageError:
        return None  # Nothing needs the state, so an odd one is no reason to refuse the game.


def _sample_state(env: UserEnv, start: Callable[[], object]) -> Any:
    if not callable(getattr(env, "state", None)):
        return None
    try:
        env.state()
    except NotImplementedError:
        return None
    except Exception:
        pass  # Most environments have no state until their first reset.
    start()
    try:
        return env.state()
    except (NotImplementedError, AttributeError, TypeError):
        return None


def spec_like(state: Any) -> Any:
    def spec(value: Any) -> specs.Array:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise UsageError("The state is not numeric.")
        # One sample of whole numbers does not promise that the next has no fractions.
        return specs.Array(array.shape, np.uint8 if array.dtype == np.uint8 else np.float32)

    return map_leaves(spec, state)
