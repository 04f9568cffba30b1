"""Gets a run ready: checks a request, assembles its system, and makes or reopens its folder."""

import contextlib
import logging
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.assembly import demonstrations, memory
from mava_ext.assembly.data import dataset_steps, full_replay
from mava_ext.assembly.describing import check_compiles, with_feature_sizes
from mava_ext.assembly.saved import saved_state, saved_system
from mava_ext.assembly.seeds import derive_key, derive_seeds
from mava_ext.assembly.system import System, grouped
from mava_ext.assembly.timeline import read_timeline, write_timeline
from mava_ext.assembly.trainer import Trainer
from mava_ext.assembly.updates import Updates, initial_state
from mava_ext.config import placement
from mava_ext.config.files import to_toml, toml_value
from mava_ext.config.given_episodes import with_dataset_inside
from mava_ext.config.observations import fitted_to_observations
from mava_ext.config.request import (
    Request,
    check_saveable,
    env_source,
    with_absolute_datasets,
)
from mava_ext.config.resolution import changed, flatten
from mava_ext.config.settings import Config
from mava_ext.datasets import read_spec
from mava_ext.datasets.formats import open_dataset
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.sides import with_sides_for_partners
from mava_ext.play.pool.borrowing import Borrowed, borrow
from mava_ext.play.pool.earlier_runs import with_measured_targets
from mava_ext.play.pool.warm_start import report_start
from mava_ext.replay.ring import Replay
from mava_ext.replay.shards import empty_shards
from mava_ext.replay.snapshots import Snapshot
from mava_ext.runs.checkpoints import Counters
from mava_ext.runs.folder import RunFolder, check_unused, fresh_path
from mava_ext.runs.metrics import read_metrics
from mava_ext.runs.wandb_log import import_wandb
from mava_ext.specs.team import TeamSpec
from mava_ext.training import continuing
from mava_ext.training.loops import compiled
from mava_ext.training.run import Start
from mava_ext.training.waits import WAITS, check_learns, fitted_to_turns, forewarn, is_trial

log = logging.getLogger("mava_ext")

# A resumed run may change these, and anything within them. The rest is built into its arrays.
_MAY_CHANGE_ON_RESUME = (
    "warmup_steps",
    *("steps", "env", "env_args", "num_envs", "env_workers", "batch_size", "updates_per_step"),
    *("train_every", "log_every", "replay", "evaluation", "checkpoint", "dataset"),
    *("wandb", "loop", "compile_effort", "devices", "plugins", "shaping"),
    *("episode_limit", "env_isolated", "sides"),
    *placement.SETTINGS,
)


class Assembled(NamedTuple):
    system: System
    borrowed: Borrowed
    capacity: int
    """The rows that replay holds."""
    episode_limit: int | None


def assemble(request: Request) -> Assembled:
    """Builds a new run's system, and refuses settings that cannot work."""
    config, origins, source, trust_code = request
    if config.wandb.project:
        import_wandb(config.wandb)
    spec, episode_limit = _probe(config, source)
    config = fitted_to_observations(config, origins, grouped(spec, config))
    config = fitted_to_turns(config, origins, spec)
    config = with_sides_for_partners(config, spec, source)
    config, borrowed = borrow(config, spec, trust_code)
    config = with_feature_sizes(config, spec, source)
    system = System(with_measured_targets(config, spec, source, trust_code), spec)
    _check_skills(system)
    is_compiled = compiled.chosen(system, source)
    system.config = memory.with_replay_that_fits(system, origins, episode_limit, is_compiled)
    capacity = _capacity(system, source, episode_limit)
    _check_plugins(system)
    check_compiles(system, source)
    compiled.check(system, source, episode_limit)
    if not is_trial(system, origins):
        check_learns(system)
    return Assembled(system, borrowed, capacity, episode_limit)


def check(request: Request) -> list[str]:
    """Refuses what `begin` would, with nothing learned or written. Returns its warnings."""
    system = assemble(request).system
    for path in system.config.dataset:
        open_dataset(path, system.spec)
    with _player(system, request.source):
        return list(forewarn(system, request.origins))


@contextlib.contextmanager
def begin(request: Request, out: str | os.PathLike | None) -> Iterator[Start]:
    """Starts a new run. Everything that can be refused is checked before the folder is made."""
    config, source = request.config, request.source
    if out is not None:
        check_unused(out)
    system, borrowed, capacity, episode_limit = assemble(request)
    to_toml(system.config.model_dump())  # Refuses settings that could not be saved.
    for warning in forewarn(system, request.origins):
        log.warning(warning)

    trainer = Trainer.fresh(system, _replay(system, source, capacity))
    trainer.state, kept = borrowed.first_state(system, trainer.state)
    first_metrics = _load_data(trainer, episode_limit, fresh=True)
    with (
        _player(system, source) as player,
        RunFolder(fresh_path(out, run_name(config))).locked() as folder,
    ):
        system.config, copies = with_dataset_inside(system.config, folder.path)
        text, arrays = to_toml(system.config.model_dump()), {"state": jax.device_get(trainer.state)}
        folder.create(text, system.spec, arrays, copies)
        report_start(folder.path, config.init_from, kept)
        trial = is_trial(system, request.origins)
        yield Start(
            folder, trainer, Counters(), source, player, first_metrics, False, episode_limit, trial
        )


def run_name(config: Config) -> str:
    return f"{config.env or 'offline'}-{config.algo.rpartition(':')[2]}"


@contextlib.contextmanager
def reopen(
    run: str | os.PathLike, env: Any, changes: Mapping[str, Any], trust_code: bool
) -> Iterator[Start]:
    """Goes on from a run's newest whole checkpoint."""
    with RunFolder.open(run).locked() as folder:
        saved = saved_system(folder, trust_code)
        config = resumed_config(saved.config, changes)
        env = (config.env or None) if env is None else env
        source = None if env is None else env_source(config, env)
        config = changed(config, {"env": source.name}) if source else config
        spec, episode_limit = _probe(config, source, like=saved.spec)
        problem = f"The environment has changed since {run} was saved"
        saved.check_fits(spec, problem, with_state=True)

        system, checkpoint = System(config, spec), folder.checkpoints.newest()
        capacity = _capacity(system, source, episode_limit)
        compiled.check(system, source, episode_limit)
        replay = _replay(system, source, capacity)
        trainer = Trainer(system, jax.device_put(saved_state(system, checkpoint)), replay)
        trainer.env_statistics = checkpoint.env_statistics
        _load_data(trainer, episode_limit, fresh=False)
        with _player(system, source) as player:
            counters, keeps_score, rows = checkpoint.counters, False, None
            # Nothing tells any longer which of the saved settings were the user's own.
            trial = is_trial(system, dict.fromkeys(_differences(saved.config, config), "flag"))
            if counters.steps < config.steps:
                rows = _go_on(folder, trainer, saved.config, counters, trial)
            else:
                log.warning(
                    "%s has all its steps, and is left as it is. Raise --steps to go on.", run
                )
                # A run that was killed during its closing evaluation still lacks one.
                scored = any(
                    "eval_return" in line and line["step"] >= counters.steps
                    for line in read_metrics(folder.path)
                )
                keeps_score = scored or any(_differences(saved.config, config))
            yield Start(
                folder,
                trainer,
                counters,
                source,
                player,
                (),
                keeps_score,
                episode_limit,
                trial,
                rows,
            )


def _go_on(
    folder: RunFolder, trainer: Trainer, before: Config, counters: Counters, trial: bool
) -> Snapshot | None:
    """Takes up the run's replay and timeline, and records its new config. Returns that replay."""
    system, config, step = trainer.system, trainer.system.config, counters.steps
    rows = continuing.saved_replay(folder, system, before, step)
    held = min(rows.size, trainer.replay.capacity) if rows else 0
    # A run that has learned, and was stopped just before its end, must still be able to finish.
    new_waits = any(name.endswith(WAITS) for name in _differences(before, config))
    if new_waits or not (counters.updates or trial):
        check_learns(system, step, held)
    timeline = read_timeline(folder.path, before)
    trainer.timeline = timeline.resumed(step, before, config)
    trainer.rounds = math.ceil(counters.updates / system.schedule.updates)

    if rows is None:
        folder.checkpoints.remove_replay()
    elif placement.uses_reverb(config):
        trainer.rows = held
    else:
        trainer.restore(rows)
    # In this order, a kill between the two writes leaves a timeline that the next resume adjusts.
    write_timeline(folder.path, trainer.timeline, config)
    folder.write_config(to_toml(config.model_dump()))
    continuing.mention_wait(system, before, step, held)
    if step and trainer.timeline.steps != timeline.steps:
        continuing.mention_timeline(folder, system, trainer.timeline, step)
    return rows


def _differences(before: Config, after: Config) -> Iterator[str]:
    """The dotted names of the settings that differ."""
    old = dict(flatten(before.model_dump()))
    for name, value in flatten(after.model_dump()):
        if toml_value(value) != toml_value(old.get(name)):
            yield name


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


def _probe(
    config: Config, source: EnvSource | None, like: TeamSpec | None = None
) -> tuple[TeamSpec, int | None]:
    """The team's spec, and the most steps in an episode if that is known.

    With `like`, the environment is read as it was then: as one agent or a team, in turns or not.
    """
    spec, limit = (read_spec(config.dataset), None) if source is None else source.probe(like)
    return spec, min(filter(None, (config.episode_limit, limit)), default=None)


def _check_skills(system: System) -> None:
    if system.config.skills.reward != "auto" and not system.has_skills:
        raise UsageError(
            f"skills.reward is set, but {system.config.algo} learns no skills. Set algo to diayn "
            "for that reward alone, or to diayn-smerl to add it to the task's."
        )
    for g in system.learning:
        if system.groups[g].keeps_to_task:
            system.groups[g].smerl.check()


def _check_plugins(system: System) -> None:
    """Traces one update, so that a plug-in's mistake shows before the run's folder is made."""
    if all(plugin.built_in for group in system.groups for plugin in group.plugins_used):
        return
    key, count = derive_key(0, "shapes"), system.schedule.batch_rows
    rows = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)), system.blank_row)
    state = jax.eval_shape(lambda: initial_state(system, key))
    recent = rows if system.needs.recent_rows else None
    jax.eval_shape(Updates(system).update, state, key, rows, recent)


def _capacity(system: System, source: EnvSource | None, episode_limit: int | None) -> int:
    config = system.config
    from_data = [
        group.algo
        for group, needs in zip(system.groups, system.group_needs, strict=True)
        if needs.data == "dataset" or needs.demonstrations is not None
    ]
    if from_data and not config.dataset:
        raise UsageError(f"{from_data[0]} learns from data: give it some with --dataset.")
    if config.dataset and not from_data:
        raise UsageError(f"Only crr and aquadem learn from a dataset, and this is {config.algo}.")
    memory.check_learner_fits(system)
    if system.offline:
        return 1
    if not config.env:
        raise UsageError(f"{config.algo} needs an environment: name one with --env.")
    memory.check_episodes_fit(system, episode_limit)
    return memory.replay_capacity(system, episode_limit, compiled.rings(system, source))


def _replay(system: System, source: EnvSource | None, capacity: int) -> Replay:
    if (rings := compiled.rings(system, source)) > 1:
        return empty_shards(system.blank_row, capacity, rings)
    return Replay.create(system.blank_row, capacity)


def _load_data(trainer: Trainer, episode_limit: int | None, fresh: bool) -> list[dict[str, float]]:
    """Gives the trainer its dataset. Returns the metrics of what is learned from it beforehand."""
    system = trainer.system
    if system.offline:
        trainer.replay = full_replay(system, trainer.policy, dataset_steps(system, episode_limit))
        trainer.rows = trainer.replay.capacity
    elif system.config.dataset:
        return demonstrations.prepare(trainer, episode_limit, fresh)
    return []


def _player(
    system: System, source: EnvSource | None
) -> contextlib.AbstractContextManager[Player | None]:
    config = system.config.evaluation
    if config.env:
        source = env_source(system.config, config.env, config.env_args)
    elif source:
        source = source.with_args(config.env_args)
    if source is None or not config.episodes:
        return contextlib.nullcontext()
    return Player(system, source, config.episodes, derive_seeds(1, system.config.seed, "player")[0])
