"""The `mava-ext` command.

A command is two functions, `NAME_arguments(parser)` and `NAME(args)`. The second has the command's
help as its docstring, imports what is slow, and returns an `Output`.
"""

import argparse
import contextlib
import importlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Union

from mava_ext import __version__
from mava_ext._text import one_line, printable
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.errors import TrainingError, UsageError

if TYPE_CHECKING:
    from rich.console import RenderableType

Output = Union[dict[str, Any], list[str], "RenderableType", None]
"""A command's result: a dict to print as JSON, a line or several, what rich draws, or nothing."""

_PLAYING = ("evaluate", "record", "report", "render", "adapt", "crossplay", "export")
COMMANDS = {
    "envs": "envs",
    "inspect": "envs",
    "train": "train",
    **dict.fromkeys(_PLAYING, "playing"),
    "sweep": "sweep",
    "bench": "train",
}
"""Each command's module, in the order of the help."""

# The statuses with which a run exits after it has saved for SIGHUP or SIGTERM.
_SIGNALLED = (129, 143)
_OF_A_RUN = "This runs the code that a run names only if you made the run, or with --trust-code."
_OF_A_FILE = "This runs the code that FILE.toml names. If it is a stranger's, read that file first."
_RUNS_CODE = {
    **dict.fromkeys(_PLAYING, _OF_A_RUN),
    **dict.fromkeys(("train", "bench"), f"{_OF_A_FILE} {_OF_A_RUN}"),
    "sweep": f"{_OF_A_FILE} That holds for --dry-run too. {_OF_A_RUN}",
}


class PartlyDone(TrainingError):
    """A failure that leaves a result worth showing."""

    def __init__(self, message: str, result: Output) -> None:
        super().__init__(message)
        self.result = result


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    args = _parser().parse_args(argv)
    try:
        from mava_ext.training.compilation import QUICK_START

        with _messages(), stdout_to_stderr(), QUICK_START:
            result = args.run(args)
    except (UsageError, TrainingError) as error:
        if isinstance(error, PartlyDone):
            _print_result(error.result)
        _tell(f"mava-ext: error: {_with_names_as_text(str(error), argv)}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        if stop.code in _SIGNALLED:
            return int(stop.code)
        _tell(f"mava-ext: error: code that the command ran called sys.exit({stop.code!r}).")
        return 1
    except MemoryError as error:
        _tell(f"mava-ext: error: out of memory. {error}".rstrip())
        return 1
    return _print_result(result)


def _with_names_as_text(message: str, argv: Sequence[str] | None) -> str:
    """An error may have several lines, but no name from the command line may start one."""
    for word in sys.argv[1:] if argv is None else argv:
        for name in filter(str.strip, re.split("[/=]", word)):
            message = message.replace(name, one_line(name))
    return message


def _tell(message: str) -> None:
    # Standard error is looked up each time, since the progress bar stands in for it.
    with contextlib.suppress(OSError):
        print(printable(message), file=sys.stderr)


def _print_result(result: Output) -> int:
    try:
        _show(result)
    except BrokenPipeError:
        # The reader left early, as `head` does; keep Python's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mava-ext", description="Multi-agent reinforcement learning with per-agent skills."
    )
    parser.add_argument("--version", action="version", version=f"mava-ext {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, home in COMMANDS.items():
        module = importlib.import_module(f"mava_ext.cli.{home}")
        run, epilog = getattr(module, name), _RUNS_CODE.get(name)
        command = commands.add_parser(
            name, help=run.__doc__, description=run.__doc__, epilog=epilog
        )
        getattr(module, f"{name}_arguments")(command)
        command.set_defaults(run=run)
    return parser


@contextlib.contextmanager
def _messages() -> Iterator[None]:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            label = "warning: " if record.levelno >= logging.WARNING else ""
            _tell(one_line(f"{label}{record.getMessage()}"))

    logger, handler = logging.getLogger("mava_ext"), Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _show(result: Output) -> None:
    if isinstance(result, dict):
        print(json.dumps(result, indent=2, allow_nan=False))
    elif isinstance(result, str):
        print(one_line(result))
    elif isinstance(result, list):
        print(*map(one_line, result), sep="\n")
    elif result is not None:
        from rich.console import Console
        from rich.text import Text

        class PlainConsole(Console):
            def render_str(self, text: str, **options: Any) -> Text:
                return super().render_str(one_line(text), **options)

        # Names come from users, so nothing in them is markup. A pipe has no width to wrap at.
        width = None if sys.stdout.isatty() else 160
        PlainConsole(markup=False, emoji=False, highlight=False, width=width).print(result)
    sys.stdout.flush()
