"""What each trial reached, and each setting's summary over its seeds."""

from typing import NamedTuple

import numpy as np

from mava_ext.reports.statistics import bootstrap_interval, interquartile_mean
from mava_ext.runs.metrics import read_metrics
from mava_ext.sweeps.folder import Outcome, SweepFolder
from mava_ext.sweeps.trials import Trial, by_setting


class Result(NamedTuple):
    trial: Trial
    outcome: Outcome
    steps: int
    seconds: float
    curve: dict[int, float]
    """The greedy return at each evaluation's step."""
    accuracy: float | None
    """The agents' mean skill accuracy in the last evaluation."""
    measures: dict[str, dict[int, float]]
    """A curve for each of the environment's own measures, such as `win_rate`."""

    @property
    def failed(self) -> bool:
        return self.outcome.status == "failed"

    @property
    def score(self) -> float | None:
        """The last evaluation, never the best, which would reward noise."""
        return self.curve[max(self.curve)] if self.curve else None


def counted(results: list[Result]) -> list[Result]:
    """The results as comparisons count them, with a last evaluation for each trial that failed.

    That is the evaluation with the lowest return of any trial on its task, at any step. It holds
    from the failure to the trial's planned end.
    """
    worst: dict[str, tuple[float, int, Result]] = {}
    least_accuracy: dict[str, float] = {}
    for result in results:
        task = result.trial.task
        for step, value in result.curve.items():
            if task not in worst or value < worst[task][0]:
                worst[task] = value, step, result
        if result.accuracy is not None:
            least_accuracy[task] = min(result.accuracy, least_accuracy.get(task, 1.0))

    def penalised(result: Result) -> Result:
        task, config = result.trial.task, result.trial.request.config
        value, step, source = worst[task]
        rest = min(result.steps + 1, config.steps), max(result.steps, config.steps)
        measures = {
            name: result.measures.get(name, {}) | dict.fromkeys(rest, curve[step])
            for name, curve in source.measures.items()
            if step in curve
        }
        has_skills = any(group.has_skills for group in config.possible_groups())
        return result._replace(
            curve=result.curve | dict.fromkeys(rest, value),
            measures=measures,
            accuracy=least_accuracy.get(task) if has_skills else None,
        )

    return [penalised(x) if x.failed and x.trial.task in worst else x for x in results]


def read_result(folder: SweepFolder, trial: Trial) -> Result:
    outcome = folder.outcome(trial.name) or Outcome("failed", "It never ended.")
    lines = read_metrics(folder.run(trial.name))
    curve = {int(line["step"]): line["eval_return"] for line in lines if "eval_return" in line}
    last = lines[-1] if lines else {"step": 0, "seconds": 0.0}
    accuracies = [value for name, value in last.items() if name.startswith("eval_accuracy/")]
    accuracy = float(np.mean(accuracies)) if accuracies and outcome.status != "failed" else None
    measures: dict[str, dict[int, float]] = {}
    for line in lines:
        for name in line:
            if name.startswith("eval_info/"):
                measures.setdefault(name.partition("/")[2], {})[int(line["step"])] = line[name]
    return Result(trial, outcome, int(last["step"]), last["seconds"], curve, accuracy, measures)


class Summary(NamedTuple):
    """Interquartile means over all seeds, as `counted`. If every seed failed, there are none."""

    task: str
    method: str
    finished: int
    stopped: int
    failed: int
    iqm: float | None
    low: float | None
    high: float | None
    """With `low`, the range of two to four scores, or the 95% bootstrap interval of more."""
    skill_accuracy: float | None


def summarise(results: list[Result]) -> list[Summary]:
    """One summary for each task and method. Within a task, the best comes first.

    Fewer failed seeds rank above a higher return, since the mean trims its worst seeds.
    """
    by_name = {result.trial.name: result for result in counted(results)}
    summaries = [
        _summary([by_name[trial.name] for trial in trials])
        for trials in by_setting([result.trial for result in results])
    ]
    tasks = [summary.task for summary in summaries]

    def rank(row: Summary) -> tuple[int, float, bool, float]:
        failures = row.failed / (row.finished + row.stopped + row.failed)
        return tasks.index(row.task), failures, row.iqm is None, -(row.iqm or 0)

    return sorted(summaries, key=rank)


def _summary(seeds: list[Result]) -> Summary:
    statuses = [result.outcome.status for result in seeds]
    scored = [] if all(result.failed for result in seeds) else seeds
    scores = [result.score for result in scored if result.score is not None]
    accuracies = [result.accuracy for result in scored if result.accuracy is not None]
    interval = bootstrap_interval(scores)
    return Summary(
        task=seeds[0].trial.task,
        method=seeds[0].trial.method,
        finished=statuses.count("finished"),
        stopped=statuses.count("stopped"),
        failed=statuses.count("failed"),
        iqm=float(interquartile_mean(scores)) if scores else None,
        low=float(interval[0]) if interval else None,
        high=float(interval[1]) if interval else None,
        skill_accuracy=float(interquartile_mean(accuracies)) if accuracies else None,
    )
