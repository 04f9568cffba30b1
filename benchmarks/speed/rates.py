"""The steady rate of a run, from its lines of metrics."""

import itertools
import statistics

from benchmarks.processes import Metrics


def rate(lines: Metrics, counter: str) -> float:
    """How fast `counter` rises: the median over pairs of lines, which leaves out compiling."""
    if len(lines) < 4:
        raise SystemExit("This run logged too few lines to be timed.")
    return statistics.median(
        (later[counter] - line[counter]) / (later["seconds"] - line["seconds"])
        for line, later in itertools.pairwise(lines[1::2])
    )
