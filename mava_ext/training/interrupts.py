"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop, so that a run can save."""

import signal
import threading
from typing import Any

_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none.


class Interrupts:
    """The first signal sets `received`, and takes effect on leaving. A second acts at once.

    SIGHUP never counts as the second, since a terminal that closes sends it twice.
    """

    def __init__(self, keep_handlers: bool = False) -> None:
        """With `keep_handlers`, a signal that the program handles itself is left to it."""
        self._keep_handlers = keep_handlers
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if _HANGUP and signal.getsignal(_HANGUP) != signal.SIG_IGN:  # `nohup` ignores it.
                numbers.append(_HANGUP)
            if self._keep_handlers:
                usual = signal.SIG_DFL, signal.default_int_handler
                numbers = [number for number in numbers if signal.getsignal(number) in usual]
            self._previous = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if kind is None:
            self.raise_if_received()

    def raise_if_received(self) -> None:
        if self.received:
            raise _exception_for(self.received)

    def _note(self, number: int, frame: object) -> None:
        if not self.received:
            self.received = number
        elif number != _HANGUP:
            raise _exception_for(self.received)


def _exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
