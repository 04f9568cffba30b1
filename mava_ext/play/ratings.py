"""Ratings from the win rates of a round robin."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

_ELO = 400 / np.log(10)


def ratings(win_rates: np.ndarray, episodes: int) -> list[float]:
    """Bradley-Terry strengths in Elo points, with a mean of 0. A lead of 400 wins 10 games to 1.

    Entry [r, c] is how often r won on the first side against c. That side's own advantage is
    fitted too. Each pair is given one more game, a draw, so that no rating is infinite.
    """
    rates = (episodes * win_rates + 0.5) / (episodes + 1)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        leads = values[:-1, None] - values[:-1] + values[-1]
        errors = expit(leads) - rates
        gradient = np.append(errors.sum(axis=1) - errors.sum(axis=0), errors.sum())
        return (np.logaddexp(0, leads) - rates * leads).sum(), gradient

    strengths = minimize(loss, np.zeros(len(rates) + 1), jac=True).x[:-1]
    return (_ELO * (strengths - strengths.mean())).tolist()
