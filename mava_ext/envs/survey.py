"""What kind of task an environment is, as far as its spec and some random play can show."""

import contextlib
import itertools
import math
from typing import NamedTuple

import numpy as np

from mava_ext.envs.adapters.trials import random_timesteps
from mava_ext.envs.base import TeamEnv
from mava_ext.envs.faults import Guard
from mava_ext.envs.jax_host import HostedJaxEnv
from mava_ext.envs.quiet import stdout_to_stderr
from mava_ext.envs.sources.source import EnvSource
from mava_ext.specs.team import TeamSpec
from mava_ext.specs.trees import leaves

_USUAL_MOVES = 500
# A team in short episodes plays on until it has been paid a few times.
_MOST_MOVES, _ENOUGH_REWARDS, _SHORT_EPISODE = 20_000, 2, 200
_MOST_AGENT_MOVES = 100_000


class Survey(NamedTuple):
    spec: TeamSpec
    is_jax: bool
    continuous: bool
    """Whether any agent's action has a continuous part."""
    horizon: float
    """The most steps in an episode. It is infinite if no limit is known."""
    ends_early: bool
    """Whether an agent's life ended by termination before the horizon."""
    dense: bool
    """Whether most steps paid a reward."""
    agreement: float | None
    """The lowest correlation between an agent's reward and its team-mates' mean. None for a lone
    agent, or if nobody was paid."""


def survey(source: EnvSource, episode_limit: int, most_moves: int) -> Survey:
    """Plays at random on a spare copy. The moves are the same whatever the run's seed."""
    spec, limit = source.probe()
    horizon = min(filter(None, (limit, episode_limit)), default=math.inf)
    agents = len(spec.agents)
    patience = _MOST_MOVES if agents > 1 and horizon <= _SHORT_EPISODE else _USUAL_MOVES
    moves = min(most_moves, patience, _MOST_AGENT_MOVES // agents)
    play = _RandomPlay()
    # The run itself meets any fault again, and reports it.
    with (
        contextlib.suppress(Exception),
        contextlib.closing(source.make(like=spec)) as team,
        stdout_to_stderr(),
        Guard(source.start_timeout, "timeouts.start"),
    ):
        play.watch(_quickly_compiled(team), horizon, moves)
    actions = (leaf for agent in spec.agents.values() for leaf in leaves(agent.actions))
    continuous = any(leaf.spec.dtype.kind == "f" for leaf in actions)
    # Continuous trial moves are all alike, so they can end each episode at the same step too.
    telling = not continuous or play.first_termination == math.inf
    if telling and len(play.lengths) > 1 and len(set(play.lengths)) == 1:
        horizon = play.lengths[0]
    rewards = np.nan_to_num(np.reshape(play.rewards, (-1, agents)), posinf=0, neginf=0)
    dense = 2 * play.paid > len(rewards)
    ends_early = play.first_termination < horizon
    return Survey(spec, source.is_jax, continuous, horizon, ends_early, dense, _agreement(rewards))


def _quickly_compiled(team: TeamEnv) -> TeamEnv:
    if not isinstance(team, HostedJaxEnv):
        return team
    quick = HostedJaxEnv(team.env, "least")
    quick.spec = team.spec
    return quick


class _RandomPlay:
    def __init__(self) -> None:
        self.rewards: list[list[float]] = []
        self.lengths: list[int] = []
        self.paid, self.first_termination = 0, math.inf

    def watch(self, team: TeamEnv, horizon: float, moves: int) -> None:
        length = -1
        for timestep in itertools.islice(random_timesteps(team, horizon), moves):
            length += 1
            if length:  # A reset pays nothing.
                rewards = [float(np.sum(timestep.rewards.get(a, 0))) for a in team.spec.agents]
                self.rewards.append(rewards)
                self.paid += any(rewards)
                if any(timestep.discounts.get(agent) == 0 for agent in timestep.finished):
                    self.first_termination = min(self.first_termination, length)
            if not timestep.acting:
                self.lengths.append(length)
                length = -1
            if len(self.rewards) >= _USUAL_MOVES and self.paid >= _ENOUGH_REWARDS:
                return


def _agreement(rewards: np.ndarray) -> float | None:
    """`rewards` is [steps, agents]."""
    if rewards.shape[1] < 2 or not rewards.any():
        return None
    if (rewards == rewards[:, :1]).all():
        return 1.0
    own = rewards - rewards.mean(axis=0)
    others = own.sum(axis=1, keepdims=True) - own
    sizes = np.linalg.norm(own, axis=0) * np.linalg.norm(others, axis=0)
    return float(((own * others).sum(axis=0) / np.where(sizes > 0, sizes, 1)).min())
