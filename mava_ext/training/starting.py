"""A new run: assembles its system, refuses what cannot work, and only then makes its folder."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from typing import Any

import jax

from mava_ext.assembly import memory
from mava_ext.assembly.describing import check_compiles, with_feature_sizes
from mava_ext.assembly.footprint import trace_update
from mava_ext.assembly.system import System, grouped
from mava_ext.assembly.updates import first_state
from mava_ext.config.files import to_toml
from mava_ext.config.fitting import fit_to_spec
from mava_ext.config.given_episodes import with_dataset_inside
from mava_ext.config.request import Request
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.play.evaluation.sides import with_needed_sides
from mava_ext.play.pool.borrowing import Borrowed, borrow, with_measured_targets
from mava_ext.play.pool.warm_start import report_start
from mava_ext.runs.folder import RunFolder, check_unused, fresh_path
from mava_ext.runs.wandb_log import import_wandb
from mava_ext.training import loops
from mava_ext.training.run import Run, empty_replay, load_data, open_player, probe, replay_capacity
from mava_ext.training.trainer import Trainer
from mava_ext.training.waits import check_learns, is_trial, warmup_warnings

log = logging.getLogger("mava_ext")


class NewRun:
    """A run that is yet to be made at `out`, which by default is a new folder under `runs`."""

    # Assembling the system sets these.
    borrowed: Borrowed
    capacity: int
    episode_limit: int | None

    def __init__(self, request: Request, out: str | os.PathLike | None = None) -> None:
        self.request, self.out = request, out

    def __reduce__(self) -> tuple[Any, ...]:
        return NewRun, (self.request, self.out)  # A system does not pickle.

    @functools.cached_property
    def system(self) -> System:
        """Assembled on first use, with nothing written. Its config is the one that trains."""
        config, origins, source, trust_code = self.request
        if config.wandb.project:
            import_wandb(config.wandb)
        spec, self.episode_limit = probe(config, source)
        config = fit_to_spec(config, origins, grouped(spec, config))
        config = with_needed_sides(config, spec, source)
        config, self.borrowed = borrow(config, spec, trust_code)
        config = with_feature_sizes(config, spec, source)
        system = System(with_measured_targets(config, spec, source, trust_code), spec)
        _check_skills(system)
        is_compiled = loops.is_compiled(system, source)
        system.config = memory.with_replay_that_fits(
            system, origins, self.episode_limit, is_compiled
        )
        self.capacity = replay_capacity(system, source, self.episode_limit)
        _check_plugins(system)
        check_compiles(system, source)
        loops.check(system, source, self.episode_limit)
        if not is_trial(system, origins):
            check_learns(system)
        return system

    def check(self) -> list[str]:
        """Refuses what `open` would, with nothing learned or written. Returns its warnings."""
        from mava_ext.datasets.formats import open_dataset

        for path in self.system.config.dataset:
            open_dataset(path, self.system.spec)
        with open_player(self.system, self.request.source):
            return list(warmup_warnings(self.system, self.request.origins))

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        if self.out is not None:
            check_unused(self.out)
        system, source, origins = self.system, self.request.source, self.request.origins
        to_toml(system.config.model_dump())  # Refuses settings that could not be saved.
        for warning in warmup_warnings(system, origins):
            log.warning(warning)

        state, kept = self.borrowed.first_state(system, first_state(system))
        # The device fills replay with zeros in the background, and would keep the state waiting.
        replay = empty_replay(system, source, self.capacity)
        trainer = Trainer(system, state, replay, loops.samples_reverb(system, source))
        lines = load_data(trainer, self.episode_limit, fresh=True)
        with (
            open_player(system, source) as player,
            RunFolder(fresh_path(self.out, run_name(self.request.config))).locked() as folder,
        ):
            system.config, copies = with_dataset_inside(system.config, folder.path)
            arrays = {"state": jax.device_get(trainer.state)}
            folder.create(to_toml(system.config.model_dump()), system.spec, arrays, copies)
            report_start(folder.path, system.config.init_from, kept)
            trial = is_trial(system, origins)
            yield Run(
                folder, trainer, source, player, self.episode_limit, trial, first_metrics=lines
            )


def run_name(config: Config) -> str:
    return f"{config.env or 'offline'}-{config.algo.rpartition(':')[2]}"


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
    if not all(plugin.built_in for group in system.groups for plugin in group.plugins_used):
        trace_update(system)
