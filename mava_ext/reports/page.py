"""The report: one HTML page that loads nothing and runs nothing."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_ext.reports import charts, summary
from mava_ext.reports.behaviour import behaviour
from mava_ext.reports.cross_play import cross_play
from mava_ext.reports.experiments import Experiment, SavedRun, gather
from mava_ext.reports.markup import Markup, figure, join, number, percent, swatch, table, tag
from mava_ext.reports.paths import colour
from mava_ext.runs.folder import RunFolder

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
_MEASURE_COLUMNS = 3
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
)


def page(
    saved: Sequence[SavedRun],
    episodes: int | None,
    env: Any,
    env_args: Mapping[str, Any] | None,
    crossplay: bool,
    trust_code: bool,
) -> str:
    experiments = gather(saved)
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
    document = tag("html", head, tag("body", tag("main", body)), lang="en")
    return f"<!DOCTYPE html>\n{document}\n"


def _learning(env: str, experiments: Sequence[Experiment]) -> Markup:
    colours = [colour(i, len(experiments)) for i in range(len(experiments))]
    figures = []
    measures = summary.measures(experiments)
    returns, *others = _CURVES.items()
    for metric, title in (returns, *measures.items(), *others):
        bands = []
        for experiment, shade in zip(experiments, colours, strict=True):
            if band := summary.band(experiment, metric):
                bands.append((band, shade))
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


def _summary(
    experiments: Sequence[Experiment], colours: Sequence[str], measures: Mapping[str, str]
) -> Markup:
    columns: dict[str, list] = {
        "Experiment": list(map(swatch, colours, (each.label for each in experiments))),
        "Runs": [_count(each.runs) for each in experiments],
        "Steps": [" to ".join(f"{x:,}" for x in summary.last_steps(each)) for each in experiments],
    }
    for title, metric, show in (
        ("Last evaluation's return", "eval_return", number),
        ("Last training return", "train_return", number),
        ("Random play's return", "random_return", number),
        *((title, metric, number) for metric, title in list(measures.items())[:_MEASURE_COLUMNS]),
        ("Skill accuracy", "eval_accuracy", percent),
        ("Open gates", "gate_open", percent),
    ):
        cells = [_over_seeds(each, metric, show) for each in experiments]
        if set(cells) != {"-"}:
            columns[title] = cells
    return table(list(columns), zip(*columns.values(), strict=True))


def _count(runs: Sequence[SavedRun]) -> str:
    failed = sum(run.failed for run in runs)
    return f"{len(runs)}, of which {failed} failed" if failed else str(len(runs))


def _over_seeds(experiment: Experiment, metric: str, show: Callable[[float | None], str]) -> str:
    if (value := summary.estimate(experiment, metric)) is None:
        return "-"
    middle, low, high = map(show, value)
    return middle if value.low is None else join(middle, tag("small", f" [{low}, {high}]"))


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
