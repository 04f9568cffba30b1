"""One run for each of several seeds. On a JAX environment they are one mapped program."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from mava_ext.assembly import memory
from mava_ext.assembly.system import System
from mava_ext.config.files import to_toml
from mava_ext.config.given_episodes import episodes_on_disk
from mava_ext.config.request import Request, names_same_code, read_request, stored_settings
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.launch.train import check_launch, given, launch, say_choice
from mava_ext.play.team import Team
from mava_ext.runs import discovered
from mava_ext.runs.folder import RunFolder, check_unused, fresh_path
from mava_ext.runs.seeds import SeedsFolder
from mava_ext.training import loops
from mava_ext.training.callbacks import Callback
from mava_ext.training.compilation import QUICK_START
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.loops import many_seeds
from mava_ext.training.monitor import Monitor
from mava_ext.training.resuming import ResumedRun
from mava_ext.training.run import PendingRun
from mava_ext.training.starting import NewRun, run_name

log = logging.getLogger("mava_ext")

MAX_SEEDS = 1_000


def train_seeds(
    env: Any = None,
    algo: str | type | None = None,
    steps: int | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    out: str | os.PathLike | None = None,
    *,
    config: str | os.PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> list[Team]:
    """Trains one team for each seed. On a JAX environment they train at once, as one program.

    Args:
        seeds: Different whole numbers.
        out: A folder, in which each seed leaves an ordinary run called `seed-N`. If the same call
            was cut short there, it goes on from their checkpoints.
        callbacks: Called for every seed's lines. Stopping ends all that are training at once.
        **settings: The other arguments are those of `train`.

    Returns:
        The teams, in the order of `seeds`.

    Example:
        teams = mava_ext.train_seeds("mava_ext/navigation", "sac", 100_000, seeds=range(5))
    """
    settings |= given(env=env, algo=algo, steps=steps)
    with episodes_on_disk(config, settings, trust_code) as on_disk:
        requests = read_requests(config, on_disk, seeds, trust_code)
        return launch_seeds(requests, out, progress, callbacks, allow_open_ports)


def read_requests(
    file: str | os.PathLike | None,
    settings: Mapping[str, Any],
    seeds: Sequence[int],
    trust_code: bool = False,
) -> list[Request]:
    """A request for each seed."""
    if "seed" in settings:
        raise UsageError("Give either one seed or several seeds, not both.")
    if isinstance(seeds, Sized) and len(seeds) > MAX_SEEDS:
        raise UsageError(f"seeds has a limit of {MAX_SEEDS:,}; it is {len(seeds):,}.")
    listed = np.asarray(seeds)
    if listed.ndim != 1 or not 0 < len(listed) == len(set(listed.tolist())):
        raise UsageError(f"seeds should be a list of different numbers; it is {seeds!r}.")
    return [read_request(file, {**settings, "seed": seed}, trust_code) for seed in listed.tolist()]


@QUICK_START
def launch_seeds(
    requests: Sequence[Request],
    out: str | os.PathLike | None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_open_ports: bool = False,
) -> list[Team]:
    """Trains requests that differ only in their seeds, or goes on if they were cut short."""
    runs, seeds = list(map(NewRun, requests)), [request.config.seed for request in requests]
    check_launch(runs[0], callbacks, allow_open_ports)
    config, source, system = requests[0].config, requests[0].source, runs[0].system
    together = _can_train_together(system, source, len(runs))
    folder = SeedsFolder(fresh_path(None, run_name(config)) if out is None else out)
    if _was_cut_short(folder, seeds, system.config):
        log.info("Going on with the runs in %s.", folder.path)
        again: dict[str, Any] = {"env": source and source.env, "address": config.address}
        again["wandb"] = config.wandb.model_dump()
        started = (RunFolder.open(folder.run(seed)) for seed in folder.started())
        trusted = requests[0].trust_code or all(names_same_code(x, system.config) for x in started)
        return resume_seeds(folder.path, again, progress, callbacks, allow_open_ports, trusted)
    for run, seed in zip(runs, seeds, strict=True):
        run.out = folder.run(seed)
        check_unused(run.out)
    return _train_all(folder, runs, together, progress, callbacks, allow_open_ports)


@QUICK_START
def resume_seeds(
    path: str | os.PathLike,
    settings: Mapping[str, Any],
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_open_ports: bool = False,
    trust_code: bool = False,
) -> list[Team]:
    """Goes on with every seed in a folder of `train_seeds`, and starts any that had not started."""
    folder = SeedsFolder(path)
    started = folder.started()
    seeds = folder.unfinished() or started
    resumed = {
        seed: ResumedRun(folder.run(seed), settings, trust_code)
        for seed in [seed for seed in seeds if seed in started] or started[:1]
    }
    first, *others = (run.request for run in resumed.values())
    config, source = first.config, first.source

    def new_run(seed: int) -> NewRun:
        same = config.model_dump() | {"env": source and source.env, "seed": seed}
        return NewRun(read_request(None, same, trust_code), folder.run(seed))

    runs: list[PendingRun] = [resumed.get(seed) or new_run(seed) for seed in seeds]
    for run in runs:
        check_launch(run, callbacks, allow_open_ports)
    # Seeds share one program if they differ in nothing else, and stand at one step.
    together = False
    if set(seeds) <= set(started) and all(_alike(other.config, config) for other in others):
        saved = [RunFolder(folder.run(seed)) for seed in seeds]
        steps = {run.checkpoints.newest().counters.steps for run in saved}
        if source and len(steps) == 1 and steps.pop() < config.steps:
            together = _can_train_together(System(config, saved[0].read_spec()), source, len(seeds))
    return _train_all(folder, runs, together, progress, callbacks, allow_open_ports)


def _can_train_together(system: System, source: EnvSource | None, seeds: int) -> bool:
    """Whether the seeds can be one compiled program that fits in memory."""
    if source is None or seeds < 2 or not loops.is_compiled(system, source):
        return False
    return memory.seeds_fit_together(system, source.build().episode_limit, seeds)


def _was_cut_short(folder: SeedsFolder, seeds: Sequence[int], config: Config) -> bool:
    """Whether the folder holds an unfinished attempt with these seeds and these settings."""
    started = [seed for seed in folder.started() if seed in seeds]
    if not started or folder.unfinished() != list(seeds):
        return False
    saved = stored_settings(RunFolder(folder.run(started[0])))
    asked = config.model_dump() | {"seed": started[0]}
    return to_toml(discovered.split(saved)[0]) == to_toml(discovered.split(asked)[0])


def _alike(first: Config, second: Config) -> bool:
    """Whether they are equal, but for their seeds and where their copies of a dataset are."""
    one, other = (to_toml(x.model_dump(exclude={"seed", "dataset"})) for x in (first, second))
    return one == other


def _train_all(
    folder: SeedsFolder,
    runs: Sequence[PendingRun],
    together: bool,
    progress: bool,
    callbacks: Sequence[Callback],
    allow_open_ports: bool,
) -> list[Team]:
    folder.begin([run.request.config.seed for run in runs])
    try:
        if together:
            say_choice(runs[0].request, progress)
            teams = _train_together(runs, progress, callbacks)
        else:
            teams = [launch(run, progress, callbacks, allow_open_ports) for run in runs]
    except BaseException:
        if not folder.started():  # There is nothing to go on with.
            folder.end()
        raise
    folder.end()
    return teams


def _train_together(
    pending: Sequence[PendingRun], progress: bool, callbacks: Sequence[Callback]
) -> list[Team]:
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(run.open()) for run in pending]
        interrupts = stack.enter_context(Interrupts())
        monitors = [
            stack.enter_context(Monitor(run, interrupts, progress and run is runs[0], callbacks))
            for run in runs
        ]
        many_seeds.train(monitors)
    return [monitor.team() for monitor in monitors]
