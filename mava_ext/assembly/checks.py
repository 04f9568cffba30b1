"""Refuses settings that cannot work together, and names some that can."""

from collections.abc import Sequence

from mava_ext.config.settings import AgentConfig, Config
from mava_ext.errors import UsageError
from mava_ext.learners.group import GroupLearner
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.sides import Sides


def check_across_agents(groups: Sequence[AgentConfig], codec: TeamCodec, sides: Sides) -> None:
    """For sets, messages, teams of any size, and updates in sequence."""
    pairs = [(x, own) for x, own in zip(groups, codec.groups, strict=True) if x.learns]
    reads_sets = [x.network.encoder for x, _ in pairs if x.network.encoder in ("pool", "attention")]
    if reads_sets and not any(own.layout.sets for _, own in pairs):
        raise UsageError(
            f"network.encoder={reads_sets[0]} reads sets, and no observation has one. Name the "
            "keys that hold a row for each entity in observation.entities, or use flat."
        )
    linked = [own for group, own in pairs if group.looks_across and len(own.agents) > 1]
    if linked and codec.spec.turn_based:
        raise UsageError(
            "Messages and group learners need agents that move at the same time, and this game is "
            "turn-based. Use sac or ppo, with network.messages=0."
        )
    speaking = any(group.network.messages for group, _ in pairs)
    if speaking and all(x.agent_ids and len(own.agents) == 1 for x, own in pairs):
        raise UsageError(
            "Messages pass within a group of agents with equal specs, and every group has one "
            "agent. Join them with groups.NAME.agents, or set network.messages=0."
        )
    for own in linked:
        if sum(not set(keys).isdisjoint(own.keys) for keys in sides.values()) > 1:
            raise UsageError(
                f"Group {own.name!r} has agents on opposed sides, who would hear each other. "
                "Give each side a group of its own, with groups.NAME.agents."
            )
    for group, _ in pairs:
        _check_sharing(group, len(sides) > 1)


def _check_sharing(group: AgentConfig, opposed: bool) -> None:
    needs_sharing = "network.messages" if group.network.messages else ""
    needs_sharing = needs_sharing or ("" if group.agent_ids else "agent_ids=false")
    if group.in_sequence:
        faults = {
            needs_sharing or "share_weights": needs_sharing or group.share_weights,
            "skills": group.has_skills,
            group.algo: group.outer_wrapper,
            "opposed sides": opposed,
        }
        for name in (name for name, found in faults.items() if found):
            raise UsageError(
                f"{group.base_learner.name} trains each agent's own weights on the team's reward, "
                f"so it does not go with {name}. Use ppo with central_critic."
            )
    if needs_sharing and not (group.share_weights or group.base_learner.is_a(GroupLearner)):
        raise UsageError(f"{needs_sharing} needs share_weights=true.")


def check_separate(run: Config, groups: Sequence[AgentConfig], sizes: Sequence[int]) -> None:
    """Refuses skills that cannot have learners of their own. `sizes` count each group's agents."""
    skilled = [group for group in groups if group.has_skills]
    playing = sum(size for group, size in zip(groups, sizes, strict=True) if group.conventions)
    if playing == 1 and any(group.conventions and group.learns for group in groups):
        raise UsageError(
            "conventions are ways for team-mates to fit together, and only one agent learns them. "
            "For several ways to play alone, use diayn-smerl."
        )
    for group in skilled:
        skills = group.skills
        needs_ppo = group.conventions or group.base_needs.data != "replay"
        needed = {"skills.learner=ppo": skills.learner == "ppo" or not needs_ppo}
        needed["a learner for one agent"] = not group.base_learner.is_a(GroupLearner)
        alone_or_mixed = run.mixer == "none" or not group.learns
        needed["skills.scope=team under a mixer"] = alone_or_mixed or skills.scope == "team"
        needed["network.messages=0"] = not group.network.messages
        needed["skills.dimensions=0"] = not skills.dimensions
        needed["smerl.scale=adaptive"] = group.smerl.scale == "adaptive"
        needed["domino, conventions or a -smerl algo"] = group.keeps_to_task
        if group.conventions:
            needed["skills.separate=true"] = skills.separate
            needed["skills.scope=team"] = skills.scope == "team"
            needed["skills.reward=auto"] = skills.reward == "auto"
        lacking = [name for name, met in needed.items() if not met]
        if lacking and (group.conventions or skills.separate):
            subject = "conventions" if group.conventions else "skills.separate"
            raise UsageError(f"{subject} needs {' and '.join(lacking)}.")
    counts = {group.skills.separate and group.skills.count for group in skilled if group.learns}
    if len(counts) > 1:
        raise UsageError("Groups that learn skills need the same skills.separate and skills.count.")
