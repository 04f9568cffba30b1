"""Drives a batch, and reads its frames back as each agent's transitions."""

from typing import NamedTuple

import numpy as np

from mava_ext.envs.in_process import InProcessBatch
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.specs.arrays import Action
from mava_ext.specs.codec import TeamCodec


def source_and_codec(env, **args):
    source = env if isinstance(env, EnvSource) else EnvSource(env, args)
    return source, TeamCodec(make_spec(source), with_state=True)


def open_one(env, episode_limit=None, **args):
    source, codec = source_and_codec(env, **args)
    return InProcessBatch(source, codec, [0], episode_limit), codec


def random_actions(codec, frame, rng):
    return tuple(
        Action(
            rng.uniform(-1, 1, (*view.acting.shape, group.layout.continuous)).astype(np.float32),
            ((1 + rng.random(view.observation.mask.shape)) * view.observation.mask).argmax(-1),
        )
        for group, view in zip(codec.groups, frame.groups, strict=True)
    )


class Move(NamedTuple):
    before: float  # The first value of the observation.
    reward: float
    discount: float
    after: float


class Played(NamedTuple):
    moves: dict  # By agent.
    outcomes: list
    env: object


def play(env, episodes=1, episode_limit=None, policy=random_actions, **args):
    batch, codec = open_one(env, episode_limit, **args)
    moves, pending, outcomes = {agent: [] for agent in codec.places}, {}, []
    rng = np.random.default_rng(0)
    with batch:
        frame = batch.reset()
        while sum(outcome.over[0] for outcome in outcomes) < episodes:
            assert len(outcomes) < 1000, "the episode does not end"
            outcome, start = batch.step(policy(codec, frame, rng))
            for agent, (g, i) in codec.places.items():
                before, after = frame.groups[g], outcome.groups[g]
                if before.acting[0, i]:
                    pending[agent] = before.observation.vector[0, i]
                if agent in pending and (after.acting[0, i] or after.done[0, i]):
                    values = (after.reward, after.discount, after.observation.vector[..., 0])
                    moves[agent].append(Move(pending.pop(agent)[0], *(v[0, i] for v in values)))
            outcomes.append(outcome)
            frame = start
        return Played(moves, outcomes, batch.envs[0].env)


def arrays(nest):
    if isinstance(nest, dict):
        return arrays(list(nest.values()))
    if isinstance(nest, tuple | list):
        return [array for part in nest for array in arrays(part)]
    return [] if nest is None else [nest]


def assert_same(first, second):
    for one, other in zip(arrays(first), arrays(second), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
