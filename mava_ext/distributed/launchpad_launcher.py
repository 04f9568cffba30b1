"""Trains under Launchpad, and behaves like any other loop: it returns, raises, or is stopped."""

import contextlib
import functools
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from mava_ext._progress import ProgressBar
from mava_ext.assembly.system import System
from mava_ext.config import placement
from mava_ext.config.request import read_request
from mava_ext.distributed import launchpad_nodes
from mava_ext.distributed.launchpad_nodes import ProgramSpec
from mava_ext.distributed.launchpad_supervisor import Mailbox, Trained
from mava_ext.errors import TrainingError, UsageError
from mava_ext.play.team import Team, load
from mava_ext.runs.storage import write_text
from mava_ext.training.callbacks import Callback, Event, notify
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.run import PendingRun
from mava_ext.training.starting import NewRun

log = logging.getLogger("mava_ext")

# Through its name, so that the nodes can import what it pickles.
_SUPERVISOR = "import sys, mava_ext.distributed.launchpad_supervisor as s; s.supervise(sys.argv[1])"
_LINES_OF_OUTPUT = 15


def make_program(
    env: Any = None,
    algo: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    *,
    config: str | os.PathLike | None = None,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **changes: Any,
) -> Any:
    """The `lp.Program` that `train` would launch, from the same arguments.

    Nothing is started or written until it is launched. Its learner makes the run folder, and
    stops the program when the run ends.
    """
    named = {"env": env, "algo": algo, "steps": steps, "seed": seed, "launcher": "launchpad"}
    changes |= {name: value for name, value in named.items() if value is not None}
    request = read_request(config, changes, trust_code)
    if placement.launcher(request.config) != "launchpad":
        raise UsageError(
            "Learning from a dataset has no actors, so there is no program. Use mava_ext.train."
        )
    placement.check(request.config, request.origins, request.source, allow_open_ports)
    return launchpad_nodes.build(
        _program_spec(NewRun(request, out)), launchpad_nodes.learn_then_stop
    )


def train(run: PendingRun, progress: bool, callbacks: Sequence[Callback]) -> Team:
    """The learner's node opens the run, so this process takes no accelerator until the end."""
    program_spec, config = _program_spec(run), run.request.config
    with Interrupts() as interrupts, tempfile.TemporaryDirectory(prefix="mava-ext-") as folder:
        mailbox = Mailbox(Path(folder))
        mailbox.program_spec.write_bytes(pickle.dumps((program_spec, config.launchpad_threads)))
        with _supervisor(mailbox) as supervisor:
            _follow(supervisor, mailbox, interrupts, config.steps, progress, callbacks)
        if not interrupts.received:
            return _team(mailbox, supervisor.returncode)
        if mailbox.outcome.exists():
            pickle.loads(mailbox.outcome.read_bytes()).result()  # Raises if the save failed.
    raise AssertionError("Leaving an interrupted block raises.")


def _program_spec(run: PendingRun) -> ProgramSpec:
    config = run.request.config
    names = [f"actor {index}" for index in range(placement.actor_count(config))]
    names += ["replay"] * placement.uses_reverb(config)
    names += ["evaluator"] * placement.has_evaluator(config)
    return ProgramSpec(cloudpickle.dumps(run), tuple(names))


@contextlib.contextmanager
def _supervisor(mailbox: Mailbox) -> Iterator[subprocess.Popen]:
    (mailbox.logs / "supervisor").mkdir(parents=True)
    variables = {
        "PYTHONPATH": os.pathsep.join(str(Path(folder).resolve()) for folder in sys.path),
        "LAUNCHPAD_LOGGING_DIR": str(mailbox.logs),
        # What the nodes leave there when they are killed goes with the mailbox.
        "TMPDIR": str(mailbox.folder),
    }
    with (mailbox.logs / "supervisor" / "0").open("wb") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-c", _SUPERVISOR, str(mailbox.folder)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, **variables},
            start_new_session=True,
        )
    try:
        yield supervisor
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            supervisor.communicate(timeout=5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(supervisor.pid, signal.SIGKILL)
        supervisor.wait()


def _follow(
    supervisor: subprocess.Popen,
    mailbox: Mailbox,
    interrupts: Interrupts,
    steps: int,
    progress: bool,
    callbacks: Sequence[Callback],
) -> None:
    """Passes messages both ways until the supervisor exits."""
    bar, over = None, False
    with contextlib.ExitStack() as stack:
        while not over:
            with contextlib.suppress(subprocess.TimeoutExpired):
                supervisor.wait(0.1)
            over = supervisor.poll() is not None
            for kind, *details in mailbox.events():
                if kind == "log":
                    log.log(details[0], "%s", details[1])
                elif kind == "started":
                    bar = ProgressBar(details[0], steps, progress)
                    bar.start()
                    stack.callback(bar.stop)
                    newest_team = functools.partial(load, details[1], trust_code=True)
                elif bar:
                    step, line, note = details
                    bar.update(step, note)
                    if notify(callbacks, Event(step, line, newest_team)):
                        mailbox.end.touch()
            if interrupts.received:
                write_text(mailbox.stop, str(int(interrupts.received)))
                over |= bar is None  # Before training starts there is nothing to save.


def _team(mailbox: Mailbox, supervisor_status: int) -> Team:
    lost = json.loads(mailbox.loss.read_text()) if mailbox.loss.exists() else {}
    if not (lost or mailbox.outcome.exists()):
        lost = {"supervisor/0": supervisor_status}
    failure = TrainingError("\n".join(_describe_exit(mailbox, *node) for node in lost.items()))
    if not mailbox.outcome.exists():
        raise failure
    try:
        trained: Trained = pickle.loads(mailbox.outcome.read_bytes()).result()
    except Exception as error:
        if lost:
            raise failure from error
        raise
    if trained.interrupted:
        raise failure if lost else TrainingError("A signal stopped the Launchpad program.")
    team = Team(System(trained.config, trained.spec), *trained.team_arguments)
    team.scores = trained.scores
    return team


def _describe_exit(mailbox: Mailbox, title: str, status: int) -> str:
    group, _, index = title.partition("/")
    name = {"actor": f"Actor {index}", "supervisor": "The launching process"}.get(group)
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    text = f"{name or group.capitalize()} {how}, which ends a Launchpad run."
    if status == -signal.SIGKILL:
        return f"{text} If nobody sent it, the machine ran out of memory."
    lines = (mailbox.logs / title).read_text(errors="replace").splitlines()[-_LINES_OF_OUTPUT:]
    return "\n".join([f"{text} Its last output:", *lines])
