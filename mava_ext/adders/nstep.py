"""The n-step rule, for every adder and every loop."""

from typing import Any, NamedTuple

import numpy as np

from mava_ext.specs.arrays import Array


class Fold(NamedTuple):
    reward: Array  # R = sum_i weights_i * r_i
    discount: Array  # D = g^(m-1) * prod_j d_j; the learner applies the last g
    weights: Array  # g^i * prod_{j<i} d_j, and 0 past the window's end


def fold(rewards: Array, discounts: Array, inside: Array, g: float, xp: Any = np) -> Fold:
    """Folds a window of steps, along the first axis, into one transition.

    `inside` is true for the window's first m steps, and broadcasts with the other two.
    """
    weight = total = xp.ones_like(discounts[0])
    weights = []
    for i in range(len(discounts)):
        weights.append(xp.where(inside[i], weight, 0))
        total = xp.where(inside[i], weight * discounts[i], total)
        weight = total * g
    stacked = xp.stack(weights)
    return Fold((stacked * xp.where(inside, rewards, 0)).sum(axis=0), total, stacked)
