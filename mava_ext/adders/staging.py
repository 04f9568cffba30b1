"""The compiled twin of `Recorder`: steps of many environments in, rows of replay out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mava_ext.adders.windows import Windows
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamBatch, TeamStep


def staging_length(windows: Windows, longest_episode: int) -> int:
    """The most steps of one environment that can be waiting at once."""
    return windows.length + (longest_episode - 1 if windows.whole_episodes else windows.lookahead)


class Staging(NamedTuple):
    """For each environment, a ring of the steps whose rows are not yet made.

    After each `add`, call `take` until no row is `ready`.
    """

    steps: TeamStep  # leaves [E, length, ...]
    newest: Array  # int32 [E]: the place of the latest step
    held: Array  # int32 [E]
    complete: Array  # int32 [E]: how many of the held steps need no later one

    @classmethod
    def create(cls, step: TeamStep, count: int, length: int) -> "Staging":
        """Empty rings for steps like `step`, whose leaves have no leading axis."""
        steps = jax.tree.map(lambda x: jnp.zeros((count, length, *x.shape), x.dtype), step)
        if steps.origin is not None:  # Environments that move in step begin in different halves.
            halves = steps.origin.half.at[::2].set(True)
            steps = steps._replace(origin=steps.origin._replace(half=halves))
        return cls(steps, *(jnp.zeros(count, jnp.int32) for _ in range(3)))

    def add(self, windows: Windows, step: TeamStep, active: Array) -> "Staging":
        """Takes one step of the `active` environments. Leaves are [E, ...]."""
        count, length = self.steps.outcome.over.shape
        before = jax.tree.map(lambda ring: ring[jnp.arange(count), self.newest], self.steps.origin)
        step = windows.with_origin(step, before, jnp)
        # Inactive environments write to a free place too, but do not advance to it.
        place = (self.newest + 1) % length
        steps = jax.tree.map(
            lambda ring, new: ring.at[jnp.arange(count), place].set(new), self.steps, step
        )
        held = self.held + active
        running = 0 if windows.whole_episodes else jnp.maximum(held - windows.lookahead, 0)
        complete = jnp.where(active & step.outcome.over, held, jnp.maximum(self.complete, running))
        return Staging(steps, jnp.where(active, place, self.newest), held, complete)

    def ready(self, windows: Windows) -> Array:
        """int32 [E]: the rows that each environment can give now."""
        return jnp.maximum((self.complete - windows.length) // windows.period + 1, 0)

    def take(self, windows: Windows) -> tuple["Staging", TeamBatch, Array]:
        """A fixed number of rows, and how many are real, from environments that have some ready."""
        envs, ready = len(self.held), self.ready(windows)
        if windows.length > 1:
            return self._take_sequences(windows, ready)
        numbers, ends = jnp.arange(envs), jnp.cumsum(ready)
        starts = ends - ready

        def row(number: Array, env: Array) -> TeamBatch:
            return self._transition(windows, env, self.held[env] - 1 - (number - starts[env]))

        owners = jnp.minimum(jnp.searchsorted(ends, numbers, side="right"), envs - 1)
        taken = jnp.clip(envs - starts, 0, ready).astype(jnp.int32)
        return self._without(taken), jax.vmap(row)(numbers, owners), taken.sum(dtype=jnp.int32)

    def _take_sequences(self, windows: Windows, ready: Array) -> tuple["Staging", TeamBatch, Array]:
        """Environments take turns, so that a batch of rollouts is not one long episode."""

        def sequence(env: Array) -> TeamBatch:
            ages = self.held[env] - 1 - jnp.arange(windows.length)
            return jax.vmap(lambda age: self._transition(windows, env, age))(ages)

        waiting, owners = jax.lax.top_k(ready, max(1, len(ready) // windows.length))
        taken = jnp.zeros_like(ready).at[owners].set(jnp.minimum(waiting, 1))
        rest = self._without(taken * windows.period)
        return rest, jax.vmap(sequence)(owners), taken.sum(dtype=jnp.int32)

    def _without(self, counts: Array) -> "Staging":
        return self._replace(held=self.held - counts, complete=self.complete - counts)

    def _transition(self, windows: Windows, env: Array, age: Array) -> TeamBatch:
        """The window that starts `age` steps before an environment's newest."""
        length = self.steps.outcome.over.shape[1]
        ages = jnp.maximum(age - jnp.arange(windows.lookahead + 1), 0)
        if windows.whole_episodes:
            # The step that ended its episode holds the returns. Only sequences outlast one.
            ending: Array | int = 0
            if windows.length > 1:
                every = jnp.arange(length)
                over = self.steps.outcome.over[env, (self.newest[env] - every) % length]
                ending = jnp.where(over & (every <= age), every, 0).max()
            ages = jnp.append(ages, ending)
        places = (self.newest[env] - ages) % length
        steps = jax.tree.map(lambda ring: ring[env, places], self.steps)
        return jax.tree.map(lambda x: x[0], windows(steps, 1, jnp))
