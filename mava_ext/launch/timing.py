"""Times the parts of training one at a time. Each function gives seconds for one step or update."""

import functools
import time
from collections.abc import Callable

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.system import System
from mava_ext.assembly.trainer import Trainer
from mava_ext.envs.batch import open_batch
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.learners.base import Key, Params, PyTree
from mava_ext.networks.distributions import random_action
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.frames import Frame

_TICKS_IN_A_CALL = 16


def update(trainer: Trainer, seconds: float) -> float:
    """Drawing a batch, and learning from it."""
    count = trainer.system.schedule.most_updates
    return _mean_time(lambda: trainer.learn(count), seconds) / count


def compiled_step(trainer: Trainer, source: EnvSource, seconds: float) -> tuple[float, float]:
    """A step of one copy of a JAX environment, and choosing its actions."""
    system, config = trainer.system, trainer.system.config
    envs = JaxBatch(source.build(), system.codec, config.num_envs, config.episode_limit or None)
    skills, memory = system.blank_skills(envs.count), system.learner.initial_memory(envs.count)

    def walk(policy: Params, start: PyTree, key: Key, acts: Array) -> PyTree:
        def tick(now: PyTree, key: Key) -> tuple[PyTree, None]:
            state, frame = now
            actions = jax.lax.cond(
                acts,
                lambda: system.learner.act(policy, key, frame.groups, skills, memory, "explore")[0],
                lambda: _random_actions(system, key, frame),
            )
            state, _, frame = envs.step(key, state, actions)
            return (state, frame), None

        return jax.lax.scan(tick, start, jax.random.split(key, _TICKS_IN_A_CALL))[0]

    key, program = derive_key(0, "timing"), top_level_jit(walk, system.config.compile_effort)
    given = trainer.policy, top_level_jit(envs.reset)(key), key
    alone, both = (
        _mean_time(functools.partial(program, *given, acts), seconds) for acts in (False, True)
    )
    steps = _TICKS_IN_A_CALL * envs.count
    return alone / steps, max(both - alone, 0.0) / steps


def host_step(trainer: Trainer, source: EnvSource, seconds: float) -> tuple[float, float]:
    """A step of one copy of a Python environment, and choosing its actions."""
    system, config, policy = trainer.system, trainer.system.config, trainer.policy
    count, key = config.num_envs, derive_key(0, "timing")
    skills, memory = system.blank_skills(count), system.learner.initial_memory(count)
    limit = config.episode_limit or None
    spent: list[tuple[float, ...]] = []
    with open_batch(source, system.codec, range(count), limit, config.env_workers) as envs:
        frame = envs.reset()
        # The first tick compiles, and is not counted.
        while len(spent) < 2 or np.sum(spent[1:]) < 2 * seconds:
            began, tick = time.perf_counter(), np.uint32(len(spent))
            decision = system.act(policy, key, tick, frame.groups, skills, memory, "explore")
            actions, acted = jax.tree.map(np.asarray, decision.actions), time.perf_counter()
            _, frame = envs.step(actions)
            spent.append((time.perf_counter() - acted, acted - began))
    stepping, acting = np.mean(spent[1:], axis=0) / count
    return float(stepping), float(acting)


def _random_actions(system: System, key: Key, frame: Frame) -> tuple[Action, ...]:
    return tuple(
        jax.vmap(lambda mask, layout=plan.layout: random_action(layout, key, mask), 1, 1)(
            view.observation.mask
        )
        for plan, view in zip(system.learner.plans, frame.groups, strict=True)
    )


def _mean_time(call: Callable[[], object], seconds: float) -> float:
    """Of calls that fill so many seconds, after a first one that compiles."""
    jax.block_until_ready(call())
    began, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < seconds or not calls:
        jax.block_until_ready(call())
        calls += 1
    return spent / calls
