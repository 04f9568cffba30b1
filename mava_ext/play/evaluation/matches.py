"""Each side against opponents that never change, so that its return shows its own progress."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.learners.base import Params
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.scores import score, side_scores
from mava_ext.play.evaluation.skill_scores import standard_error
from mava_ext.play.evaluation.traces import Episode, Stretch
from mava_ext.specs.sides import Sides, seat_mask


class Matches:
    """Opponents that learn take random legal actions, and frozen ones keep their policies."""

    def __init__(self, player: Player, sides: Sides) -> None:
        self._player, self._system, self._sides = player, player.system, sides
        self.seats = {name: seat_mask(player.system.codec, keys) for name, keys in sides.items()}
        """For each side, bool [agents]."""
        self._learns = _group_seats(player.system, player.system.learning)
        self.learning = self.sides_with(player.system.learning)
        """The names of the sides that have an agent which learns."""

    def sides_with(self, groups: Sequence[int]) -> list[str]:
        """The names of the sides that have an agent in one of these groups."""
        wanted = _group_seats(self._system, groups)
        return [name for name, seats in self.seats.items() if (seats & wanted).any()]

    def play(
        self,
        side: str,
        policy: Params,
        episodes: int,
        greedy: bool,
        at_random: bool = False,
        **options: Any,
    ) -> list[Episode]:
        """As `Player.play`. With `at_random`, the side's own learners act at random too."""
        if len(self.learning) > 1:  # The learner then holds its whole side, without partners.
            policy = tuple(policy[: len(self._system.groups)])
        random_seats = self._learns & (~self.seats[side] | at_random)
        return self._player.play(policy, episodes, greedy, random_seats=random_seats, **options)

    def play_all(
        self,
        policy: Params,
        self_play: list[Episode],
        greedy: bool,
        watch: Callable[[Stretch], None] | None = None,
    ) -> dict[str, list[Episode]]:
        """Episodes for each side that learns. Together they are about twice `self_play`."""
        if len(self.learning) < 2:  # Its opponents are fixed already.
            return dict.fromkeys(self.learning, self_play)
        count = -(-2 * len(self_play) // len(self.learning))
        return {name: self.play(name, policy, count, greedy, watch=watch) for name in self.learning}

    def score(self, self_play: list[Episode], matches: dict[str, list[Episode]]) -> dict[str, Any]:
        """`side_scores`, with the figures of `play_all`'s matches under `against_fixed`."""
        scores = side_scores(self._system, self_play, self._sides)
        for name, played in matches.items():
            returns = [episode.return_of(self.seats[name]) for episode in played]
            figures = {"return": float(np.mean(returns)), "stderr": standard_error(returns)}
            scores[name]["against_fixed"] = figures
        return scores


def _group_seats(system: System, groups: Sequence[int]) -> np.ndarray:
    return seat_mask(system.codec, (key for g in groups for key in system.codec.groups[g].keys))


def evaluate_in_training(
    player: Player,
    policy: Params,
    episodes: int,
    sides: Sides,
    watch: Callable[[Stretch], None] | None = None,
) -> dict[str, Any]:
    """One of a run's periodic evaluations: `score`'s result, and with sides their matches."""
    greedy = player.system.config.evaluation.greedy
    played = player.play(policy, episodes, greedy, watch=watch)
    scores = score(player.system, played)
    if not sides:
        return scores
    matches = Matches(player, sides)
    return scores | {
        "sides": matches.score(played, matches.play_all(policy, played, greedy, watch))
    }
