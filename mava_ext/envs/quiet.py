"""Keeps other libraries' printing off standard output, which is for results."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirects Python's stream, and the descriptor that compiled libraries write to.

    Both belong to the whole process, so on any thread but the main one it does nothing.
    """
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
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
