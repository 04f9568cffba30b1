"""Whether a team plays better than it would by choosing legal actions at random."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mava_ext.play.evaluation.traces import Episode

# In standard errors. A first look has few episodes, and one agent among many can be lucky.
_CLEAR_LEAD, _LEAD = 3.0, 2.0
_FEWEST_EPISODES, _FIRST_EPISODES, _MOST_EPISODES = 3, 16, 100


class Comparison(NamedTuple):
    team_return: float
    random_return: float
    random_episodes: list[Episode]
    episodes: int
    """How many the team and random play each had, at least."""
    no_better: bool
    sampled_return: float | None = None
    """What the team earns when it samples its actions, if it works that way and not greedily."""


def compare_with_random(
    played: Sequence[Episode],
    seats: np.ndarray,
    play: Callable[[int, bool], list[Episode]],
    most_steps: int,
    *,
    sample: Callable[[int], list[Episode]] | None = None,
    training_return: float | None = None,
) -> Comparison:
    """Plays random episodes, and more of both kinds if the team has no clear lead.

    Args:
        played: Episodes that the team has played already.
        seats: bool [agents]: those whose returns count.
        play: Plays so many episodes, at random if its second argument is true.
        most_steps: Roughly the most steps that each kind of play may add.
        sample: Plays so many episodes with sampled actions, for a team that played greedily.
        training_return: What those agents last earned in training, where they sampled.
    """

    def returns(episodes: Sequence[Episode]) -> np.ndarray:
        """[episodes, agents]"""
        return np.array([np.concatenate(each.returns)[seats] for each in episodes], float)

    def fill_up(episodes: list[Episode], at_random: bool) -> None:
        if len(episodes) < most:
            episodes += play(most - len(episodes), at_random)

    team = list(played)
    random = play(int(np.clip(len(team), _FEWEST_EPISODES, _FIRST_EPISODES)), True)
    length = max(np.mean([episode.steps for episode in each]) for each in (team, random))
    most = min(int(most_steps / length), _MOST_EPISODES)
    if not _leads(returns(team), returns(random), _CLEAR_LEAD):
        fill_up(team, False)
        fill_up(random, True)
    ours, theirs = returns(team), returns(random)
    # Where agents only win from each other, no training can raise their sum.
    zero_sum = theirs.any() and np.allclose(theirs.sum(axis=1), 0, atol=1e-5 * abs(theirs).max())
    no_better = not (zero_sum or _leads(ours, theirs, _LEAD))

    def doubles_lead(value: float) -> bool:
        return bool(value - ours.mean() > ours.mean() - theirs.mean())

    sampled_return = None
    if sample and (no_better or (training_return is not None and doubles_lead(training_return))):
        sampled = returns(sample(max(most, _FEWEST_EPISODES)))
        works = _leads(sampled, theirs, _CLEAR_LEAD) and _leads(sampled, ours, _LEAD)
        if works and (no_better or doubles_lead(sampled.mean())):
            sampled_return = float(sampled.mean())
    count = min(len(team), len(random))
    return Comparison(
        float(ours.mean()), float(theirs.mean()), random, count, no_better, sampled_return
    )


def _leads(ours: np.ndarray, theirs: np.ndarray, errors: float) -> bool:
    """Whether the agents' mean is ahead by so many standard errors, or one agent clearly is."""

    def ahead(a: np.ndarray, b: np.ndarray, by: float) -> bool:
        # A single episode shows no spread, so it is given that of the other kind of play.
        spreads = [
            (x if len(x) > 1 else y).var(axis=0, ddof=1) / len(x) for x, y in ((a, b), (b, a))
        ]
        rounding = 1e-6 * abs(b).max()
        return bool((a.mean(axis=0) - b.mean(axis=0) > by * np.sqrt(sum(spreads)) + rounding).any())

    return ahead(ours.mean(axis=1), theirs.mean(axis=1), errors) or ahead(ours, theirs, _CLEAR_LEAD)
