"""System Neural Diversity (Bettini, Shankar and Prorok, arXiv:2305.02128).

Two agents are as far apart as their action distributions, averaged over observations that the
team met. SND is the mean of that distance over all pairs.

Distributions are known here only through samples, so that every learner can be measured.
"""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from mava_ext.assembly.seeds import derive_key, derive_seeds
from mava_ext.assembly.system import System
from mava_ext.learners.base import Key, Params
from mava_ext.learners.group import Lifted
from mava_ext.learners.trees import Tree
from mava_ext.play.evaluation.traces import Segment
from mava_ext.specs.arrays import Action, Array, Layout, Observation
from mava_ext.specs.trees import tree_to_json

_OBSERVATIONS = 128
_SAMPLES = 128
# In a larger team, pairs among this many agents, picked at random, stand for all pairs.
_MOST_AGENTS = 32


class DiversityMeter:
    """Watches episodes, keeps a uniform sample of what agents saw, and compares policies on it."""

    def __init__(self, system: System, seed: int) -> None:
        self._system, self._key = system, derive_key(seed, "diversity")
        self._rng = np.random.default_rng(derive_seeds(1, seed, "diversity"))
        self._kinds = _comparable_groups(system)
        self._samples = [_Reservoir() for _ in self._kinds]

    def watch(self, segment: Segment) -> None:
        """Adds the observations on which agents act to the reservoir sample."""
        for groups, sample in zip(self._kinds, self._samples, strict=True):
            for g in groups:
                view = segment.frames.groups[g]
                t, e, i = (view.acting & segment.live[..., None]).nonzero()
                ranks = self._rng.random(len(t))
                if len(best := sample.would_keep(ranks)):
                    t, e, i = t[best], e[best], i[best]
                    rows = _rows(view.observation, (t, e, i)), _rows(segment.skills, e)
                    sample.add(ranks[best], rows)

    def measure(self, policy: Params) -> float | None:
        """None unless at least two agents see and act in the same spaces."""
        distances = []
        for groups, sample in zip(self._kinds, self._samples, strict=True):
            if sample.rows is None:
                continue
            observations, skills = sample.rows
            learners = self._system.learner.groups
            drawn = [
                _sample(learners[g], policy[g], self._key, observations, skills[g]) for g in groups
            ]
            actions = jax.tree.map(lambda *parts: np.concatenate(parts), *drawn)
            agents = len(actions.discrete)
            actions = _rows(actions, self._rng.permutation(agents)[:_MOST_AGENTS])
            mean = pair_distances(actions, self._system.codec.groups[groups[0]].layout).mean()
            distances.append((mean, agents * (agents - 1)))
        if not distances:
            return None
        means, pairs = zip(*distances, strict=True)
        return float(np.average(means, weights=pairs))


class _Reservoir:
    """A uniform sample of a stream: each row gets a random rank, and the lowest ranks stay."""

    def __init__(self) -> None:
        self._ranks = np.zeros(0)
        self.rows: tuple[Observation, tuple[Array, ...]] | None = None
        """Observations, and the team's skills at the time."""

    def would_keep(self, ranks: np.ndarray) -> np.ndarray:
        """The positions of the ranks that could enter the sample."""
        cutoff = self._ranks[-1] if len(self._ranks) == _OBSERVATIONS else 1.0
        (low,) = (ranks < cutoff).nonzero()
        return low[np.argsort(ranks[low])[:_OBSERVATIONS]]

    def add(self, ranks: np.ndarray, rows: tuple[Observation, tuple[Array, ...]]) -> None:
        if self.rows is not None:
            rows = jax.tree.map(lambda old, new: np.concatenate([old, new]), self.rows, rows)
        ranks = np.concatenate([self._ranks, ranks])
        kept = np.argsort(ranks)[:_OBSERVATIONS]
        self._ranks, self.rows = ranks[kept], _rows(rows, kept)


def pair_distances(actions: Action, layout: Layout) -> np.ndarray:
    """The mean distance of each pair of agents, from actions [agents, samples, observations, ...].

    Each continuous dimension gives its 2-Wasserstein distance, found by pairing sorted samples,
    and each discrete head its total variation. They add as squares.
    """
    quantiles = np.sort(actions.continuous, axis=1)
    # Only heads of the environment's own action count, not a choice among candidates.
    heads = [
        _frequencies(actions.discrete[..., h], options)
        for h, options in enumerate(layout.heads)
        if options > 1
    ]
    distances = []
    for i in range(len(quantiles) - 1):
        squares = ((quantiles[i + 1 :] - quantiles[i]) ** 2).mean(axis=1).sum(axis=-1)
        squares = squares + sum((abs(p[i + 1 :] - p[i]).sum(axis=-1) / 2) ** 2 for p in heads)
        distances.append(np.sqrt(squares).mean(axis=-1))
    return np.concatenate(distances)


def _frequencies(choices: Array, options: int) -> np.ndarray:
    """[agents, observations, options], from choices [agents, samples, observations]."""
    agents, samples, observations = choices.shape
    cells = np.arange(agents * observations).reshape(agents, 1, observations) * options + choices
    counts = np.bincount(cells.ravel(), minlength=agents * observations * options)
    return counts.reshape(agents, observations, options).astype(np.float32) / samples


@functools.partial(jax.jit, static_argnums=0)
def _sample(group: Lifted, policy: Params, key: Key, obs: Observation, skills: Array) -> Action:
    """Every agent's actions [N, samples, B, ...] on the observations [B, ...].

    All agents get the same random numbers, so equal policies are at distance 0 exactly.
    """

    def draw(params: Params, observation: Observation) -> Action:
        keys = jax.random.split(key, _SAMPLES)
        # Agents with memory are compared as at the start of a life.
        memory = group.learner.initial_memory(len(observation.mask))
        return jax.vmap(lambda k: group.learner.act(params, k, observation, memory, False).action)(
            keys
        )

    for_all = jax.tree.map(lambda x: x[:, None].repeat(group.size, axis=1), obs)
    for_all = group.identify(for_all._replace(skill=skills))
    return jax.vmap(draw, in_axes=(None if group.shared else 0, 1))(policy, for_all)


def _comparable_groups(system: System) -> list[Sequence[int]]:
    """Sets of groups whose agents, two or more, can be shown each other's observations."""
    kinds: dict[str, list[int]] = {}
    for g, (settings, codec) in enumerate(zip(system.groups, system.codec.groups, strict=True)):
        spec = system.spec.agents[codec.agents[0]]
        spaces = tree_to_json(spec.observations), tree_to_json(spec.actions)
        kinds.setdefault(repr((spaces, settings.observation, settings.action)), []).append(g)
    plans = system.learner.plans
    return [groups for groups in kinds.values() if sum(plans[g].size for g in groups) > 1]


def _rows(arrays: Tree, index: Array | tuple[Array, ...]) -> Tree:
    return jax.tree.map(lambda x: np.array(x[index]), arrays)
