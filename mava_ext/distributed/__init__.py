"""Training with actors in other processes.

`train(..., launcher=...)` needs nothing from here. `make_program` is for people who launch a
Launchpad program themselves. The learner (`learner.py`) drives the other nodes (`nodes.py`)
through clients (`remote.py`), and a launcher only provides the clients.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mava_ext.distributed.launchpad_launcher import make_program

__all__ = ["make_program"]


def __getattr__(name: str) -> Any:
    # On first use, since a node imports this package before it has hidden the GPUs from JAX.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mava_ext.distributed.launchpad_launcher import make_program

    return make_program
