"""This project's side of each comparison."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
import psutil
from dm_env import specs

from benchmarks.peers import timing
from benchmarks.peers.timing import ACTION, BATCH, FEATURES, OBSERVATION, ROWS, SKILLS
from mava_ext.assembly.system import System
from mava_ext.config.request import read_request
from mava_ext.launch.train import train
from mava_ext.replay.ring import Replay
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.training.loops import host as host_loop
from mava_ext.training.trainer import Trainer


def machine(seconds: float) -> dict:
    """The device, and its throughput on the products of a 256-wide layer at batch 256."""
    side, count = 256, 100
    # A rotation, so that values neither vanish nor overflow.
    matrix = jax.device_put(np.linalg.qr(np.random.default_rng(0).normal(size=(side, side)))[0])
    chain = jax.jit(lambda w: jax.lax.fori_loop(0, count, lambda _, x: x @ w, w))
    rate = timing.calls_a_second(lambda: chain(matrix).block_until_ready(), seconds)
    device = jax.devices()[0]
    found = {"platform": device.platform, "device": device.device_kind, "jax": jax.__version__}
    return found | {"flops": rate * count * 2 * side**3}


def updates(algo: str, width: int, agents: int, count: int, seconds: float) -> dict:
    """Agent-updates a second, and the matrix work in each. The gate has QDax's fixed form."""
    settings = {
        "env": "Pendulum-v1",  # only because a config needs one
        "algo": algo,
        "preset": "reference",
        "batch_size": BATCH,
        "n_step": 1,
        "share_weights": False,
        "network.hidden": [width, width],
        "sac.temperature": "learned",
        "skills": {"count": SKILLS, "hidden": [width, width], "features": list(range(FEATURES))},
        "smerl": {"target": 0.0, "margin": 1.0, "scale": 1.0},
    }
    action = specs.BoundedArray((ACTION,), np.float32, -1, 1)
    own = AgentSpec(specs.Array((OBSERVATION,), np.float32), action)
    spec = TeamSpec({f"agent_{i}": own for i in range(agents)})
    system = System(read_request(None, settings).config, spec)
    trainer = Trainer.fresh(system, Replay.holding(_random_rows(system)))

    def call() -> None:
        assert all(np.isfinite(values).all() for values in trainer.learn(count)[0].values())

    rate = agents * count * timing.calls_a_second(call, seconds)
    rows = trainer.replay.oldest(BATCH)
    program = jax.make_jaxpr(trainer.updates.update)(trainer.state, trainer.state.key, rows, rows)
    return {"rate": rate, "flops": _matrix_work(program) / agents}


def _random_rows(system: System) -> Any:
    rng = np.random.default_rng(0)

    def fill(x: np.ndarray) -> np.ndarray:
        shape = (ROWS, *x.shape)
        return (rng.uniform(-1, 1, shape) if x.dtype.kind == "f" else np.ones(shape)).astype(
            x.dtype
        )

    rows = jax.tree.map(fill, system.blank_row)
    (own,) = rows.groups
    own.actions.discrete[:], own.discounts[:], own.weights[:] = 0, 1, 1
    own.skill[:] = np.eye(SKILLS)[rng.integers(SKILLS, size=own.rewards.shape)]
    return rows


def _matrix_work(program: Any) -> float:
    """The floating-point operations in a jaxpr's matrix products, as traced."""
    total = 0.0
    for equation in getattr(program, "jaxpr", program).eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * depth * equation.outvars[0].aval.size
        inner = [value for value in equation.params.values() if hasattr(value, "eqns")]
        total += equation.params.get("length", 1) * sum(map(_matrix_work, inner))
    return total


class _Enough(BaseException):
    """Leaves a run without its closing evaluation."""


def _train(watch: Callable[[int, dict], object], **settings: Any) -> None:
    def watcher(event: Any) -> None:
        if watch(event.step, event.metrics):
            raise _Enough

    with tempfile.TemporaryDirectory() as out, contextlib.suppress(_Enough):
        train(out=out, progress=False, callbacks=[watcher], **settings)


def pendulum_rate(every: int, warmup: int, skipped: int, steps: int) -> dict:
    marks = []
    _train(
        lambda step, _: marks.append((step, time.perf_counter())),
        env="Pendulum-v1",
        preset="reference",
        steps=steps,
        num_envs=1,
        n_step=1,
        batch_size=256,
        warmup_steps=warmup,
        train_every=every,
        updates_per_step=1.0,
        log_every=64,
        network={"hidden": [256, 256]},
        sac={"learning_rate": 1e-3},
        replay={"min_size": warmup // 2},
        evaluation={"episodes": 0},
        checkpoint={"every": 0},
    )
    return {"rate": timing.steps_a_second(marks, skipped)}


def pendulum_solved(seed: int, steps: int, every: int) -> dict:
    result = {}

    def solved(step: int, line: dict) -> bool:
        if line.get("eval_return", -np.inf) >= timing.SOLVED:
            result.update(at=time.time(), steps=step)
        return bool(result)

    evaluation = {"every": every, "episodes": timing.EPISODES}
    _train(solved, env="Pendulum-v1", seed=seed, steps=steps, evaluation=evaluation)
    return result


def first_update(env: str) -> dict:
    """When a run with its presets reports its first update."""
    result = {}

    def learned(step: int, line: dict) -> bool:
        if line["updates"]:
            result["at"] = time.time()
        return bool(result)

    _train(learned, env=env, log_every=256)
    return result


def host_shares(env: str, steps: int) -> dict:
    """Where the host loop's time goes, from its first update on."""
    spans: dict[str, list[tuple[float, float]]] = {"environment": [], "learner": []}
    marks = []

    def timed(name: str, function: Callable) -> Callable:
        def call(*args: Any) -> Any:
            started = time.perf_counter()
            result = function(*args)
            spans[name].append((started, time.perf_counter()))
            return result

        return call

    class TimedLoop(host_loop.EnvironmentLoop):
        def __init__(self, system: System, envs: Any, *rest: Any) -> None:
            envs.step = timed("environment", envs.step)
            super().__init__(system, envs, *rest)

    def mark(step: int, line: dict) -> None:
        if line["updates"]:
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            marks.append((step, time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in family)))

    with (
        mock.patch.object(host_loop, "EnvironmentLoop", TimedLoop),
        mock.patch.object(Trainer, "learn", timed("learner", Trainer.learn)),
    ):
        _train(mark, env=env, steps=steps, evaluation={"episodes": 0})
    # The last line is written after the workers have gone.
    (first, start, cpu_before), (last, end, cpu_after) = marks[0], marks[-2]
    spans["either"] = spans["environment"] + spans["learner"]
    shares = {name: _covered(own, start, end) / (end - start) for name, own in spans.items()}
    cores, rate = (cpu_after - cpu_before) / (end - start), (last - first) / (end - start)
    return shares | {"cores": cores, "rate": rate}


def _covered(spans: list[tuple[float, float]], start: float, end: float) -> float:
    """How much of the time from `start` to `end` lies in at least one span."""
    total, reached = 0.0, start
    for begins, ends in sorted(spans):
        total += max(0.0, min(ends, end) - max(begins, reached))
        reached = max(reached, ends)
    return total


if __name__ == "__main__":
    timing.serve(machine, updates, pendulum_rate, pendulum_solved, first_update, host_shares)
