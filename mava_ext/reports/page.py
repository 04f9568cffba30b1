"""The report: one HTML page that loads nothing and runs nothing."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.play.evaluation.episodes import check_count
from mava_ext.play.team import Team
from mava_ext.reports import charts
from mava_ext.reports.behaviour import behaviour
from mava_ext.reports.cross_play import cross_play
from mava_ext.reports.experiments import Experiment, SavedRun, folder_of, gather, read_runs
from mava_ext.reports.markup import Markup, figure, join, number, percent, swatch, table, tag
from mava_ext.reports.paths import colour
from mava_ext.reports.statistics import bootstrap_interval, combine_curves, interquartile_mean
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.storage import output_path, write_output

_CURVES = {
    "eval_return": "Return in evaluation",
    "train_return": "Return while training",
    "episode_length": "Episode length",
    "eval_accuracy": "Skill accuracy, by a fresh classifier",
    "skill_reward": "Skill reward per step",
    "gate_open": "Share of open SMERL gates",
    "smerl_threshold": "SMERL threshold",
    "smerl_scale": "SMERL scale",
    "skill_weight": "Weight of being different",
    "lowest_skill_return": "Return of the worst skill",
    "best_pair_return": "Return of the best pair of conventions",
    "critic_loss": "Critic loss",
}
_SHARES = ("eval_accuracy", "gate_open")
_MOST_PLAYED = 8
_MOST_MEASURES, _MEASURE_COLUMNS = 12, 3
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
)


def write_report(
    runs: str | os.PathLike | Team | Sequence[str | os.PathLike | Team],
    out: str | os.PathLike | None = None,
    episodes: int | None = None,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    crossplay: bool = False,
    trust_code: bool = False,
) -> Path:
    """Writes a page with the learning curves and the behaviour of some runs.

    Args:
        runs: One or more teams, runs, or folders of runs.
        out: The `.html` file to write. By default `report.html`, inside the folder if there is one.
        episodes: How many fresh episodes each of the first few runs plays. By default up to 100,
            and fewer if they are long. With 0, no environment is built.
        env, env_args: Where to play them, as for `Team.evaluate`.
        crossplay: Whether to seat the runs' agents together, and draw the matrix of returns.
        trust_code: As for `load`. Without it, a run with plug-ins shows only its curves.

    Returns:
        The page's path.

    Example:
        >>> write_report([team, "runs/baseline"], "comparison.html")
    """
    given = [runs] if isinstance(runs, str | os.PathLike | Team) else list(runs)
    if episodes is not None and episodes != 0:
        check_count("episodes", episodes)
    saved = read_runs(given)
    default = Path(folder_of(given[0]) if len(given) == 1 else "", "report.html")
    path, experiments = output_path(out or default, ".html", ".htm"), gather(saved)
    # Every experiment is played once before any is played twice.
    turns = itertools.chain(*itertools.zip_longest(*(each.runs for each in experiments)))
    played = [run.name for run in turns if run][:_MOST_PLAYED]
    title = saved[0].name if len(saved) == 1 else f"{len(saved)} runs"

    def episodes_of(run: SavedRun) -> Markup:
        if episodes == 0:
            return tag("p.note", "No episodes were played for this report.")
        if run.name not in played:
            return tag("p.note", f"Only {_MOST_PLAYED} runs are played. Report on this one alone.")
        return behaviour(run, episodes, env, env_args, trust_code)

    matrix = cross_play(saved, episodes, env, env_args, trust_code) if crossplay else None
    with charts.chart_style():
        body = [
            tag("header", tag("p.note", "mava-ext report"), tag("h1", title)),
            [
                _learning(name, [each for each in experiments if each.env == name])
                for name in dict.fromkeys(each.env for each in experiments)
            ],
            matrix,
            tag("h2", "Runs" if len(saved) > 1 else "Behaviour"),
            [
                _run(run, each, episodes_of(run), unfolded=run is saved[0])
                for each in experiments
                for run in each.runs
            ],
        ]
    style = Markup(Path(__file__).with_name("report.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{title} · mava-ext"), tag("style", style))
    page = tag("html", head, tag("body", tag("main", body)), lang="en")
    return write_output(path, f"<!DOCTYPE html>\n{page}\n".encode(errors="replace"))


def _learning(env: str, experiments: Sequence[Experiment]) -> Markup:
    colours = [colour(i, len(experiments)) for i in range(len(experiments))]
    figures = []
    measures = _measures(experiments)
    returns, *others = _CURVES.items()
    for metric, title in (returns, *measures.items(), *others):
        bands = []
        for experiment, shade in zip(experiments, colours, strict=True):
            if curves := [c for run in experiment.runs if len((c := run.curve(metric))[0])]:
                bands.append((combine_curves(curves), shade))
        if bands:
            chart = charts.curves(bands, share=metric in _SHARES)
            figures.append(figure(title, chart))
    points = [
        charts.Point(accuracy, mean_return, 0.0, shade)
        for experiment, shade in zip(experiments, colours, strict=True)
        for run in experiment.runs
        if (accuracy := run.last("eval_accuracy")) is not None
        and (mean_return := run.last("eval_return")) is not None
    ]
    if len(points) > 1:
        chart = charts.return_against_diversity(points, "skill accuracy")
        figures.insert(0, figure("Return against diversity, by run", chart))
    note = "Each value is a mean over agents."
    if any(len(each.runs) > 1 for each in experiments):
        note += (
            " Over seeds, lines and figures are interquartile means. Intervals are the range of up"
            " to four seeds, and 95% bootstrap intervals of more."
        )
    if any(run.failed for each in experiments for run in each.runs):
        note += " A run that failed counts from then on as the worst result on its task."
    return join(
        tag("h2", "Learning on " if env != "offline" else "Learning ", tag("code", env)),
        _summary(experiments, colours, measures),
        tag("p.note", note if figures else "No metrics have been written yet."),
        tag("div.charts", figures),
    )


def _measures(experiments: Sequence[Experiment]) -> dict[str, str]:
    """The title of each metric that holds one of the environment's own measures."""
    runs = (run for experiment in experiments for run in experiment.runs)
    logged = dict.fromkeys(name for run in runs for line in run.metrics for name in line)
    for prefix, how in (("eval_info/", "greedy"), ("train_info/", "while training")):
        if names := [name for name in logged if name.startswith(prefix)][:_MOST_MEASURES]:
            return {name: f"{name.removeprefix(prefix)}, {how}" for name in names}
    return {}


def _summary(
    experiments: Sequence[Experiment], colours: Sequence[str], measures: Mapping[str, str]
) -> Markup:
    columns: dict[str, list] = {
        "Experiment": list(map(swatch, colours, (each.label for each in experiments))),
        "Runs": [_count(each.runs) for each in experiments],
        "Steps": [_steps(each.runs) for each in experiments],
    }
    for title, metric, show in (
        ("Last evaluation's return", "eval_return", number),
        ("Last training return", "train_return", number),
        *((title, metric, number) for metric, title in list(measures.items())[:_MEASURE_COLUMNS]),
        ("Skill accuracy", "eval_accuracy", percent),
        ("Open gates", "gate_open", percent),
    ):
        cells = [_over_seeds(each.runs, metric, show) for each in experiments]
        if set(cells) != {"-"}:
            columns[title] = cells
    return table(list(columns), zip(*columns.values(), strict=True))


def _count(runs: Sequence[SavedRun]) -> str:
    failed = sum(run.failed for run in runs)
    return f"{len(runs)}, of which {failed} failed" if failed else str(len(runs))


def _steps(runs: Sequence[SavedRun]) -> str:
    steps = [max((line["step"] for line in run.metrics), default=0) for run in runs]
    return " to ".join(f"{count:,}" for count in sorted({min(steps), max(steps)}))


def _over_seeds(runs: Sequence[SavedRun], metric: str, show: Callable[[float], str]) -> str:
    values = np.array([value for run in runs if (value := run.last(metric)) is not None])
    if not len(values):
        return "-"
    middle, interval = show(float(interquartile_mean(values))), bootstrap_interval(values)
    if interval is None:
        return middle
    return join(middle, tag("small", f" [{', '.join(show(float(end)) for end in interval)}]"))


def _run(run: SavedRun, experiment: Experiment, episodes: Markup, unfolded: bool) -> Markup:
    config = RunFolder(run.path).config_path.read_text(encoding="utf-8-sig", errors="replace")
    about = f"{experiment.label} · seed {run.settings.get('seed', 0)}{' · failed' * run.failed}"
    return tag(
        "details.run",
        tag("summary", tag("b", run.name), " ", tag("small", about)),
        episodes,
        tag("details", tag("summary", "Config"), tag("pre", config)),
        **({"open": ""} if unfolded else {}),
    )
