"""What `train(..., callbacks=[f])` gives `f` with each line of metrics."""

import functools
from collections.abc import Callable, Mapping, Sequence

from mava_ext.errors import UsageError
from mava_ext.play.team import Team


class Event:
    """One line of a run's metrics.

    Attributes:
        step: The environment steps taken so far.
        metrics: The line's numbers by name, as in `metrics.jsonl`.

    Example:
        def stop_when_solved(event):
            if event.metrics.get("eval_return", -math.inf) >= 475:
                event.stop()
    """

    def __init__(self, step: int, metrics: Mapping[str, float], team: Callable[[], Team]) -> None:
        self.step, self.metrics, self._make_team = step, dict(metrics), team
        self.stopped = False

    @functools.cached_property
    def team(self) -> Team:
        """The team as it is now. Under Launchpad, as it was at its latest checkpoint."""
        return self._make_team()

    def stop(self) -> None:
        """Ends the run here. It is evaluated and saved, and `train` returns the team."""
        self.stopped = True


Callback = Callable[[Event], object]


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    if not (isinstance(callbacks, list | tuple) and all(map(callable, callbacks))):
        raise UsageError(f"callbacks should be a list of functions; it is {callbacks!r}.")


def notify(callbacks: Sequence[Callback], event: Event) -> bool:
    """Calls each in turn. True if one of them asked to stop."""
    for callback in callbacks:
        callback(event)
    return event.stopped
