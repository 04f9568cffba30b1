"""`mava-ext train` in a process of its own, timed from its launch. Needs Linux."""

import contextlib
import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.harness import Trial
from benchmarks.provenance import ROOT

Metrics = list[dict[str, Any]]

_POLL_SECONDS = 0.05
# Finding child processes is slow enough to disturb a timing.
_POLLS_PER_MEMORY_READING = 10


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    """The peak of resident memory, with that of its child processes."""


class Command:
    """A running `mava-ext train`, whose run folder is `run`."""

    def __init__(self, process: psutil.Popen, folder: Path, launched: float) -> None:
        self.run, self._output = folder / "run", folder / "output"
        self._process, self._launched = process, launched

    def wait(self, enough: Callable[[Metrics], bool] | None = None) -> Cost:
        """Until it exits, or until its `learning_lines` are `enough`."""
        cpu_seconds, peak = 0.0, 0
        for poll in itertools.count():
            # Until it is reaped, a process that has exited still shows its times.
            exited = self._process.status() == psutil.STATUS_ZOMBIE
            cpu_seconds = sum(self._process.cpu_times()[:4])
            if exited:
                if self._process.wait():
                    raise SystemExit(self._output.read_text())
                break
            if enough and enough(self.learning_lines()):
                break
            if poll % _POLLS_PER_MEMORY_READING == 0:
                peak = max(peak, self._memory())
            time.sleep(_POLL_SECONDS)
        return Cost(time.monotonic() - self._launched, cpu_seconds, peak / 1e9)

    def learning_lines(self) -> Metrics:
        """The whole lines of metrics so far, from the first update on."""
        path = self.run / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [line for line in map(json.loads, lines) if line["updates"]]

    def _memory(self) -> int:
        """Its own peak so far, or what it and its children hold now if that is more."""
        status = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        own_peak = sum(1024 * int(x.split()[1]) for x in status if x.startswith("VmHWM:"))
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [self._process, *self._process.children(recursive=True)]
            return max(own_peak, sum(each.memory_info().rss for each in family))
        return own_peak


@contextlib.contextmanager
def training(
    arguments: Sequence[str],
    trial: Trial,
    tree: Path = ROOT,
    cache: Path | None = None,
    cores: Sequence[int] | None = None,
) -> Iterator[Command]:
    """Launches `mava-ext train ARGUMENTS`. Leaving the context ends it, and deletes its run.

    Args:
        tree: The folder that holds the `mava_ext` to run.
        cache: A folder of compiled programs. By default, a new and empty one.
        cores: Those that it may use. By default, all that this process may.
    """
    compile_sources(tree)
    overrides = [f"--set={assignment}" for assignment in trial.options.set]
    if "steps" in trial.overrides:  # A flag among the arguments would beat `--set`.
        overrides.append(f"--steps={trial.overrides['steps']}")
    command = [sys.executable, "-m", "mava_ext", "train", *arguments, *overrides, "--out=run"]
    if cores:
        command = ["taskset", "-c", ",".join(map(str, cores)), *command]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w") as output:
        variables = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        variables |= {"PYTHONPATH": str(tree), "MAVA_EXT_CACHE": str(cache or f"{folder}/cache")}
        launched = time.monotonic()
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
        try:
            yield Command(process, Path(folder), launched)
        finally:
            if process.is_running():
                process.kill()
                process.wait()


def assignments(settings: dict[str, Any]) -> list[str]:
    """Settings with dotted names, as arguments."""
    return [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]


def two_cores() -> list[int]:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("This row needs two cores.")
    return cores[:2]


@functools.cache
def compile_sources(tree: Path) -> None:
    """As installing does, so that no timing pays for it."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "mava_ext"], check=True)
