"""Rescales rewards, so that the unit in which an environment pays does not matter."""

from typing import NamedTuple

from mava_ext.learners.base import Key, Metrics, PyTree
from mava_ext.learners.moments import Moments
from mava_ext.learners.wrappers.base import Wrapper
from mava_ext.specs.batches import Batch


class ScaledRewardsState(NamedTuple):
    sizes: Moments
    inner: PyTree


class ScaledRewards(Wrapper[ScaledRewardsState]):
    """Divides rewards by the running root mean square of those that are not 0.

    Leaving zeros out gives a rare reward the size 1, however rare it is. Nothing is subtracted,
    since that would change whether it pays to end an episode.
    """

    def init(self, key: Key) -> ScaledRewardsState:
        return ScaledRewardsState(Moments.create(), self.inner.init(key))

    def prepare(
        self, state: ScaledRewardsState, key: Key, batch: Batch
    ) -> tuple[ScaledRewardsState, Batch, Metrics]:
        sizes = state.sizes.update(batch.rewards, batch.valid & (batch.rewards != 0))
        scale = sizes.unit_scale()
        scaled = self.convert(batch, lambda rows: rows._replace(rewards=scale * rows.rewards))
        return state._replace(sizes=sizes), scaled, {"reward_scale": scale}
