"""The learner's handles on the other nodes: their pending calls, timeouts and restarts."""

import collections
import functools
import logging
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple

from mava_ext.config.settings import TimeoutsConfig
from mava_ext.distributed.remote import NodeLost, PlaceNode
from mava_ext.errors import TrainingError

log = logging.getLogger("mava_ext")

_SECONDS_TO_CLOSE = 3.0

Constructor = Callable[[int], tuple[object, ...]]
"""Gives a node's class and then its arguments, from the number of times it has been restarted."""


class Stalled(TrainingError):
    """Something has not answered in time. The learner adds its counters to the message."""


class Stopwatch:
    """Counts seconds, but at most one between readings, so that Ctrl-Z causes no timeout."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._seconds, self._last_read = 0.0, time.monotonic()

    def read(self) -> float:
        before, self._last_read = self._last_read, time.monotonic()
        self._seconds += min(self._last_read - before, 1.0)
        return self._seconds


class _Request(NamedTuple):
    future: futures.Future
    on_reply: Callable[[Any], None]
    on_loss: Callable[[], None]


class NodeHandle:
    """Starts one node, and starts it again up to `restarts` times if its process is lost."""

    def __init__(
        self, name: str, place: PlaceNode, constructor: Constructor, restarts: int
    ) -> None:
        self.name, self._constructor, self._restarts = name.capitalize(), constructor, restarts
        self._place = functools.partial(place, name)
        self.requests: collections.deque[_Request] = collections.deque()
        self._starts, self._silence = 0, Stopwatch()
        self._start()

    @property
    def pending(self) -> int:
        """How many calls have no answer yet, apart from the one that starts the node."""
        return len(self.requests) - (not self._started)

    def call(
        self,
        method: str,
        *arguments: object,
        on_reply: Callable[[Any], None],
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        """Returns at once. `poll` later calls `on_reply`, or `on_loss` if the node is lost."""
        if not self.requests:
            self._silence.restart()
        self.requests.append(_Request(self.client.submit(method, *arguments), on_reply, on_loss))

    def poll(self, timeouts: TimeoutsConfig) -> None:
        """Delivers the replies that have come. Raises what the node raised, or `Stalled`."""
        while self.requests and self.requests[0].future.done():
            try:
                reply = self.requests[0].future.result()
            except NodeLost as loss:
                self._restart(loss)
                continue
            self._silence.restart()
            self.requests.popleft().on_reply(reply)
        setting = "stall" if self._started else "start"
        limit = getattr(timeouts, setting)
        if self.requests and self._silence.read() > limit:
            raise Stalled(f"{self.name} has not answered in {limit:g} s (timeouts.{setting})")

    def cancel_requests(self) -> None:
        while self.requests:
            request = self.requests.popleft()
            request.future.cancel()
            request.on_loss()

    def _start(self) -> None:
        self.policy_version, self._started = 0, False
        self.client = self._place()
        self.call("open", *self._constructor(self._starts), on_reply=self._on_started)
        self._starts += 1

    def _on_started(self, where: str | None) -> None:
        self._started = True
        if where:
            log.info("%s is %s.", self.name, where)

    def _restart(self, loss: NodeLost) -> None:
        if self._starts > self._restarts:
            times = f" {self._starts} times, more than `restarts` allows" * (self._restarts > 0)
            raise NodeLost(f"{self.name} was lost{times}: {loss}") from loss
        log.warning("%s was lost, and is being replaced: %s", self.name, loss)
        self.cancel_requests()
        self.client.close()
        self._start()


class NodeGroup:
    """All the nodes that a learner has started."""

    def __init__(self, place: PlaceNode, timeouts: TimeoutsConfig, restarts: int) -> None:
        self._place, self._timeouts, self._restarts = place, timeouts, restarts
        self._nodes: list[NodeHandle] = []

    def add(self, name: str, constructor: Constructor) -> NodeHandle:
        self._nodes.append(NodeHandle(name, self._place, constructor, self._restarts))
        return self._nodes[-1]

    def wait(self, seconds: float) -> None:
        """Blocks until a node has replied, or `seconds` have passed."""
        oldest = [node.requests[0].future for node in self._nodes if node.requests]
        futures.wait(oldest, seconds, futures.FIRST_COMPLETED)

    def poll(self) -> None:
        for node in self._nodes:
            node.poll(self._timeouts)

    def close(self) -> None:
        """Closes every node, with a timeout. The first, which may be replay, is closed last."""
        for node in self._nodes:
            node.cancel_requests()
        for nodes in (self._nodes[1:], self._nodes[:1]):
            futures.wait([node.client.submit("close") for node in nodes], _SECONDS_TO_CLOSE)
        for node in self._nodes:
            node.client.close()
