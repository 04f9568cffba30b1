"""Several copies of an environment, stepped together in this process."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from mava_ext._memory import free_bytes, held_bytes
from mava_ext.envs.adapters.wrapped import WrappedEnv
from mava_ext.envs.base import EnvBatch, Statistics, TeamEnv, TimeStep, TimestepLog
from mava_ext.envs.faults import Guard, close_guarded
from mava_ext.envs.frames import FrameBuilder, without_divergence
from mava_ext.envs.infos import mask_statistics
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest

_COPIES_MEASURED = 64


def episode_seed(seed: int, episode: int) -> int:
    """Unrelated for neighbouring seeds and episodes, and small enough for any library."""
    return int(np.random.SeedSequence([seed, episode]).generate_state(1)[0] >> 1)


class InProcessBatch(EnvBatch):
    """One environment for each seed, stepped one after another."""

    def __init__(
        self,
        source: EnvSource,
        codec: TeamCodec,
        seeds: Sequence[int],
        episode_limit: int | None = None,
        render: bool = False,
        log: TimestepLog | None = None,
    ) -> None:
        if len(seeds) == 0:
            raise UsageError("A batch needs at least one environment.")
        self.count, self._spec = len(seeds), codec.spec
        self.envs: list[TeamEnv] = []
        self._guard = Guard(source.timeout)
        self._make_isolated = functools.partial(source.make_isolated, render, codec.spec)
        self._frozen_statistics = source.statistics if source.frozen else {}
        with contextlib.ExitStack() as stack:
            for e in range(self.count):
                self.envs.append(source.make(render, like=codec.spec))
                stack.callback(self._close_one, e)
                if e == 0:  # The first copy also pays for imports.
                    held_before = held_bytes()
                elif e == _COPIES_MEASURED:
                    _check_copies_fit((held_bytes() - held_before) / e, self.count, built=e + 1)
            _check_distinct(self.envs)
            self._frames = FrameBuilder(codec, self.envs[0].spec, self.count)
            self._closing = stack.pop_all()
        limits = (episode_limit, self.envs[0].episode_limit)
        self.episode_limit = min((limit for limit in limits if limit), default=None)
        self._cut_at, self._log = episode_limit, log
        self._seeds, self._episodes = [int(seed) for seed in seeds], [0] * self.count
        self._timesteps: dict[int, TimeStep] = {}

    def reset(self, seeds: Sequence[int] | None = None) -> Frame:
        if seeds is not None:
            if len(seeds) != self.count:
                raise ValueError(f"{self.count} environments cannot take {len(seeds)} seeds.")
            self._seeds, self._episodes = [int(seed) for seed in seeds], [0] * self.count
        for e in range(self.count):
            self._begin_episode(e)
        return self._frames.frame()

    def step(
        self, actions: tuple[Action, ...], active: np.ndarray | None = None, restart: bool = True
    ) -> tuple[Frame, Frame]:
        if not self._timesteps:
            raise RuntimeError("reset() must come before step().")
        active = np.ones(self.count, bool) if active is None else np.asarray(active, bool)
        decoded = self._frames.begin_step(actions, active)
        for e in np.flatnonzero(active).tolist():
            with self._guard:
                self._step_one(e, self._frames.actions_for(e, self._timesteps[e], decoded))
        outcome = self._frames.frame()
        if not (restart and outcome.over.any()):
            return outcome, outcome
        for e in np.flatnonzero(outcome.over).tolist():
            self._begin_episode(e)
        return outcome, self._frames.frame()

    def statistics(self) -> Statistics:
        given, missing = map(self._frames.agents_that_acted, (True, False))
        return self.envs[0].statistics() | mask_statistics(self._spec, given, missing)

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._frozen_statistics = statistics if frozen else {}
        for env in self.envs:
            env.set_statistics(statistics, frozen)

    def render(self) -> np.ndarray | None:
        return self.envs[0].render()

    def close(self) -> None:
        self._closing.close()

    def _close_one(self, e: int) -> None:
        close_guarded(self.envs[e].close, self._guard)

    def _reset_one(self, e: int) -> TimeStep:
        with self._guard:
            if self._frozen_statistics:
                self.envs[e].set_statistics(self._frozen_statistics, frozen=True)
            return self.envs[e].reset(episode_seed(self._seeds[e], self._episodes[e]))

    def _first_reset(self, e: int) -> TimeStep:
        """A simulator may refuse a second copy only at its first reset. That copy is isolated."""
        try:
            return self._reset_one(e)
        except (UsageError, TrainingError):
            raise
        except Exception:
            with contextlib.suppress(Exception):
                # The refused copy is not closed, which could stop the one that is running.
                self.envs[e] = self._make_isolated()
                return self._reset_one(e)
            raise

    def _begin_episode(self, e: int) -> None:
        timestep = self._reset_one(e) if e in self._timesteps else self._first_reset(e)
        self._episodes[e] += 1
        if not timestep.acting:
            raise UsageError(
                "The episode is over at step 0: after reset() the environment has no agent to "
                "act. reset() should fill env.agents."
            )
        self._frames.begin_episode(e)
        self.envs[e].raw_rewards(list(self.envs[e].spec.agents))  # Drops what came before.
        self._accept(e, timestep)

    def _step_one(self, e: int, actions: dict[AgentId, Nest]) -> None:
        if self._log:
            self._log.actions[e] = deepcopy(actions)
        timestep = self.envs[e].step(actions)
        self._frames.steps[e] += 1
        if self._frames.steps[e] == self._cut_at and timestep.acting:
            timestep = self.envs[e].truncate(timestep)
        raw = self.envs[e].raw_rewards((*timestep.finished, *timestep.acting))
        self._accept(e, *without_divergence(timestep, raw))
        if self._log:
            self._log.outcomes[e] = self._log.starts[e]

    def _accept(self, e: int, timestep: TimeStep, raw: Mapping[AgentId, Any] | None = None) -> None:
        """`raw` holds the rewards before a wrapper normalised them, for all but the learners."""
        self._frames.write(e, timestep, self.envs[e], raw)
        self._timesteps[e] = timestep
        if self._log:
            self._log.starts[e] = deepcopy(
                timestep if raw is None else timestep._replace(rewards=raw)
            )


def _check_copies_fit(each: float, count: int, built: int) -> None:
    if each * (count - built) > (free := free_bytes()):
        raise UsageError(
            f"{count:,} copies of this environment would take {each * count / 1e9:,.1f} GB, so "
            f"the limit here is about {built + free / each:,.0f}. Lower num_envs."
        )


def _check_distinct(envs: Sequence[TeamEnv]) -> None:
    owned = [env.env if isinstance(env, WrappedEnv) else env for env in envs]
    if len(set(map(id, owned))) < len(envs):
        raise UsageError(
            "The factory returned the same environment twice, so episodes would run into each "
            "other. Make it build a new one on each call, or pass the instance itself."
        )
