"""A whole sweep: check every trial, run those that are not done, and compare them all."""

import dataclasses
import logging
import os
import re
from pathlib import Path

from mava_ext.config import placement
from mava_ext.config.files import read_toml, to_toml, toml_value
from mava_ext.config.placement import planning_for
from mava_ext.config.request import Request, with_moved_files
from mava_ext.config.resolution import changed, flatten
from mava_ext.config.settings import Config
from mava_ext.errors import UsageError
from mava_ext.runs.folder import RunFolder
from mava_ext.sweeps.exports import write_exports
from mava_ext.sweeps.folder import SweepFolder
from mava_ext.sweeps.job import Job
from mava_ext.sweeps.results import Result, read_result
from mava_ext.sweeps.trials import Plan, Trial, by_setting, read_plan
from mava_ext.sweeps.tuning import check_installed, run_jobs
from mava_ext.training.starting import NewRun

log = logging.getLogger("mava_ext")

_OPEN_TABLES = re.compile(r"(groups|(evaluation\.)?env_args)\.")


def checked_plan(file: str | os.PathLike, trust_code: bool = False) -> Plan:
    """Reads a sweep, and builds each setting's team, so that mistakes show before any training."""
    plan = read_plan(file, trust_code)
    warnings: dict[str, None] = {}
    for trials in by_setting(plan.trials):
        # Check one seed per setting, unless other settings are derived from the seed.
        distinct = {repr(trial.values): trial for trial in reversed(trials)}
        for trial in distinct.values():
            try:
                _check_one_process(trial.request)
                _check_stoppable(plan, trial.request.config)
                with planning_for(plan.config.gpus):
                    warnings |= dict.fromkeys(NewRun(trial.request).check())
            except UsageError as error:
                raise UsageError(f"Trial {trial.name}: {error}") from error
    for warning in warnings:
        log.warning(warning)
    return plan


def run_sweep(plan: Plan, out: str | os.PathLike, address: str = "") -> list[Result]:
    """Goes on with whatever `out` holds of this sweep. A failed trial is tried again."""
    folder = SweepFolder(out)
    folder.check_usable()
    trials = [_grouped_for_wandb(trial) for trial in plan.trials]
    if not folder.notes.exists():
        check_installed()
    with RunFolder(folder.path).locked():
        for trial in trials:
            _check_unchanged(folder, trial)
        waiting = [trial for trial in trials if not folder.done(trial.name)]
        log.info("%d of %d trials to run, in %s", len(waiting), len(trials), out)
        if waiting:
            run_jobs(prepare_jobs(plan, folder, waiting), folder, plan.config, address)
        results = [read_result(folder, trial) for trial in trials]
        write_exports(folder, results)
    return results


def prepare_jobs(plan: Plan, folder: SweepFolder, waiting: list[Trial]) -> list[Job]:
    on_task: dict[str, list[str]] = {}
    for trial in plan.trials:
        on_task.setdefault(trial.task, []).append(trial.name)
    jobs = []
    for trial in waiting:
        config, origins, _, trusted = trial.request
        folder.prepare(trial.name, to_toml(config.model_dump()))
        where, rivals = (folder, plan.config, trial.name), on_task[trial.task]
        jobs.append(Job(*where, config.steps, rivals, Path.cwd(), origins, trusted))
    return jobs


def _check_one_process(request: Request) -> None:
    config = request.config
    if placement.has_actors(config) or config.address:
        raise UsageError(
            "A trial is one process, so it takes no launcher, Reverb or address. "
            "To spread trials over a cluster, pass --address."
        )
    placement.check(config, request.origins, request.source, False)


def _check_stoppable(plan: Plan, config: Config) -> None:
    metric = plan.config.early_stopping.metric
    evaluation = config.evaluation
    logged = {
        "": True,
        "eval_return": evaluation.every and evaluation.episodes and (config.env or evaluation.env),
        "train_return": not placement.learns_offline(config),
        "skill_accuracy": any(group.has_skills for group in config.possible_groups()),
    }
    if not logged[metric]:
        raise UsageError(f"sweep.early_stopping.metric is {metric}, which it does not log.")


def _grouped_for_wandb(trial: Trial) -> Trial:
    config = trial.request.config
    if config.wandb.group or not config.wandb.project:
        return trial
    config = changed(config, {"wandb.group": trial.name.rpartition(",")[0]})
    return dataclasses.replace(trial, request=trial.request._replace(config=config))


def _check_unchanged(folder: SweepFolder, trial: Trial) -> None:
    """Refuses to go on with a trial that was started under other settings."""
    if not (folder.started(trial.name) and folder.config(trial.name).exists()):
        return
    # Validating the file would run the plug-ins that it names.
    run = RunFolder.open(folder.run(trial.name))
    before = dict(flatten(with_moved_files(read_toml(folder.config(trial.name)), run)))
    now = dict(flatten(trial.request.config.model_dump()))
    for name in before | now:
        # A setting that only one version of mava-ext has is no change; an added argument is.
        comparable = (name in before and name in now) or _OPEN_TABLES.match(name)
        if comparable and toml_value(before.get(name)) != toml_value(now.get(name)):
            raise UsageError(
                f"{folder.run(trial.name)} was started with {name} = {before.get(name)!r}, and now "
                f"it is {now.get(name)!r}. Choose another --out, or delete that run."
            )
