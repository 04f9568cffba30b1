"""python -m benchmarks.skills [ROW...]"""

from benchmarks import harness
from benchmarks.skills import first_run, partners, robots, roles, separate

ROWS = first_run.ROWS | roles.ROWS | separate.ROWS | robots.ROWS | partners.ROWS

if __name__ == "__main__":
    harness.main(ROWS)
