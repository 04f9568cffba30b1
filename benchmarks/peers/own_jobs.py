"""This project's side of each comparison."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from dm_env import specs

from benchmarks.peers import timing
from benchmarks.peers.timing import ACTION, BATCH, FEATURES, OBSERVATION, ROWS, SKILLS
from mava_ext.assembly.system import System
from mava_ext.assembly.updates import first_state
from mava_ext.config.request import read_request
from mava_ext.launch.train import train
from mava_ext.replay.ring import Replay
from mava_ext.specs import AgentSpec, TeamSpec
from mava_ext.training.trainer import Trainer


def updates(algo: str, width: int, agents: int, count: int, seconds: float) -> dict:
    """Agent-updates a second. The gate has QDax's fixed form."""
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
    trainer = Trainer(system, first_state(system), Replay.holding(_random_rows(system)))

    def call() -> None:
        assert all(np.isfinite(values).all() for values in trainer.learn(count)[0].values())

    return {"rate": agents * count * timing.calls_a_second(call, seconds)}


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


if __name__ == "__main__":
    timing.serve(updates, pendulum_rate, pendulum_solved)
