"""What agents learn from in place of the raw reward: clipped, and with shaping that fades."""

from mava_ext.specs.arrays import Array
from mava_ext.specs.batches import TeamStep
from mava_ext.specs.frames import Frame
from mava_ext.systems.config.settings import Config

# The compiled loop counts steps in 32 bits.
_LONGEST_FADE = 2**30


class Shaping:
    def __init__(self, config: Config) -> None:
        self._config, self._clip = config.shaping, config.reward_clip
        self.fade_steps = max(1, round(min(config.shaping.fade * config.steps, _LONGEST_FADE)))
        """The step at which a weight that fades reaches 0."""

    def apply(self, step: TeamStep, steps_left: Array | int) -> TeamStep:
        """The step as adders take it, when it is `steps_left` steps before `fade_steps`."""
        weight: Array | float | None = self._config.initial_weight or None
        if weight and self._config.fade:
            weight = weight * (steps_left > 0) * (steps_left / self.fade_steps)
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
