"""How the learner reaches a node, wherever a launcher has put it.

A `Host` holds the node and a `Link` calls it. This module imports nothing that looks for a GPU,
so a host can hide the accelerators first.
"""

import contextlib
import os
import pickle
import queue
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import cloudpickle

from mava_ext.errors import TrainingError

NO_ACCELERATOR = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

Call = Callable[[str, tuple[Any, ...]], Any]
"""Runs a node's method with some arguments, and blocks until it has the result."""


class NodeLost(TrainingError):
    """A node's process has gone, as opposed to its code having raised."""


class NodeTraceback(Exception):
    """The cause of an exception that was raised in another process: its traceback, as text."""


class Host:
    """Holds one node, which the method `open(kind, *arguments)` builds."""

    def __init__(self, own_process: bool = False, search_path: Sequence[str] = ()) -> None:
        self._node: Any = None
        self._where = f"process {os.getpid()} on {socket.gethostname()}" if own_process else None
        if own_process:
            os.environ.update(NO_ACCELERATOR)
            if "jax" in sys.modules:
                sys.modules["jax"].config.update("jax_platforms", "cpu")
        sys.path.extend(folder for folder in search_path if folder not in sys.path)

    def invoke(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "open":
            kind, *rest = arguments
            self._node = kind(*rest)
            return self._where
        return getattr(self._node, method)(*arguments)

    def answer(self, request: bytes) -> bytes:
        """`invoke`, for a launcher that carries bytes."""
        return outcome_of(lambda: self.invoke(*pickle.loads(request)))


def over(send: Callable[[bytes], bytes]) -> Call:
    """The other end of `Host.answer`."""
    return lambda *request: result_of(send(cloudpickle.dumps(request)))


def outcome_of(work: Callable[[], Any]) -> bytes:
    """What `work` returns or raises, for `result_of` in another process."""
    try:
        return cloudpickle.dumps((work(), None))
    except Exception as error:
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return pickle.dumps((pickled, traceback.format_exc()))


def result_of(outcome: bytes) -> Any:
    value, trace = pickle.loads(outcome)
    if trace is None:
        return value
    try:
        error = pickle.loads(value)
    except Exception:
        error = TrainingError(f"Another process raised an exception:\n{trace}")
    raise error from NodeTraceback(f"\n{trace}")


class Link:
    """Makes calls to one node, in order, without blocking the caller."""

    def __init__(self, call: Call, kill: Callable[[], None] | None = None) -> None:
        self._call, self._kill = call, kill
        self._requests: queue.SimpleQueue[tuple[Future, str, tuple] | None] = queue.SimpleQueue()
        # Not an executor, which would keep Python from exiting while a node hangs.
        self._thread = threading.Thread(target=self._serve, name="link", daemon=True)
        self._thread.start()

    def submit(self, method: str, *arguments: Any) -> Future:
        future: Future = Future()
        self._requests.put((future, method, arguments))
        return future

    def close(self) -> None:
        """Ends the node's process too, if the launcher has left that to the link."""
        self._requests.put(None)
        if self._kill:
            self._kill()
            self._thread.join(5)

    def _serve(self) -> None:
        while request := self._requests.get():
            future, method, arguments = request
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._call(method, arguments))
                except BaseException as error:
                    future.set_exception(error)


Place = Callable[[str], Link]
"""All that a launcher provides: a link to an empty host for the node of a given name."""
