"""The n-step rule, for every adder and every loop."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from mava_ext.specs.arrays import Array


class Fold(NamedTuple):
    reward: Array  # R = sum_i weights_i * r_i
    discount: Array  # D = gamma^(m-1) * prod_j d_j; the learner applies the last gamma
    weights: Array  # gamma^i * prod_{j<i} d_j, and 0 past the window's end


def fold(
    rewards: Array, discounts: Array, inside: Array, gamma: float | np.ndarray, xp: ModuleType = np
) -> Fold:
    """Folds a window of steps, along the first axis, into one transition.

    `inside` is true for the window's first m steps, and broadcasts with the other two.
    """
    # Whole-array steps, since a loop over a long window is slow to compile.
    one = xp.ones_like(discounts[:1])
    factors = np.ones(discounts.shape, discounts.dtype) * gamma
    factors[0] = 1
    survived = xp.cumprod(xp.concatenate([one, discounts[:-1]]), axis=0)
    weights = xp.where(inside, factors.cumprod(axis=0) * survived, 0)
    last = inside & ~xp.concatenate([inside[1:], xp.zeros_like(inside[:1])])
    total = xp.where(inside[0], xp.where(last, weights * discounts, 0).sum(axis=0), one[0])
    return Fold((weights * xp.where(inside, rewards, 0)).sum(axis=0), total, weights)
