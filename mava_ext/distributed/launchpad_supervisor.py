"""The process that launches the program, and ends every node when its own standard input closes.

Launchpad takes over the signals of the process that launches, may kill it, and leaves the nodes
running if it dies. So that process is not the user's.
"""

import contextlib
import functools
import json
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from mava_ext._remote import NO_ACCELERATOR, capture
from mava_ext.distributed import launchpad_nodes
from mava_ext.distributed.launchpad_nodes import ProgramSpec, launchpad

if TYPE_CHECKING:
    from mava_ext.config.settings import Config
    from mava_ext.specs.team import TeamSpec
    from mava_ext.training.callbacks import Event
    from mava_ext.training.monitor import Monitor


class Trained(NamedTuple):
    """What the learner leaves for the caller, besides the run's folder."""

    interrupted: bool
    config: "Config"
    spec: "TeamSpec"
    team_arguments: tuple[Any, ...]
    """Those of `Team` after its system."""
    scores: dict[str, Any] | None


class Mailbox:
    """The private folder through which the caller, the supervisor and the learner talk."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.program_spec, self.logs = folder, folder / "program_spec", folder / "logs"
        self.outcome, self.loss = folder / "outcome", folder / "loss"
        self.stop, self.end = folder / "stop", folder / "end"
        """If `stop` exists the learner saves at once. If `end` does, it evaluates first."""
        self._events, self._read = folder / "events", 0

    def stop_signal(self) -> int | None:
        """The signal that `stop` names, which is SIGTERM unless the caller wrote another."""
        return int(self.stop.read_text() or signal.SIGTERM) if self.stop.exists() else None

    def post(self, *event: object) -> None:
        with self._events.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event) + "\n")

    def events(self) -> Iterator[list[Any]]:
        """Those posted since the last call."""
        with contextlib.suppress(FileNotFoundError), self._events.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
            self._read += sum(map(len, lines))
            yield from map(json.loads, lines)


def supervise(folder: str) -> None:
    """Launches the program in the mailbox at `folder`, and waits for its first node to end."""
    mailbox, processes = Mailbox(Path(folder)), dict[str, subprocess.Popen]()
    threading.Thread(target=_end_without_caller, args=(mailbox, processes), daemon=True).start()
    program_spec, in_threads = pickle.loads(mailbox.program_spec.read_bytes())
    lp = launchpad()
    # Launchpad's own deadline would kill a learner that is still saving.
    lp.flags.FLAGS(["mava-ext", "--lp_termination_notice_secs=-1"])
    program = launchpad_nodes.build(program_spec, functools.partial(_learner, mailbox))
    if in_threads:
        lp.launch(program, "local_mt").wait(return_on_first_completed=True)
        os._exit(1)  # The learner ends this process itself.

    process = lp.nodes.python.local_multi_processing.PythonProcess
    resources = {label: process(env=NO_ACCELERATOR) for label in program.groups}
    del resources["learner"]
    # Every other terminal hides the nodes' exit statuses behind a shell.
    manager = lp.launch(program, "local_mp", local_resources=resources, terminal="output_to_files")
    living = manager._active_workers
    processes |= {title: workers[0] for title, workers in living.items()}
    manager.wait(raise_error=False, return_on_first_completed=True)
    ended = {title: node.returncode for title, node in processes.items() if not living[title]}
    if ended.get("learner/0") == 0:
        del ended["learner/0"]
    if ended:
        mailbox.loss.write_text(json.dumps(ended))
    mailbox.stop.touch()
    processes["learner/0"].wait()
    _end_all(processes)


def _end_without_caller(mailbox: Mailbox, processes: Mapping[str, subprocess.Popen]) -> None:
    caller = os.getppid()
    os.read(0, 1)  # Nothing is ever written.
    if os.getppid() != caller:
        shutil.rmtree(mailbox.folder, ignore_errors=True)
    _end_all(processes)


def _end_all(processes: Mapping[str, subprocess.Popen]) -> None:
    for process in list(processes.values()):
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
    os.killpg(0, signal.SIGKILL)


def _learner(mailbox: Mailbox, program_spec: ProgramSpec, clients: Mapping[str, Any]) -> None:
    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            mailbox.post("log", record.levelno, record.getMessage())

    logger = logging.getLogger("mava_ext")
    logger.addHandler(Relay())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    stopped = launchpad().stop_event()
    if threading.current_thread() is threading.main_thread():
        # In a process of its own, Launchpad's handler would set that deadline again.
        signal.signal(signal.SIGTERM, lambda *_: mailbox.stop.touch())

    started: list[Monitor] = []  # Holds the run's monitor, once there is one.

    def on_start(monitor: "Monitor") -> None:
        started.append(monitor)
        mailbox.post("started", monitor.steps, str(monitor.run.folder.path))

    def relay(event: "Event") -> None:
        mailbox.post("line", event.step, event.metrics, started[0].note if started else "")
        if mailbox.end.exists():
            event.stop()

    def stop_signal() -> int | None:
        return signal.SIGTERM if stopped.is_set() else mailbox.stop_signal()

    def train() -> Trained:
        import jax

        monitor = launchpad_nodes.learn(program_spec, clients, stop_signal, [relay], on_start)
        run, learners = monitor.run, jax.device_get(monitor.run.trainer.state.learners)
        team = learners, run.folder.path, run.source, monitor.steps, run.trainer.env_statistics
        return Trained(monitor.interrupted, run.config, run.system.spec, team, monitor.scores)

    partial = mailbox.folder / "partial"
    partial.write_bytes(cloudpickle.dumps(capture(train)))
    partial.rename(mailbox.outcome)
    sys.stdout.flush()
    # Python would wait for threads that may be stuck in a call to a node.
    os._exit(0)
