"""The n-step rule, the adders that apply it, and the stores they write to."""

from mava_ext.adders.sequence import EndBehavior, ParallelSequenceAdder
from mava_ext.adders.store import DEFAULT_TABLE, InProcessStore, Sample
from mava_ext.adders.transition import NStepTransitionAdder, ParallelNStepTransitionAdder

__all__ = [
    "DEFAULT_TABLE",
    "EndBehavior",
    "InProcessStore",
    "NStepTransitionAdder",
    "ParallelNStepTransitionAdder",
    "ParallelSequenceAdder",
    "Sample",
]
