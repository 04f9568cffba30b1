"""One entrant's run: a new process with nothing compiled, which is stopped at the bar."""

import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import Trial, cpu_seconds
from benchmarks.peers import timing
from benchmarks.peers.environments import python_of, sbx_with_mujoco, variables_for
from benchmarks.processes import compile_sources
from benchmarks.provenance import ROOT
from benchmarks.race.entrants import Entrant, Score, Task

# A short line of a log can reach the bar by luck, so training scores are averaged over these steps.
_WINDOW = 16_000

_PYTHONS: dict[str, Callable[[], Path]] = {
    "own": lambda: Path(sys.executable),
    "jaxmarl": lambda: python_of("jaxmarl"),
    "sbx": sbx_with_mujoco,
}

Report = dict[str, float]


class Result(NamedTuple):
    """One entrant's run. Its `seconds` and `steps` are those of its last report."""

    reached: bool
    seconds: float
    first_report: float
    steps: int
    best: float
    cpu_seconds: float


def reports(entrant: Entrant, job: dict[str, Any], seconds: float) -> Iterator[Report]:
    """What a run reports, with the time since its launch. The run ends with the iterator."""
    compile_sources(ROOT)
    python = _PYTHONS[entrant.library]()
    variables = variables_for(python, entrant.effort)
    variables |= {"MAVA_EXT_CACHE": "off", "PYTHONPATH": str(ROOT)}
    command = [python, "-m", "benchmarks.peers.race_jobs", entrant.library, json.dumps(job)]
    launched = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True
        ) as run,
    ):
        assert run.stdout
        limit = threading.Timer(seconds, run.kill)
        limit.start()
        try:
            for text in run.stdout:
                if text.startswith(timing.SCORES):
                    line = json.loads(text.removeprefix(timing.SCORES))
                    yield line | {"seconds": time.monotonic() - launched}
            if run.wait() and time.monotonic() - launched < seconds:
                raise SystemExit(f"This failed: {' '.join(map(str, command))}")
        finally:
            limit.cancel()
            run.kill()


def score(lines: list[Report], kind: Score) -> float:
    """The latest greedy score, or the mean of the recent training episodes."""
    window = _WINDOW if kind == "training" else 1
    recent = (line for line in lines if line["steps"] > lines[-1]["steps"] - window)
    found = [x for line in recent if math.isfinite(x := line.get(kind, math.nan))]
    return statistics.fmean(found or [-math.inf])


def run(task: Task, name: str, trial: Trial) -> Result:
    options, entrant = trial.options, task.entrants[name]
    entrant = entrant._replace(effort=options.effort or entrant.effort)
    bar = task.bar if options.bar is None else options.bar
    settings = {**entrant.settings, **trial.overrides}
    job = {"seed": trial.seed, "figure": task.figure, "settings": settings}
    if entrant.script:
        job["script"] = str(options.jaxmarl.resolve() / "baselines" / entrant.script)
        job["without_gru"] = entrant.without_gru
    lines, best, cpu_before = [], -math.inf, math.nan
    with contextlib.closing(reports(entrant, job, 60 * options.minutes)) as stream:
        for line in stream:
            if not lines:  # A child's time counts once it ends, so this leaves out only installing.
                cpu_before = cpu_seconds()
            lines.append(line)
            best = max(best, score(lines, task.score))
            if options.verbose:
                print(json.dumps({k: round(x, 2) for k, x in line.items()}), file=sys.stderr)
            if best >= bar:
                break
    if not lines:
        raise SystemExit(f"{name} reported nothing in {options.minutes:g} minutes.")
    seconds, first, steps = lines[-1]["seconds"], lines[0]["seconds"], int(lines[-1]["steps"])
    return Result(best >= bar, seconds, first, steps, best, cpu_seconds() - cpu_before)
