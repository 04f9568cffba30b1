"""Per-step processing that every loop shares: learning rewards, and sums for the monitor."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from mava_ext.config.settings import Config
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame


def with_learning_rewards(config: Config, step: TeamStep, fade: Array | float) -> TeamStep:
    """The step with its rewards clipped, and shaping added at `fade` times its initial weight."""
    outcome, limit, shaping = step.outcome, config.reward_clip, config.shaping
    if limit:
        # The product turns an infinite reward into NaN, so that it is still reported.
        groups = (
            view._replace(reward=view.reward.clip(-limit, limit) + 0 * view.reward)
            for view in outcome.groups
        )
        outcome = outcome._replace(groups=tuple(groups))
    weight = shaping.initial_weight * fade if shaping.initial_weight else None
    outcome = outcome.for_learning(weight, shaping.shared)
    return step._replace(frame=step.frame.for_learning(), outcome=outcome)


class Outcomes(NamedTuple):
    """Sums of what happened in the environments. Each tuple has an array [N] for each group."""

    episodes: Array  # int32: how many have ended
    played: tuple[Array, ...]  # how many of those each agent took part in
    returns: tuple[Array, ...]
    moves: tuple[Array, ...]
    measures: dict[str, Array]  # [2] by name: a sum, and how many episodes reported it
    largest_reward: Array  # the size of the largest reward for one step, without shaping
    largest_shaping: Array  # the same for shaping, before it is weighted

    @classmethod
    def none(cls, codec: TeamCodec, measures: Sequence[str] = ()) -> "Outcomes":
        """All zeros. Compiled code must name its `measures` in advance."""
        zeros = tuple(np.zeros(len(group.agents), np.float32) for group in codec.groups)
        sums: dict[str, Array] = {name: np.zeros(2, np.float32) for name in measures}
        return cls(np.zeros((), np.int32), zeros, zeros, zeros, sums, *np.zeros(2, np.float32))

    def add(self, outcome: Frame, active: Array, xp: ModuleType = np) -> "Outcomes":
        """With one more step of the `active` [E] environments. `xp` is NumPy or `jax.numpy`."""

        def largest(so_far: Array, groups: Sequence[Array]) -> Array:
            for values in groups:
                so_far = xp.maximum(so_far, xp.where(active[:, None], abs(values), 0).max())
            return so_far

        views, ended = outcome.groups, outcome.over & active
        updated = self._replace(
            largest_reward=largest(self.largest_reward, [view.reward for view in views]),
            largest_shaping=largest(self.largest_shaping, outcome.shaping or ()),
        )
        if xp is np and not ended.any():
            return updated

        played = [ended[:, None] & (view.moves > 0) for view in views]

        def added(sums: tuple[Array, ...], values: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(
                total + xp.where(counted, value, 0).sum(axis=0, dtype=np.float32)
                for total, value, counted in zip(sums, values, played, strict=True)
            )

        measures = dict(self.measures)
        for name, values in (outcome.measures or {}).items():
            reported = ended & xp.isfinite(values)
            sums = xp.stack([xp.where(reported, values, 0), reported]).sum(1, dtype=np.float32)
            measures[name] = measures.get(name, 0) + sums
        return updated._replace(
            episodes=self.episodes + ended.sum(dtype=np.int32),
            played=added(self.played, played),
            returns=added(self.returns, [view.score for view in views]),
            moves=added(self.moves, [view.moves for view in views]),
            measures=measures,
        )
