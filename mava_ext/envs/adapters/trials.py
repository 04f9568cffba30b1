"""A few random moves on a spare copy, which show what an environment's spaces cannot.

Errors in a trial are suppressed. The real run meets the same fault, and reports it.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from dm_env import specs

from mava_ext.envs.adapters.by_agent import DictEnv, StepResult
from mava_ext.envs.adapters.gym_api import GymApi, mask_method
from mava_ext.envs.adapters.turn_based import TurnBasedTeam
from mava_ext.envs.adapters.wrapped import WrappedEnv, inherits_from
from mava_ext.envs.base import TeamEnv, TimeStep
from mava_ext.specs import forms
from mava_ext.specs.actions import ActionCodec, ActionConfig, action_at, idle_action, mask_size
from mava_ext.specs.arrays import Action
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import LARGEST_FLAT_BOARD, MASK_KEYS, has_image_shape
from mava_ext.specs.sets import set_rows
from mava_ext.specs.team import TeamSpec, how_masked
from mava_ext.specs.trees import Nest, SetArray, flatten, leaves, map_leaves

_MOVES = 64
_FAULTS = (Exception, SystemExit)


class _RandomPlayer:
    """Draws legal choices. Continuous actions stay near zero, since they may have no bounds."""

    def __init__(self, spec: TeamSpec) -> None:
        self._spec, self._rng = spec, np.random.default_rng(0)
        self._groups = {agent: name for name, agents in spec.groups.items() for agent in agents}
        self._codecs: dict[str, ActionCodec] = {}

    def act(self, agents: Iterable[AgentId], step: TimeStep | StepResult) -> dict[AgentId, Nest]:
        return {a: self._action(a, step.observations[a], step.infos.get(a)) for a in agents}

    def _action(self, agent: AgentId, observation: Nest, info: Any) -> Nest:
        # An agent that the spec lacks is in a team that shares its spaces.
        spec = self._spec.agents.get(agent) or next(iter(self._spec.agents.values()))
        if (group := self._groups.get(agent, "")) not in self._codecs:
            self._codecs[group] = idle_codec(spec.actions, agent)
        codec = self._codecs[group]
        mask = mask_in(observation, info) if codec.mask_size else None
        flags = np.ones(codec.mask_size, bool) if mask is None else codec.read_mask(mask)
        legal = codec.encode_mask(flags[None])
        choices = (legal * (1 + self._rng.random(legal.shape))).argmax(-1)
        return action_at(codec.decode(Action(np.zeros((1, codec.continuous)), choices)), 0)


def idle_codec(actions: Nest, agent: AgentId) -> ActionCodec:
    """A codec that decodes every continuous action to the one nearest zero, and needs no bounds."""
    return ActionCodec(map_leaves(_pinned, actions), ActionConfig(), repr(agent))


def _pinned(spec: specs.Array) -> specs.Array:
    if spec.dtype.kind != "f":
        return spec
    return specs.BoundedArray(spec.shape, spec.dtype, idle_action(spec), idle_action(spec))


def mask_in(observation: Nest, info: Any) -> Any:
    entries = observation._asdict() if hasattr(observation, "_asdict") else observation
    if isinstance(entries, Mapping) and (key := next((k for k in MASK_KEYS if k in entries), None)):
        return entries[key]
    return info.get(forms.MASK) if isinstance(info, Mapping) else None


def random_timesteps(team: TeamEnv, limit: float = math.inf) -> Iterator[TimeStep]:
    """The timesteps of random episodes of at most `limit` steps, without end."""
    player = _RandomPlayer(team.spec)
    for seed in itertools.count():
        yield (timestep := team.reset(seed))
        steps = 0
        while timestep.acting:
            timestep, steps = team.step(player.act(timestep.acting, timestep)), steps + 1
            yield (timestep := team.truncate(timestep) if steps >= limit else timestep)


def rewards_each_agent(team: DictEnv) -> bool:
    """Whether a Gymnasium environment that could hold `team` gives a reward for each agent."""
    with contextlib.suppress(*_FAULTS):
        start = team.reset(0)
        actions = _RandomPlayer(team.spec).act(team.listed(start.observations), start)
        reward = GymApi(team.env).step(forms.actions_in_env_form(team.spec, actions))[1]
        if forms.is_sequence(reward):
            return len(reward) == len(team.spec.agents) > 1
        return isinstance(reward, Mapping)
    return False


def takes_turns(team: DictEnv) -> bool:
    """Whether the environment observes only those agents that are to move."""
    if team.spec.container != "dict":
        return False
    if inherits_from(team.env, "pettingzoo"):
        with contextlib.suppress(*_FAULTS):
            if team.spec.agents.keys() <= team.reset(0).observations.keys():
                return False  # It follows PettingZoo's parallel API, so no moves are needed.
    return watch_turns(team)[1]


def watch_turns(team: DictEnv) -> tuple[list[AgentId], bool]:
    """The agents that were observed, and whether any waited for a turn while it lived."""
    seen: dict[AgentId, None] = {}
    waiting, finished, takes_turns = set[AgentId](), set[AgentId](), False
    with contextlib.suppress(*_FAULTS):
        outcome, player = team.reset(0), _RandomPlayer(team.spec)
        for _ in range(_MOVES):
            listed = team.listed(outcome.observations)
            observed = [agent for agent in listed if agent in outcome.observations]
            takes_turns |= not waiting.isdisjoint(observed)
            takes_turns |= any(outcome.rewards.get(agent) for agent in waiting)
            seen |= dict.fromkeys(observed)
            finished |= {a for a in (*seen, *listed) if outcome.discount(a) is not None}
            waiting = {*seen, *listed} - {*observed, *finished}
            if not (actions := player.act((a for a in observed if a not in finished), outcome)):
                break
            outcome = team.step(actions)
    return list(seen), takes_turns


def moves_in_cycles(game: TurnBasedTeam) -> bool:
    """Whether each live agent moves once, in order, before any sees a change or finishes."""
    env, to_move = game.env, dict[AgentId, Any]()
    with contextlib.suppress(*_FAULTS):
        for timestep in itertools.islice(random_timesteps(game), _MOVES):
            if to_move and (timestep.finished or timestep.acting[0] != next(iter(to_move))):
                return False
            if timestep.acting:
                (mover,) = timestep.acting
                if not to_move:
                    to_move = {agent: deepcopy(env.observe(agent)) for agent in env.agents}
                if mover != next(iter(to_move)):
                    return False
                before, now = to_move.pop(mover), deepcopy(env.observe(mover))
                # A noisy observation differs even from itself.
                if not _same(before, now) and _same(now, env.observe(mover)):
                    return False
    return True


def _same(first: Any, second: Any) -> bool:
    before, after = flatten(first), flatten(second)
    return len(before) == len(after) and all(map(np.array_equal, before, after))


def sampled_spec(team: WrappedEnv) -> TeamSpec:
    """The team's spec, with what its first observations show: their sizes, and any masks.

    Moves are made only while something that could be a small picture is still blank, a set
    could grow, or a player has yet to take its turn.
    """
    spec, sizing, joins_late = team.spec, True, False
    largest: dict[AgentId, dict[str, float]] = {}
    had_mask: dict[AgentId, set[bool]] = {}
    turns_shown: list[bool] = []
    with contextlib.suppress(*_FAULTS):
        for timestep in itertools.islice(random_timesteps(team), _MOVES):
            if not timestep.acting:
                continue
            if not (had_mask or spec.turn_based):
                joins_late = len(timestep.acting) < len(spec.agents)
            for agent in timestep.acting:
                mask = mask_in(None, timestep.infos.get(agent))
                had_mask.setdefault(agent, set()).add(mask is not None)
            sizing = sizing and _note_sizes(spec, timestep, largest)
            if isinstance(team, TurnBasedTeam) and all(turns_shown):
                turns_shown.append(_masks_show_turn(team, timestep))
            if not (sizing or (spec.turn_based and len(had_mask) < len(spec.agents))):
                break
    choosers = (a for a in had_mask if a in spec.agents and mask_size(spec.agents[a].actions))
    masked = how_masked({agent: had_mask[agent] for agent in choosers})
    return dataclasses.replace(
        spec,
        largest=largest,
        masked=masked,
        mask_source=None if not masked else "action_masks()" if mask_method(team.env) else "info",
        masks_show_turn=bool(turns_shown) and all(turns_shown),
        joins_late=joins_late,
    )


def _note_sizes(
    spec: TeamSpec, timestep: TimeStep, largest: dict[AgentId, dict[str, float]]
) -> bool:
    """Updates `largest`. True if a set could grow, or what may be a small picture is blank."""
    blank = False
    for agent in timestep.acting:
        sizes = largest.setdefault(agent, {})
        for leaf in leaves(spec.agents[agent].observations):
            value = leaf.pick(timestep.observations[agent])
            if isinstance(leaf.spec, SetArray):
                value = len(set_rows(leaf.spec, value, leaf.label("observation")))
            values = np.asarray(value, np.float64)
            sizes[leaf.name] = max(sizes.get(leaf.name, 0), abs(values).max(initial=0))
            small = has_image_shape(leaf.spec) and leaf.size <= LARGEST_FLAT_BOARD
            blank |= isinstance(leaf.spec, SetArray) or (small and not sizes[leaf.name])
    return blank


def _masks_show_turn(game: TurnBasedTeam, timestep: TimeStep) -> bool:
    """Whether every waiting player has a mask that allows nothing."""
    with contextlib.suppress(*_FAULTS):
        infos = getattr(game.env, "infos", {})
        for agent in game.env.agents:
            if agent not in timestep.acting:
                mask = mask_in(game.env.observe(agent), infos.get(agent))
                if mask is None or any(map(np.any, flatten(mask))):
                    return False
        return True
    return False
