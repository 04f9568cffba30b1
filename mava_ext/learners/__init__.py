"""All that a plug-in needs. Algorithms are written for one agent, as pure functions."""

from typing import TYPE_CHECKING

from mava_ext._extras import on_first_use
from mava_ext._settings import (
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    Settings,
    Sizes,
    Whole,
)
from mava_ext.learners.algorithms.crr import CRR
from mava_ext.learners.algorithms.dqn import DQN
from mava_ext.learners.algorithms.ppo import PPO
from mava_ext.learners.algorithms.sac import SAC
from mava_ext.learners.algorithms.sql import SQL
from mava_ext.learners.base import Decision, Learner, Mixing, Needs, Pretraining, Sequences, TDParts
from mava_ext.learners.group import GroupLearner
from mava_ext.learners.losses import (
    check_shape,
    lambda_returns,
    masked_mean,
    mean_loss,
    standardised,
    td_target,
)
from mava_ext.learners.moments import Moments
from mava_ext.learners.optimisers import Trainable, update_target
from mava_ext.learners.recurrence import Recurrence
from mava_ext.learners.setup import Setup
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.learners.trees import as_sequences, merge_axes
from mava_ext.networks.builder import Network, Networks
from mava_ext.networks.config import NetworkConfig
from mava_ext.networks.distributions import Choices, Gaussian, chosen, random_action
from mava_ext.networks.encoders import Encoder, Structure
from mava_ext.networks.layers import Dense
from mava_ext.networks.torsos import Torso
from mava_ext.specs.arrays import Action, EntitySet, Layout, Observation
from mava_ext.specs.batches import Batch, Context

if TYPE_CHECKING:
    from mava_ext.skills.base import SkillReward, SkillsConfig, SkillSteps
    from mava_ext.skills.dads import DADS
    from mava_ext.skills.diayn import DIAYN
    from mava_ext.skills.domino import DOMiNO
    from mava_ext.skills.metra import METRA

# The package `skills` builds on this one, so its names are imported on first use.
_IN_SKILLS = {
    **dict.fromkeys(("SkillReward", "SkillsConfig", "SkillSteps"), "skills.base"),
    **{name: f"skills.{name.lower()}" for name in ("DADS", "DIAYN", "DOMiNO", "METRA")},
}

__all__ = [
    "CRR",
    "DADS",
    "DIAYN",
    "DQN",
    "METRA",
    "PPO",
    "SAC",
    "SQL",
    "Action",
    "Batch",
    "Choices",
    "Context",
    "Count",
    "DOMiNO",
    "Decision",
    "Dense",
    "Encoder",
    "EntitySet",
    "Fraction",
    "Gaussian",
    "GroupLearner",
    "Layout",
    "Learner",
    "Mixing",
    "Moments",
    "Needs",
    "Network",
    "NetworkConfig",
    "Networks",
    "NonNegative",
    "Number",
    "Observation",
    "Positive",
    "Pretraining",
    "Recurrence",
    "Sequences",
    "Settings",
    "Setup",
    "Sizes",
    "SkillReward",
    "SkillSpace",
    "SkillSteps",
    "SkillsConfig",
    "Structure",
    "TDParts",
    "Torso",
    "Trainable",
    "Whole",
    "as_sequences",
    "check_shape",
    "chosen",
    "lambda_returns",
    "masked_mean",
    "mean_loss",
    "merge_axes",
    "random_action",
    "standardised",
    "td_target",
    "update_target",
]
__getattr__ = on_first_use(__name__, _IN_SKILLS)
