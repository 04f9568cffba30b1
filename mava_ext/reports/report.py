"""`write_report`: reads runs, and writes what the file's suffix asks for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mava_ext.errors import UsageError
from mava_ext.play.evaluation.episodes import check_count
from mava_ext.reports import tables
from mava_ext.reports.experiments import Run, folder_of, gather_by_task, listed, read_runs
from mava_ext.reports.figures import learning_figure
from mava_ext.reports.page import page
from mava_ext.runs.storage import output_path, write_output

_TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": tables.as_latex}
_FIGURES = (".pdf", ".svg")


def write_report(
    runs: Run | Sequence[Run] = (),
    out: str | os.PathLike | None = None,
    episodes: int | None = None,
    *,
    labels: Mapping[str, Run | Sequence[Run]] | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    crossplay: bool = False,
    trust_code: bool = False,
) -> Path:
    """Writes a page about some runs, their table of results, or their learning curves.

    Args:
        runs: One or more teams, runs, or folders of runs.
        out: The file to write: `.html` for the page, `.csv`, `.md` or `.tex` for the table, and
            `.pdf` or `.svg` for the curves. By default `report.html`, inside the folder if there
            is one. Only the page plays episodes.
        episodes: How many fresh episodes each of the first few runs plays. By default up to 100,
            and fewer if they are long. With 0, no environment is built.
        labels: Names for experiments, each with its runs, which need not be in `runs` too.
        env, env_args: Where to play them, as for `Team.evaluate`.
        crossplay: Whether to seat the runs' agents together, and draw the matrix of returns.
        trust_code: As for `load`. Without it, a run with plug-ins shows only its curves.

    Returns:
        The file's path.

    Example:
        >>> write_report([team, "runs/baseline"], "comparison.html")
        >>> write_report(out="table.tex", labels={"Ours": "runs/a", "PPO": "runs/b"})
    """
    given = listed(runs)
    if episodes is not None and episodes != 0:
        check_count("episodes", episodes)
    saved = read_runs(given, labels or {})
    default = Path(folder_of(given[0]) if len(given) == 1 and not labels else "", "report.html")
    path = output_path(out or default, ".html", ".htm", *_TABLES, *_FIGURES)
    suffix = path.suffix.lower()
    if suffix in (*_TABLES, *_FIGURES) and (episodes or env or env_args or crossplay):
        raise UsageError(
            f"A {suffix} report holds only what the runs logged. --episodes, --env, --env-arg and "
            "--crossplay are for a .html report."
        )
    if suffix in _FIGURES:
        return write_output(path, learning_figure(gather_by_task(saved), suffix[1:]))
    if suffix in _TABLES:
        text = _TABLES[suffix](tables.results(gather_by_task(saved)))
    else:
        text = page(saved, episodes, env, env_args, crossplay, trust_code)
    return write_output(path, text.encode(errors="replace"))
