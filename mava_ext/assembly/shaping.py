"""What agents learn from in place of the raw reward: clipped, and with shaping that fades."""

from mava_ext.config.settings import Config
from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.frames import Frame


class Shaping:
    def __init__(self, config: Config) -> None:
        self._config, self._clip = config.shaping, config.reward_clip

    def apply(self, step: TeamStep, left: Array | float) -> TeamStep:
        """The step as adders take it, when the share `left` of the weight has not yet faded."""
        weight = self._config.initial_weight * left if self._config.initial_weight else None
        outcome = self._clipped(step.outcome).for_learning(weight, self._config.shared)
        return step._replace(frame=step.frame.for_learning(), outcome=outcome)

    def _clipped(self, frame: Frame) -> Frame:
        if not self._clip:
            return frame
        # The product turns an infinite reward into NaN, so that it is still reported.
        groups = (
            view._replace(reward=view.reward.clip(-self._clip, self._clip) + 0 * view.reward)
            for view in frame.groups
        )
        return frame._replace(groups=tuple(groups))
