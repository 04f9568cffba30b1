"""What every adapter needs to know of an environment: its wrappers, library and time limit."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from mava_ext.envs.adapters.normalisers import RawRewards, WrapperStatistics, normalises_rewards
from mava_ext.envs.base import Statistics, TeamEnv, UserEnv, package_of
from mava_ext.envs.pictures import gridworld
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest

# These report their time limit as a termination, which would teach that time runs out.
_LIMIT_AS_TERMINATION = ("multiwalker_v9", "lbforaging", "rware")


class WrappedEnv(TeamEnv):
    """An adapter around `env`, whose `render` and `close` are optional."""

    def __init__(self, env: UserEnv) -> None:
        self.env = env
        self._statistics = WrapperStatistics(wrappers(env))

    def raw_rewards(self, agents: Sequence[AgentId]) -> Mapping[AgentId, float] | None:
        return self._raw_rewards.take(agents) if self._raw_rewards else None

    @functools.cached_property
    def _raw_rewards(self) -> RawRewards | None:
        """Made on first use, so that an environment that is only looked at is left as it is."""
        return raw_rewards_in(self.env, self.spec)

    def statistics(self) -> Statistics:
        return self._statistics.read()

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._statistics.write(statistics, frozen)

    def state(self) -> Nest:
        return self.env.state()

    def render(self) -> np.ndarray | None:
        if (picture := gridworld(unwrapped(self.env))) is not None:
            return picture
        try:
            picture = self.env.render() if hasattr(self.env, "render") else None
        except NotImplementedError:
            return None
        return np.array(picture) if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        close_if_able(self.env)


def close_if_able(env: UserEnv) -> None:
    with contextlib.suppress(NotImplementedError):
        if hasattr(env, "close"):
            env.close()


def raw_rewards_in(env: UserEnv, spec: TeamSpec) -> RawRewards | None:
    """Starts to record rewards inside the wrapper that normalises them, if there is one."""
    found = [wrapper for wrapper in wrappers(env) if normalises_rewards(wrapper)]
    inside = list(layers(found[-1]))[1:] if found else ()
    return RawRewards(inside[0], spec) if inside else None


def layers(env: UserEnv, inner: Sequence[str] = ("env", "aec_env")) -> Iterator[UserEnv]:
    """`env` and each environment that it wraps under a name in `inner`, outermost first."""
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Not `getattr`: many wrappers pass unknown names on to the environment inside.
        fields = getattr(env, "__dict__", {})
        env = next((fields[name] for name in inner if fields.get(name) is not None), None)


def wrappers(env: UserEnv) -> list[UserEnv]:
    """The outer layers that are wrappers, as against environments that use another inside."""

    def is_wrapper(layer: UserEnv) -> bool:
        return any(base.__name__.lower().endswith("wrapper") for base in type(layer).__mro__)

    return list(itertools.takewhile(is_wrapper, layers(env)))


def copies_in(env: UserEnv) -> list[UserEnv]:
    """The copies in a vector environment, if they are objects of this process."""
    is_vector = isinstance(env, VectorEnv)
    return env.unwrapped.envs if is_vector and isinstance(env.unwrapped, SyncVectorEnv) else []


def wrapper_stacks(env: UserEnv) -> list[list[UserEnv]]:
    """The wrappers around each copy that `env` holds, outermost first."""
    return [wrappers(env) + wrappers(copy) for copy in copies_in(env)] or [wrappers(env)]


def inherits_from(env: UserEnv, library: str) -> bool:
    """Whether any class of `env` is defined in the package called `library`."""
    return any(package_of(base) == library for base in type(env).__mro__)


def stated_limit(env: UserEnv) -> int | None:
    """The most steps in an episode, from the registry or from a field of a known library."""
    registered = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return min(filter(None, (registered, _built_in_limit(env))), default=None)


def limit_flagged_as_termination(env: UserEnv) -> int | None:
    """The step at which `env` sets `terminated` though only time has run out, if there is one."""
    name = (getattr(env, "metadata", None) or {}).get("name")
    known = name in _LIMIT_AS_TERMINATION or library_of(env) in _LIMIT_AS_TERMINATION
    return _built_in_limit(env) if known else None


def unwrapped(env: UserEnv) -> UserEnv:
    return getattr(env, "unwrapped", env)


def library_of(env: UserEnv) -> str:
    """The package that defines the class of the environment inside all wrappers."""
    return package_of(type(unwrapped(env)))


def _built_in_limit(env: UserEnv) -> int | None:
    core, library = unwrapped(env), library_of(env)
    if library == "gymnasium_robotics" and hasattr(core, "single_agent_env"):
        return getattr(core.single_agent_env.spec, "max_episode_steps", None)
    if library == "lbforaging":
        return int(core._max_episode_steps)
    if library == "rware":
        return core.max_steps
    if library in ("pettingzoo", "mpe2"):
        for holder in (core, getattr(core, "env", core)):
            if (cycles := getattr(holder, "max_cycles", None)) is not None:
                return int(cycles)
    return None
