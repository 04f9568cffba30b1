"""A resumed run: what it may change, and how it restores its weights, replay and schedules."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_ext.assembly.memory import with_replay_that_fits
from mava_ext.assembly.saved import saved_state, saved_system
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline, read_timeline, write_timeline
from mava_ext.config import placement
from mava_ext.config.files import to_toml, toml_value
from mava_ext.config.request import (
    Request,
    check_saveable,
    config_to_resume,
    env_source,
    with_absolute_datasets,
)
from mava_ext.config.resolution import changed, flatten, nest
from mava_ext.config.settings import Config
from mava_ext.envs.sources.spec_only import OWN_LOOP
from mava_ext.errors import UsageError
from mava_ext.learners.optimisers import remaining_rate
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics
from mava_ext.training import loops
from mava_ext.training.run import Run, empty_replay, load_data, open_player, probe, replay_capacity
from mava_ext.training.trainer import Trainer
from mava_ext.training.waits import check_learns, delays_learning, is_trial, longest_wait

log = logging.getLogger("mava_ext")

# A resumed run may change these, and anything within them. The rest is built into its arrays.
_MAY_CHANGE_ON_RESUME = (
    "warmup_steps",
    *("steps", "env", "env_args", "num_envs", "env_workers", "batch_size", "updates_per_step"),
    *("train_every", "log_every", "replay", "evaluation", "checkpoint", "dataset"),
    *("wandb", "loop", "compile_effort", "devices", "plugins", "shaping"),
    *("episode_limit", "env_isolated", "sides", "observation.max_rows"),
    *placement.SETTINGS,
)


class ResumedRun:
    """A run that is yet to go on from its newest whole checkpoint, with changed `settings`."""

    def __init__(
        self, run: str | os.PathLike, settings: Mapping[str, Any], trust_code: bool = False
    ) -> None:
        """`settings["env"]` may be a Python object."""
        self._folder, changes = RunFolder.open(run), dict(settings)
        env = changes.pop("env", None)
        saved = config_to_resume(self._folder, settings, trust_code)
        if not (saved.env or saved.dataset):
            path = self._folder.config_path
            raise UsageError(f"{path} is damaged: it names no env and no dataset.")
        config = resumed_config(saved, placement.on_resume(saved, changes))
        env = (config.env or None) if env is None else env
        if isinstance(env, str) and env == OWN_LOOP:
            raise UsageError(
                f"{self._folder.path} was trained in your own loop. Name an environment with "
                "--env, or go on with mava_ext.trainer(spec, out=..., resume=True)."
            )
        source = None if env is None else env_source(config, env)
        config = changed(config, {"env": source.name}) if source else config
        origins = {name: "flag" for name, _ in flatten(nest(changes))}
        self.request = Request(config, origins, source, trust_code)

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        config, source = self.request.config, self.request.source
        with self._folder.locked() as folder:
            saved = saved_system(folder, self.request.trust_code)
            spec, episode_limit = probe(config, source, like=saved.spec)
            if saved.joint and saved.spec.state is None:  # Its critics read the observations.
                spec = dataclasses.replace(spec, state=None)
            problem = f"The environment has changed since {folder.path} was saved"
            saved.check_fits(spec, problem, with_state=True)

            system, checkpoint = System(config, spec), folder.checkpoints.newest()
            if config.steps > saved.config.steps and config.replay.size == Config().replay.size:
                compiled = loops.is_compiled(system, source)
                config = system.config = with_replay_that_fits(
                    system, self.request.origins, episode_limit, compiled
                )
            capacity = replay_capacity(system, source, episode_limit)
            loops.check(system, source, episode_limit)
            replay = empty_replay(system, source, capacity)
            state = jax.device_put(saved_state(system, checkpoint))
            trainer = Trainer(system, state, replay, loops.samples_reverb(system, source))
            trainer.env_statistics = checkpoint.env_statistics
            load_data(trainer, episode_limit, fresh=False)
            start, changes = checkpoint.counters, list(_differences(saved.config, config))
            # A saved config does not say which settings were the user's, so only changes count.
            trial = is_trial(system, dict.fromkeys(changes, "flag"))
            with open_player(system, source) as player:
                opened = folder, trainer, source, player, episode_limit, trial, start
                if start.steps < config.steps:
                    rows = _restore_progress(folder, trainer, saved.config, start, trial)
                    yield Run(*opened, saved_replay=rows)
                else:
                    log.warning(
                        "%s has all its steps, and is left as it is. Raise --steps to go on.",
                        folder.path,
                    )
                    yield Run(*opened, keeps_score=bool(changes) or _is_scored(folder, start.steps))


def resumed_config(saved: Config, changes: Mapping[str, Any]) -> Config:
    config = changed(saved, changes)
    check_saveable(config)
    for name in _differences(saved, config):
        if not (name.split(".")[0] in _MAY_CHANGE_ON_RESUME or name.endswith("learning_rate")):
            raise UsageError(
                f"A resumed run cannot change {name}. "
                f"It can change any learning rate, and: {', '.join(_MAY_CHANGE_ON_RESUME)}."
            )
    return with_absolute_datasets(config)


def _differences(before: Config, after: Config) -> Iterator[str]:
    """The dotted names of the settings that differ."""
    old = dict(flatten(before.model_dump()))
    for name, value in flatten(after.model_dump()):
        if toml_value(value) != toml_value(old.get(name)):
            yield name


def _is_scored(folder: RunFolder, step: int) -> bool:
    """False for a run that was killed during its closing evaluation."""
    return any("eval_return" in line and line["step"] >= step for line in read_metrics(folder.path))


def _restore_progress(
    folder: RunFolder, trainer: Trainer, before: Config, counters: Counters, trial: bool
) -> Snapshot | None:
    """Restores the run's replay and timeline, and records its new config. Returns that replay."""
    system, config, step = trainer.system, trainer.system.config, counters.steps
    rows = _saved_replay(folder, system, before, step)
    held = min(rows.size, trainer.replay.capacity) if rows else 0
    # A run that has learned, and was stopped just before its end, must still be able to finish.
    new_waits = any(delays_learning(system, name) for name in _differences(before, config))
    if new_waits or not (counters.updates or trial):
        check_learns(system, step, held)
    timeline = read_timeline(folder.path, before)
    trainer.timeline = timeline.resumed(step, before, config)
    trainer.rounds = math.ceil(counters.updates / system.schedule.updates)

    if rows is None:
        folder.checkpoints.remove_replay()
    elif trainer.in_reverb:
        trainer.rows = held
    else:
        trainer.restore(rows)
    # In this order, a kill between the two writes leaves a timeline that the next resume adjusts.
    write_timeline(folder.path, trainer.timeline, config)
    folder.write_config(to_toml(config.model_dump()))
    _log_refill(system, before, step, held)
    if step and trainer.timeline.steps != timeline.steps:
        _log_schedules(folder, system, trainer.timeline, step)
    return rows


def _saved_replay(folder: RunFolder, system: System, before: Config, step: int) -> Snapshot | None:
    """The saved rows that suit a run which goes on from `step`, and whose config was `before`."""
    config = system.config
    if system.offline or _task_changed(before, config):
        return None
    if (found := folder.checkpoints.replay(system.blank_row)) is None:
        return None
    rows, notes = found
    if system.needs.on_policy:
        # Rollouts that do not make up whole rounds would leave every later update with stale data.
        alone = not (placement.has_actors(before) or placement.has_actors(config))
        if not (alone and before.num_envs == config.num_envs and notes["step"] == step):
            return None
    comparable = notes.get("exponent") == config.replay.priority_exponent
    return rows if comparable else rows._replace(priorities=None)


def _task_changed(before: Config, after: Config) -> bool:
    """Whether the environment is another one. The folder of its file makes no difference."""
    if before.env == OWN_LOOP:
        return False
    names = {Path(x.env).name if ".py:" in x.env else x.env for x in (before, after)}
    if any(name.startswith("<python") for name in names):  # An object has only its own name.
        names = {name.rpartition(":")[2].strip(" >") for name in names}
    return len(names) > 1 or to_toml(before.env_args) != to_toml(after.env_args)


def _log_refill(system: System, before: Config, step: int, rows: int) -> None:
    """Says if learning waits for replay to fill again, or if no update fits into the steps left."""
    config, wait = system.config, longest_wait(system, step, rows)
    if wait and system.needs.data == "replay" and step and not rows:
        other_task = _task_changed(before, config)
        log.info(
            "%s, so the run collects new rows until step %s before it learns.",
            "The saved replay is of another environment" if other_task else "No replay was saved",
            f"{wait.until:,}",
        )
    if wait and wait.until >= config.steps:
        log.info("The %s steps that are left end before another update.", config.steps - step)


def _log_schedules(folder: RunFolder, system: System, timeline: Timeline, step: int) -> None:
    """States in one line what learning rates and shaping do, now that the run's length is new."""
    config, sentences = system.config, []
    schedules = {system.groups[g].learning_rate_schedule for g in system.learning} - {"constant"}
    for schedule in sorted(schedules):
        now, later = (
            remaining_rate(schedule, timeline.progress(x), np) for x in (step, timeline.settled_at)
        )
        sentences.append(
            f"The {schedule} schedule takes the learning rate from {now:.0%} of its setting to "
            f"{later:.0%} by step {timeline.settled_at:,}, and then to 0 at step {config.steps:,}."
        )
    shaped = any(line.get("largest_shaping") for line in read_metrics(folder.path))
    if shaped and config.shaping.initial_weight and config.shaping.fade:
        fading = f"Shaping fades out at step {timeline.faded_at:,}."
        sentences.append(fading if step < timeline.faded_at else "Shaping stays faded.")
    if sentences:
        log.info(" ".join(sentences))
