"""How the learner calls a node, wherever a launcher has put it.

A `NodeServer` holds the node and a `NodeClient` calls it. This module imports nothing that looks
for a GPU, so a server can hide the accelerators first.
"""

import os
import pickle
import queue
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import cloudpickle

from mava_ext._remote import NO_ACCELERATOR, Server, capture
from mava_ext.errors import TrainingError

Call = Callable[[str, tuple[object, ...]], Any]
"""Runs a node's method with some arguments, and blocks until it has the result."""


class NodeLost(TrainingError):
    """A node's process has gone, as opposed to its code having raised."""


class NodeServer(Server):
    """Holds one node. Opening it returns where it runs, if that is a process of its own."""

    def __init__(self, own_process: bool = False, search_path: Sequence[str] = ()) -> None:
        super().__init__()
        self._where = f"process {os.getpid()} on {socket.gethostname()}" if own_process else None
        if own_process:
            os.environ.update(NO_ACCELERATOR)
            if "jax" in sys.modules:
                sys.modules["jax"].config.update("jax_platforms", "cpu")
        sys.path.extend(folder for folder in search_path if folder not in sys.path)

    def invoke(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "open" and self._where:
            from mava_ext.training.compilation import QUICK_START

            QUICK_START.enable()
        result = super().invoke(method, arguments)
        return self._where if method == "open" else result

    def answer(self, request: bytes) -> bytes:
        """`invoke`, for a launcher that carries bytes: a pickled call in, a pickled `Reply` out."""
        return cloudpickle.dumps(capture(lambda: self.invoke(*pickle.loads(request))))


def pickled_calls(send: Callable[[bytes], bytes]) -> Call:
    """Makes calls through `send`, which carries bytes to `NodeServer.answer` and back."""
    return lambda *request: pickle.loads(send(cloudpickle.dumps(request))).result()


class NodeClient:
    """Makes calls to one node, in order, without blocking the caller."""

    def __init__(self, call: Call, kill: Callable[[], None] | None = None) -> None:
        self._call, self._kill = call, kill
        self._requests: queue.SimpleQueue[tuple[Future, str, tuple] | None] = queue.SimpleQueue()
        # Not an executor, which would keep Python from exiting while a node hangs.
        self._thread = threading.Thread(target=self._serve, name="node-client", daemon=True)
        self._thread.start()

    def submit(self, method: str, *arguments: object) -> Future:
        future: Future = Future()
        self._requests.put((future, method, arguments))
        return future

    def close(self) -> None:
        """Ends the node's process too, if the launcher gave a way to `kill` it."""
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


PlaceNode = Callable[[str], NodeClient]
"""All that a launcher provides: given a node's name, a client of an empty server for it."""
