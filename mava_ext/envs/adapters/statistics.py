"""The running statistics of an environment's wrappers, such as `NormalizeObservation`."""

import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mava_ext.envs.base import Statistics, UserEnv

_DEEPEST = 3
_GYMNASIUM_KEEPERS = ("NormalizeObservation", "NormalizeReward")
_OF_SCALE = re.compile(r"normali[sz]|standardi[sz]|rms|[._](mean|mu|var|variance|std|sigma)(\b|_)")
_OF_REWARDS = re.compile(r"reward|return|[._](rew|ret)(\b|_)")


def observation_normalisers(statistics: Statistics) -> list[str]:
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

    def __init__(self, wrappers: list[Any]) -> None:
        self._wrappers = [wrapper for wrapper in wrappers if _may_keep_statistics(wrapper)]
        self._initial = {name: np.array(holder[key]) for name, holder, key in self._places()}

    def read(self) -> Statistics:
        now = {name: np.array(holder[key]) for name, holder, key in self._places()}
        return {k: v for k, v in now.items() if not np.array_equal(v, self._initial.get(k, np.nan))}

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


def _may_keep_statistics(wrapper: UserEnv) -> bool:
    """The libraries' other wrappers count only within an episode."""
    library = type(wrapper).__module__.partition(".")[0]
    known = library in ("gymnasium", "pettingzoo")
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
