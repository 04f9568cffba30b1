"""What every benchmark command shares: its options, runs that are kept, and recording."""

import argparse
import dataclasses
import fnmatch
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

import mava_ext
from benchmarks import provenance, results
from benchmarks.page.tables import table
from benchmarks.results import Figure, Line
from mava_ext.config.files import parse_assignments

WORK = Path(__file__).parent / ".work"
NO_PAUSES = {"evaluation.every": 0, "checkpoint.every": 0}
"""Settings that leave out periodic evaluations and checkpoints."""


class Measurement(NamedTuple):
    """What one seed of a row found. Steps and time are those of its subject, without controls."""

    figures: Mapping[str, Figure]
    steps: int | None = None
    cpu_seconds: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One seed of one row.

    Attributes:
        overrides: The settings of `--set`, which beat the row's own.
        runs: The folder of runs that this code has trained with those overrides.
        options: The command line, for a command that has options of its own.
    """

    seed: int
    overrides: Mapping[str, Any]
    runs: Path
    options: argparse.Namespace

    def train(self, name: str, **settings: Any) -> mava_ext.Team:
        """Trains a team, unless a run of this name, budget and seed is kept.

        Rows share a run by giving it one name. If another process is training it, this one waits.
        """
        settings = {"seed": self.seed, "checkpoint.replay": False, **settings, **self.overrides}
        out = self.runs / f"{name}-{settings.get('steps', 'default')}-{settings['seed']}"
        self.runs.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{out}.lock"):
            if not _time_file(out).exists():
                shutil.rmtree(out, ignore_errors=True)
                started = cpu_seconds()
                mava_ext.train(out=out, progress=False, **settings)
                _time_file(out).write_text(str(cpu_seconds() - started))
        return mava_ext.load(out)

    def random_play(self, name: str, episodes: int, **env: Any) -> dict[str, Any]:
        """The scores of random legal moves, given `env` and any `env_args`."""
        settings = NO_PAUSES | {"algo": "random", "steps": 64, "evaluation.episodes": 0}
        control = self.train(f"{name}-random", **settings, **env)
        return control.evaluate(episodes, seed=self.seed, greedy=False)


class Row(NamedTuple):
    measure: Callable[[Trial], Measurement]
    seeds: Sequence[int]


def experiment(name: str) -> Path:
    """A file in `systems/`, whose settings are tuned for one task."""
    return provenance.ROOT / "systems" / f"{name}.toml"


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def of_teams(figures: Mapping[str, Figure], *teams: mava_ext.Team) -> Measurement:
    """The figures, with the steps and time that `Trial.train` spent on these teams."""
    seconds = sum(float(_time_file(Path(team.path)).read_text()) for team in teams)
    return Measurement(figures, sum(team.config.steps for team in teams), seconds)


def _time_file(run: Path) -> Path:
    """It is written last, so it also marks a run as finished."""
    return run.with_name(f"{run.name}.seconds")


def parser_for(rows: Mapping[str, Row]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(epilog=f"Rows: {', '.join(rows)}")
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="GROUP/NAME, either part, or a pattern")
    add("--seeds", type=int, nargs="+", help="default: the row's own")
    add("--results", type=Path, default=results.RESULTS, help="the data file to record in")
    add("--commit", help="the commit of this code (default: ask git)")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="try it; record nothing")
    return parser


def run(
    rows: Mapping[str, Row],
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    recorded: bool = True,
) -> bool:
    """Measures, records and prints the chosen rows. Returns whether any missed a bar."""
    names = _chosen(rows, options.rows, parser)
    commit = options.commit or provenance.commit()
    if not commit or not re.fullmatch(r"\w[\w.+-]*", commit):
        parser.error("give --commit, with the short id of this code's commit")
    if not options.results.parent.is_dir():
        parser.error(f"no folder {options.results.parent} for --results")
    try:
        overrides = parse_assignments(options.set, "--set")
    except mava_ext.UsageError as error:
        parser.error(str(error))
    digest = hashlib.sha256(f"{provenance.code_digest()}{overrides}".encode()).hexdigest()
    runs = WORK / "runs" / f"{commit}-{digest[:8]}"
    where = provenance.device(), provenance.cores(), provenance.machine()

    missed = False
    for name in names:
        lines = []
        for seed in options.seeds or rows[name].seeds:
            figures, steps, seconds = rows[name].measure(Trial(seed, overrides, runs, options))
            seconds = None if seconds is None else round(seconds, 1)
            lines.append(Line(name, seed, commit, *where, steps, seconds, figures))
            if recorded and not overrides:
                results.record(options.results, lines[-1])
        print(f"{name}\n{table([lines])}\n", flush=True)
        missed |= any(line.missed for line in lines)
    return missed


def main(rows: Mapping[str, Row]) -> None:
    """A command with no options of its own. It exits 1 if a bar is missed."""
    parser = parser_for(rows)
    raise SystemExit(run(rows, parser, parser.parse_args()))


def _chosen(
    rows: Mapping[str, Row], patterns: Sequence[str], parser: argparse.ArgumentParser
) -> list[str]:
    names = []
    for pattern in patterns or ["*"]:
        forms = (fnmatch.filter(rows, form) for form in (pattern, f"{pattern}/*", f"*/{pattern}"))
        found = next(filter(None, forms), [])
        if not found:
            parser.error(f"no row matches {pattern}. The rows are: {', '.join(rows)}")
        names += found
    return list(dict.fromkeys(names))
