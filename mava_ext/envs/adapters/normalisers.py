"""Wrappers that normalise: their running statistics, and the rewards before they are scaled."""

import collections
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from mava_ext.envs.base import Statistics, UserEnv, package_of
from mava_ext.errors import UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec

_DEEPEST = 3
_GYMNASIUM_KEEPERS = ("NormalizeObservation", "NormalizeReward")
_OF_SCALE = re.compile(r"normali[sz]|standardi[sz]|rms|[._](mean|mu|var|variance|std|sigma)(\b|_)")
_OF_REWARDS = re.compile(r"reward|return|[._](rew|ret)(\b|_)")
_SHIFT, _SCALE = "observations/shift", "observations/scale"
_KEEP_OBSERVATIONS = (
    *(gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing),
    *(gymnasium.wrappers.PassiveEnvChecker, gymnasium.wrappers.RecordEpisodeStatistics),
    *(gymnasium.wrappers.NormalizeReward, gymnasium.RewardWrapper, gymnasium.ActionWrapper),
)
_RUNNING_SCALES = ("return_rms", "ret_rms", "reward_rms")


def observation_scaling(statistics: Statistics) -> tuple[np.ndarray, np.ndarray] | None:
    """The shift and scale that wrappers apply to observations, as `(x - shift) / scale`.

    None if no wrapper standardises them. Raises `UsageError` if one does so in an unknown way.
    """
    if not (names := _observation_normalisers(statistics)):
        return None
    if names != ["NormalizeObservation"] or _SHIFT not in statistics:
        raise UsageError(
            f"The environment's {' and '.join(names)} scaled this team's observations in a way "
            "that cannot be reproduced without the environment. Train without that wrapper, since "
            "the setting normalize_observations does the same within the policy."
        )
    return statistics[_SHIFT], statistics[_SCALE]


def _observation_normalisers(statistics: Statistics) -> list[str]:
    """The wrappers that standardise observations, going by the names of their statistics."""
    found = []
    for name, value in statistics.items():
        words = name.lower()
        of_observations = "obs" in words or not _OF_REWARDS.search(words)
        if value.dtype.kind == "f" and of_observations and _OF_SCALE.search(words):
            found.append(re.sub(r"\d$", "", name.partition(".")[0]))
    return list(dict.fromkeys(found))


class WrapperStatistics:
    """The numbers in `wrappers`, outermost first, that have changed since they were built.

    Those that have not changed are settings, which another copy may have chosen differently.
    """

    def __init__(self, wrappers: list[UserEnv]) -> None:
        self._wrappers = [wrapper for wrapper in wrappers if _may_keep_statistics(wrapper)]
        self._initial = {name: np.array(holder[key]) for name, holder, key in self._places()}
        self._normaliser = _last_to_normalise(wrappers)

    def read(self) -> Statistics:
        current = {name: np.array(holder[key]) for name, holder, key in self._places()}
        changed = {
            k: v for k, v in current.items() if not np.array_equal(v, self._initial.get(k, np.nan))
        }
        if self._normaliser is None or not changed:
            return changed
        moments, epsilon = self._normaliser.obs_rms, self._normaliser.epsilon
        return changed | {_SHIFT: np.array(moments.mean), _SCALE: np.sqrt(moments.var + epsilon)}

    def write(self, statistics: Statistics, frozen: bool) -> None:
        """With `frozen`, wrappers that have Gymnasium's switch stop updating them."""
        for name, holder, key in list(self._places()):
            if name in statistics and np.shape(holder[key]) in ((), statistics[name].shape):
                value = statistics[name]
                holder[key] = value.copy() if value.ndim else value.item()
        for wrapper in self._wrappers if frozen and statistics else ():
            if hasattr(type(wrapper), "update_running_mean"):
                wrapper.update_running_mean = False

    def _places(self) -> Iterator[tuple[str, dict[Any, Any], Any]]:
        """Each number's name, the dict that holds it, and its key there."""
        names = [type(wrapper).__name__ for wrapper in self._wrappers]
        for index, (name, wrapper) in enumerate(zip(names, self._wrappers, strict=True)):
            yield from _numbers_in(vars(wrapper), f"{name}{names[:index].count(name)}", 1)


def _last_to_normalise(wrappers: list[UserEnv]) -> UserEnv:
    """Gymnasium's `NormalizeObservation`, if there is just one, and its output is not changed."""
    changing = [wrapper for wrapper in wrappers if not isinstance(wrapper, _KEEP_OBSERVATIONS)]
    found = [x for x in changing if type(x) is gymnasium.wrappers.NormalizeObservation]
    return found[0] if len(found) == 1 and found[0] is changing[0] else None


def _may_keep_statistics(wrapper: UserEnv) -> bool:
    """The libraries' other wrappers count only within an episode."""
    known = package_of(type(wrapper)) in ("gymnasium", "pettingzoo")
    return not known or type(wrapper).__name__ in _GYMNASIUM_KEEPERS


def _numbers_in(
    holder: dict[Any, Any], prefix: str, depth: int
) -> Iterator[tuple[str, dict[Any, Any], Any]]:
    for key, value in holder.items():
        if isinstance(value, numbers.Real | np.ndarray):
            if np.asarray(value).dtype.kind in "iuf":
                yield f"{prefix}.{key}", holder, key
        elif depth < _DEEPEST and not (callable(value) or hasattr(value, "step")):
            inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
            if isinstance(inner, dict):
                yield from _numbers_in(inner, f"{prefix}.{key}", depth + 1)


def normalises_rewards(wrapper: UserEnv) -> bool:
    """Whether a class of the wrapper is named for that, or it keeps the usual statistics."""
    names = [cls.__name__.lower() for cls in type(wrapper).__mro__]
    named = any("rew" in name and ("norm" in name or "standardi" in name) for name in names)
    return named or any(field in vars(wrapper) for field in _RUNNING_SCALES)


class RawRewards:
    """Records the rewards of `inner`, the environment just inside the normalising wrapper.

    Dividing by the wrapper's scale would not do, since wrappers further out often clip the result.
    """

    def __init__(self, inner: UserEnv, spec: TeamSpec) -> None:
        self._inner, self._step, self._spec = inner, inner.step, spec
        self._earned: dict[AgentId, float] = collections.defaultdict(float)
        inner.step = self._noted_step

    def take(self, agents: Sequence[AgentId]) -> dict[AgentId, float]:
        """What each of `agents` has earned since it was last taken."""
        return {agent: self._earned.pop(agent, 0.0) for agent in agents}

    def _noted_step(self, action: Any) -> Any:
        result = self._step(action)
        # A turn-based game returns nothing, and leaves each move's rewards in an attribute.
        rewards = self._inner.rewards if result is None else result[1]
        for agent, reward in self._by_agent(rewards).items():
            self._earned[agent] += float(np.sum(reward))
        return result

    def _by_agent(self, rewards: Any) -> Mapping[AgentId, Any]:
        agents = self._spec.agents
        if isinstance(rewards, Mapping):
            return (
                dict.fromkeys(agents, sum(rewards.values()))
                if self._spec.container == "bare"
                else rewards
            )
        if np.shape(rewards)[:1] == (len(agents),):
            return dict(zip(agents, rewards, strict=True))
        return dict.fromkeys(agents, rewards)
