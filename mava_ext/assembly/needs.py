"""What a whole team needs: its groups' needs, which must agree."""

from collections.abc import Sequence

from mava_ext.config.settings import AgentConfig
from mava_ext.errors import UsageError
from mava_ext.learners.base import Needs

_SOURCES = {"replay": "from replay", "rollouts": "from fresh rollouts", "dataset": "offline"}


def team_needs(groups: Sequence[AgentConfig], needs: Sequence[Needs]) -> Needs:
    """One store feeds every group, so all that learn must take the same kind of rows."""
    learning = [
        (config.base_learner.name, each)
        for config, each in zip(groups, needs, strict=True)
        if each.data != "nothing"
    ]
    if not learning:
        return Needs(data="nothing")
    name, first = min(learning, key=lambda pair: pair[1].data)
    for other, each in learning:
        if each.data != first.data:
            raise UsageError(
                f"{name} learns {_SOURCES[first.data]}, so its team-mates must use {name} or be "
                f"frozen; {other} learns {_SOURCES[each.data]}."
            )
    sequences = {each.sequences for each in needs if each.sequences}
    if len(sequences) > 1:
        raise UsageError(
            "All groups learn from the same rows, so those that use sequences need the same "
            "network.sequence_length, network.burn_in, n_step and ppo.rollout."
        )
    shares = [each.demonstrations for each in needs if each.demonstrations is not None]
    return Needs(
        data=first.data,
        sequences=sequences.pop() if sequences else None,
        one_step=any(each.one_step for each in needs),
        recent_rows=any(each.recent_rows for each in needs),
        demonstrations=max(shares, default=None),
    )
