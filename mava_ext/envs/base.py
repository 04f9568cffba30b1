"""The two interfaces to Python environments: one copy as a team, and a batch of copies."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from mava_ext.specs.arrays import Action
from mava_ext.specs.frames import Frame
from mava_ext.specs.ids import AgentId
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import Nest

UserEnv = Any
"""An environment of any library, or of none. Adapters know it only by the methods that it has."""
Statistics = dict[str, np.ndarray]
"""What an environment's wrappers have learned, such as a running mean, by name."""
_Batch = TypeVar("_Batch", bound="EnvBatch")


def package_of(cls: type) -> str:
    """The top-level package in which a class is defined."""
    return cls.__module__.partition(".")[0]


class TimeStep(NamedTuple):
    """An environment's output after a reset or a step, unchecked and in its own types.

    The episode is over when nobody is left to act.
    """

    acting: Sequence[AgentId]
    finished: Sequence[AgentId]
    """Agents whose life has just ended."""
    observations: Mapping[AgentId, Nest]
    rewards: Mapping[AgentId, Any]
    """Earned since the agent last acted; 0 if missing."""
    discounts: Mapping[AgentId, Any]
    """0 on termination; 1 if missing."""
    infos: Mapping[AgentId, Any]


class TeamEnv(abc.ABC):
    """An environment of any library, as a team."""

    spec: TeamSpec
    episode_limit: int | None = None
    """The most steps in an episode, where the environment says."""

    @abc.abstractmethod
    def reset(self, seed: int) -> TimeStep:
        """Starts an episode."""

    @abc.abstractmethod
    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        """Takes an action from each acting agent."""

    def spec_with_masks(self) -> TeamSpec:
        """The spec, saying which agents have masks, if that is known without any move."""
        return self.spec

    def raw_rewards(self, agents: Sequence[AgentId]) -> Mapping[AgentId, float] | None:
        """What `agents` earned since they were last asked about, before a wrapper normalised it.

        None if no wrapper does.
        """
        return None

    def truncate(self, timestep: TimeStep) -> TimeStep:
        """`timestep`, as if a time limit had ended every life there."""
        return timestep._replace(acting=(), finished=(*timestep.finished, *timestep.acting))

    def state(self) -> Nest:
        """The global state. Called only if `spec.state` is set."""
        return None

    def render(self) -> np.ndarray | None:
        """An RGB picture, if the environment was made to draw one."""
        return None

    def statistics(self) -> Statistics:
        return {}

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:  # noqa: B027
        """Takes over another copy's statistics. With `frozen`, it stops updating them if it can."""

    def close(self) -> None:  # noqa: B027
        """Frees what the environment holds."""


class EnvBatch(Protocol):
    """Copies of an environment that step together: all that the host and play loops know of them.

    Frames have leading axes [E], and [E, N] in their views. Their arrays are checked and cast,
    and later steps never write over them. `open_batch` chooses an implementation.
    """

    count: int
    episode_limit: int | None
    """The most steps that an episode can have, if that is known."""

    def reset(self, seeds: Sequence[int] | None = None) -> Frame:
        """Starts each copy's next episode; with `seeds`, as a new batch would."""

    def step(
        self, actions: tuple[Action, ...], active: np.ndarray | None = None, restart: bool = True
    ) -> tuple[Frame, Frame]:
        """The outcome, with final observations, and the frame to act on next.

        Only the `active` copies move. The second frame starts a new episode wherever the first is
        `over`. Without `restart`, finished copies stay as they ended, until `reset`.
        """

    def statistics(self) -> Statistics:
        """What the first copy's wrappers have learned, and which agents have had masks."""

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        """Gives them to every copy; with `frozen`, again at the start of each episode."""

    def render(self) -> np.ndarray | None:
        """An RGB picture of the first copy, if the batch was opened to draw."""

    def close(self) -> None: ...

    def __enter__(self: _Batch) -> _Batch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclasses.dataclass
class TimestepLog:
    """For recording: copies of each environment's own values, by its index in the batch."""

    actions: dict[int, dict[AgentId, Nest]] = dataclasses.field(default_factory=dict)
    outcomes: dict[int, TimeStep] = dataclasses.field(default_factory=dict)
    """What the latest `actions` led to."""
    starts: dict[int, TimeStep] = dataclasses.field(default_factory=dict)
    """What the next step will start from."""
