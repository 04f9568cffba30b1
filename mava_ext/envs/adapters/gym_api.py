"""`reset`, `step` and `action_masks` in today's form, whichever version of Gym they follow."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mava_ext.envs.adapters.wrapped import layers, wrappers
from mava_ext.envs.base import UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.forms import is_sequence
from mava_ext.specs.trees import Nest

EVERYONE = "__all__"
"""RLlib's key for a flag that holds for the whole team."""
_TIME_LIMIT = "TimeLimit.truncated"


class GymApi:
    """Before Gym 0.26, `reset` took no seed and gave no info, and `step` gave one `done` flag."""

    def __init__(self, env: UserEnv) -> None:
        self._env = env
        self._takes_seed = takes_seed(env)
        space = getattr(env, "observation_space", None)
        self._observes_a_pair = isinstance(space, spaces.Tuple | tuple | list) and len(space) == 2

    def reset(self, seed: int) -> tuple[Any, Any]:
        """The observation and the info."""
        result = seeded_reset(self._env, seed, self._takes_seed)
        return (result[0], result[1]) if self._has_info(result) else (result, {})

    def step(self, action: Nest) -> tuple[Any, Any, Any, Any, Any]:
        """The observation, reward, terminated, truncated and info."""
        result = self._env.step(action)
        count = len(result) if isinstance(result, tuple | list) else None
        if count == 5:
            return result
        if count == 4:
            observation, reward, done, info = result
            return observation, reward, *_split_done(done, info), info
        found = f"a {type(result).__name__}" if count is None else f"{count} values"
        raise UsageError(
            f"The environment's step() returned {found}. It must return (observation, reward, "
            "terminated, truncated, info), or the old (observation, reward, done, info)."
        )

    def _has_info(self, result: object) -> bool:
        if not (isinstance(result, tuple | list) and len(result) == 2):
            return False
        first, second = result
        if self._observes_a_pair:  # Then the result may be the observation itself.
            return _is_info(second) and (
                isinstance(first, tuple | list) or (self._takes_seed and is_sequence(first))
            )
        return _is_info(second)


def seeded_reset(env: UserEnv, seed: int, as_argument: bool) -> Any:
    """Resets `env`. Unless `reset` takes the seed, any `seed` method gets it first."""
    if as_argument:
        return env.reset(seed=seed)
    if has_seed_method(env):
        with contextlib.suppress(NotImplementedError):
            env.seed(seed)
    return env.reset()


def has_seed_method(env: UserEnv) -> bool:
    """Whether `env.seed` takes a seed. In SMAC, it takes none and only reports one."""
    try:
        method = getattr(env, "seed", None)
        return callable(method) and bool(inspect.signature(method).parameters)
    except ValueError:  # Functions written in C have no signature.
        return True


def mask_method(env: UserEnv) -> Callable[..., Any] | None:
    """sb3-contrib's `action_masks`, from the outermost layer that has it and the same actions."""
    actions = getattr(env, "action_space", None)
    for layer in itertools.islice(layers(env), len(wrappers(env)) + 1):
        if isinstance(actions, spaces.Space) and getattr(layer, "action_space", None) != actions:
            return None
        if callable(method := getattr(layer, "action_masks", None)):
            return method
    return None


def needs_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return True
    return False


def takes_seed(env: UserEnv) -> bool:
    """A wrapper's `reset(**kwargs)` leaves the answer to the layer inside it."""
    for layer in layers(env):
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters:
            return True
        if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            return False
    return True


def _is_info(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(isinstance(entry, Mapping) for entry in value)
    return value is None or isinstance(value, Mapping | str)


def _split_done(done: Any, info: Any) -> tuple[Any, Any]:
    """`terminated` and `truncated`, each in the form of `done`."""
    if isinstance(done, Mapping):
        cut = {key: _timed_out(info, key) for key in done}
        if EVERYONE in done:
            cut[EVERYONE] = any(cut.values())
        return (
            {key: bool(flag) and not cut[key] for key, flag in done.items()},
            {key: bool(flag) and cut[key] for key, flag in done.items()},
        )
    if is_sequence(done):
        flags = np.array(done, bool).ravel()
        timed_out = np.array([_timed_out(info, index) for index in range(len(flags))])
        return flags & ~timed_out, flags & timed_out
    return bool(done) and not _timed_out(info), bool(done) and _timed_out(info)


def _timed_out(info: Any, agent: Any = None) -> bool:
    """Whether the team's info, or that of `agent` in it, says that time ran out."""
    if isinstance(info, tuple | list):
        return any(map(_timed_out, info if agent is None else info[agent : agent + 1]))
    if not isinstance(info, Mapping):
        return False
    return bool(info.get(_TIME_LIMIT)) or (agent is not None and _timed_out(info.get(agent)))
