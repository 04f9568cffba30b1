"""Back-pressure: actors step only on request, and stay a bounded way ahead of the learner."""

REQUESTS_PER_ACTOR = 2
"""One to work on, and one that waits, so that an actor never waits for a busy learner."""


class RateLimiter:
    """Counts a run's steps from requested, through collected, to learned from."""

    def __init__(
        self, steps: int, total: int, round_steps: int, actors: int, on_policy: bool = False
    ) -> None:
        """With `on_policy`, no request is queued, so rows come from as new a policy as can be."""
        self.requested = self.collected = steps
        self._total, self._round = total, round_steps
        self._unlearned = 0
        # The two rounds beyond the actors' are the one being learned and the one being filled.
        self.lead = (actors if on_policy else REQUESTS_PER_ACTOR * actors + 2) * round_steps
        """The most steps by which actors can be ahead of the learner."""

    @property
    def owes_round(self) -> bool:
        """Whether enough steps have come in for another round of updates."""
        return self._unlearned >= self._round

    @property
    def learned(self) -> int:
        """The step at which the oldest round that is owed began."""
        return self.collected - self._unlearned

    @property
    def finished(self) -> bool:
        return self.collected >= self._total and not self.owes_round

    def request(self) -> int:
        """Reserves the steps of one more request, and returns how many. 0 means wait."""
        ahead = self.requested - self.collected + self._unlearned
        steps = min(self._round, self._total - self.requested)
        if ahead + steps > self.lead:
            return 0
        self.requested += steps
        return steps

    def cancel(self, steps: int) -> None:
        self.requested -= steps

    def collect(self, steps: int, earns_updates: bool) -> None:
        self.collected += steps
        self._unlearned += steps * earns_updates

    def learn_round(self) -> None:
        self._unlearned -= self._round
