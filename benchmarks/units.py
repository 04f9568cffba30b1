"""Every method, with its defaults, at the extremes of reward and observation size.

python -m benchmarks.units [METHOD...] [--seeds ...]
"""

import functools
import itertools

from benchmarks.harness import Figure, main
from benchmarks.unit_tasks import METHODS, score

STEPS = 5_000
# The size of rewards, and of observations.
UNITS = ((1e-6, 1e6), (1e4, 1e-3))


def row(method: str, seed: int) -> dict[str, Figure]:
    return {
        f"{'a goal' if goal else 'no goal'}, rewards {pay:g}, observations {size:g}": Figure(
            score(method, goal, pay, size, STEPS, seed), 0.9
        )
        for goal, (pay, size) in itertools.product((False, True), UNITS)
    }


if __name__ == "__main__":
    main({method: functools.partial(row, method) for method in METHODS}, seeds=(1,))
