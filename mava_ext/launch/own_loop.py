"""Trains a team from a loop that the user writes."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.adders.reverb import check_open_ports, server
from mava_ext.config import placement
from mava_ext.config.given_episodes import episodes_on_disk
from mava_ext.config.request import read_request
from mava_ext.config.settings import Config
from mava_ext.distributed.executors import RemoteExecutors, RemoteLink
from mava_ext.envs.sources.spec_only import SpecSource, for_own_loop
from mava_ext.errors import UsageError
from mava_ext.launch.train import given, say_choice
from mava_ext.play.team import Team
from mava_ext.specs.arrays import Transition
from mava_ext.specs.team import TeamSpec
from mava_ext.training.callbacks import Callback, check_callbacks
from mava_ext.training.compilation import QUICK_START
from mava_ext.training.executor import Executor, Report, Status
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.monitor import Monitor
from mava_ext.training.resuming import ResumedRun
from mava_ext.training.run import PendingRun
from mava_ext.training.starting import NewRun
from mava_ext.training.table_learner import TableLearner
from mava_ext.training.tables import Tables


def trainer(
    spec: Any,
    algo: str | type | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    *,
    resume: bool = False,
    config: str | os.PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    allow_open_ports: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> "CentralTrainer":
    """Opens a run that learns from your own loop. It builds no environment.

    Args:
        spec: What `make_spec` gives, or id-mava's `MAEnvironmentSpec`.
        resume: Whether to go on with the run in `out`. Settings then change it, as for `resume`.
        **settings: As for `train`. Here `env` is only a name, for the presets of its family and
            for playing later. The run evaluates only if `evaluation.env` is set.

    Returns:
        The trainer, for a `with` block. The run is saved at its end, whatever ends it.

    Example:
        with mava_ext.trainer(spec, "diayn-smerl", steps=40_000, out="runs/a") as trainer:
            executor = trainer.executor()
            while not trainer.done:
                play_episode(env, executor)
    """
    if not hasattr(spec, "get_agent_specs"):
        raise UsageError(
            f"mava_ext.trainer takes a spec, not a {type(spec).__name__}. "
            "mava_ext.make_spec(env) gives one."
        )
    check_callbacks(callbacks)
    source = SpecSource(settings.get("env"), spec=for_own_loop(TeamSpec.from_mava(spec)))
    settings |= given(algo=algo, steps=steps, seed=seed) | {"env": source}
    with contextlib.ExitStack() as stack:
        pending: PendingRun
        if resume:
            pending = _resumed(resume, out, config, settings, trust_code)
        else:
            if out is not None and (Path(out).expanduser() / "run.json").exists():
                raise UsageError(
                    f"{out} already holds a run. Choose another out, or pass resume=True."
                )
            on_disk = stack.enter_context(episodes_on_disk(config, settings, trust_code))
            pending = NewRun(read_request(config, on_disk, trust_code), out)
        _check_placement(pending.request.config, allow_open_ports)
        say_choice(pending.request, progress)
        return CentralTrainer(pending, progress, callbacks, allow_open_ports)


def _resumed(
    resume: Any, out: Any, file: Any, settings: dict[str, Any], trust_code: bool
) -> ResumedRun:
    if resume is not True or out is None or file is not None:
        raise UsageError(
            "To go on with a run, pass resume=True and its folder as out. It keeps its own "
            "settings, so give any changes as arguments and not as config."
        )
    changes = {name: x for name, x in settings.items() if (name, x) != ("algo", "auto")}
    return ResumedRun(out, {"launcher": "none"} | changes, trust_code)


def _check_placement(config: Config, allow_open_ports: bool) -> None:
    if placement.learns_offline(config):
        raise UsageError(f"{config.algo} learns from a dataset alone, so use mava_ext.train.")
    if config.launcher != "none":
        raise UsageError(
            "Your own loop takes no launcher. For executors in other processes, set "
            "replay.backend=reverb, and send each process one."
        )
    if placement.uses_reverb(config):
        server.reverb()
        check_open_ports(allow_open_ports is True)


class CentralTrainer:
    """An open run that learns from what its executors write, as `trainer` returns it."""

    def __init__(
        self,
        pending: PendingRun,
        progress: bool,
        callbacks: Sequence[Callback],
        allow_open_ports: bool,
    ) -> None:
        self._interrupts = Interrupts(keep_handlers=True)
        self._numbers = itertools.count()
        self._executors: dict[int, Executor] = {}
        self._remote: RemoteExecutors | None = None
        with contextlib.ExitStack() as stack:
            stack.enter_context(QUICK_START)
            stack.push(self._interrupts)
            self._run = run = stack.enter_context(pending.open())
            run.source = None  # The team finds any environment by the name in its config.
            self._tables = Tables(run.system, allow_open_ports)
            stack.callback(self._close_tables)
            self._monitor = Monitor(run, self._interrupts, progress, callbacks)
            self._learner = TableLearner(self._monitor, self._tables)
            stack.enter_context(self._saving())
            self._closing = stack.pop_all()

    @property
    def done(self) -> bool:
        """Whether the run has had its steps, or has been stopped."""
        return self._learner.done

    @property
    def signatures(self) -> dict[str, Transition]:
        """By agent key, the specs of the items in its table."""
        return self._tables.signatures

    @property
    def team(self) -> Team:
        """The team as it is now."""
        return self._monitor.team()

    def executor(self) -> Executor:
        """A new executor. Each environment needs its own."""
        link = _LocalLink(self, next(self._numbers))
        executor = self._executors[link.number] = Executor(link)
        return executor

    def run(self) -> None:
        """Learns from executors in other processes, until the run is done or all have closed."""
        if (remote := self._remote) is None:
            raise UsageError(
                "No executor has been sent to another process, so there is nothing to wait for. "
                "In this process, executor.update() does the learning."
            )
        learner = self._learner
        while remote.expected and not self.done:
            for peer, report in remote.reports():
                learner.receive(peer.number, report)
                # An executor need not wait for the updates, unless it must act on their result.
                if self._run.system.needs.on_policy:
                    learner.learn()
                remote.answer(peer, learner.steps, report.is_last or self.done)
                learner.learn()

    def close(self) -> None:
        """Ends the run and saves it, as the end of a `with` block does."""
        self._closing.close()

    def __enter__(self) -> "CentralTrainer":
        self._interrupts.__enter__()
        return self

    def __exit__(self, *details: Any) -> None:
        self._closing.__exit__(*details)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """Takes the executors' last steps, and lets the monitor save, also after Ctrl-C."""
        stop: BaseException | None = None
        with self._monitor:
            try:
                yield
            except (KeyboardInterrupt, SystemExit) as error:
                stop = error
            except Exception:
                with contextlib.suppress(Exception):  # The first failure is the one to report.
                    self._end()
                raise
            self._end()
        if stop:
            raise stop

    def _close_tables(self) -> None:
        with contextlib.closing(self._tables):
            if self._remote:
                self._remote.close()

    def _end(self) -> None:
        for executor in [*self._executors.values()]:
            with contextlib.suppress(KeyboardInterrupt, SystemExit):  # It is raised after saving.
                executor.close()
        if self._monitor.running:
            self._monitor.stop()


class _LocalLink:
    """An executor's link to a trainer in the same process."""

    def __init__(self, owner: CentralTrainer, number: int) -> None:
        self._owner, self._process, run = owner, os.getpid(), owner._run
        self.system, self.timeline = run.system, run.trainer.timeline
        self.number, self.client = number, owner._tables.client(number)
        self.status = Status(owner._learner.steps, run.trainer.policy)

    def __reduce__(self) -> tuple[Any, ...]:
        owner = self._owner
        if owner._tables.reverb is None:
            raise UsageError(
                "An executor in another process writes to Reverb. Give the trainer "
                'replay={"backend": "reverb"} and allow_open_ports=True.'
            )
        if owner._remote is None:
            owner._remote = RemoteExecutors(
                owner._monitor, self.client.server_address, owner._numbers
            )
        return RemoteLink, (owner._remote.invite(self.number),)

    def has_ended(self) -> bool:
        if os.getpid() != self._process:
            raise UsageError(
                "This executor was copied by a fork, which JAX does not survive. Start the process "
                'with multiprocessing.get_context("spawn").'
            )
        self._owner._interrupts.raise_if_received()
        return self._owner.done

    def write(self, flush: Callable[[], np.ndarray]) -> np.ndarray:
        return flush()

    def exchange(self, report: Report) -> Status:
        learner = self._owner._learner
        learner.receive(self.number, report)
        learner.learn()
        return Status(learner.steps, self._owner._run.trainer.policy)

    def close(self) -> None:
        self._owner._executors.pop(self.number, None)
