"""Runs as a report reads them, gathered into experiments that differ only in their seeds."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mava_ext.config.request import stored_settings
from mava_ext.config.resolution import flatten
from mava_ext.errors import UsageError
from mava_ext.play.team import Team
from mava_ext.reports.failures import OF_THE_TASK, has_failed, worst_scores
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.metrics import read_metrics

Run = str | os.PathLike | Team
"""A team, a run's folder, or a folder of runs."""

# Runs that differ only in these settings belong to one experiment.
_INCIDENTAL = ("seed", "env_workers", "log_every", "checkpoint")
_MOST_NAMED = 3
_SEED = re.compile(r"seed-\d+")


class SavedRun(NamedTuple):
    path: Path
    name: str
    settings: dict[str, Any]
    """By dotted name."""
    metrics: list[dict[str, float]]
    team: Team | None = None
    """The team, if the caller holds it: it knows an environment that has no name."""
    failed: bool = False
    penalty: Sequence[dict[str, float]] = ()
    """For a run that failed, the lines that stand in for the rest of its metrics."""
    label: str = ""
    """The user's name for its experiment."""

    @property
    def task_settings(self) -> dict[str, Any]:
        return {k: v for k, v in sorted(self.settings.items()) if OF_THE_TASK.fullmatch(k)}

    @property
    def task(self) -> str:
        """Equal for runs whose settings give a return the same meaning."""
        return repr(self.task_settings)

    def curve(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Steps and values. A metric that is kept only by agent gives the mean over agents."""
        points = {}
        for line in (*self.metrics, *self.penalty):
            if metric in line:
                points[line["step"]] = line[metric]
            elif values := [x for name, x in line.items() if name.startswith(f"{metric}/")]:
                points[line["step"]] = float(np.mean(values))
        steps = [step for step in sorted(points) if np.isfinite(points[step])]
        return np.array(steps), np.array([points[step] for step in steps])

    def last(self, metric: str) -> float | None:
        values = self.curve(metric)[1]
        return float(values[-1]) if len(values) else None


class Experiment(NamedTuple):
    label: str
    env: str
    runs: list[SavedRun]


def listed(runs: Run | Sequence[Run]) -> list[Run]:
    return [runs] if isinstance(runs, Run) else list(runs)


def read_runs(given: Sequence[Run], labels: Mapping[str, Run | Sequence[Run]]) -> list[SavedRun]:
    """A folder that is no run stands for the runs inside it, such as a sweep's."""
    found: dict[Path, tuple[Path, Team | None]] = {}
    named: dict[Path, str] = {}
    labelled = [(label, each) for label, runs in labels.items() for each in listed(runs)]
    for label, each in (*(("", each) for each in given), *labelled):
        folder, team = folder_of(each), each if isinstance(each, Team) else None
        inside = [] if (folder / "run.json").exists() else sorted(folder.rglob("run.json"))
        for path in [header.parent for header in inside] or [folder]:
            found.setdefault(path.resolve(), (path, team))
            if label and (other := named.setdefault(path.resolve(), label)) != label:
                raise UsageError(f"{path} has two labels, {other!r} and {label!r}. Give it one.")
    if not found:
        raise UsageError("Name at least one run to report on.")
    # The page may be passed on, so it names no more of a path than tells the runs apart.
    root = os.path.commonpath([path.parent for path in found])
    runs = []
    for resolved, (path, team) in found.items():
        settings = dict(flatten(stored_settings(RunFolder.open(path))))
        name = str(resolved.relative_to(root))
        run = SavedRun(path, name, settings, read_metrics(path), team, has_failed(path))
        runs.append(run._replace(label=named.get(resolved, "")))
    return [_penalised(run, runs) if run.failed else run for run in runs]


def _penalised(run: SavedRun, everyone: Sequence[SavedRun]) -> SavedRun:
    """From its failure to its planned end, the run scores the worst that any did on its task."""
    worst = worst_scores(line for own in everyone if own.task == run.task for line in own.metrics)
    after = 1 + max((line["step"] for line in run.metrics), default=0)
    steps = after, max(after, run.settings.get("steps", 0))
    return run._replace(penalty=[worst | {"step": step} for step in steps])


def folder_of(run: Run) -> Path:
    return run.path if isinstance(run, Team) else Path(run).expanduser()


def gather(runs: Sequence[SavedRun]) -> list[Experiment]:
    """Pools the runs that are known to differ only in their seeds, and have the same label."""
    alike: dict[str, list[SavedRun]] = {}
    for run in runs:
        spec = RunFolder(run.path).read_spec().to_json()["agents"]
        alike.setdefault(
            repr((run.label, _environment(run), spec, sorted(_identity(run).items()))), []
        ).append(run)
    firsts = [seeds[0] for seeds in alike.values()]
    return [
        Experiment(_label(seeds[0], firsts), _environment(seeds[0]), seeds)
        for seeds in alike.values()
    ]


def gather_by_task(runs: Sequence[SavedRun]) -> dict[str, list[Experiment]]:
    """The experiments whose returns can be compared, under a title that tells their task apart."""
    tasks: dict[tuple[str, str], list[SavedRun]] = {}
    for run in runs:
        tasks.setdefault((_environment(run), run.task), []).append(run)
    named = [(_short_name(env), own[0].task_settings) for (env, _), own in tasks.items()]
    titles = [
        ", ".join([name, *_differences(settings, [x for env, x in named if env == name])])
        for name, settings in named
    ]
    return dict(zip(titles, map(gather, tasks.values()), strict=True))


def _short_name(env: str) -> str:
    """An environment in a file is named without the file's folder."""
    return re.sub(r"^.*[/\\](?=[^/\\]*\.py:)", "", env)


def _environment(run: SavedRun) -> str:
    """The name under which a run's curves are drawn.

    Different objects can share a name such as `<python: <lambda>>`, so it holds only for one run,
    or for the `seed-N` folders of one call of `train_seeds`.
    """
    name = run.settings.get("env") or "offline"
    if not name.startswith("<"):
        return name
    place = Path(run.name)
    return f"{name} of {place.with_name('seed-*') if _SEED.fullmatch(place.name) else place}"


def _identity(run: SavedRun) -> dict[str, Any]:
    return {k: v for k, v in run.settings.items() if k.split(".")[0] not in _INCIDENTAL}


def _label(run: SavedRun, everyone: Sequence[SavedRun]) -> str:
    """Its name, and the settings that differ from other experiments of that name on this task."""

    def name_of(each: SavedRun) -> str:
        return each.label or str(each.settings.get("algo"))

    settings, name = _identity(run), name_of(run)
    peers = [
        _identity(other)
        for other in everyone
        if (_environment(other), name_of(other)) == (_environment(run), name)
    ]
    differing = _differences(settings, peers)
    if len(differing) > _MOST_NAMED or peers.count(settings) > 1:
        return f"{name}, as in {run.name}"
    return ", ".join([name, *differing])


def _differences(settings: Mapping[str, Any], peers: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each setting that some peer has otherwise, as `name=value`."""
    return [
        f"{name}={settings.get(name, 'unset')}"
        for name in dict.fromkeys(name for other in peers for name in other)
        if any(repr(other.get(name)) != repr(settings.get(name)) for other in peers)
    ]
