"""Calls to an object in another process, for environment workers and distributed nodes alike.

The callee turns each call into a `Reply` with `capture`, and the caller gets the result, or the
same exception, from `Reply.result`. How replies travel is left to whoever started the process.
"""

import contextlib
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from mava_ext.errors import TrainingError

NO_ACCELERATOR = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
"""Environment variables that keep a helper process off the learner's GPU."""


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in another process: its traceback, as text."""


class Reply(NamedTuple):
    value: Any = None
    error: bytes = b""
    """The pickled exception. Empty if there was none, or it could not be pickled."""
    trace: str = ""

    def result(self) -> Any:
        """Returns what the call returned, or raises what it raised."""
        if not self.trace:
            return self.value
        try:
            error = pickle.loads(self.error)
        except Exception:
            error = TrainingError(f"Another process raised an exception:\n{self.trace}")
        raise error from RemoteTraceback(f"\n{self.trace}")


def capture(call: Callable[..., Any], *arguments: Any) -> Reply:
    """Makes a call, and returns its result or its exception."""
    try:
        return Reply(call(*arguments))
    except Exception as error:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return Reply(None, pickled, traceback.format_exc())


class Server:
    """Holds one object. `open(factory, *arguments)` builds it, and other calls are forwarded."""

    def __init__(self) -> None:
        self.held: Any = None

    def invoke(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """Calls a method of the object, or reads an attribute."""
        if method == "open":
            factory, *rest = arguments
            self.held = factory(*rest)
            return None
        member = getattr(self.held, method)
        return member(*arguments) if callable(member) else member
