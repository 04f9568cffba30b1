"""Two ways to advance episodes under a fixed policy: from Python, and in compiled code."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly.system import System
from mava_ext.envs.base import EnvBatch
from mava_ext.envs.compiled.faults import Fault
from mava_ext.envs.jax_batch import BatchState, JaxBatch
from mava_ext.envs.jax_env import JaxEnv
from mava_ext.envs.jax_host import fingerprint, with_traced
from mava_ext.learners.base import Key, Params, PyTree
from mava_ext.learners.group import Mode
from mava_ext.learners.pool import RANDOM, Actions, Pool, Seating, take_seats
from mava_ext.learners.team import TeamMemory
from mava_ext.play.evaluation.traces import Segment
from mava_ext.specs.arrays import Action, Array, Layout
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.frames import Frame, View

# A compiled call cannot be interrupted, and returns every frame, so it is kept short.
_MOST_STEPS_IN_A_CALL = 32
_MOST_BYTES_IN_A_CALL = 2**26
_KEPT_PROGRAMS = 8

Skills = tuple[Array, ...]
Noise = Callable[[Actions, Frame], Actions]
"""Changes the actions that were chosen in a frame."""


class HostRollout:
    """Steps any environment from Python. Each segment is one frame."""

    def __init__(
        self, system: System, pool: Pool | None, envs: EnvBatch, noise: Noise | None = None
    ) -> None:
        self._layouts = [group.layout for group in system.codec.groups]
        self._envs, self._noise, self.count = envs, noise, envs.count
        self._initial_memory = (pool or system.learner).initial_memory
        choose: Callable[..., tuple[Actions, PyTree]] = functools.partial(_choose, system, pool)
        # A system's `act` is compiled already.
        self._choose = jax.jit(choose, static_argnames="mode") if pool else choose

    def __call__(
        self,
        policy: Params,
        mode: Mode,
        skills: Skills,
        key: Key,
        seeds: Sequence[int] | None,
        seating: Seating,
    ) -> Iterator[Segment]:
        """Plays an episode for each row of `skills`. Equal keys and `seeds` give equal starts."""
        rng, layouts = np.random.default_rng(np.asarray(key)), self._layouts
        random_seats = [seats == RANDOM for seats in seating]
        some_random, all_random = (test(np.hstack(random_seats)) for test in (np.any, np.all))
        episodes, key = len(skills[0]), jax.device_put(key)
        padded, playing = _padded(skills, self.count), np.arange(self.count) < episodes
        frame, tick = self._envs.reset(seeds), 0
        memory = self._initial_memory(self.count)
        while True:
            frames = jax.tree.map(lambda x: x[None, :episodes], frame)
            yield Segment(frames, playing[None, :episodes], skills)
            playing, tick = playing & ~frame.over, tick + 1
            if not playing.any():
                return
            if not all_random:
                actions, memory = self._choose(
                    seating, policy, key, np.uint32(tick), frame.groups, padded, memory, mode
                )
                actions = jax.tree.map(np.asarray, actions)
            if some_random:
                drawn = _random_actions(layouts, frame, rng.random, np)
                actions = drawn if all_random else take_seats(random_seats, drawn, actions, np)
            if self._noise:
                actions = self._noise(actions, frame)
            frame, _ = self._envs.step(actions, playing, restart=False)


class CompiledRollout:
    """Steps a JAX environment and the policy together, many steps in each compiled call."""

    def __init__(
        self, system: System, pool: Pool | None, env: JaxEnv, count: int, limit: int
    ) -> None:
        self._codec, self.count = system.codec, count
        self._mode: Mode = "greedy"
        self._traced = [getattr(env, name) for name in env.traced]
        setup = _Setup(system, pool, fingerprint(env), count, limit, copy.copy(env))
        self._program = _program(setup)

    def compile(
        self, policy: Params, mode: Mode, skills: Skills, key: Key, seating: Seating
    ) -> None:
        carry = self._program.start(self._traced, key, np.ones(self.count, bool))
        given = policy, _padded(skills, self.count), carry, np.False_, seating, mode
        self._program.advance.lower(self._traced, *given).compile()

    def __call__(
        self,
        policy: Params,
        mode: Mode,
        skills: Skills,
        key: Key,
        seeds: Sequence[int] | None,
        seating: Seating,
    ) -> Iterator[Segment]:
        """As `HostRollout`, except that the key alone decides the starts."""
        episodes = len(skills[0])

        def on_host(frames: Frame, live: Array) -> Segment:
            frames, live = jax.tree.map(lambda x: np.asarray(x)[:, :episodes], (frames, live))
            return Segment(frames, live, skills)

        padded, playing = _padded(skills, self.count), np.arange(self.count) < episodes
        carry = self._program.start(self._traced, key, playing)
        yield on_host(jax.tree.map(lambda x: np.asarray(x)[None], carry.frame), playing[None])
        # Random play shares the program of the play before it, which can be slow to compile.
        self._mode = self._mode if mode == "random" else mode
        at_random = np.bool_(mode == "random")
        while np.asarray(carry.playing).any():
            carry, outputs = self._program.advance(
                self._traced, policy, padded, carry, at_random, seating, self._mode
            )
            jax.device_get(carry.fault).check(self._codec)
            yield on_host(*outputs)


def _choose(
    system: System,
    pool: Pool | None,
    seating: Seating,
    policy: Params,
    key: Key,
    tick: int | np.uint32,
    views: Sequence[View],
    skills: Skills,
    memory: PyTree,
    mode: Mode,
) -> tuple[Actions, PyTree]:
    """The actions and the new memory of the pool, if there is one, or else of the system."""
    if pool is None:
        decision = system.act(policy, key, tick, views, skills, memory, mode)
        return decision.actions, decision.memory
    keys = jax.random.split(jax.random.fold_in(key, tick), len(pool.architectures))
    return pool.act(policy, keys, seating, views, skills, memory, mode)


def _padded(skills: Skills, count: int) -> Skills:
    """Copies with no episode to play repeat the last one's skills, so that shapes never change."""
    return tuple(group[np.minimum(np.arange(count), len(group) - 1)] for group in skills)


def _random_actions(
    layouts: Sequence[Layout], frame: Frame, uniform: Callable[[int], Array], xp: ModuleType
) -> Actions:
    """Uniform legal actions, from one call of `uniform` for so many numbers in [0, 1)."""
    masks = [view.observation.mask for view in frame.groups]
    shapes = [(*mask.shape[:2], x.continuous) for x, mask in zip(layouts, masks, strict=True)]
    shapes += [mask.shape for mask in masks]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = xp.split(uniform(int(ends[-1])), ends[:-1])
    draws = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return tuple(
        Action(
            (2 * draws[g] - 1).astype(np.float32),
            xp.where(mask, draws[len(masks) + g], -1).argmax(axis=-1).astype(np.int32),
        )
        for g, mask in enumerate(masks)
    )


@dataclasses.dataclass(frozen=True)
class _Setup:
    """What decides a compiled program. The fingerprint stands for the environment."""

    system: System
    pool: Pool | None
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
        self.start = top_level_jit(self._start, "least")
        self.advance = top_level_jit(self._advance, "light", static_argnames="mode")

    def _envs(self, traced: Sequence[Array]) -> JaxBatch:
        setup = self._setup
        return JaxBatch(with_traced(setup.env, traced), self._codec, setup.count, setup.limit)

    def _start(self, traced: Sequence[Array], key: Key, playing: Array) -> _Carry:
        key, reset_key = jax.random.split(key)
        memory = (self._setup.pool or self._setup.system.learner).initial_memory(self._setup.count)
        return _Carry(*self._envs(traced).reset(reset_key), memory, playing, key, Fault.none())

    def _advance(
        self,
        traced: Sequence[Array],
        policy: Params,
        skills: Skills,
        carry: _Carry,
        at_random: Array,
        seating: Seating,
        mode: Mode,
    ) -> tuple[_Carry, tuple[Frame, Array]]:
        envs = self._envs(traced)
        choose = functools.partial(_choose, self._setup.system, self._setup.pool, seating, policy)
        layouts = [group.layout for group in self._codec.groups]

        def step(carry: _Carry, _: None) -> tuple[_Carry, tuple[Frame, Array]]:
            key, act_key, step_key = jax.random.split(carry.key, 3)
            act = functools.partial(choose, act_key, 0, carry.frame.groups, skills, carry.memory)
            actions, memory = jax.lax.cond(at_random, lambda: act("random"), lambda: act(mode))
            uniform = functools.partial(jax.random.uniform, jax.random.fold_in(act_key, 1))
            drawn = _random_actions(layouts, carry.frame, uniform, jnp)
            actions = take_seats([seats == RANDOM for seats in seating], drawn, actions)
            state, outcome = envs.advance(step_key, carry.envs, actions)
            found = Fault.find(TeamStep(carry.frame, actions, skills, outcome), carry.playing)
            fault = jax.tree.map(
                functools.partial(jnp.where, carry.fault.found), carry.fault, found
            )
            playing = carry.playing & ~outcome.over
            return _Carry(state, outcome, memory, playing, key, fault), (outcome, carry.playing)

        return jax.lax.scan(step, carry, length=self._steps)


_program = functools.lru_cache(_KEPT_PROGRAMS)(_Program)
