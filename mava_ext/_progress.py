"""The progress bar, on standard error."""

import contextlib
import sys
import time

from rich import progress
from rich.console import Console

_SECONDS_BETWEEN_LINES = 10


class _Console(Console):
    """A terminal or a pipe that has closed must not stop a run, or keep it from saving."""

    def on_broken_pipe(self) -> None:
        self.quiet = True


class ProgressBar:
    """Redrawn in place on a terminal or in a notebook; a line now and then in a log file."""

    def __init__(self, done: int, total: int, visible: bool) -> None:
        console = _Console(stderr=True, width=None if sys.stderr.isatty() else 120)
        self._live = visible and (console.is_terminal or console.is_jupyter)
        self._lines, self._printed = visible and not self._live, -float("inf")
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            disable=not self._live,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._task, self._total = self._bar.add_task("", completed=done, total=total), total

    def start(self) -> None:
        self._bar.start()

    def update(self, done: int, note: str) -> None:
        self._bar.update(self._task, completed=min(done, self._total), description=note)
        due = time.monotonic() - self._printed >= _SECONDS_BETWEEN_LINES or done >= self._total
        if self._lines and due:
            self._printed = time.monotonic()
            with contextlib.suppress(OSError):
                self._bar.console.print(self._bar.get_renderable())

    def stop(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._bar.stop()
