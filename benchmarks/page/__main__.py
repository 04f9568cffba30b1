"""Draws docs/reference/results.md and the README's headlines from the data file."""

import argparse
from pathlib import Path

from benchmarks import results
from benchmarks.page.drawing import pages
from benchmarks.provenance import ROOT

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=results.RESULTS, help="the data file")
    data = parser.parse_args().results
    if not data.is_file():
        parser.error(f"no file {data}")
    for path, text in pages(ROOT, results.read(data)).items():
        path.write_text(text, "utf-8")
