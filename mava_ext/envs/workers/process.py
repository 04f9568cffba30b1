"""A child process that holds an environment or a batch, and calls its methods for its parent."""

import contextlib
import json
import math
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from mava_ext._remote import NO_ACCELERATOR, Reply, Server, capture
from mava_ext.envs.base import Statistics, TeamEnv, TimeStep
from mava_ext.errors import TrainingError, UsageError
from mava_ext.specs.ids import AgentId
from mava_ext.specs.trees import Nest

# `multiprocessing` would fork JAX's threads, or run the user's script again.
_PROGRAM = (
    "import json, signal, sys; "
    "[signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGHUP)]; "
    "sys.path[:] = json.loads(sys.argv[1]); "
    "from mava_ext.envs.workers.process import serve; serve(*map(int, sys.argv[2:]))"
)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SECONDS_TO_START, SECONDS_TO_CLOSE = 60.0, 3.0


class Worker:
    """The parent's end. Each `open` or `send` is answered by one `receive`."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise UsageError("Environment workers need Linux or macOS. Set env_workers=0.")
        their_requests, self._requests = multiprocessing.Pipe(duplex=False)
        self._replies, their_replies = multiprocessing.Pipe(duplex=False)
        with their_requests, their_replies:
            pipes = (their_requests.fileno(), their_replies.fileno())
            arguments = [json.dumps(list(map(str, sys.path))), *map(str, (*pipes, os.getpid()))]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=pipes,
                env={**_ONE_THREAD, **os.environ, **NO_ACCELERATOR},
                # Signals to the terminal's group are for the parent, which may want to save first.
                start_new_session=True,
            )

    def open(self, factory: bytes, *arguments: object) -> None:
        """Has the worker call the pickled `factory`, and hold the result until it closes."""
        self.send("open", _call_pickled, factory, *arguments)

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` says how it died.
            self._requests.send((method, arguments))

    def receive(self, timeout: float = math.inf) -> Any:
        """The answer, or the worker's exception. It is ended if silent for `timeout` seconds."""
        try:
            waited = 0
            while not self._replies.poll(1):
                if (waited := waited + 1) > timeout:
                    self.end(deadline=0)
                    raise TrainingError(
                        f"An environment hangs: its worker gave no answer for {timeout:g} s. "
                        "If it is only slow, raise timeouts.stall."
                    )
            reply: Reply = self._replies.recv()
        except (EOFError, OSError):
            self.end(time.monotonic() + SECONDS_TO_CLOSE)
            code = self._process.returncode
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise TrainingError(f"An environment worker {how}.") from None
        return reply.result()

    def hang_up(self) -> None:
        """Asks the worker to close what it holds, and exit."""
        self._requests.close()
        self._replies.close()

    def end(self, deadline: float) -> None:
        """Waits for it to exit until `deadline`, on the monotonic clock, and then kills it."""
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve(request_pipe: int, reply_pipe: int, parent: int) -> None:
    """The child's end. It answers each call with a `Reply`, until its parent hangs up."""
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    for pipe in (request_pipe, reply_pipe):
        # A simulator that inherited these would hide this process's death from the parent.
        os.set_inheritable(pipe, False)
    requests = Connection(request_pipe, writable=False)
    replies = Connection(reply_pipe, readable=False)
    server = Server()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            replies.send(capture(server.invoke, *requests.recv()))
    if server.held is not None:
        server.held.close()


def _call_pickled(factory: bytes, *arguments: object) -> object:
    return pickle.loads(factory)(*arguments)


def _exit_with_parent(parent: int) -> None:
    """An idle worker sees its pipe close, but one that is stuck in a step does not."""
    while os.getppid() == parent:
        time.sleep(0.2)
    time.sleep(0.5)  # Time for an idle one to close its environments.
    os._exit(1)


def pickled_for_worker(factory: object, name: str) -> bytes:
    """`factory` for `Worker.open`. `name` is the environment's, for the error if it cannot be."""
    try:
        return cloudpickle.dumps(factory)
    except Exception as error:
        raise UsageError(
            f"{name} cannot be sent to worker processes ({error}). "
            "Name it as module:factory or file.py:factory, or set env_workers=0."
        ) from error


class IsolatedEnv(TeamEnv):
    """One environment in a process of its own, for simulators that allow one copy in a process."""

    def __init__(self, factory: Callable[[], TeamEnv], name: str) -> None:
        pickled = pickled_for_worker(factory, name)
        self._worker, self._may_normalise = Worker(), True
        try:
            self._worker.open(pickled)
            self._worker.receive()
            self.spec, self.episode_limit = self._call("spec"), self._call("episode_limit")
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> TimeStep:
        return self._call("reset", seed)

    def step(self, actions: Mapping[AgentId, Nest]) -> TimeStep:
        return self._call("step", actions)

    def raw_rewards(self, agents: Sequence[AgentId]) -> Mapping[AgentId, float] | None:
        raw = self._call("raw_rewards", agents) if self._may_normalise else None
        self._may_normalise = raw is not None
        return raw

    def truncate(self, timestep: TimeStep) -> TimeStep:
        return self._call("truncate", timestep)

    def state(self) -> Nest:
        return self._call("state")

    def render(self) -> np.ndarray | None:
        return self._call("render")

    def statistics(self) -> Statistics:
        return self._call("statistics")

    def set_statistics(self, statistics: Statistics, frozen: bool) -> None:
        self._call("set_statistics", statistics, frozen)

    def close(self) -> None:
        self._worker.hang_up()
        self._worker.end(time.monotonic() + SECONDS_TO_CLOSE)

    def _call(self, method: str, *arguments: object) -> Any:
        self._worker.send(method, *arguments)
        return self._worker.receive()
