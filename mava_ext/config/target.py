"""The device that a run is planned for, when another process will train it."""

import contextlib
import contextvars
import math
from collections.abc import Iterator

_GPUS = contextvars.ContextVar[int | None]("planned_gpus", default=None)


@contextlib.contextmanager
def planning_for(gpus: float) -> Iterator[None]:
    """Inside, runs are sized and checked for so many GPUs, or for a CPU with 0."""
    token = _GPUS.set(math.ceil(gpus))
    try:
        yield
    finally:
        _GPUS.reset(token)


def planned_gpus() -> int | None:
    """None if the run will use this process's own devices."""
    return _GPUS.get()
