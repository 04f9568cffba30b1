"""The command that runs a sweep."""

import argparse
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from mava_ext.cli import Output, PartlyDone, options

if TYPE_CHECKING:
    from mava_ext.sweeps.results import Summary
    from mava_ext.sweeps.trials import Trial

# With this many seeds or fewer, the bootstrap interval is just their range.
_MOST_SEEDS_IN_A_RANGE = 4


def sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="settings, with a [sweep] section")
    parser.add_argument(
        "--out", metavar="FOLDER", help="default: sweeps/FILE. An unfinished sweep there goes on"
    )
    parser.add_argument(
        "--address", default="", metavar="HOST:PORT", help="a Ray cluster; default: this machine"
    )
    parser.add_argument("--dry-run", action="store_true", help="check and list the trials only")
    options.add_trust(parser)
    options.add_json(parser)


def sweep(args: argparse.Namespace) -> Output:
    """Train every setting and seed that a file lists, on Ray Tune, and compare them."""
    # This process only checks configs, and must leave a GPU's memory to the trials.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from mava_ext.sweeps.results import summarise
    from mava_ext.sweeps.sweep import checked_plan, run_sweep

    plan = checked_plan(args.file, args.trust_code)
    if args.dry_run:
        return _listing(plan.trials, args.json)
    out = Path(args.out or Path("sweeps", Path(args.file).stem))
    results = run_sweep(plan, out, args.address)
    logging.getLogger("mava_ext").info("Saved in %s", out)

    summaries = summarise(results)
    summary = {"summary": [row._asdict() for row in summaries]} if args.json else _table(summaries)
    if failed := [result for result in results if result.failed]:
        causes = "".join(f"\n  {result.trial.name}: {result.outcome.error}" for result in failed)
        raise PartlyDone(
            f"{len(failed)} of {len(results)} trials failed. Their logs are in {out / 'trials'}, "
            f"and the same command tries them again.{causes}",
            summary,
        )
    return summary


def _listing(trials: "list[Trial]", as_json: bool) -> Output:
    from mava_ext.cli.tables import table
    from mava_ext.config.files import toml_value

    lines = {
        trial.name: [f"{k} = {toml_value(v)}" for k, v in trial.values.items()] for trial in trials
    }
    if as_json:
        return {"trials": lines}
    result = table("trial", "settings", caption=f"{len(trials)} trials, all valid")
    for name, assignments in lines.items():
        result.add_row(name, ", ".join(assignments))
    return result


def _table(summaries: "list[Summary]") -> Output:
    from mava_ext.cli.tables import number, table

    skills = any(row.skill_accuracy is not None for row in summaries)
    seeds = max(row.finished + row.stopped + row.failed for row in summaries)
    spread = "95% interval" if seeds > _MOST_SEEDS_IN_A_RANGE else "range"
    columns = ["task", "method", "runs", "return", spread, *["skill accuracy"] * skills]
    caption = "Interquartile means of each run's last evaluation"
    if any(row.failed for row in summaries):
        caption += ". A failed run counts as the worst on its task, and lowers its method's rank"
    result = table(*columns, caption=caption)
    for row in summaries:
        counts = {"finished": row.finished, "stopped early": row.stopped, "failed": row.failed}
        runs = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
        interval = "-" if row.low is None else f"{number(row.low)} to {number(row.high)}"
        cells = row.task, row.method, runs, number(row.iqm), interval, number(row.skill_accuracy)
        result.add_row(*cells[: len(columns)])
    return result
