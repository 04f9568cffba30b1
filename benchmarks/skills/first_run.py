"""The README's first command, from launch to exit with an empty compilation cache."""

import re
import shlex

import mava_ext
from benchmarks.harness import Measurement, Row, Trial
from benchmarks.processes import training
from benchmarks.provenance import ROOT
from benchmarks.results import Figure

MOST_GIGABYTES, EPISODES, TEST_SEED = 2, 150, 1_000


def readme_arguments() -> list[str]:
    """What follows `mava-ext train` in the README."""
    readme = (ROOT / "README.md").read_text("utf-8")
    return shlex.split(re.findall(r"mava-ext train (.*)", readme)[0])


def first_run(trial: Trial) -> Measurement:
    arguments = [*readme_arguments(), f"--seed={trial.seed}"]
    with training(arguments, trial) as command:
        cost = command.wait()
        team = mava_ext.load(command.run)
        verdict = team.evaluate(EPISODES, seed=TEST_SEED)["verdict"]
    figures = {
        "seconds": Figure(cost.seconds),
        "peak GB": Figure(cost.gigabytes, at_most=MOST_GIGABYTES),
        "untrained": Figure(verdict["untrained"]["return"]),
        "plain policy": Figure(verdict["plain"]),
        "mean skill": Figure(verdict["return"]),
        "worst skill": Figure(verdict["lowest_return"]),
        "accuracy": Figure(verdict["accuracy"]),
        "with shuffled labels": Figure(verdict["shuffled"]),
        "untrained accuracy": Figure(verdict["untrained"]["accuracy"]),
        "distinct and competent": Figure(verdict["distinct"] and verdict["competent"], True),
    }
    return Measurement(figures, team.config.steps, cost.cpu_seconds)


ROWS = {"first-run/navigation": Row(first_run, (0,))}
