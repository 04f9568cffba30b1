"""What a run keeps of earlier runs whose policies it plays, so that it stands without them."""

from typing import Any, NamedTuple

from mava_ext._settings import LargeWhole, Settings
from mava_ext.learners.base import LearnerFactory
from mava_ext.learners.skill_space import SkillSpace


class StoredRun(Settings):
    """The weights are in the new run's checkpoints; this says what they are weights of."""

    run: str
    steps: tuple[LargeWhole, ...]
    """The checkpoints that were taken."""
    settings: dict[str, Any]
    """Its per-group settings."""


class StoredSkills(NamedTuple):
    """An earlier run's skill learner."""

    make_learner: LearnerFactory
    space: SkillSpace
