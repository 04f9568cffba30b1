"""The outputs of environments at one step, as arrays. `arrays.py` has the legend of shapes."""

from typing import NamedTuple

from mava_ext.specs.arrays import Array, Observation


class View(NamedTuple):
    """One group at one moment. Leading axes end in N."""

    observation: Observation
    acting: Array  # bool: the agent must choose an action now
    done: Array  # bool: its episode has just ended
    reward: Array  # float32: earned since it last acted, where `acting` or `done`
    discount: Array  # float32: 0 on termination, 1 at a time limit
    score: Array  # float32: its return so far in this episode
    moves: Array  # int32: how often it has acted in this episode
    described: Array | None = None  # float32 [..., X]: skill features that no policy sees

    @property
    def continues(self) -> Array:
        """Whether the agent has a future: it acts, or only a time limit has stopped it."""
        return self.acting | (self.done & (self.discount > 0))

    @classmethod
    def of(cls, observation: Observation, acting: Array | None, moves: Array | None) -> "View":
        """As much of a view as acting reads. The other fields are None."""
        return cls._make((observation, acting, None, None, None, None, moves, None))


class Frame(NamedTuple):
    """The whole team at one moment."""

    groups: tuple[View, ...]
    state: Array  # float32 [..., S]; S is 0 unless a central critic reads it
    over: Array  # bool [...]: the episode has ended
    measures: dict[str, Array] | None = None
    """float32 [...] by name: the last value of each number in `info`, averaged over the agents.

    Read them where `over`. They are NaN in an episode that did not report them.
    """
    shaping: tuple[Array, ...] | None = None
    """float32 [..., N] for each group: `info["shaped_reward"]`, if the environment gives it."""
    state_images: tuple[Array, ...] = ()
    """Each uint8 [..., height, width, channels]: the global state's pictures, if it is read."""

    def for_learning(
        self, shaping_weight: Array | float | None = None, shared: bool = False
    ) -> "Frame":
        """The frame as adders take it: shaping is added to rewards, and never to scores.

        With no weight, shaping is ignored. With `shared`, each agent gets the whole team's sum.
        """
        groups, bonuses = self.groups, self.shaping
        if bonuses is not None and shaping_weight is not None:
            if shared:
                first, *others = (bonus.sum(axis=-1, keepdims=True) for bonus in bonuses)
                bonuses = (sum(others, first),) * len(groups)
            groups = tuple(
                view._replace(reward=view.reward + shaping_weight * bonus)
                for view, bonus in zip(groups, bonuses, strict=True)
            )
        return Frame(groups, self.state, self.over, state_images=self.state_images)
