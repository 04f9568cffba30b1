"""Trains for a few seconds in a scratch folder, and reports the run's speed."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from mava_ext.assembly.sharding import Devices
from mava_ext.config.placement import has_actors, uses_reverb
from mava_ext.config.request import Request, read_request
from mava_ext.config.resolution import changed
from mava_ext.envs.batch import usable_cores
from mava_ext.errors import UsageError
from mava_ext.launch import timing as parts
from mava_ext.launch.train import launch
from mava_ext.training import loops
from mava_ext.training.callbacks import Event
from mava_ext.training.compilation import COMPILATION_CACHE
from mava_ext.training.starting import NewRun

# Few enough lines that writing them costs little, and enough to stop on time.
_COMPILED_STEPS_IN_A_LINE, _HOST_STEPS_IN_A_LINE = 8_192, 256
_UNDISTURBED = {
    "evaluation": {"every": 0, "episodes": 0},
    "checkpoint": {"every": 0, "replay": False},
    "wandb": {"project": ""},
}


class _Mark(NamedTuple):
    time: float
    steps: int
    updates: float


@COMPILATION_CACHE
def bench(
    file: str | None, settings: Mapping[str, Any], seconds: float, trust_code: bool = False
) -> dict[str, Any]:
    """What `mava-ext bench --json` prints. Rates count from the first line with an update."""
    began, request = time.perf_counter(), read_request(file, settings, trust_code)
    if has_actors(request.config) or uses_reverb(request.config):
        raise UsageError("bench times one process. Leave out the launcher, the actors and Reverb.")
    in_jax = request.source is not None and request.source.is_jax and request.config.loop != "host"
    every = _COMPILED_STEPS_IN_A_LINE if in_jax else _HOST_STEPS_IN_A_LINE
    every = max(1, min(every, request.config.steps // 20))
    request = request._replace(config=changed(request.config, _UNDISTURBED | {"log_every": every}))

    with tempfile.TemporaryDirectory() as scratch:
        first, last = _train(request, Path(scratch, "whole"), seconds)
        spent, steps, updates = (after - before for before, after in zip(first, last, strict=True))
        with NewRun(request, Path(scratch, "parts")).open() as run:
            trainer, source, system = run.trainer, run.source, run.system
            loop = "compiled" if loops.is_compiled(system, source) else "host"
            shares = {"updates": updates * parts.update(trainer, seconds / 4) / spent}
            if source is None or system.offline:
                loop = "offline"
            else:
                step = parts.compiled_step if loop == "compiled" else parts.host_step
                stepping, acting = (steps * x / spent for x in step(trainer, source, seconds / 4))
                shares = {"environment": stepping, "acting": acting} | shares
    return {
        "device": jax.local_devices()[0].device_kind,
        "devices": Devices(system.config).count,
        "cores": usable_cores(),
        "loop": loop,
        "start_up_seconds": first.time - began,
        "steps_per_second": steps / spent,
        "updates_per_second": updates / spent,
        "shares": shares | {"replay and the rest": max(1 - sum(shares.values()), 0.0)},
    }


def _train(request: Request, out: Path, seconds: float) -> tuple[_Mark, _Mark]:
    marks: list[_Mark] = []

    def mark(event: Event) -> None:
        if event.metrics["updates"] and (not marks or event.step > marks[-1].steps):
            marks.append(_Mark(time.perf_counter(), event.step, event.metrics["updates"]))
            if marks[-1].time - marks[0].time >= seconds and marks[-1].updates > marks[0].updates:
                event.stop()

    launch(NewRun(request, out), False, [mark])
    if len(marks) < 2:
        raise UsageError(
            "This run makes too few updates to be timed. Raise --steps, or choose an algorithm "
            "that learns."
        )
    return marks[0], marks[-1]
