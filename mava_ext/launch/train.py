"""Trains a team, or resumes a run, in whichever loop suits it."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mava_ext.config import placement
from mava_ext.config.given_episodes import episodes_on_disk
from mava_ext.config.presets import Chosen
from mava_ext.config.request import Request, read_request
from mava_ext.play.team import Team
from mava_ext.training import loops
from mava_ext.training.callbacks import Callback, check_callbacks
from mava_ext.training.compilation import QUICK_START
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.monitor import Monitor
from mava_ext.training.run import PendingRun, Run
from mava_ext.training.starting import NewRun

log = logging.getLogger("mava_ext")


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
        algo: An algorithm's name or a plug-in. The default, `auto`, chooses one from the
            environment and the budget.
        steps: Environment steps; for an offline learner, updates.
        seed: Decides the whole run, unless it is distributed.
        out: The run's folder. The default is a new one under `runs/`.
        config: A TOML file of settings. Arguments override it.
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
    with episodes_on_disk(config, settings, trust_code) as on_disk:
        run = NewRun(read_request(config, on_disk, trust_code), out)
        return launch(run, progress, callbacks, allow_open_ports)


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
    from mava_ext.training.resuming import ResumedRun

    resumed = ResumedRun(run, settings | given(steps=steps, env=env), trust_code)
    return launch(resumed, progress, callbacks, allow_open_ports)


def given(**arguments: Any) -> dict[str, Any]:
    """Those arguments that the caller did not leave out."""
    return {name: value for name, value in arguments.items() if value is not None}


@QUICK_START
def launch(
    pending: PendingRun,
    progress: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_open_ports: bool = False,
) -> Team:
    """Opens a run, and trains it to its end. It imports only the loop that the run uses."""
    check_launch(pending, callbacks, allow_open_ports)
    config = pending.request.config
    say_choice(pending.request, progress)
    with contextlib.ExitStack() as stack:
        if placement.launcher(config) == "launchpad":
            from mava_ext.distributed import launchpad_launcher

            return launchpad_launcher.train(pending, progress, callbacks)
        if placement.launcher(config) == "ray" and config.address:
            from mava_ext.distributed.ray_cluster import connected

            # A cluster that cannot be joined is refused before the folder is made.
            stack.enter_context(connected(config.address))
        run = stack.enter_context(pending.open())
        loop = _loop(run, allow_open_ports)
        with Interrupts() as interrupts, Monitor(run, interrupts, progress, callbacks) as monitor:
            if monitor.running:
                loop(monitor)
    return monitor.team()


def say_choice(request: Request, progress: bool) -> None:
    """Says in one line which learner was chosen for the run, and why."""
    config, origins = request.config, request.origins
    parts = {
        "algo": config.algo,
        "mixer": f"mixer={config.mixer}",
        "central_critic": "a central critic",
        "skills.separate": f"a {config.skills.learner} learner for each skill",
    }
    chosen = [name for name in parts if isinstance(origins.get(name), Chosen)]
    if not chosen:
        return
    line = f"Chose {' with '.join(map(parts.__getitem__, chosen))} ({origins[chosen[0]]})."
    log.info(line)
    if progress and not log.isEnabledFor(logging.INFO):
        print(line, file=sys.stderr)


def check_launch(run: PendingRun, callbacks: Sequence[Callback], allow_open_ports: bool) -> None:
    """Refuses bad callbacks, and a launcher or a store that cannot be used here."""
    placement.check(run.request.config, run.request.origins, run.request.source, allow_open_ports)
    check_callbacks(callbacks)


def _loop(run: Run, allow_open_ports: bool) -> Callable[[Monitor], None]:
    if placement.has_actors(run.config):
        from mava_ext.distributed import learner, ray_launcher

        if run.config.launcher == "ray":
            return ray_launcher.train
        return functools.partial(learner.train_in_threads, allow_open_ports=allow_open_ports)
    if loops.is_compiled(run.system, run.source):
        from mava_ext.training.loops import compiled

        return compiled.train
    from mava_ext.training.loops import host

    return host.train_offline if run.system.offline else host.train
