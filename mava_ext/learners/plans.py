"""The description of one group of a team."""

import dataclasses
from typing import Literal

from mava_ext.learners.base import LearnerFactory
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.specs.arrays import ImageShapes, Layout


@dataclasses.dataclass(frozen=True)
class GroupPlan:
    layout: Layout
    size: int
    make_learner: LearnerFactory
    share_weights: bool = False
    central_critic: Literal["state and actions", "state"] | None = None
    """What its critics see besides the agent's own observation."""
    central_images: bool = False
    """Whether a central critic that has no global state sees every agent's images."""
    state_images: ImageShapes = ()
    """The images in the global state, which a central critic sees."""
    skills: SkillSpace | None = None
    team_skill: bool = False
    """Whether the group's skill is one that it shares with every other such group."""
    distinct_skills: bool = False
    """Whether no two of its agents get the same discrete skill."""
    task_share: float = 0.0
    """The share of episodes that it wants played with the zero skill, for SMERL's `auto` target."""
    keeps_skill: bool = False
    """Whether it plays a skill even in those episodes, since it cannot learn the zero skill."""

    @property
    def skill_size(self) -> int:
        return self.skills.size if self.skills else 0

    @property
    def option_count(self) -> int:
        """The width of the one-hot form of a discrete action."""
        return self.layout.options.size if self.layout.options.size > 1 else 0
