"""Rebuilds the networks of earlier runs that give a run its partners or its skills."""

from collections.abc import Callable, Sequence
from typing import Protocol

from mava_ext.config.resolution import validate
from mava_ext.config.settings import AgentConfig, Config
from mava_ext.errors import UsageError
from mava_ext.learners.partners import Pool
from mava_ext.learners.seats import seats_of
from mava_ext.learners.stored import StoredRun, StoredSkills
from mava_ext.learners.team import TeamLearner
from mava_ext.specs.codec import TeamCodec


class Guest(Protocol):
    """As much of a `System` as is borrowed."""

    codec: TeamCodec
    learner: TeamLearner


Build = Callable[[Config], Guest]


def pooled(stored: Sequence[StoredRun]) -> list[list[int]]:
    """The runs' numbers, with those that have equal settings, and so equal networks, together."""
    settings = [run.settings for run in stored]
    firsts = [settings.index(each) for each in settings]
    return [[r for r, x in enumerate(firsts) if x == first] for first in dict.fromkeys(firsts)]


def partner_pools(stored: Sequence[StoredRun], codec: TeamCodec, build: Build) -> list[Pool]:
    """Every run is equally likely, and so is each of a run's checkpoints."""
    pools = []
    for runs in pooled(stored):
        guest = build(validate(Config, stored[runs[0]].settings))
        counts = [len(stored[r].steps) for r in runs]
        chances = tuple(1 / len(stored) / count for count in counts for _ in range(count))
        pools.append(Pool(guest.learner, seats_of(guest.codec, codec), chances))
    return pools


def check_partners(config: Config, learning: Sequence[AgentConfig], agents: int) -> None:
    """`learning` holds the settings of the groups that learn, which have so many `agents`."""
    if config.partners.seats >= agents:
        raise UsageError(
            f"Partners need a seat: this team has {agents} learning agent{'s' * (agents != 1)}, "
            f"and partners.seats gives the learner {config.partners.seats}."
        )
    for group in learning:
        sees_actions = group.central_critic and group.base_needs.central_critic != "state"
        if group.offline:
            raise UsageError(f"{group.algo} learns from a dataset, so it cannot have partners.")
        if sees_actions or config.mixer != "none":
            setting = "central_critic" if sees_actions else "mixer"
            raise UsageError(
                f"With {group.base_learner.name}, {setting} assumes that the other agents follow "
                "this run's policies, and partners do not. Turn it off, or use ppo."
            )


def stored_skills(group: AgentConfig, key: str, build: Build) -> StoredSkills | None:
    """The skill learner that the agent with this `key` was in the run that its group names."""
    if not (group.chooses_skills and group.hierarchy.stored):
        return None
    guest = build(validate(Config, group.hierarchy.stored[0].settings))
    plan = guest.learner.plans[guest.codec.places[guest.codec.spec.find(key)][0]]
    return StoredSkills(plan.make_learner, plan.skills) if plan.skills else None
