"""The compiled loop for several seeds at once, as one mapped program."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mava_ext._jax import top_level_jit
from mava_ext.learners.trees import Tree
from mava_ext.replay import snapshots
from mava_ext.training.loops import compiled
from mava_ext.training.loops.rounds import SEEDS, Limits, Rounds, Totals
from mava_ext.training.monitor import Monitor
from mava_ext.training.run import Run


def train(monitors: Sequence[Monitor]) -> None:
    compiled.drive(monitors, _ManySeeds([monitor.run for monitor in monitors]))


class _ManySeeds:
    """A `compiled.Program` in which every array has one more axis in front, for the seed."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._trainers = trainers = [run.trainer for run in runs]
        first = runs[0]
        rounds = Rounds(first.system, first.training_source.build(), many_seeds=True)
        for trainer in trainers:
            trainer.spread()
        one = first.trainer
        self.zero_totals = rounds.zero_totals(one.state, one.replay, one.demonstrations)

        stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
        self._state, self._demonstrations = stack(
            [(each.state, each.demonstrations) for each in trainers]
        )
        # Free each seed's rows, allocate the stacked replay, and refill it from disk.
        empty, rings = one.replay, stack([each.replay._replace(rows=None) for each in trainers])
        for i, trainer in enumerate(trainers):
            trainer.replay, trainer.demonstrations = empty, None
            trainer.snapshot_elsewhere = functools.partial(self._snapshot, i)
        keys = np.stack([compiled.loop_key(run) for run in runs])
        loop = top_level_jit(jax.vmap(rounds.start, (0, None)), "least")(keys, empty)
        replay = rings._replace(rows=loop.replay.rows)
        for i, run in enumerate(runs):
            if run.saved_replay:
                replay = snapshots.refilled(replay, run.saved_replay, i)
        self._loop = loop._replace(replay=replay)

        mapped = jax.vmap(rounds.run, (None, 0, 0, 0, 0), axis_name=SEEDS)
        self._run = first.system.training_jit(mapped, donate_argnums=2)
        self._unstack = jax.jit(lambda tree: [_of_seed(tree, i) for i in range(len(runs))])

    def __call__(self, limits: Limits, totals: Sequence[Totals]) -> compiled.CallResult:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *totals)
        progress = self._run(limits, self._state, self._loop, stacked, self._demonstrations)
        self._state, self._loop = progress.state, progress.loop
        for i, state in enumerate(self._unstack(progress.state)):
            self._trainers[i].state = state
        sums, steps, rounds = jax.device_get((progress.totals, progress.steps, progress.rounds))
        each = [_of_seed(sums, i) for i in range(len(totals))]
        return compiled.CallResult(each, steps.tolist(), rounds[0])

    def _snapshot(self, seed: int) -> snapshots.Snapshot:
        return snapshots.snapshot(self._loop.replay, seed)


def _of_seed(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)
