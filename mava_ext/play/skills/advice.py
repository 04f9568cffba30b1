"""The one thing to try when skills fall short. Doing the task comes before being distinct."""

from mava_ext.config.settings import AgentConfig

MORE_STEPS = "Raise steps."
FEWER_SKILLS = "Other pairs do not, so the task has fewer conventions. Lower skills.count."
MORE_EPISODES = "Evaluate with more episodes."


def for_alike_skills(config: AgentConfig, competent: bool | None = None) -> str:
    """`competent` is None if that was not judged."""
    if config.keeps_to_task and competent is False:
        return "They must do the task before they can differ."
    if config.conventions:
        return (
            "The task seems to have only one good way for team-mates to fit together. For skills "
            "that differ and still fit, set algo to domino."
        )
    if config.keeps_to_task and config.smerl.scale != "adaptive":
        return "Raise smerl.scale."
    if config.skills.whole_observation and not config.skills.separate:
        return "Set skills.features to a few things that the agent controls."
    if config.keeps_to_task and competent:
        return "The task seems to have only one good way. To allow worse ones, widen smerl.margin."
    return MORE_STEPS


def for_poor_skills(config: AgentConfig, all_short: bool) -> str:
    """`all_short` says that no skill reaches the threshold."""
    if all_short and config.smerl.target != "auto":
        return "Set a smerl.target that can be reached."
    return MORE_STEPS if config.smerl.scale == "adaptive" else "Lower smerl.scale."
