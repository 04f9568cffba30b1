"""Two ways to advance episodes under a fixed policy: from Python, and in compiled code."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.envs.batch import EnvBatch
from mava_ext.envs.compiled.batch import BatchState, JaxBatch
from mava_ext.envs.compiled.faults import Fault
from mava_ext.envs.compiled.hosted import fingerprint, with_traced
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.learners.base import Key, Params, PyTree
from mava_ext.learners.group import Mode
from mava_ext.learners.team import TeamMemory
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.frames import Frame
from mava_ext.systems.assembly.system import System
from mava_ext.systems.evaluation.traces import Stretch

# A compiled call cannot be interrupted, and returns every frame, so it is kept short.
_MOST_STEPS_IN_A_CALL = 32
_MOST_BYTES_IN_A_CALL = 2**26
_KEPT_PROGRAMS = 8

Skills = tuple[np.ndarray, ...]
Noise = Callable[[tuple[Action, ...], Frame], tuple[Action, ...]]
"""Changes the actions that were chosen in a frame."""


class Acting(NamedTuple):
    """Whoever chooses the actions: one system, or a lineup of several."""

    act: Callable
    """As `System.act`."""
    initial_memory: Callable[[int], PyTree]


class Rollout(Protocol):
    count: int
    """How many episodes it can play side by side."""

    def __call__(
        self, policy: Params, mode: Mode, skills: Skills, key: Key, seeds: Sequence[int] | None
    ) -> Iterator[Stretch]:
        """Plays an episode for each row of `skills`. Equal keys and `seeds` give equal starts."""

    def close(self) -> None: ...


class HostRollout:
    """Steps any environment from Python. Each stretch is one frame."""

    def __init__(self, acting: Acting, envs: EnvBatch, noise: Noise | None = None) -> None:
        self._acting, self._envs, self._noise, self.count = acting, envs, noise, envs.count

    def __call__(
        self, policy: Params, mode: Mode, skills: Skills, key: Key, seeds: Sequence[int] | None
    ) -> Iterator[Stretch]:
        wanted, key = len(skills[0]), jax.device_put(key)
        padded, playing = _padded(skills, self.count), np.arange(self.count) < wanted
        frame, tick = self._envs.reset(seeds), 0
        memory = self._acting.initial_memory(self.count)
        while True:
            frames = jax.tree.map(lambda x: x[None, :wanted], frame)
            yield Stretch(frames, playing[None, :wanted], skills)
            playing, tick = playing & ~frame.over, tick + 1
            if not playing.any():
                return
            decision = self._acting.act(
                policy, key, np.uint32(tick), frame.groups, padded, memory, mode
            )
            actions, memory = jax.tree.map(np.asarray, decision.actions), decision.memory
            if self._noise:
                actions = self._noise(actions, frame)
            frame, _ = self._envs.step(actions, playing, restart=False)

    def close(self) -> None:
        self._envs.close()


class CompiledRollout:
    """Steps a JAX environment and the policy together, many steps in each compiled call."""

    def __init__(self, system: System, acting: Acting, env: JaxEnv, count: int, limit: int) -> None:
        self._codec, self.count = system.codec, count
        self._mode: Mode = "greedy"
        self._traced = [getattr(env, name) for name in env.traced]
        setup = _Setup(system, acting, fingerprint(env), count, limit, copy.copy(env))
        self._program = _program(setup)

    def __call__(
        self, policy: Params, mode: Mode, skills: Skills, key: Key, seeds: Sequence[int] | None
    ) -> Iterator[Stretch]:
        wanted = len(skills[0])

        def on_host(frames: Frame, live: Array) -> Stretch:
            frames, live = jax.tree.map(lambda x: np.asarray(x)[:, :wanted], (frames, live))
            return Stretch(frames, live, skills)

        padded, playing = _padded(skills, self.count), np.arange(self.count) < wanted
        carry = self._program.start(self._traced, key, playing)
        yield on_host(jax.tree.map(lambda x: np.asarray(x)[None], carry.frame), playing[None])
        # Random play shares the program of the play before it, which can be slow to compile.
        self._mode = self._mode if mode == "random" else mode
        while np.asarray(carry.playing).any():
            carry, outputs = self._program.advance(
                self._traced, policy, padded, carry, np.bool_(mode == "random"), self._mode
            )
            jax.device_get(carry.fault).check(self._codec)
            yield on_host(*outputs)

    def close(self) -> None:
        """It holds nothing that needs closing."""


def _padded(skills: Skills, count: int) -> Skills:
    """Copies with no episode to play repeat the last one's skills, so that shapes never change."""
    return tuple(group[np.minimum(np.arange(count), len(group) - 1)] for group in skills)


@dataclasses.dataclass(frozen=True)
class _Setup:
    """What decides a compiled program. The fingerprint stands for the environment."""

    system: System
    acting: Acting
    fingerprint: Hashable
    count: int
    limit: int
    env: JaxEnv = dataclasses.field(compare=False)


class _Carry(NamedTuple):
    envs: BatchState
    frame: Frame
    memory: TeamMemory
    playing: Array  # bool [E]
    key: Key
    fault: Fault  # the first, if there was one


class _Program:
    def __init__(self, setup: _Setup) -> None:
        self._setup, self._codec = setup, setup.system.codec_for(setup.env.spec)
        frame_bytes = sum(x.nbytes for x in jax.tree.leaves(self._codec.blank_frame(setup.count)))
        most = min(_MOST_STEPS_IN_A_CALL, max(1, _MOST_BYTES_IN_A_CALL // frame_bytes))
        # Equal calls that add up to the time limit waste the fewest steps.
        self._steps = math.ceil(setup.limit / math.ceil(setup.limit / most))
        self.start = top_level_jit(self._start, "light")
        self.advance = top_level_jit(self._advance, "light", static_argnames="mode")

    def _envs(self, traced: Sequence[Array]) -> JaxBatch:
        setup = self._setup
        return JaxBatch(with_traced(setup.env, traced), self._codec, setup.count, setup.limit)

    def _start(self, traced: Sequence[Array], key: Key, playing: Array) -> _Carry:
        key, reset_key = jax.random.split(key)
        memory = self._setup.acting.initial_memory(self._setup.count)
        return _Carry(*self._envs(traced).reset(reset_key), memory, playing, key, Fault.none())

    def _advance(
        self,
        traced: Sequence[Array],
        policy: Params,
        skills: Skills,
        carry: _Carry,
        at_random: Array,
        mode: Mode,
    ) -> tuple[_Carry, tuple[Frame, Array]]:
        envs, acting = self._envs(traced), self._setup.acting

        def step(carry: _Carry, _: None) -> tuple[_Carry, tuple[Frame, Array]]:
            key, act_key, step_key = jax.random.split(carry.key, 3)
            views = carry.frame.groups

            def act(mode: Mode) -> tuple[tuple[Action, ...], TeamMemory]:
                decision = acting.act(policy, act_key, 0, views, skills, carry.memory, mode)
                return decision.actions, decision.memory

            actions, memory = jax.lax.cond(at_random, lambda: act("random"), lambda: act(mode))
            state, outcome = envs.advance(step_key, carry.envs, actions)
            found = Fault.find(TeamStep(carry.frame, actions, skills, outcome), carry.playing)
            fault = jax.tree.map(
                functools.partial(jnp.where, carry.fault.found), carry.fault, found
            )
            playing = carry.playing & ~outcome.over
            return _Carry(state, outcome, memory, playing, key, fault), (outcome, carry.playing)

        return jax.lax.scan(step, carry, length=self._steps)


_program = functools.lru_cache(_KEPT_PROGRAMS)(_Program)
