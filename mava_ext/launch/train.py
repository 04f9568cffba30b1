"""Trains a team, or resumes a run, in whichever loop suits it."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mava_ext.assembly.compilation import COMPILATION_CACHE
from mava_ext.config import placement
from mava_ext.config.given_episodes import episodes_on_disk
from mava_ext.config.request import Request, config_to_resume, read_request
from mava_ext.config.resolution import flatten, nest
from mava_ext.config.settings import Config
from mava_ext.distributed import launchpad_launcher, ray_launcher, reverb_loop
from mava_ext.distributed.ray_cluster import connected
from mava_ext.errors import UsageError
from mava_ext.play.team import Team
from mava_ext.runs.folder import RunFolder
from mava_ext.training import starting
from mava_ext.training.callbacks import Callback, check_callbacks
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.loops import compiled, host, offline
from mava_ext.training.run import OpenRun, Run


def train(
    env: Any = None,
    algo: str | type | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    *,
    config: str | os.PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Team:
    """Trains a team, and leaves a run folder.

    Args:
        env: A name such as `mpe/simple_spread`, a function that builds an environment, or one to
            copy.
        algo: An algorithm's name or a plug-in. The default is `sac`, unless a preset chooses.
        steps: Environment steps; for an offline learner, updates.
        seed: Decides the whole run, unless it is distributed.
        out: The run's folder. The default is a new one under `runs/`.
        config: A TOML file of settings. Arguments beat it.
        callbacks: Functions that are called with an `Event` for each line of metrics.
        progress: Whether to show a progress bar.
        allow_open_ports: Lets Reverb and Launchpad start. They listen on every interface.
        trust_code: Whether the code that somebody else's run names may run.
        **settings: Any other setting, such as `n_step=3` or `skills={"count": 4}`. Here
            `dataset` may also be an iterator of episodes or of transitions.

    Returns:
        The trained team, with its closing evaluation in `scores`.

    Example:
        team = mava_ext.train("mpe/simple_spread", "diayn", 50_000, skills={"count": 4})
    """
    settings |= given(env=env, algo=algo, steps=steps, seed=seed)
    return train_with(config, settings, out, progress, callbacks, allow_open_ports, trust_code)


def resume(
    run: str | os.PathLike,
    steps: int | None = None,
    env: Any = None,
    *,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Team:
    """Goes on from a run's newest checkpoint.

    Args:
        run: The run's folder.
        steps: The steps that it should have in all. The default is its original number.
        env: Needed only if the run's environment cannot be imported by name.
        callbacks: As for `train`.
        progress: As for `train`.
        allow_open_ports: As for `train`.
        trust_code: As for `train`.
        **settings: Changes to the settings that a resumed run may change.

    Returns:
        The trained team.

    Example:
        team = mava_ext.resume("runs/first", steps=300_000)
    """
    settings |= given(steps=steps, env=env)
    return resume_with(run, settings, progress, callbacks, allow_open_ports, trust_code)


def given(**arguments: Any) -> dict[str, Any]:
    """Those arguments that the caller did not leave out."""
    return {name: value for name, value in arguments.items() if value is not None}


def train_with(
    file: str | os.PathLike | None,
    settings: Mapping[str, Any],
    out: str | os.PathLike | None,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_open_ports: bool = False,
    trust_code: bool = False,
) -> Team:
    """`train`, for callers whose settings are data and may have any name."""
    with episodes_on_disk(file, settings, trust_code) as settings:
        prepared = prepare_new(read_request(file, settings, trust_code), out, allow_open_ports)
        return launch(prepared, progress, callbacks)


def resume_with(
    run: str | os.PathLike,
    settings: Mapping[str, Any],
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_open_ports: bool = False,
    trust_code: bool = False,
) -> Team:
    """`resume`, for callers whose settings are data and may have any name."""
    prepared = prepare_resumed(run, settings, allow_open_ports, trust_code)
    return launch(prepared, progress, callbacks)


class Prepared(NamedTuple):
    """A run whose placement has been checked, and whose folder has not been touched."""

    open_run: OpenRun
    config: Config
    allow_open_ports: bool


def prepare_new(
    request: Request, out: str | os.PathLike | None, allow_open_ports: bool
) -> Prepared:
    placement.check(request.config, request.origins, request.source, allow_open_ports)
    open_run = functools.partial(starting.begin, request, out)
    return Prepared(open_run, request.config, allow_open_ports)


def prepare_resumed(
    run: str | os.PathLike, settings: Mapping[str, Any], allow_open_ports: bool, trust_code: bool
) -> Prepared:
    changes = dict(settings)
    env = changes.pop("env", None)
    folder = RunFolder.open(run)
    saved = config_to_resume(folder, settings, trust_code)
    if not (saved.env or saved.dataset):
        raise UsageError(f"{folder.config_path} is damaged: it names no env and no dataset.")
    asked, changes = dict(flatten(nest(changes))), placement.on_resume(saved, changes)
    config = starting.resumed_config(saved, changes)
    placement.check(config, asked, env, allow_open_ports)
    open_run = functools.partial(starting.reopen, run, env, changes, trust_code)
    return Prepared(open_run, config, allow_open_ports)


@COMPILATION_CACHE
def launch(prepared: Prepared, progress: bool, callbacks: Sequence[Callback]) -> Team:
    """Opens the run, and trains it to its end."""
    open_run, config, allow_open_ports = prepared
    check_callbacks(callbacks)
    launcher = placement.launcher(config)
    if launcher == "launchpad":
        return launchpad_launcher.train(open_run, config, progress, callbacks)
    # A cluster that cannot be joined is refused before the folder is made.
    joins = launcher == "ray" and config.address
    with (
        connected(config.address) if joins else contextlib.nullcontext(),
        open_run() as start,
        Interrupts() as interrupts,
    ):
        run = Run(start, interrupts, progress, callbacks, allow_open_ports)
        with run.monitor:
            _loop(run)(run)
    return run.team()


def _loop(run: Run) -> Callable[[Run], None]:
    config = run.system.config
    if placement.has_actors(config):
        return ray_launcher.run if config.launcher == "ray" else reverb_loop.run
    if compiled.chosen(run.system, run.source):
        return compiled.run
    return offline.run if run.system.offline else host.run
