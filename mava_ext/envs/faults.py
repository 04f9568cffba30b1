"""Reports an environment that exits, loses its pipe or hangs as a `TrainingError`."""

import logging
import signal
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType

from mava_ext.errors import TrainingError

logger = logging.getLogger("mava_ext")

DEFAULT_TIMEOUT = 600.0
_TICK = 0.25


def raised_in(error: BaseException, package: str) -> bool:
    """Whether the `raise` itself is in a module of `package`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return f"{frame.f_globals.get('__name__')}.".startswith(f"{package}.")


class Guard:
    """A context for calls into an environment. It can be entered any number of times.

    A call that lasts over `timeout` seconds is interrupted, if it is on the main thread.
    """

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, setting: str = "timeouts.stall") -> None:
        self.timeout, self.waited, self._setting = timeout, 0.0, setting
        self._outer: Guard | None = None

    def __enter__(self) -> None:
        self.waited = 0.0
        if threading.current_thread() is threading.main_thread():
            self._outer = _WATCHDOG.watch(self)

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if _WATCHDOG.guard is self:
            _WATCHDOG.guard = self._outer
        if isinstance(error, _Hung):
            raise TrainingError(
                f"The environment hangs: it gave no answer for {self.timeout:g} s, in {error}. "
                f"If it is only slow, raise {self._setting}."
            ) from None
        if isinstance(error, BrokenPipeError):
            raise TrainingError(f"The environment raised {error!r} in {_place(error)}.") from error
        # The handler of a second SIGTERM exits from within whatever was running.
        if isinstance(error, SystemExit) and not raised_in(error, "mava_ext"):
            raise TrainingError(
                f"The environment called sys.exit({error.code!r}) in {_place(error)}."
            ) from error


def close_guarded(close: Callable[[], object], guard: Guard) -> None:
    """A simulator that has failed often fails to close too, which must not hide the cause."""
    try:
        with guard:
            close()
    except (TrainingError, OSError) as error:
        logger.warning("An environment could not be closed. %s", error)


class _Hung(BaseException):
    """Not an `Exception`, which a simulator's retry loop would swallow."""


class _Watchdog:
    """A thread that times the main thread's call, and breaks it off with a signal.

    It counts its own ticks, so that time for which the process was suspended does not count.
    SIGURG is otherwise ignored, so a handler for it is in nobody's way.
    """

    def __init__(self) -> None:
        self.guard: Guard | None = None
        self._thread: threading.Thread | None = None

    def watch(self, guard: Guard) -> Guard | None:
        """Starts to time `guard`, and returns the one that was being timed."""
        if self._thread is None and hasattr(signal, "SIGURG"):
            signal.signal(signal.SIGURG, self._interrupt)
            arguments = (threading.get_ident(),)
            self._thread = threading.Thread(None, self._run, "watchdog", arguments, daemon=True)
            self._thread.start()
        outer, self.guard = self.guard, guard
        return outer

    def _run(self, main_thread: int) -> None:
        while True:
            time.sleep(_TICK)
            if guard := self.guard:
                guard.waited += _TICK
                if guard.waited > guard.timeout:
                    signal.pthread_kill(main_thread, signal.SIGURG)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if frame and self.guard and self.guard.waited > self.guard.timeout:
            self.guard.waited = 0.0
            raise _Hung(_describe(frame, frame.f_lineno))


_WATCHDOG = _Watchdog()


def _place(error: BaseException) -> str:
    *_, innermost = traceback.walk_tb(error.__traceback__)
    return _describe(*innermost)


def _describe(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_name} ({frame.f_code.co_filename}, line {line})"
