"""Default settings learn at the extremes of reward and observation size. The benchmark has all."""

import pytest

from benchmarks.tasks.units import METHODS, score

pytestmark = pytest.mark.usefixtures("optimised")

QUICK = ("dqn", "ppo")
CASES = {"tiny goal": (True, 1e-6, 1e6), "large rewards": (False, 1e4, 1e-3)}


def marked(method):
    marks = [] if method in QUICK else [pytest.mark.slow, pytest.mark.benchmarked]
    return pytest.param(method, marks=marks)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", [*map(marked, METHODS)])
def test_a_method_learns_in_any_units(method, case):
    assert score(method, *CASES[case], steps=4_000) > 0.9  # Random play: about 0.3.
