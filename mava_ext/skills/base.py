"""Skills, and what a skill reward is."""

import abc
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple

import pydantic

from mava_ext._settings import (
    ONE_OR_MORE,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Settings,
    Several,
    Sizes,
    Whole,
)
from mava_ext.errors import UsageError
from mava_ext.learners.base import Array, Key, Metrics, State
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.specs.batches import Batch


class SkillsConfig(Settings):
    """What all skill learners have in common."""

    reward: str = "auto"
    """Another skill reward, such as a [plug-in](extending.md). `auto` is the one in `algo`."""
    count: Annotated[Several, pydantic.Field(le=1_000)] = 5
    """The number of discrete skills."""
    dimensions: Annotated[Whole, pydantic.Field(le=1_000)] = 0
    """Above 0, skills are continuous vectors of this size instead (DADS and METRA)."""
    features: Annotated[tuple[pydantic.StrictInt | str, ...], ONE_OR_MORE] = ()
    """What skills are told apart by: observation indices, Dict keys, or `info.KEY`. With neither
    these nor a descriptor, it is the whole observation."""
    descriptor: str = ""
    """A function, as `module:name` or `file.py:name`, from one agent's observation (and its `info`,
    if it has that parameter) to more features. Only the skill model sees them."""
    sizes: tuple[Annotated[Count, pydantic.Field(le=1_000)], ...] = ()
    """How many values each `info.KEY` gives, and then the descriptor. A run fills this in."""
    draw: Literal["independent", "distinct"] = "independent"
    """`distinct` makes skills roles: no two agents of a group get the same one."""
    scope: Literal["agent", "team"] = "agent"
    """Each agent draws its own skill, or the team shares one, recognised from joint features."""
    learner: str = "sac"
    """The algorithm that learns from the skill reward: any that learns online."""
    separate: bool = False
    """Whether each skill that does the task has a learner of its own, and
    [a weight with no units](algorithms.md#separate-skills) in place of SMERL's gate and scale."""
    hidden: Sizes = (64, 64)
    """The widths of the skill model's hidden layers."""
    learning_rate: Positive = 1e-3
    """The step size for the skill model."""
    reward_scale: Positive = 1.0
    """Multiplies the skill reward."""
    blur: NonNegative = 0.0
    """The deviation of noise on the features that the skill model sees, in their own units.
    Skills must then differ by more than this to be told apart."""
    recent_share: Fraction = 0.0
    """The share of the skill model's batch that comes from the newest steps, so that it notices
    sooner when skills begin to part. For DADS it is always 1."""
    held_out: bool = False
    """Whether DIAYN pays each episode by a discriminator that has not learned from it."""
    noise_floor: NonNegative | Literal["auto"] = "auto"
    """The deviation of the noise through which evaluation's judge sees features, in their own
    units. `auto` is a tenth of each feature's spread."""

    @property
    def whole_observation(self) -> bool:
        return not (self.features or self.descriptor)

    def check_draw(self, group: str, agents: int) -> None:
        """Refuses roles that cannot be dealt to a group of so many agents."""
        if self.draw == "distinct" and self.scope == "team":
            raise UsageError(
                "skills.draw=distinct gives each agent another skill, and skills.scope=team gives "
                "them all the same one. Choose one of the two."
            )
        if self.draw == "distinct" and not self.dimensions and self.count < agents:
            raise UsageError(
                f"skills.draw=distinct needs a skill for each of the {agents} agents of group "
                f"{group!r}, and skills.count is {self.count}. Raise it to {agents} or more."
            )


class SkillSteps(NamedTuple):
    """Single steps for a skill model to learn from."""

    before: Array  # [B, F]
    after: Array  # [B, F]
    skill: Array  # [B, Z]
    valid: Array  # [B]: false in padding, and in episodes that were played for the task alone
    half: Array | None = None  # [B]: the half that the episode is in, if the model `holds_out`

    @classmethod
    def of(cls, batch: Batch) -> "SkillSteps":
        """The first step of each window. Every step starts one window, so none counts twice."""
        features, skill = batch.features, batch.skill
        assert features is not None and skill is not None
        valid = batch.valid & skill.any(axis=-1)
        return cls(features[:, 0], features[:, 1], skill, valid, batch.half)


class SkillReward(abc.ABC, Generic[State]):
    """A model of which skill does what, and the reward that follows from it.

    A subclass is built as `cls(features, skills, config, setup)`: the number of features F, the
    run's `skills` settings, an instance of `cls.settings`, and a `Setup`. Its methods must be pure.
    """

    settings: ClassVar[type[Settings]] = Settings
    """The class of its settings, which get a section of the config."""
    # A skill reward has a size of its own, and SMERL scales the task's reward itself.
    defaults: ClassVar[Mapping[str, Any]] = {
        "updates_per_step": 0.25,
        "discount": 0.95,
        "normalize_rewards": False,
        "sac.temperature": 0.1,
    }
    """Its own defaults for any of the run's settings, by dotted name. Subclasses inherit them."""
    fits_recent: bool = False
    """Whether the model describes the current policy, and so must learn from recent data."""
    holds_out: bool = False
    """Whether it needs episodes dealt into two halves, which `batch.half` then tells apart."""
    needs_task: ClassVar[bool] = False
    """Whether, as an `algo`, it is added to the task reward under multipliers, with no gate."""
    space: SkillSpace
    """The skills that it can tell apart."""

    @abc.abstractmethod
    def init(self, key: Key) -> State:
        """A fresh state: a nest of arrays."""

    @abc.abstractmethod
    def reward(self, state: State, key: Key, features: Array, skill: Array) -> Array:
        """Each step's reward [B, n], for paths of features [B, n + 1, F] and skills [B, Z]."""

    @abc.abstractmethod
    def update(self, state: State, steps: SkillSteps) -> tuple[State, Metrics]:
        """The state after learning from `steps`, and numbers to log."""

    def pay(self, state: State, key: Key, batch: Batch) -> Array:
        """`reward` for a batch. A subclass that reads more of the batch overrides this."""
        assert batch.features is not None and batch.skill is not None
        return self.reward(state, key, batch.features, batch.skill)
