"""python -m benchmarks.race [ROW...] --jaxmarl CHECKOUT [--entrants ...]

Each seed runs the entrants one after another. Peers get our compiler options and random generator,
and ours gets no setting but its budget. A race is recorded only if ours runs beside all the tuned
peers, with no option that changes the rules.
"""

import functools
from collections.abc import Mapping
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Measurement, Row, Trial
from benchmarks.race.entrants import OURS, TASKS, Task
from benchmarks.race.runs import Result, run
from benchmarks.results import Figure

MOST_SHARE = 0.5


def race(task: Task, trial: Trial) -> Measurement:
    names = trial.options.entrants or [OURS, *task.rivals]
    if unknown := [name for name in names if name not in task.entrants]:
        raise SystemExit(f"No entrant {unknown[0]}. This task has {', '.join(task.entrants)}.")
    if any(task.entrants[name].script for name in names) and not trial.options.jaxmarl:
        raise SystemExit("JaxMARL's entrants need --jaxmarl.")
    results = {name: run(task, name, trial) for name in names}
    subject = results.get(OURS, results[names[0]])
    return Measurement(figures_of(task, results), subject.steps, subject.cpu_seconds)


def figures_of(task: Task, results: Mapping[str, Result]) -> dict[str, Figure]:
    """A rival that never reaches the bar counts as the time for which it ran."""
    figures = {}
    for name, result in results.items():
        figures |= {
            f"{name}: seconds to the bar": Figure(result.seconds if result.reached else None),
            f"{name}: to the first report": Figure(result.first_report),
            f"{name}: steps taken": Figure(result.steps),
            f"{name}: best score": Figure(result.best, percent=task.figure == "win_rate"),
        }
    rivals = [results[name] for name in task.rivals if name in results]
    if OURS in results and rivals:
        finished = [rival.seconds for rival in rivals if rival.reached]
        quickest = min(finished or [rival.seconds for rival in rivals])
        share = results[OURS].seconds / quickest if results[OURS].reached else None
        figures[f"{OURS}: the best peer's seconds"] = Figure(quickest)
        figures[f"{OURS}: share of the best peer's time"] = Figure(share, at_most=MOST_SHARE)
    return figures


ROWS = {f"race/{name}": Row(functools.partial(race, x), (1, 2, 3)) for name, x in TASKS.items()}

if __name__ == "__main__":
    parser = harness.parser_for(ROWS)
    add = parser.add_argument
    add(
        "--entrants",
        nargs="+",
        metavar="NAME",
        help=f"in place of {OURS} and the tuned peers; record nothing",
    )
    add("--jaxmarl", type=Path, help="a checkout of JaxMARL 0.2.0, for its scripts")
    add("--minutes", type=float, default=10, help="the most for a run (default: 10)")
    add("--bar", type=float, help="a score in place of the task's; record nothing")
    add("--effort", choices=("full", "light"), help="of a peer's compiler; record nothing")
    add("--verbose", action="store_true", help="show each score")
    options = parser.parse_args()
    recorded = not (options.entrants or options.effort) and options.bar is None
    raise SystemExit(harness.run(ROWS, parser, options, recorded))
