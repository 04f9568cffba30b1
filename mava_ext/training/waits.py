"""When a run makes its first update. A run that would end before then is refused."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mava_ext.assembly.schedule import rollout_settings
from mava_ext.assembly.system import System
from mava_ext.config.presets import Default
from mava_ext.errors import UsageError
from mava_ext.training.health import FEWEST_STEPS

_WAITS = (
    *("warmup_steps", "replay.min_size", "replay.samples_per_insert"),
    *("num_envs", "train_every", "updates_per_step", "network.sequence_length"),
)


class Wait(NamedTuple):
    until: int
    """The first step at which a round could learn, if episodes ended whenever they were needed."""
    cause: str
    remedy: str


def delays_learning(system: System, setting: str) -> bool:
    """Whether the setting with this dotted name helps to decide the step of the first update."""
    return setting.endswith((*_WAITS, *rollout_settings(system.groups)))


def is_trial(system: System, origins: Mapping[str, str]) -> bool:
    """Whether a run is a smoke test: it is tiny, and only defaults delay its learning."""
    labels = (label for name, label in origins.items() if delays_learning(system, name))
    return system.config.steps < FEWEST_STEPS and all(isinstance(x, Default) for x in labels)


def learning_starts(system: System, step: int, rows: int) -> int:
    """The end of the warm-up, for a run that goes on from `step` with `rows` in replay.

    A run that has lost its replay collects as much again, in at most half its remaining steps.
    """
    warmup = system.schedule.warmup_steps
    return warmup if rows else max(warmup, step + min(warmup, (system.config.steps - step) // 2))


def longest_wait(system: System, step: int = 0, rows: int = 0) -> Wait | None:
    """What holds up the first update after `step`. None if the team does not learn online."""
    config, schedule, windows = system.config, system.schedule, system.windows
    if system.offline or not system.learning:
        return None
    envs, round_steps = config.num_envs, schedule.round_steps
    filled = step
    if rows < schedule.min_rows:
        each = math.ceil((schedule.min_rows - rows) / envs)
        filled += envs * (windows.length + (each - 1) * windows.period)
    warmup_end = learning_starts(system, step, rows)
    until = step + math.ceil(max(filled - step, warmup_end - step) / round_steps) * round_steps

    if system.needs.on_policy:
        cause = f"a rollout of {windows.length:,} steps in each of {envs:,} environments"
        group = system.groups[system.learning[0]]
        rollout = group.rollout_setting or f"the length of {group.base_learner.section}'s rollouts"
        return Wait(until, cause, f"num_envs or {rollout}")
    if max(warmup_end, filled) < config.steps <= until or round_steps >= config.steps > warmup_end:
        cause = f"the end of a round of {round_steps:,} steps"
        return Wait(until, cause, "train_every or num_envs, or raise updates_per_step")
    if warmup_end >= filled:
        return Wait(until, f"warmup_steps ({config.warmup_steps:,})", "warmup_steps")
    cause, remedy = f"replay.min_size ({config.replay.min_size:,})", "replay.min_size"
    if windows.length > 1:
        cause += f", in sequences of {windows.length:,} steps from {envs:,} environments"
        remedy += ", network.sequence_length or num_envs"
    return Wait(until, cause, remedy)


def check_learns(system: System, step: int = 0, rows: int = 0) -> None:
    """Refuses a run that would end before it makes an update."""
    wait, steps = longest_wait(system, step, rows), system.config.steps
    if wait and wait.until >= steps:
        raise UsageError(
            f"This run cannot learn: it ends at step {steps:,}, and updates wait for {wait.cause}. "
            f"Raise steps above {wait.until:,}, or lower {wait.remedy}."
        )


def warmup_warnings(system: System, origins: Mapping[str, str]) -> Iterator[str]:
    """Warns if the run would spend most of its steps waiting to learn."""
    config = system.config
    if system.needs.data != "replay":
        return
    waits = {"warmup_steps": config.warmup_steps, "replay.min_size": config.replay.min_size}
    name = max(waits, key=waits.__getitem__)
    if 0 < (learning := config.steps - waits[name]) < waits[name]:
        yield (
            f"Only {learning:,} of this run's {config.steps:,} steps will learn: {name} is "
            f"{waits[name]:,} ({origins.get(name, 'default')}). Raise steps, or lower {name}."
        )


def why_nothing_was_learned(system: System, episodes: int) -> str:
    """For a run that has made no update, and has finished so many `episodes`."""
    wait = longest_wait(system)
    assert wait is not None
    cause = wait.cause
    if system.windows.whole_episodes and wait.until < system.config.steps:
        if not episodes:
            return (
                "Nothing was learned: this run learns from episodes once they end, and none did. "
                "Set episode_limit, raise steps, or lower num_envs."
            )
        cause += f", and for enough moves in finished episodes, of which there were {episodes:,}"
    return f"Nothing was learned: updates wait for {cause}. Raise steps, or lower {wait.remedy}."
