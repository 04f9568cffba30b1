"""python -m benchmarks.learning [ROW...]"""

from benchmarks import harness
from benchmarks.learning import own_loop, suite, teams

ROWS = suite.ROWS | teams.ROWS | own_loop.ROWS

if __name__ == "__main__":
    harness.main(ROWS)
