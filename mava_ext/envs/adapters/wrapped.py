"""What the adapters of other libraries' environments have in common."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.envs.adapters.gridworlds import draw
from mava_ext.envs.adapters.raw_rewards import RawRewards, normalises_rewards
from mava_ext.envs.adapters.statistics import WrapperStatistics
from mava_ext.envs.base import Statistics, TeamEnv, UserEnv
from mava_ext.specs.ids import AgentId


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
        found = [wrapper for wrapper in wrappers(self.env) if normalises_rewards(wrapper)]
        inside = list(layers(found[-1]))[1:] if found else ()
        return RawRewards(inside[0], self.spec) if inside else None

    def statistics(self) -> Statistics:
        return self._statistics.read()

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._statistics.write(statistics, frozen)

    def render(self) -> np.ndarray | None:
        if (picture := draw(getattr(self.env, "unwrapped", self.env))) is not None:
            return picture
        try:
            picture = self.env.render() if hasattr(self.env, "render") else None
        except NotImplementedError:
            return None
        return np.array(picture) if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        close_if_able(self.env)


def close_if_able(env: UserEnv) -> None:
    if hasattr(env, "close"):
        env.close()


def layers(env: UserEnv) -> Iterator[Any]:
    """`env` and each environment that it wraps, outermost first."""
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Not `getattr`: many wrappers pass unknown names on to the environment inside.
        fields = getattr(env, "__dict__", {})
        env = fields.get("env", fields.get("aec_env"))


def wrappers(env: UserEnv) -> list[Any]:
    """The outer layers that are wrappers, as against environments that use another inside."""

    def is_wrapper(layer: UserEnv) -> bool:
        return any(base.__name__.lower().endswith("wrapper") for base in type(layer).__mro__)

    return list(itertools.takewhile(is_wrapper, layers(env)))


def inherits_from(env: UserEnv, library: str) -> bool:
    """Whether any class of `env` is defined in the package called `library`."""
    return any(base.__module__.partition(".")[0] == library for base in type(env).__mro__)
