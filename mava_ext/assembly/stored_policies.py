"""Rebuilds the networks of earlier runs that give a run its partners or its skills."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mava_ext.config.resolution import validate
from mava_ext.config.settings import AgentConfig, Config
from mava_ext.errors import UsageError
from mava_ext.learners.pool import Architecture
from mava_ext.learners.stored import StoredRun, StoredSkills
from mava_ext.specs.codec import TeamCodec

if TYPE_CHECKING:
    from mava_ext.assembly.system import System

Build = Callable[[Config], "System"]


def partners(stored: Sequence[StoredRun], codec: TeamCodec, build: Build) -> list[Architecture]:
    """Each run's checkpoints, one run after another. Equal settings give equal networks."""
    policies: list[Architecture] = []
    settings, built = [run.settings for run in stored], dict[int, Architecture]()
    for run in stored:
        if (first := settings.index(run.settings)) not in built:
            system = build(validate(Config, run.settings))
            built[first] = Architecture(system.learner, system.codec, codec)
        policies += [built[first]] * len(run.steps)
    return policies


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
        alone = config.partners.seats == 1 and len(config.sides) < 2
        if group.looks_across and alone and not config.partners.self_play:
            raise UsageError(
                "Beside partners, the learner has one seat and hears nobody, so it could not learn "
                "to listen. Set partners.self_play, or network.messages=0 with dqn, sac or ppo."
            )
        if group.conventions:
            raise UsageError(
                "conventions learn not to fit other players, so they cannot have partners. Train "
                "them alone, and then give that run to ppo as partners.runs."
            )
        if sees_actions or config.mixer != "none":
            setting = "central_critic" if sees_actions else "mixer"
            raise UsageError(
                f"With {group.base_learner.name}, {setting} assumes that the other agents follow "
                "this run's policies, and partners or past selves do not. Turn it off, or use ppo."
            )


def check_league(sides: int, joint: bool) -> None:
    """So many `sides` have agents that learn. `joint` says that all learn from one value."""
    if sides < 2:
        raise UsageError(
            "league.size needs two sides that learn, and this game shows "
            f"{'one' if sides else 'none'}. Name them with sides, or for team-mates, use partners."
        )
    if joint:
        raise UsageError(
            "A league's sides are opposed, so they cannot learn from one value, as happo and "
            "mixers do. Use ppo or sac."
        )


def stored_skills(group: AgentConfig, key: str, build: Build) -> StoredSkills | None:
    """The skill learner that the agent with this `key` was in the run that its group names."""
    if not (group.chooses_skills and group.hierarchy.stored):
        return None
    system = build(validate(Config, group.hierarchy.stored[0].settings))
    plan = system.learner.plans[system.codec.places[system.codec.spec.find(key)][0]]
    return StoredSkills(plan.make_learner, plan.skills) if plan.skills else None
