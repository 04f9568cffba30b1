"""Where a run's nodes go, and what is refused before any of them starts."""

import contextlib
import contextvars
import importlib.util
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import cloudpickle

from mava_ext._extras import require
from mava_ext.config.resolution import changed, flatten, nest
from mava_ext.config.settings import AgentConfig, Config, merge
from mava_ext.errors import UsageError

log = logging.getLogger("mava_ext")

SETTINGS = ("launcher", "actors", "address", "launchpad_threads", "restarts", "timeouts")
"""Those outside `replay` that say where a run happens. A resumed run may change them all."""

_DEFAULT_ACTORS = 2
_PLANNED_GPUS = contextvars.ContextVar[int | None]("planned_gpus", default=None)


@contextlib.contextmanager
def planning_for(gpus: float) -> Iterator[None]:
    """Inside, runs are sized and checked for another process: so many GPUs, or a CPU with 0."""
    token = _PLANNED_GPUS.set(math.ceil(gpus))
    try:
        yield
    finally:
        _PLANNED_GPUS.reset(token)


def planned_gpus() -> int | None:
    """None if the run will use this process's own devices."""
    return _PLANNED_GPUS.get()


def _deciding_groups(config: Config) -> list[AgentConfig]:
    """The group settings that decide how the team learns, before its groups are known.

    Offline and online learners never share a team, so a named group that learns decides.
    """
    run, *named = config.possible_groups()
    return [group for group in named if group.learns] or [run]


def learns_offline(config: Config) -> bool:
    """Whether the team learns from datasets alone."""
    return any(group.offline for group in _deciding_groups(config))


def learns_from_rollouts(config: Config) -> bool:
    return any(group.base_needs.on_policy for group in _deciding_groups(config))


def launcher(config: Config) -> str:
    """The launcher in effect. Learning from a dataset alone leaves it nothing to place."""
    return "none" if learns_offline(config) else config.launcher


def uses_reverb(config: Config) -> bool:
    backend = config.replay.backend
    usual = config.launcher == "launchpad" and not learns_from_rollouts(config)
    wanted = backend == "reverb" or (backend == "auto" and usual)
    return wanted and not learns_offline(config)


def has_actors(config: Config) -> bool:
    """Whether the run is made of nodes, in however many processes."""
    return launcher(config) != "none" or uses_reverb(config)


def actor_count(config: Config) -> int:
    if config.launcher == "none":
        return 1
    return _DEFAULT_ACTORS if config.actors == "auto" else config.actors


def has_evaluator(config: Config) -> bool:
    """The closing evaluation is always the learner's own."""
    evaluation = config.evaluation
    return config.launcher != "none" and evaluation.episodes > 0 and evaluation.every != 0


def check(config: Config, given: Collection[str], env: Any, allow_open_ports: bool) -> None:
    """`given` names the settings that whoever starts the run has chosen."""
    if not isinstance(allow_open_ports, bool):
        raise UsageError(f"allow_open_ports should be True or False; it is {allow_open_ports!r}.")
    if learns_offline(config):
        if config.launcher != "none":
            log.warning(
                "Learning from a dataset has no actors, so it runs in this process without %s.",
                config.launcher,
            )
        return
    actors_asked = "actors" in given and config.actors != "auto"
    if actors_asked and config.launcher == "none" and "launcher" not in given:
        raise UsageError("--actors needs --launcher ray or --launcher launchpad.")
    if config.address and config.launcher != "ray":
        raise UsageError("--address is that of a Ray cluster, so it needs --launcher ray.")
    if config.loop == "compiled" and has_actors(config):
        raise UsageError(
            "The compiled loop keeps actors and replay inside one program, so it takes neither a "
            "launcher nor Reverb. Set loop to 'auto'."
        )
    if config.launcher == "ray" and uses_reverb(config):
        raise UsageError("Under Ray, replay is in the learner's memory. Set replay.backend=auto.")
    if learns_from_rollouts(config) and (uses_reverb(config) or config.replay.priority_exponent):
        raise UsageError(
            "This learner uses each rollout once, in order, so it takes neither Reverb nor "
            "priorities. Set replay.backend=auto and replay.priority_exponent=0, or use sac."
        )
    for package in _packages(config):
        if not _installed(package):
            require(package, package)
    if config.launcher == "launchpad" or uses_reverb(config):
        from mava_ext.adders.reverb import check_open_ports

        if config.launcher == "launchpad":
            check_open_ports(allow_open_ports, "Launchpad, whose nodes run any code sent to them,")
        else:
            check_open_ports(allow_open_ports)
    if config.launcher != "none":
        _check_picklable(env)


def _check_picklable(env: Any) -> None:
    try:
        cloudpickle.dumps(env)
    except Exception as error:
        raise UsageError(
            f"The environment cannot be sent to actors in other processes ({error}). "
            "Name it as module:factory or file.py:factory."
        ) from error


def on_resume(saved: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, with whatever else it takes for the run to go on here."""
    changes = nest(changes)
    given, implied = dict(flatten(changes)), dict[str, Any]()
    # A cluster is sent the user's token and trusted with code, so a run folder cannot name one.
    implied["address"] = ""
    if saved.address and "address" not in given:
        log.warning("This run last used the Ray at %s. To join it: --address.", saved.address)
    inherits = "launcher" not in given and not learns_offline(saved)
    if inherits and saved.launcher != "none" and not _installed(saved.launcher):
        log.warning(
            f"{saved.launcher} is not installed, so the run goes on in this process, now and when "
            f"it is next resumed. To go back, install it and pass --launcher {saved.launcher}."
        )
        implied["launcher"] = "none"

    config = changed(saved, merge(implied, changes))
    if uses_reverb(saved) and "replay.backend" not in given:
        possible = _installed("reverb") and config.launcher != "ray"
        if not possible and saved.replay.backend == "reverb":
            log.warning("Reverb cannot be used here, so the run goes on with replay in memory.")
            implied["replay.backend"] = "auto"
    return merge(nest(implied), changes)


def _packages(config: Config) -> list[str]:
    """Each is also the name of its extra."""
    return [config.launcher] * (config.launcher != "none") + ["reverb"] * uses_reverb(config)


def _installed(package: str) -> bool:
    # A folder of that name where Python was started is found too, but has no origin.
    found = importlib.util.find_spec(package)
    return found is not None and found.origin is not None
