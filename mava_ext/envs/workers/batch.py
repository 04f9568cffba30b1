"""Environments shared out among worker processes, with the same results as in one process."""

import functools
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree

from mava_ext.envs.base import EnvBatch, Statistics
from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.workers.process import (
    SECONDS_TO_CLOSE,
    SECONDS_TO_START,
    Worker,
    pickled_for_worker,
)
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame


class WorkerBatch(EnvBatch):
    """Each worker holds a slice of the environments, as an `InProcessBatch`."""

    def __init__(
        self,
        source: EnvSource,
        codec: TeamCodec,
        seeds: Sequence[int],
        episode_limit: int | None,
        workers: int,
        render: bool = False,
    ) -> None:
        self.count = len(seeds)
        workers = min(workers, self.count)
        edges = [self.count * index // workers for index in range(workers + 1)]
        self._slices = [slice(*pair) for pair in itertools.pairwise(edges)]
        # A worker reports its own hangs, unless it is stuck in compiled code.
        share = math.ceil(self.count / workers)
        self._timeout = source.timeout * share + SECONDS_TO_CLOSE
        name = source.name  # Looked up here, where the user's registrations are.
        factory = pickled_for_worker(
            functools.partial(InProcessBatch, source, codec, render=render), name
        )
        self._workers: list[Worker] = []
        try:
            for rows in self._slices:
                self._workers.append(Worker())
                self._workers[-1].open(factory, list(seeds[rows]), episode_limit)
            for worker in self._workers:
                worker.receive(source.start_timeout * share + SECONDS_TO_START)
            self.episode_limit = self._call_all("episode_limit")[0]
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int] | None = None) -> Frame:
        if seeds is not None and len(seeds) != self.count:
            raise ValueError(f"{self.count} environments cannot take {len(seeds)} seeds.")
        requests = [(None if seeds is None else list(seeds[rows]),) for rows in self._slices]
        return _join_frames(self._call("reset", requests))

    def step(
        self, actions: tuple[Action, ...], active: np.ndarray | None = None, restart: bool = True
    ) -> tuple[Frame, Frame]:
        # As NumPy arrays, or unpickling them would import JAX in every worker.
        arrays = [Action(*map(np.asarray, action)) for action in actions]
        active = np.ones(self.count, bool) if active is None else np.asarray(active, bool)
        requests = [
            (tuple(Action(x[rows], y[rows]) for x, y in arrays), active[rows], restart)
            for rows in self._slices
        ]
        outcomes, starts = zip(*self._call("step", requests), strict=True)
        outcome = _join_frames(outcomes)
        return outcome, _join_frames(starts) if restart and outcome.over.any() else outcome

    def statistics(self) -> Statistics:
        """Merges every worker's, since any may have seen a mask. The first worker's values win."""
        replies = self._call_all("statistics")
        return {name: value for reply in reversed(replies) for name, value in reply.items()}

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._call_all("set_statistics", statistics, frozen)

    def render(self) -> np.ndarray | None:
        return self._call_all("render")[0]

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for worker in workers:
            worker.end(deadline)

    def _call_all(self, method: str, *arguments: object) -> list[Any]:
        return self._call(method, [arguments] * len(self._slices))

    def _call(self, method: str, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not self._workers:
            raise RuntimeError("This batch is closed.")
        try:
            for worker, arguments in zip(self._workers, requests, strict=True):
                worker.send(method, *arguments)
            return [worker.receive(self._timeout) for worker in self._workers]
        except BaseException:
            self.close()  # Unread replies would be taken for the answers to the next call.
            raise


def _join_frames(frames: Sequence[Frame]) -> Frame:
    """One worker's environments may have given measures or shaping where another's have not."""
    joined = _join([frame._replace(measures=None, shaping=None) for frame in frames])
    measures = {
        name: np.concatenate(
            [(f.measures or {}).get(name, np.full(len(f.over), np.nan, np.float32)) for f in frames]
        )
        for name in dict.fromkeys(name for frame in frames for name in frame.measures or ())
    }
    shaping = None
    if any(frame.shaping for frame in frames):
        shaping = _join(
            [f.shaping or tuple(np.zeros_like(view.reward) for view in f.groups) for f in frames]
        )
    return joined._replace(measures=measures or None, shaping=shaping)


def _join(parts: Sequence[Any]) -> Any:
    """Nests of arrays, joined along their first axis."""
    return tree.map_structure(lambda *xs: None if xs[0] is None else np.concatenate(xs), *parts)
