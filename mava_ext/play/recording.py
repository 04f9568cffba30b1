"""Plays a team, or a random policy, and saves its episodes as a dataset."""

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mava_ext._progress import ProgressBar
from mava_ext.assembly.seeds import derive_key, derive_seeds
from mava_ext.assembly.system import System
from mava_ext.config.request import env_source
from mava_ext.config.resolution import nest, validate
from mava_ext.config.settings import Config
from mava_ext.datasets.native import DatasetWriter
from mava_ext.datasets.records import STATE, RecordLayout
from mava_ext.envs.base import TimeStep
from mava_ext.envs.infos import masked_agents
from mava_ext.envs.sources.source import EnvSource, make_spec
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.pool import Actions
from mava_ext.play.evaluation.episodes import Player, check_count, check_seed
from mava_ext.play.evaluation.traces import Segment
from mava_ext.play.team import Team, as_team, sized_for, system_of
from mava_ext.specs.arrays import Action, Array
from mava_ext.specs.codec import TeamCodec
from mava_ext.specs.frames import Frame
from mava_ext.specs.ids import AgentId
from mava_ext.specs.observations import read_leaf
from mava_ext.specs.trees import SetArray


def record(
    run: str | os.PathLike | Team | None = None,
    *,
    out: str | os.PathLike,
    episodes: int = 100,
    noise: float = 0.0,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = True,
    settings: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Path:
    """Saves greedy episodes of a team, or of a random policy, as a dataset.

    Args:
        run: A run's folder, or a team. Each episode draws skills of its own. With None, a random
            policy plays `env`.
        out: A new folder.
        episodes: How many to save.
        noise: The standard deviation of what is added to continuous actions, in half-ranges, and
            the chance that a discrete action is a random legal one.
        env, env_args: Where to play, as for `Team.environment`.
        seed: Decides the episodes.
        progress: Whether a progress bar is shown.
        settings: For a random policy, such as `{"episode_limit": 200, "action.bounds": [-1, 1]}`.
        trust_code: As for `load`.

    Returns:
        The dataset's folder.

    Example:
        >>> mava_ext.record("runs/teacher", out="data/noisy", episodes=400, noise=0.2)
    """
    check_count("episodes", episodes)
    if not 0 <= noise < math.inf:
        raise UsageError(f"noise should be 0 or more; it is {noise}.")
    # The description is JSON, which takes no NumPy number.
    noise, seed = float(noise), check_seed(seed)
    team = None if run is None else as_team(run, trust_code)
    system, policy, source = _what_to_play(team, env, env_args, settings or {})
    if noise > 1 and not any(group.layout.continuous for group in system.codec.groups):
        raise UsageError(f"For discrete actions noise is a chance, from 0 to 1; it is {noise}.")

    play_seed, noise_seed = derive_seeds(2, seed, "recording")
    rng = np.random.default_rng(noise_seed)

    def disturb(actions: Actions, frame: Frame) -> Actions:
        pairs = zip(actions, frame.groups, strict=True)
        return tuple(_disturb(x, view.observation.mask, noise, rng) for x, view in pairs)

    skills = jax.device_get(system.draw_skills(derive_key(seed, "recording"), 0, episodes, False))
    about = {"source": "run" if run else "random", "env": source.name, "noise": noise, "seed": seed}
    with (
        Player(
            system, source, episodes, play_seed, record=True, noise=disturb if noise else None
        ) as player,
        DatasetWriter(out, player.spec, about) as writer,
        contextlib.ExitStack() as stack,
    ):
        bar = ProgressBar(0, episodes, progress)
        bar.start()
        stack.callback(bar.stop)
        for _ in player.batches(policy, episodes, True, skills, _Recorder(player, writer).watch):
            bar.update(writer.episodes, "episodes")
        writer.note_masks(masked_agents(player.spec, player.envs.statistics()))
    return writer.path


def _what_to_play(
    team: Team | None, env: Any, env_args: Mapping[str, Any] | None, settings: Mapping[str, Any]
) -> tuple[System, Params, EnvSource]:
    if team is not None:
        if settings:
            raise UsageError(f"A run is recorded with its own settings, not {', '.join(settings)}.")
        team = sized_for(team, source := team.environment(env, env_args))
        return system_of(team), team.params, source
    if env is None:
        raise UsageError("Name a run to record, or an environment for a random policy with --env.")
    config = validate(Config, nest(settings) | {"algo": "random"})
    source = env_source(config, env, env_args or {})
    system = System(config, make_spec(source))
    return system, ((),) * len(system.groups), source


class _EpisodeRecords:
    """The records of one copy's episode, in the environment's own values."""

    def __init__(self, layout: RecordLayout, codec: TeamCodec) -> None:
        self._layout, self._record, self._episode = layout, layout.blank(1), bytearray()
        groups = {key: group for group in codec.groups for key in group.keys}
        self._agents = {
            agent: (layout.agents[key], groups[key]) for agent, key in layout.spec.keys.items()
        }

    def write(self, timestep: TimeStep, state: Array, actions: Mapping[AgentId, Any]) -> None:
        """Adds one timestep. An agent that is told nothing new keeps what it last saw."""
        record = self._record
        for agent, (columns, codec) in self._agents.items():
            acting, done = agent in actions, agent in timestep.finished
            record[columns.acting], record[columns.done] = acting, done
            told = acting or done
            record[columns.reward] = np.ravel(timestep.rewards.get(agent, 0.0) if told else 0.0)
            record[columns.discount] = np.ravel(timestep.discounts.get(agent, 1.0) if told else 1.0)
            for name, leaf in columns.action.items():
                record[name] = leaf.pick(actions[agent]) if acting else 0
            if told and (observation := timestep.observations.get(agent)) is not None:
                for name, leaf in columns.observation.items():
                    if (
                        isinstance(leaf.spec, SetArray)
                        and leaf.name not in codec.observations.spans
                    ):
                        continue  # `observation.keys` leaves it out, and it may be of any size.
                    record[name] = read_leaf(leaf, observation, f"The observation of {agent!r}")
                if codec.actions.mask_size:
                    mask = codec.find_mask(observation, timestep.infos.get(agent))
                    record[columns.mask] = True if mask is None else codec.actions.read_mask(mask)
        record[STATE] = state
        self._episode += record.tobytes()

    def finish(self) -> bytes:
        episode, self._episode, self._record = self._episode, bytearray(), self._layout.blank(1)
        return bytes(episode)


class _Recorder:
    """Watches a player's copies, and saves each episode as soon as it ends."""

    def __init__(self, player: Player, writer: DatasetWriter) -> None:
        self._timesteps, self._writer = player.timesteps, writer
        self._episodes = [
            _EpisodeRecords(writer.layout, player.codec) for _ in range(player.envs.count)
        ]
        # For each copy in play, the timestep and the global state whose actions are not known yet.
        self._waiting: dict[int, tuple[TimeStep, Array]] = {}

    def watch(self, segment: Segment) -> None:
        (live,), (over,), (state,) = segment.live, segment.frames.over, segment.frames.state
        for e in np.flatnonzero(live).tolist():
            episode, timestep = self._episodes[e], self._timesteps.starts[e]
            if e in self._waiting:
                episode.write(*self._waiting.pop(e), self._timesteps.actions[e])
            if over[e]:
                episode.write(timestep, state[e], {})
                self._writer.add(episode.finish())
            else:
                self._waiting[e] = timestep, state[e]


def _disturb(action: Action, mask: Array, noise: float, rng: np.random.Generator) -> Action:
    continuous = action.continuous + noise * rng.standard_normal(action.continuous.shape)
    legal = np.where(mask, rng.random(mask.shape), -1.0).argmax(axis=-1)
    swapped = rng.random((*legal.shape[:-1], 1)) < noise
    return Action(
        np.clip(continuous, -1, 1).astype(np.float32),
        np.where(swapped, legal, action.discrete).astype(np.int32),
    )
