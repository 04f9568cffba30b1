"""Keeps other people's chatter off standard output, which is for results."""

import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirects Python's stream, and the descriptor that compiled libraries write to."""
    with contextlib.ExitStack() as stack:
        # A process may have been started with either stream closed.
        with contextlib.suppress(OSError, AttributeError, ValueError):
            sys.stdout.flush()
            saved = os.dup(1)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, 1)
            os.dup2(2, 1)
            stack.callback(sys.stdout.flush)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield
