"""The Launchpad program. It imports no JAX, so that only the learner's node finds a GPU."""

import dataclasses
import pickle
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mava_ext._extras import require
from mava_ext.distributed.remote import NodeClient, NodeLost, NodeServer, pickled_calls
from mava_ext.training.interrupts import Interrupts

if TYPE_CHECKING:
    from mava_ext.training.callbacks import Callback
    from mava_ext.training.monitor import Monitor


@dataclasses.dataclass(frozen=True)
class ProgramSpec:
    """All that is needed to build the program in another process."""

    run: bytes
    """The pickled `PendingRun`, which only the learner reads."""
    nodes: tuple[str, ...]
    """The names of all but the learner."""


def launchpad() -> Any:
    return require("launchpad", "launchpad")


def build(
    program_spec: ProgramSpec, learner: Callable[[ProgramSpec, Mapping[str, Any]], None]
) -> Any:
    """The `lp.Program`, with the groups `replay`, `actor`, `evaluator` and `learner`."""
    lp = launchpad()
    program = lp.Program("mava_ext")
    handles = {
        name: program.add_node(lp.CourierNode(_server), label=name.split()[0])
        for name in program_spec.nodes
    }
    program.add_node(lp.PyNode(learner, program_spec, handles), label="learner")
    return program


def _server() -> NodeServer:
    kind = launchpad().context.get_context().launch_type
    return NodeServer(own_process=not kind.value.endswith("_mt"))


def learn_then_stop(program_spec: ProgramSpec, clients: Mapping[str, Any]) -> None:
    """The learner of a program that somebody else launches, whose other nodes never finish."""
    stopped = launchpad().stop_event()
    try:
        learn(program_spec, clients, lambda: signal.SIGTERM if stopped.is_set() else None)
    finally:
        launchpad().stop()


def learn(
    program_spec: ProgramSpec,
    clients: Mapping[str, Any],
    stop_signal: Callable[[], int | None],
    callbacks: Sequence["Callback"] = (),
    on_start: Callable[["Monitor"], None] = lambda monitor: None,
) -> "Monitor":
    """Trains until the run ends or `stop_signal` gives the number of a signal."""
    from mava_ext.distributed.learner import LearnerNode
    from mava_ext.training.compilation import QUICK_START
    from mava_ext.training.monitor import Monitor

    with QUICK_START, pickle.loads(program_spec.run).open() as run:
        monitor = Monitor(run, _StopRequests(stop_signal), False, callbacks)
        on_start(monitor)
        with monitor:
            if monitor.running:
                # No program is built unless the user has allowed open ports.
                LearnerNode(
                    monitor, lambda name: _client(clients[name]), allow_open_ports=True
                ).run()
    return monitor


class _StopRequests(Interrupts):
    """`Interrupts` without handlers: Launchpad has its own, and repeats each signal."""

    def __init__(self, stop_signal: Callable[[], int | None]) -> None:
        self._stop_signal = stop_signal

    @property
    def received(self) -> int | None:  # type: ignore[override]
        return self._stop_signal()


def _client(starting: Any) -> NodeClient:
    client = starting

    def send(request: bytes) -> bytes:
        nonlocal client
        try:
            reply = client.answer(request)
        except Exception as error:
            raise NodeLost(str(error)) from error
        # The first call waits for the node to come up. Later ones must not wait for a dead one.
        if client is starting:
            client = launchpad().CourierClient(starting.address, wait_for_ready=False)
        return reply

    return NodeClient(pickled_calls(send))
