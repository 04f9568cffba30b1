"""What a resumed run takes up beside its weights: its replay, and its place on its schedules."""

import logging

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.config import placement
from mava_ext.config.files import to_toml
from mava_ext.config.settings import Config
from mava_ext.learners.optimisers import remaining_rate
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training.waits import longest_wait

log = logging.getLogger("mava_ext")


def saved_replay(folder: RunFolder, system: System, before: Config, step: int) -> Snapshot | None:
    """The saved rows that suit a run which goes on from `step`, and whose config was `before`."""
    config = system.config
    if system.offline or task_changed(before, config):
        return None
    if (found := folder.checkpoints.replay(system.blank_row)) is None:
        return None
    rows, notes = found
    if system.needs.data == "rollouts":
        # Rollouts that did not make up whole rounds would keep every later update a policy behind.
        alone = not (placement.has_actors(before) or placement.has_actors(config))
        if not (alone and before.num_envs == config.num_envs and notes["step"] == step):
            return None
    comparable = notes.get("exponent") == config.replay.priority_exponent
    return rows if comparable else rows._replace(priorities=None)


def task_changed(before: Config, after: Config) -> bool:
    """Whether the environment is another one. Where its code is kept makes no difference."""
    names = {config.env.rpartition(":")[2].strip(" >") for config in (before, after)}
    return len(names) > 1 or to_toml(before.env_args) != to_toml(after.env_args)


def mention_wait(system: System, before: Config, step: int, rows: int) -> None:
    """Says if learning waits for replay to fill again, or if no update fits into the steps left."""
    config, wait = system.config, longest_wait(system, step, rows)
    if wait and system.needs.data == "replay" and step and not rows:
        changed = task_changed(before, config)
        log.log(
            logging.WARNING if before.checkpoint.replay and not changed else logging.INFO,
            "%s, so the run collects new rows until step %s before it learns.",
            "The saved replay is of another environment" if changed else "No replay was saved",
            f"{wait.until:,}",
        )
    if wait and wait.until >= config.steps:
        log.info("The %s steps that are left end before another update.", config.steps - step)


def mention_timeline(folder: RunFolder, system: System, timeline: Timeline, step: int) -> None:
    """States in one line what learning rates and shaping do, now that the run's length is new."""
    config, sentences = system.config, []
    schedules = {system.groups[g].learning_rate_schedule for g in system.learning} - {"constant"}
    for schedule in sorted(schedules):
        now, then = (
            remaining_rate(schedule, timeline.progress(x), np) for x in (step, timeline.settled_at)
        )
        sentences.append(
            f"The {schedule} schedule takes the learning rate from {now:.0%} of its setting to "
            f"{then:.0%} by step {timeline.settled_at:,}, and then to 0 at step {config.steps:,}."
        )
    shaped = any(line.get("largest_shaping") for line in read_metrics(folder.path))
    if shaped and config.shaping.initial_weight and config.shaping.fade:
        fading = f"Shaping fades out at step {timeline.faded_at:,}."
        sentences.append(fading if step < timeline.faded_at else "Shaping stays faded.")
    if sentences:
        log.info(" ".join(sentences))
