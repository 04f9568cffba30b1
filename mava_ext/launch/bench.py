"""Trains for a few seconds in a scratch folder, and reports the speed of the run and its parts."""

import functools
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.assembly.seeds import derive_key
from mava_ext.assembly.sharding import Devices
from mava_ext.assembly.system import System
from mava_ext.config.placement import has_actors
from mava_ext.config.request import Request, read_request
from mava_ext.config.resolution import changed
from mava_ext.envs.batch import open_batch, usable_cores
from mava_ext.envs.jax_batch import JaxBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.launch.train import launch
from mava_ext.learners.base import Key, Params, PyTree
from mava_ext.networks.distributions import random_action
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.frames import Frame
from mava_ext.training import loops
from mava_ext.training.callbacks import Event
from mava_ext.training.compilation import QUICK_START
from mava_ext.training.starting import NewRun
from mava_ext.training.trainer import Trainer

# Steps between lines of metrics: enough that logging is cheap, few enough to stop on time.
_COMPILED_STEPS_IN_A_LINE, _HOST_STEPS_IN_A_LINE = 8_192, 256
_TICKS_IN_A_CALL = 16
_UNDISTURBED = {
    "evaluation": {"every": 0, "episodes": 0},
    "checkpoint": {"every": 0, "replay": False},
    "wandb": {"project": ""},
}


class _Mark(NamedTuple):
    time: float
    steps: int
    updates: float


@QUICK_START
def bench(
    file: str | None, settings: Mapping[str, Any], seconds: float, trust_code: bool = False
) -> dict[str, Any]:
    """What `mava-ext bench --json` prints. Rates count from the first line with an update."""
    began, request = time.perf_counter(), read_request(file, settings, trust_code)
    if has_actors(request.config):
        raise UsageError("bench times one process. Leave out the launcher, the actors and Reverb.")
    in_jax = request.source is not None and request.source.is_jax and request.config.loop != "host"
    every = _COMPILED_STEPS_IN_A_LINE if in_jax else _HOST_STEPS_IN_A_LINE
    every = max(1, min(every, request.config.steps // 20))
    request = request._replace(config=changed(request.config, _UNDISTURBED | {"log_every": every}))

    with tempfile.TemporaryDirectory() as scratch:
        first, last = _train(request, Path(scratch, "whole"), seconds)
        spent, steps, updates = (after - before for before, after in zip(first, last, strict=True))
        with NewRun(request, Path(scratch, "parts")).open() as run:
            trainer, source, system = run.trainer, run.source, run.system
            loop = "compiled" if loops.is_compiled(system, source) else "host"
            shares = {"updates": updates * _time_update(trainer, seconds / 4) / spent}
            if source is None or system.offline:
                loop = "offline"
            else:
                step = _time_compiled_step if loop == "compiled" else _time_host_step
                stepping, acting = (steps * x / spent for x in step(trainer, source, seconds / 4))
                shares = {"environment": stepping, "acting": acting} | shares
    return {
        "device": jax.local_devices()[0].device_kind,
        "devices": Devices(system.config).count,
        "cores": usable_cores(),
        "loop": loop,
        "start_up_seconds": first.time - began,
        "steps_per_second": steps / spent,
        "updates_per_second": updates / spent,
        "shares": shares | {"replay and the rest": max(1 - sum(shares.values()), 0.0)},
    }


def _train(request: Request, out: Path, seconds: float) -> tuple[_Mark, _Mark]:
    marks: list[_Mark] = []

    def mark(event: Event) -> None:
        if event.metrics["updates"] and (not marks or event.step > marks[-1].steps):
            marks.append(_Mark(time.perf_counter(), event.step, event.metrics["updates"]))
            if marks[-1].time - marks[0].time >= seconds and marks[-1].updates > marks[0].updates:
                event.stop()

    launch(NewRun(request, out), False, [mark])
    if len(marks) < 2:
        raise UsageError(
            "This run makes too few updates to be timed. Raise --steps, or choose an algorithm "
            "that learns."
        )
    return marks[0], marks[-1]


def _time_update(trainer: Trainer, seconds: float) -> float:
    """Seconds to draw a batch and learn from it."""
    count = trainer.system.schedule.most_updates
    return _mean_time(lambda: trainer.learn(count), seconds) / count


def _time_compiled_step(trainer: Trainer, source: EnvSource, seconds: float) -> tuple[float, float]:
    """Seconds for a step of one copy of a JAX environment, and for choosing its actions."""
    system, config = trainer.system, trainer.system.config
    envs = JaxBatch(source.build(), system.codec, config.num_envs, config.episode_limit or None)
    skills, memory = system.blank_skills(envs.count), system.learner.initial_memory(envs.count)

    def walk(policy: Params, start: PyTree, key: Key, acts: Array) -> PyTree:
        def tick(carry: PyTree, key: Key) -> tuple[PyTree, None]:
            state, frame = carry
            actions = jax.lax.cond(
                acts,
                lambda: system.learner.act(policy, key, frame.groups, skills, memory, "explore")[0],
                lambda: _random_actions(system, key, frame),
            )
            state, _, frame = envs.step(key, state, actions)
            return (state, frame), None

        return jax.lax.scan(tick, start, jax.random.split(key, _TICKS_IN_A_CALL))[0]

    key, program = derive_key(0, "timing"), system.training_jit(walk)
    given = trainer.policy, top_level_jit(envs.reset)(key), key
    env_only, both = (
        _mean_time(functools.partial(program, *given, acts), seconds) for acts in (False, True)
    )
    steps = _TICKS_IN_A_CALL * envs.count
    return env_only / steps, max(both - env_only, 0.0) / steps


def _time_host_step(trainer: Trainer, source: EnvSource, seconds: float) -> tuple[float, float]:
    """Seconds for a step of one copy of a Python environment, and for choosing its actions."""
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
    """The mean time of the calls that fit into `seconds`, after a first one that compiles."""
    jax.block_until_ready(call())
    began, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < seconds or not calls:
        jax.block_until_ready(call())
        calls += 1
    return spent / calls
