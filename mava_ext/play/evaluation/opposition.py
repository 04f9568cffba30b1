"""Finds a game's sides from its agents' ids, and from their rewards under random play.

Sides are opposed if one's rewards fall when the other's rise. That is tested on episodes' returns,
and on the changes in rewards from step to step, where a rare event such as a catch stands out from
each agent's own slowly changing reward.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from mava_ext.specs.sides import Sides

Labels = np.ndarray
"""int [agents]: the number of each agent's side."""

# The correlation below which sides are opposed. Where nobody ever loses reward, it must be lower,
# since team-mates that gather from one supply also earn at each other's cost.
_OPPOSED, _OPPOSED_WITHOUT_LOSSES, _OPPOSED_BY_NAME = -0.5, -0.75, -0.2
# Correlations that mark team-mates, a hint of opposition, and a zero-sum game.
_ALLIED, _LEANING, _EXACT = 0.5, -0.3, -0.999
# How far a correlation must be below 0, in standard errors.
_ERRORS, _ERRORS_BY_NAME, _ERRORS_TO_STOP = 3.0, 2.0, 4.0
_BLOCK = 25  # steps in each block that counts as an independent sample
FEWEST_EPISODES = 8

_RIVAL_WORDS = (
    *(("red", "blue"), ("white", "black"), ("home", "away"), ("predator", "prey")),
    *(("hunter", "prey"), ("pursuer", "evader"), ("attacker", "defender"), ("hider", "seeker")),
)
_FOE = re.compile("adversary|enemy|opponent")


class Evidence:
    """The rewards of some episodes, each [steps, agents], with agents in the order of `keys`."""

    def __init__(
        self, keys: Sequence[str], episodes: Sequence[np.ndarray], turn_based: bool
    ) -> None:
        self._keys = keys
        self._returns = np.array([rewards.sum(axis=0, dtype=np.float64) for rewards in episodes])
        self._largest = max(float(abs(rewards).max()) for rewards in episodes)
        rounding = 1e-5 * self._largest
        self._shared = all((rewards == rewards[:, :1]).all() for rewards in episodes)
        losses = any((rewards < 0).any() for rewards in episodes)
        self._limit = _OPPOSED if losses else _OPPOSED_WITHOUT_LOSSES
        self._by_episode = _Samples((self._returns - self._returns.mean(axis=0))[:, None], rounding)
        # In turn-based games, one event reaches each agent at a different step.
        by_step = [] if turn_based else [_Samples(_changes(episodes), rounding)]
        # The time scales at which rewards are compared, finest first.
        self._levels = [*by_step, self._by_episode]

    def sides(self) -> Sides | None:
        """Empty if all play together, and None if there was no reward to tell by."""
        if self._largest and self._shared:
            return {}
        for labels in (self._from_rewards(_ERRORS), self._from_names(), _mirrored(self._returns)):
            if labels is not None:
                return _named(self._keys, labels)
        return {} if self._largest else None

    def is_enough(self) -> bool:
        """Whether more episodes are unlikely to change what `sides` gives."""
        if self._shared:
            return bool(self._levels[0].varies.all())
        if len(self._returns) < 2 * FEWEST_EPISODES:
            return False
        if (labels := self._from_rewards(_ERRORS_TO_STOP)) is not None:
            return bool(labels.max() == 1)
        if not self._levels[0].varies.all():
            return False
        # Returns are few, so if there are per-step samples too, they need only a looser threshold.
        thresholds = (_LEANING, _OPPOSED)
        lowest = (level.against_the_rest().min() for level in self._levels)
        unopposed = all(x > threshold for x, threshold in zip(lowest, thresholds, strict=False))
        return unopposed and _rivals_by_name(self._keys) is None

    def _from_rewards(self, errors: float) -> Labels | None:
        """The first labelling in which every side opposes the rest, by `errors` standard errors."""
        for level in self._levels:
            exact = level is self._by_episode and len(self._returns) >= FEWEST_EPISODES
            for labels in self._candidates(level):
                tests = (level.correlation(labels == side) for side in range(labels.max() + 1))
                if labels.any() and all(
                    (r < self._limit and z < -errors) or (exact and r < _EXACT) for r, z in tests
                ):
                    return labels
        return None

    def _candidates(self, level: "_Samples") -> Iterator[Labels]:
        """Labellings to test: a two-way split, ids' stems, then clusters of correlated rewards."""
        if level.varies.sum() < 2:
            return
        stems, pairs = [_stem(key) for key in self._keys], level.pairs()

        def label_all(found: np.ndarray) -> Labels:
            """An agent whose reward never varied joins the others with its stem, if they agree."""
            labels = np.full(len(stems), -1)
            labels[level.varies] = found
            for i in np.flatnonzero(~level.varies):
                same = {labels[j] for j in np.flatnonzero(level.varies) if stems[j] == stems[i]}
                labels[i] = same.pop() if len(same) == 1 else found[0]
            return _numbered(labels.tolist())

        if (camps := _two_camps(pairs)) is not None:
            yield label_all(camps)
        for labels in (_numbered(list(map(_first_word, stems))), _numbered(stems)):
            varying = labels[level.varies]
            if not (pairs[varying[:, None] != varying] > _ALLIED).any():
                yield labels
        yield label_all((pairs > _ALLIED).argmax(axis=1))

    def _from_names(self) -> Labels | None:
        """Ids like `predator_0` and `prey_0` need weak evidence, or none if rewards never vary."""
        if (labels := _rivals_by_name(self._keys)) is None:
            return None
        first, varies = labels == 0, np.any([level.varies for level in self._levels], axis=0)
        if not (varies[first].any() and varies[~first].any()):
            return labels
        tests = (level.correlation(first) for level in self._levels)
        return (
            labels if any(r < _OPPOSED_BY_NAME and z < -_ERRORS_BY_NAME for r, z in tests) else None
        )


def mirrored_sides(returns: dict[str, float]) -> Sides:
    """The two sides of agents whose returns are exactly opposite, or else none."""
    labels = _mirrored(np.array([list(returns.values())]))
    return {} if labels is None else _named(list(returns), labels)


class _Samples:
    """Centred rewards [blocks, length, agents], whose blocks count as independent."""

    def __init__(self, values: np.ndarray, rounding: float) -> None:
        """Values no larger than `rounding` count as 0."""
        self._rounding = rounding
        self.varies = abs(values).max(axis=(0, 1)) > self._rounding
        self._values = values * self.varies

    def correlation(self, side: np.ndarray) -> tuple[float, float]:
        """Of a side's mean reward with the others', and its distance from 0 in standard errors."""
        ours, theirs = (self._values[..., seats].mean(axis=-1) for seats in (side, ~side))
        products = (ours * theirs).sum(axis=1)
        if min(abs(ours).max(), abs(theirs).max()) <= self._rounding or not products.any():
            return 0.0, 0.0
        spread = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return products.sum() / spread, products.sum() / np.linalg.norm(products)

    def pairs(self) -> np.ndarray:
        """The correlations between those agents whose rewards vary."""
        rows = self._values.reshape(-1, len(self.varies))[:, self.varies]
        rows = rows / np.linalg.norm(rows, axis=0)
        return rows.T @ rows

    def against_the_rest(self) -> np.ndarray:
        """[agents]: the correlation of each one's reward with the sum of the others'."""
        own = self._values.reshape(-1, len(self.varies))
        rest = own.sum(axis=1, keepdims=True) - own
        spread = np.linalg.norm(own, axis=0) * np.linalg.norm(rest, axis=0)
        return (own * rest).sum(axis=0) / np.where(spread > 0, spread, 1)


def _changes(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Each step's change in reward, less its mean over the episodes that reached that step."""
    lengths = np.array([len(rewards) for rewards in episodes])
    longest = -(-lengths.max() // _BLOCK) * _BLOCK
    changes = np.zeros((len(episodes), longest, episodes[0].shape[1]))
    for row, rewards in zip(changes, episodes, strict=True):
        row[: len(rewards)] = np.diff(rewards, axis=0, prepend=0)
    live = (np.arange(longest) < lengths[:, None])[..., None]
    changes = live * (changes - changes.sum(axis=0) / np.maximum(live.sum(axis=0), 1))
    return changes.reshape(-1, _BLOCK, changes.shape[-1])


def _two_camps(pairs: np.ndarray) -> np.ndarray | None:
    """The best split in two, if each agent opposes the other camp and nobody in its own."""
    # Split by the signs of the correlation matrix's leading eigenvector.
    camps = np.linalg.eigh(pairs)[1][:, -1] > 0
    across = camps[:, None] != camps
    if not across.any():
        return None
    opposition = np.mean(pairs, axis=1, where=across)
    united = pairs[~across].min() > opposition.mean() / 4
    return camps.astype(int) if united and opposition.max() < _LEANING else None


def _mirrored(returns: np.ndarray) -> Labels | None:
    """Two sides that share a return each, where one wins exactly what the other loses."""
    if not (largest := abs(returns).max()):
        return None

    def equal(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
        return (abs(a - b) <= 1e-5 * largest).all(axis=0)

    first = equal(returns, returns[:, :1])
    rest = returns[:, ~first]
    if first.all() or not equal(rest, rest[:, :1]).all():
        return None
    opposite = equal(returns[:, 0], -rest[:, 0]) or equal(returns.sum(axis=1), 0.0)
    return (~first).astype(int) if opposite else None


def _rivals_by_name(keys: Sequence[str]) -> Labels | None:
    words = [set(re.findall("[a-z]+", key.lower())) for key in keys]
    splits = [
        [one in each for each in words]
        for one, other in _RIVAL_WORDS
        if all((one in each) != (other in each) for each in words)
    ]
    splits.append([bool(_FOE.search(key.lower())) for key in keys])
    return next((_numbered(split) for split in splits if len(set(split)) == 2), None)


def _stem(key: str) -> str:
    """`red_scout` for `red_scout_0`."""
    return re.sub(r"[\W_]*\d*\W*$", "", key)


def _first_word(stem: str) -> str:
    return re.split(r"[\W_]", stem)[0]


def _numbered(values: Sequence[Hashable]) -> Labels:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return np.array([numbers[value] for value in values])


def _named(keys: Sequence[str], labels: Labels) -> Sides:
    """Sides take their members' usual stem as a name, or a lone member's key, or a number."""
    sides = [
        tuple(key for key, label in zip(keys, labels, strict=True) if label == side)
        for side in range(labels.max() + 1)
    ]
    stems = [Counter(map(_stem, side)).most_common(1)[0] for side in sides]
    words = [{_first_word(_stem(key)) for key in side} for side in sides]
    options = (
        [each.pop() if len(each) == 1 else "" for each in words],
        [stem * (2 * count > len(side)) for (stem, count), side in zip(stems, sides, strict=True)],
        [side[0] * (len(side) == 1) for side in sides],
    )
    for option in options:
        names = [re.sub(r"[^\w-]+", "_", name).strip("_") for name in option]
        if all(names) and len(set(names)) == len(names):
            return dict(zip(names, sides, strict=True))
    return {f"side_{number}": side for number, side in enumerate(sides)}
