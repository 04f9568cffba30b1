"""What the timed programs share. Only the standard library, since peers import it too."""

import json
import statistics
import sys
import time
from collections.abc import Callable

SOLVED, EPISODES, EVALUATE_EVERY = -200, 20, 500
"""Pendulum is solved when so many greedy episodes, played every so many steps, average this."""
OBSERVATION, ACTION, SKILLS, FEATURES, BATCH, ROWS = 18, 5, 5, 2, 256, 10_000
"""The sizes at which updates are timed."""
SCORES = "scores: "
"""Begins each line in which a race's entrant reports."""


def serve(*jobs: Callable[..., dict]) -> None:
    """Runs the job that the command line names, with its JSON arguments, and prints the result."""
    job = {job.__name__: job for job in jobs}[sys.argv[1]]
    print(json.dumps(job(**json.loads(sys.argv[2]))))


def calls_a_second(call: Callable[[], object], seconds: float) -> float:
    """By the median call, after two that may compile. `call` must wait for its result."""
    call()
    call()
    times: list[float] = []
    while sum(times) < seconds:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1 / statistics.median(times)


def steps_a_second(marks: list[tuple[int, float]], skipped: int) -> float:
    """From (step, time) pairs, leaving out those before step `skipped`."""
    (first, started), *_, (last, ended) = (mark for mark in marks if mark[0] >= skipped)
    return (last - first) / (ended - started)
