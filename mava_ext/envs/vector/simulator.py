"""A vector environment behind one interface, whatever its auto-reset mode."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from mava_ext.envs.adapters.single import AGENT
from mava_ext.envs.adapters.trials import idle_codec
from mava_ext.envs.adapters.wrapped import copies_in, stated_limit
from mava_ext.envs.adapters.zoo_specs import spec_from_spaces
from mava_ext.envs.base import UserEnv
from mava_ext.envs.vector import envpool
from mava_ext.envs.vector.rows import Rows
from mava_ext.envs.vector.wrappers import VectorWrappers
from mava_ext.errors import UsageError
from mava_ext.specs.arrays import Action, select
from mava_ext.specs.forms import MASK
from mava_ext.specs.trees import Nest, leaves, unflatten

_FINAL_OBSERVATIONS, _FINAL_INFO = ("final_obs", "final_observation"), "final_info"
_NO_LIMIT = np.iinfo(np.int32).max


class VectorStep(NamedTuple):
    """Arrays have an entry for each copy."""

    shown: Rows
    final: Rows | None
    """How episodes ended, in the copies for which `shown` starts the next one already."""
    rewards: np.ndarray
    raw_rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    began: np.ndarray
    """Where `shown` starts an episode. Unless it has `ended` too, such a copy made no move."""


class VectorSimulator:
    def __init__(self, env: UserEnv) -> None:
        if not (hasattr(env, "single_observation_space") and hasattr(env, "single_action_space")):
            raise UsageError(
                "A vector environment needs single_observation_space and single_action_space, "
                "which describe one copy."
            )
        self.env, self.count, core = env, env.num_envs, env.unwrapped
        self._pooled = envpool.is_pool(core)
        if self._pooled:
            envpool.check(core)
        pair = env.single_observation_space, env.single_action_space
        self.spec = spec_from_spaces({AGENT: pair}, sets=False, container="bare")
        self.episode_limit, self.wrappers = _episode_limit(core), VectorWrappers(env, self.spec)
        stated = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(stated) if stated else None
        # Vector wrappers refuse a reset of some copies or get it wrong, and so does an
        # AsyncVectorEnv without shared memory. Other simulators may take it for a reset of all.
        known = isinstance(env, SyncVectorEnv) or getattr(env, "shared_memory", False)
        self.can_restart = self._mode == AutoresetMode.DISABLED or known or envpool.is_pool(env)
        """Whether `restart` works. If not, a copy starts again only when the simulator decides."""

        self._actions = idle_codec(self.spec.agents[AGENT].actions, AGENT)
        self._copies, self._resetting = np.arange(self.count), np.zeros(self.count, bool)
        self._legal = np.ones((self.count, self._actions.mask_size), bool)

    def reset(self, seed: int | None) -> Rows:
        if seed is not None and envpool.is_pool(self.env):
            self.env, seed = envpool.with_seed(self.env, seed), None
        self._resetting = np.zeros(self.count, bool)
        return self._noted(self._rows(*self.env.reset(seed=seed)))

    def restart(self, chosen: np.ndarray) -> Rows:
        """Resets the copies that are `chosen`."""
        shown = self._rows(*self.env.reset(options={"reset_mask": chosen.copy()}))
        self._resetting, copies = self._resetting & ~chosen, np.flatnonzero(chosen)
        # EnvPool gives only the rows that it has reset.
        return self._noted(shown._replace(copies=copies) if self._pooled else shown.take(copies))

    def step(self, actions: Nest, moving: np.ndarray) -> VectorStep:
        """A copy cannot be held back, so those that are not `moving` take a legal action."""
        if not (self._legal.all() or moving.all()):
            actions = self._with_idle(actions, moving)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        rewards = self._column(rewards, "rewards", float)
        terminated = self._column(terminated, "terminations", bool)
        ended = terminated | self._column(truncated, "truncations", bool)
        shown, began, final = self._noted(self._rows(observations, info)), self._resetting, None
        if ended[began].any() or (self._mode is None and rewards[began].any()):
            raise UsageError(
                "A copy of the vector environment played on in the step after its episode ended, "
                "which should only reset it. If it resets at once, set metadata['autoreset_mode'] "
                "to AutoresetMode.SAME_STEP, and give the last observations as info['final_obs']."
            )
        if self._mode is None and any(key in info for key in _FINAL_OBSERVATIONS):
            self._mode = AutoresetMode.SAME_STEP
        if self._mode == AutoresetMode.SAME_STEP:
            began, final = ended, self._final(info, shown, ended) if ended.any() else None
        elif self._mode != AutoresetMode.DISABLED:
            self._resetting = ended
        raw = self.wrappers.raw_rewards(rewards)
        return VectorStep(shown, final, rewards, raw, terminated, ended, began)

    def render(self) -> np.ndarray | None:
        pictures = self.env.render() if self.env.render_mode == "rgb_array" else None
        return None if pictures is None else np.array(pictures[0])

    def close(self) -> None:
        self.env.close()

    def _with_idle(self, actions: Nest, moving: np.ndarray) -> Nest:
        codec = self._actions
        first_legal = codec.encode_mask(self._legal).argmax(axis=-1)
        idle = codec.decode(Action(np.zeros((self.count, codec.continuous)), first_legal))
        parts = (select(~moving, x.spec, x.pick(actions), np) for x in leaves(idle))
        return unflatten(idle, parts)

    def _rows(self, observations: Nest, info: Any) -> Rows:
        if not isinstance(info, Mapping):
            raise UsageError(
                "A vector environment's info must be a dict of arrays, not a "
                f"{type(info).__name__}. If it is wrapped in DictInfoToList, leave that out."
            )
        unused = (*_FINAL_OBSERVATIONS, _FINAL_INFO, *(envpool.ROW_IDS if self._pooled else ()))
        info = {key: values for key, values in info.items() if key not in unused}
        if self.wrappers.action_masks and MASK not in info:
            info[MASK] = self.wrappers.action_masks()
        return Rows(self._copies, observations, info)

    def _noted(self, shown: Rows) -> Rows:
        self._legal[shown.copies] = shown.masks(self._actions)[0]
        return shown

    def _final(self, info: Mapping[str, Any], shown: Rows, ended: np.ndarray) -> Rows:
        key = next((key for key in _FINAL_OBSERVATIONS if key in info), None)
        if key is None:
            raise UsageError(
                "The vector environment resets a copy in the step that ends its episode, so it "
                "must give the last observations as info['final_obs']."
            )
        if not isinstance(last := info.get(_FINAL_INFO), Mapping):
            last = {name: values for name, values in shown.info.items() if name != MASK}
        final = Rows(self._copies, info[key], last).take(np.flatnonzero(ended))
        if getattr(final.observations, "dtype", None) != np.object_:
            return final
        space = self.env.single_observation_space
        joined: Nest = create_empty_array(space, len(final.copies))
        return final._replace(observations=concatenate(space, final.observations, joined))

    def _column(self, values: Any, field: str, dtype: type) -> np.ndarray:
        array: np.ndarray = np.array(values, dtype)
        if array.shape not in ((self.count,), (self.count, 1)):
            raise UsageError(
                f"The vector environment's {field} have shape {array.shape}, but there must be one "
                f"for each of its {self.count} copies."
            )
        return array.ravel()


def _episode_limit(core: UserEnv) -> int | None:
    if envpool.is_pool(core):
        limits = [core.config["max_episode_steps"]]
    else:
        given = getattr(core.spec, "kwargs", {}).get("max_episode_steps")
        limits = list(map(stated_limit, copies_in(core))) or [given or stated_limit(core)]
    longest = max(limit or _NO_LIMIT for limit in limits)
    return longest if longest < _NO_LIMIT else None
