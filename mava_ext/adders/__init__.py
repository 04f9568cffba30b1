"""The n-step rule, the adders that apply it, and the stores they write to."""

from typing import TYPE_CHECKING

from mava_ext._extras import on_first_use

if TYPE_CHECKING:
    from mava_ext.adders.sequence import EndBehavior, ParallelSequenceAdder
    from mava_ext.adders.store import DEFAULT_TABLE, InProcessStore, Sample
    from mava_ext.adders.transition import NStepTransitionAdder, ParallelNStepTransitionAdder

# Training uses only the n-step rule, unless its replay is in Reverb.
_HOMES = {
    **dict.fromkeys(("EndBehavior", "ParallelSequenceAdder"), "adders.sequence"),
    **dict.fromkeys(("DEFAULT_TABLE", "InProcessStore", "Sample"), "adders.store"),
    **dict.fromkeys(("NStepTransitionAdder", "ParallelNStepTransitionAdder"), "adders.transition"),
}

__all__ = [
    "DEFAULT_TABLE",
    "EndBehavior",
    "InProcessStore",
    "NStepTransitionAdder",
    "ParallelNStepTransitionAdder",
    "ParallelSequenceAdder",
    "Sample",
]
__getattr__ = on_first_use(__name__, _HOMES)
