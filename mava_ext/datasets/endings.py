"""How to end an episode whose last step has no next observation.

At a time limit that step is bootstrapped from its own observation, as if it could be repeated.
That suits an ordinary reward, but would count a final payment over and over.
"""

import numpy as np

_UNUSUAL = 4
"""A final payment changes the reward this many times more than the other steps do."""


class LastRewards:
    """Compares the last step of many episodes with their other steps."""

    def __init__(self) -> None:
        self._last_change = self._other_change = 0.0
        self._last_steps = self._other_steps = 0

    def add(self, rewards: np.ndarray) -> None:
        """Takes one agent's rewards [T] in one episode."""
        # The shortest episodes have no earlier change to compare with, but that from 0.
        changes = np.abs(np.diff(np.append([0.0] * (len(rewards) < 3), rewards)))
        self._last_change += changes[-1:].sum()
        self._last_steps += len(changes[-1:])
        self._other_change += changes[:-1].sum()
        self._other_steps += len(changes[:-1])

    @property
    def are_final_payments(self) -> bool:
        usual = self._other_change / max(self._other_steps, 1)
        return bool(self._last_change / max(self._last_steps, 1) > _UNUSUAL * usual)
