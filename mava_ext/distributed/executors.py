"""Executors in other processes of this host.

Their items go through Reverb. Reports and policies go over a private socket with a secret key,
since they are pickled, and since a socket shows at once that the process at its end has died.
"""

import contextlib
import dataclasses
import math
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from multiprocessing import AuthenticationError, connection
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np

from mava_ext.adders.reverb import connect
from mava_ext.assembly.system import System
from mava_ext.assembly.timeline import Timeline
from mava_ext.config.settings import Config
from mava_ext.distributed.nodes import PolicyClient, PolicySource
from mava_ext.distributed.remote import NodeClient
from mava_ext.distributed.stores import POLL_SECONDS
from mava_ext.errors import TrainingError
from mava_ext.specs.team import TeamSpec
from mava_ext.training.executor import Report, Status
from mava_ext.training.monitor import Monitor

# How long a run that has ended waits for executors to finish what they are writing.
_GRACE_SECONDS = 10.0


class _Invitation(NamedTuple):
    """All that another process needs in order to join a run."""

    config: Config
    spec: TeamSpec
    timeline: Timeline
    reverb: str
    socket: Any
    key: bytes
    original: int
    """The number of the executor that was pickled."""


class RemoteLink:
    """The executor's end. It connects at once, so that the trainer sees any later failure."""

    def __init__(self, invitation: bytes) -> None:
        self._invitation, given = invitation, cloudpickle.loads(invitation)
        try:
            self._socket = connection.Client(given.socket, authkey=given.key)
            self._socket.send((given.original, os.getpid()))
            self.number, steps, update = cloudpickle.loads(self._socket.recv_bytes())
        except (OSError, EOFError):
            raise TrainingError("The trainer has ended, or is on another host.") from None
        self.system, self.timeline = System(given.config, given.spec), given.timeline
        self.client, self._policy, self._ended = connect(given.reverb), PolicyClient(), False
        self._writing = NodeClient(lambda _, arguments: cast(Callable, arguments[0])())
        self.status = Status(steps, self._policy.updated(update))

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteLink, (self._invitation,)

    def has_ended(self) -> bool:
        if not self._ended and self._socket.poll():
            self._receive()
        return self._ended

    def write(self, flush: Callable[[], np.ndarray]) -> np.ndarray:
        """In a thread, since Reverb retries a lost server for ever."""
        written = self._writing.submit("flush", flush)
        while not futures.wait([written], POLL_SECONDS).done:
            if self._socket.poll():
                self._receive()
        return written.result()

    def exchange(self, report: Report) -> Status | None:
        if self._ended:
            return None
        with contextlib.suppress(OSError):  # What the trainer said last can still be read.
            self._socket.send(report)
        timeouts = self.system.config.timeouts
        if not self._socket.poll(limit := timeouts.start + timeouts.stall):
            raise TrainingError(
                f"The trainer has not answered for {limit:g} s. Does its process call run()?"
            )
        return self._receive()

    def close(self) -> None:
        self._socket.close()
        self._writing.close()

    def _receive(self) -> Status | None:
        try:
            steps, update, self._ended = cloudpickle.loads(self._socket.recv_bytes())
        except (OSError, EOFError):
            self._ended = True
            raise TrainingError("The trainer's process has died.") from None
        return update and Status(steps, self._policy.updated(update))


@dataclasses.dataclass
class Peer:
    """The trainer's end of one executor's link."""

    socket: connection.Connection
    number: int
    process: int
    answered: float = dataclasses.field(default_factory=time.monotonic)
    policy_version: int = 0

    def __str__(self) -> str:
        return f"The executor in process {self.process}"


class RemoteExecutors:
    """Accepts executors, takes their reports, and notices those that die or hang."""

    def __init__(self, monitor: Monitor, reverb: str, numbers: Iterator[int]) -> None:
        """`numbers` gives each executor one of its own."""
        self._monitor, self._reverb, self._numbers = monitor, reverb, numbers
        self._run = run = monitor.run
        self._key = secrets.token_bytes(32)
        self._listener = connection.Listener(backlog=128, authkey=self._key)
        self._policies, self._published = PolicySource(run.trainer.policy), run.trainer.rounds
        self._peers: list[Peer] = []
        self._arrivals: queue.SimpleQueue[tuple[int, Peer]] = queue.SimpleQueue()
        self._invited: dict[int, float] = {}  # when each was pickled, until a copy connects
        self._accepting = True
        self._thread = threading.Thread(target=self._accept, name="executors", daemon=True)
        self._thread.start()

    @property
    def expected(self) -> bool:
        """Whether any executor is at work, or has yet to start."""
        return bool(self._peers or self._invited or not self._arrivals.empty())

    def invite(self, original: int) -> bytes:
        """What a `RemoteLink` is made from."""
        run, self._invited[original] = self._run, time.monotonic()
        known = run.config, run.system.spec, run.trainer.timeline
        places = self._reverb, self._listener.address, self._key
        return cloudpickle.dumps(_Invitation(*known, *places, original))

    def reports(self) -> Iterator[tuple[Peer, Report]]:
        """Waits a moment for reports. Each one's executor then waits for `answer`."""
        self._admit()
        ready = connection.wait([peer.socket for peer in self._peers], POLL_SECONDS)
        self._check_silence(ready)
        for peer in [peer for peer in self._peers if peer.socket in ready]:
            try:
                yield peer, peer.socket.recv()
            except (OSError, EOFError):
                if self._monitor.interrupted:  # Ctrl-C reaches the executors too.
                    return
                raise TrainingError(
                    f"{peer} has died, or failed, before the run was done. The run is saved. "
                    "An executor that is meant to leave early must call close()."
                ) from None

    def answer(self, peer: Peer, steps: int, ended: bool) -> None:
        """Sends the newest policy. If the run has `ended` for this executor, it is let go."""
        trainer = self._run.trainer
        if self._published != trainer.rounds:
            self._policies.publish(trainer.policy)
            self._published = trainer.rounds
        update = self._policies.since(peer.policy_version)
        peer.policy_version, peer.answered = update.version, time.monotonic()
        with contextlib.suppress(OSError):  # `reports` says so, if it has died.
            peer.socket.send_bytes(cloudpickle.dumps((steps, update, ended)))
        if ended:
            self._peers.remove(peer)
            peer.socket.close()

    def close(self) -> None:
        """Tells every executor that the run has ended, and waits a little for them to leave."""
        deadline, told = time.monotonic() + _GRACE_SECONDS, set()
        while self.expected and time.monotonic() < deadline:
            self._admit()
            for peer in [*self._peers]:
                try:
                    if peer.number not in told:
                        told.add(peer.number)
                        peer.socket.send_bytes(cloudpickle.dumps((0, None, True)))
                    if peer.socket.poll():
                        peer.socket.recv_bytes()
                except (OSError, EOFError):
                    self._peers.remove(peer)
            time.sleep(POLL_SECONDS / 10)
        self._accepting = False
        connection.Client(self._listener.address).close()  # Wakes the thread.
        self._thread.join(_GRACE_SECONDS)
        self._listener.close()
        for peer in self._peers:
            peer.socket.close()

    def _accept(self) -> None:
        while self._accepting:
            with contextlib.suppress(OSError, EOFError, AuthenticationError):
                socket = self._listener.accept()
                (original, process), number = socket.recv(), next(self._numbers)
                welcome = number, self._monitor.steps, self._policies.since(0)
                socket.send_bytes(cloudpickle.dumps(welcome))
                self._arrivals.put((original, Peer(socket, number, process)))

    def _admit(self) -> None:
        while not self._arrivals.empty():
            original, peer = self._arrivals.get()
            self._invited.pop(original, None)
            self._peers.append(peer)

    def _check_silence(self, ready: list[Any]) -> None:
        now, timeouts = time.monotonic(), self._run.config.timeouts
        if now - min(self._invited.values(), default=math.inf) > timeouts.start:
            raise TrainingError(
                f"An executor that was sent to another process has not started in "
                f"{timeouts.start:g} s (timeouts.start). The run is saved."
            )
        for peer in self._peers:
            # Its first report waits for imports and for its environment.
            name = "stall" if peer.policy_version else "start"
            if peer.socket not in ready and now - peer.answered > (
                limit := getattr(timeouts, name)
            ):
                raise TrainingError(
                    f"{peer} has not reported for {limit:g} s (timeouts.{name}). The run is saved."
                )
