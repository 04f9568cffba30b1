"""What a run needs from the wrappers around a vector environment, and around each of its copies."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from mava_ext.envs.adapters.gym_api import mask_method
from mava_ext.envs.adapters.normalisers import WrapperStatistics, normalises_rewards
from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.adapters.wrapped import copies_in, raw_rewards_in, wrapper_stacks, wrappers
from mava_ext.envs.base import Statistics, UserEnv
from mava_ext.errors import UsageError
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest


class VectorWrappers:
    def __init__(self, env: UserEnv, spec: TeamSpec) -> None:
        self.action_masks = _action_masks(env)
        """A function that gives every copy's mask, if the environment has such a method."""
        self._statistics = [WrapperStatistics(stack) for stack in wrapper_stacks(env)]
        self._raw_by_copy = [raw for x in copies_in(env) if (raw := raw_rewards_in(x, spec))]
        self._raw: np.ndarray | None = None
        if found := [wrapper for wrapper in wrappers(env) if normalises_rewards(wrapper)]:
            self._step, found[-1].env.step = found[-1].env.step, self._noted_step

    def raw_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """The latest step's `rewards`, before any wrapper normalised them."""
        if len(self._raw_by_copy) == len(rewards):
            return np.array([raw.take([AGENT])[AGENT] for raw in self._raw_by_copy])
        return rewards if self._raw is None else self._raw

    def statistics(self) -> Statistics:
        return self._statistics[0].read()

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        for each in self._statistics:
            each.write(statistics, frozen)

    def _noted_step(self, actions: Nest) -> Any:
        result = self._step(actions)
        self._raw = np.array(result[1], float).ravel()
        return result


def _action_masks(env: UserEnv) -> Callable[[], Any] | None:
    core = env.unwrapped
    if isinstance(core, AsyncVectorEnv):
        # Asking a worker for an attribute that its copy lacks would end that worker.
        with contextlib.closing(core.env_fns[0]()) as sample:
            _check_no_statistics(sample)
            in_copies = mask_method(sample) is not None
    else:
        in_copies = any(map(mask_method, copies_in(env)))
    if (own := mask_method(env)) or not in_copies:
        return own
    call = functools.partial(core.call, "action_masks")
    return lambda: np.fromiter(call(), object)


def _check_no_statistics(sample: UserEnv) -> None:
    for wrapper in wrappers(sample):
        if normalises_rewards(wrapper) or "obs_rms" in vars(wrapper):
            raise UsageError(
                f"The statistics of {type(wrapper).__name__} cannot be saved from inside an "
                "AsyncVectorEnv. Wrap the whole vector environment, use a SyncVectorEnv, or give "
                "one copy and set env_workers."
            )
