"""What a whole team needs, and from that, when it learns and from how many rows."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from mava_ext._settings import size_limits
from mava_ext.adders.windows import Windows
from mava_ext.config.settings import AgentConfig, Config
from mava_ext.errors import UsageError
from mava_ext.learners.base import Needs
from mava_ext.specs.arrays import Array

Count = TypeVar("Count", int, Array)

# The update rate is met to within one update in this many rounds.
_LONGEST_CYCLE = 10_000
_SOURCES = {"replay": "from replay", "rollouts": "from fresh rollouts", "dataset": "offline"}


def rollout_settings(groups: Sequence[AgentConfig]) -> list[str]:
    """The settings that give the length of these groups' rollouts."""
    return sorted({group.rollout_setting for group in groups} - {""})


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
        lengths = [
            "network.sequence_length",
            "network.burn_in",
            "n_step",
            *rollout_settings(groups),
        ]
        raise UsageError(
            "All groups learn from the same rows, so those that use sequences need the same "
            f"{', '.join(lengths[:-1])} and {lengths[-1]}."
        )
    shares = [each.demonstrations for each in needs if each.demonstrations is not None]
    return Needs(
        data=first.data,
        sequences=sequences.pop() if sequences else None,
        one_step=any(each.one_step for each in needs),
        recent_rows=any(each.recent_rows for each in needs),
        recent_episodes=min(each.recent_episodes for each in needs),
        newest_share=max(each.newest_share for each in needs),
        demonstrations=max(shares, default=None),
    )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A round steps every environment `ticks` times, and makes `updates` updates on average."""

    ticks: int
    round_steps: int
    """The steps of all environments together."""
    updates: Fraction
    batch_rows: int
    """Rows in each update. A row is a step, or a sequence."""
    min_rows: int
    """Learning waits for this many rows."""
    warmup_steps: int
    random_steps: int = 0
    """The steps of random actions: those of the warm-up, unless the run starts from a policy."""

    @classmethod
    def of(cls, config: Config, windows: Windows, needs: Needs) -> "Schedule":
        envs = config.num_envs
        if needs.on_policy:
            return cls(windows.length, windows.length * envs, Fraction(1), envs, envs, 0)
        if config.update_rate < (least := 1 / size_limits(Config)["train_every"]):
            raise UsageError(
                f"updates_per_step has a lower limit of {least:f}; it is {config.update_rate:g}."
            )
        ticks = math.ceil(max(config.train_every, 1 / config.update_rate) / envs)
        updates = Fraction(ticks * envs * config.update_rate).limit_denominator(_LONGEST_CYCLE)
        settings = config.batch_size, config.replay.min_size
        batch_rows, min_rows = (math.ceil(steps / windows.period) for steps in settings)
        random_steps = 0 if config.init_from else config.warmup_steps
        return cls(
            ticks, ticks * envs, updates, batch_rows, min_rows, config.warmup_steps, random_steps
        )

    @property
    def most_updates(self) -> int:
        return math.ceil(self.updates)

    def updates_in(self, round_number: Count) -> Count:
        """A whole number for each round that learns, such that their mean is `updates`."""
        cycle = self.updates.denominator
        whole, rest = divmod(self.updates.numerator, cycle)
        place = round_number % cycle
        return whole + (place + 1) * rest // cycle - place * rest // cycle
