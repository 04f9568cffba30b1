"""python -m benchmarks.speed [ROW...] [--earlier COMMIT]"""

from pathlib import Path

from benchmarks import harness
from benchmarks.provenance import ROOT
from benchmarks.speed import compiled, earlier, libraries, replay

ROWS = earlier.ROWS | compiled.ROWS | libraries.ROWS | replay.ROWS

if __name__ == "__main__":
    parser = harness.parser_for(ROWS)
    add = parser.add_argument
    add("--earlier", default=earlier.BASELINE, help="a commit to compare with (%(default)s)")
    add("--repository", type=Path, default=ROOT, help="a clone that has it (default: this one)")
    raise SystemExit(harness.run(ROWS, parser, parser.parse_args()))
