"""Chooses the kind of batch in which copies of an environment step. Results never depend on it."""

import contextlib
import os
from collections.abc import Sequence
from typing import Literal

from mava_ext.envs.base import EnvBatch, TimestepLog
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.specs.codec import TeamCodec

_LEARNER_CORES = 2
_ENVS_PER_WORKER = 8
"""A message to a worker costs about as much as this many steps of a cheap environment."""


def open_batch(
    source: EnvSource,
    codec: TeamCodec,
    seeds: Sequence[int],
    episode_limit: int | None = None,
    workers: int | Literal["auto"] = 0,
    render: bool = False,
    log: TimestepLog | None = None,
) -> EnvBatch:
    """One copy for each seed, in `workers` processes. With 0, or a `log` to fill, in this one.

    A vector environment has its own number of copies instead, of which a `log` follows the first.
    """
    if workers != "auto" and workers < 0:
        raise UsageError(f"The number of workers must be 0 or more, or 'auto', not {workers}.")
    if len(seeds) and codec.spec.kind == "single" and source.copies:
        if log is None:
            from mava_ext.envs.vector.batch import VectorBatch

            return VectorBatch(source, codec, seeds[0], episode_limit, render)
        seeds = seeds[:1]
    if log is None and workers and len(seeds):
        from mava_ext.envs.workers.batch import WorkerBatch

        if workers != "auto":
            return WorkerBatch(source, codec, seeds, episode_limit, workers, render)
        # Each worker would import JAX, and compile such an environment again.
        if (count := auto_workers(len(seeds), usable_cores())) and not source.is_jax:
            # The user did not ask for workers. Any other fault is raised again below.
            with contextlib.suppress(Exception):
                return WorkerBatch(source, codec, seeds, episode_limit, count, render)
    return InProcessBatch(source, codec, seeds, episode_limit, render, log)


def auto_workers(envs: int, cores: int) -> int:
    """One for each 8 environments, on the cores that the learner leaves; 0 if that is only one."""
    workers = min(envs // _ENVS_PER_WORKER, cores - _LEARNER_CORES)
    return workers if workers > 1 else 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
