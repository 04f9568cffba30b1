"""Where a game's sides come from: the setting `sides`, a run's record, or random play."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mava_ext.assembly.system import System, grouped
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.opposition import FEWEST_EPISODES, Evidence
from mava_ext.play.evaluation.traces import Stretch
from mava_ext.runs.storage import write_text, writing
from mava_ext.specs.sides import Sides, checked_sides, seat_keys
from mava_ext.specs.team import TeamSpec

_FILE = "sides.json"
# Random play stops at the first batch of episodes that reaches one of these limits.
_MOST_EPISODES, _MOST_STEPS, _MOST_MOVES = 256, 4_000, 24_000
# An episode is cut after so many moves of all its agents, within these numbers of steps.
_MOVES_IN_EPISODE, _EPISODE_STEPS = 12_000, (25, 1_000)


def given_sides(system: System) -> Sides | None:
    """What the settings or a lone agent decide. None if sides have to be found."""
    if len(system.sides) > 1:
        return system.sides
    return {} if system.sides or len(system.spec.agents) == 1 else None


def recorded_sides(system: System, run: Path) -> Sides | None:
    """Those of a run's settings, or else those that it found. None if it has neither."""
    if (given := given_sides(system)) is not None or not (run / _FILE).is_file():
        return given
    try:
        return checked_sides(json.loads((run / _FILE).read_text(encoding="utf-8")), system.spec)
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{run / _FILE} is damaged ({error!r}). It can be deleted.") from error


def record_sides(sides: Sides, run: Path) -> None:
    with writing(run):
        write_text(run / _FILE, json.dumps(sides, indent=2) + "\n")


def find_sides(
    player: Player,
    policy: Params,
    watch: Callable[[Stretch], None] | None = None,
    skills: Sequence[np.ndarray] | None = None,
    greedy: bool = True,
) -> Sides | None:
    """Plays at random until the rewards show the sides. None if no reward came to tell by.

    No action follows `policy`, `skills` or `greedy`, which let the player reuse its program.
    """
    spec, seats = player.system.spec, seat_keys(player.system.codec)
    keys, seat_of = list(spec.keys.values()), {key: seat for seat, key in enumerate(seats)}
    order, stretches = [seat_of[key] for key in keys], list[np.ndarray]()

    def keep_rewards(stretch: Stretch) -> None:
        paid = [np.where(x.acting | x.done, x.reward, 0) for x in stretch.frames.groups]
        stretches.append(np.concatenate(paid, axis=-1)[..., order])
        if watch:
            watch(stretch)

    episodes: list[np.ndarray] = []
    steps, next_look = 0, FEWEST_EPISODES
    for batch in player.batches(
        policy,
        _MOST_EPISODES,
        greedy,
        [x[:1].repeat(_MOST_EPISODES, axis=0) for x in skills or player.system.blank_skills(1)],
        keep_rewards,
        scene=0,
        most_steps=int(np.clip(_MOVES_IN_EPISODE // len(keys), *_EPISODE_STEPS)),
        random_seats=np.ones(len(seats), bool),
    ):
        rewards = np.concatenate(stretches)
        stretches.clear()
        episodes += [rewards[: episode.steps + 1, e] for e, episode in enumerate(batch)]
        steps += sum(episode.steps for episode in batch)
        if steps >= min(_MOST_STEPS, _MOST_MOVES / len(keys)):
            break
        if len(episodes) >= next_look:
            next_look = 2 * len(episodes)
            if Evidence(keys, episodes, spec.turn_based).is_enough():
                break
    return Evidence(keys, episodes, spec.turn_based).sides()


def sides_of_game(config: Config, spec: TeamSpec, source: EnvSource) -> Sides:
    """The sides that a run with these settings would have, found before there is a team."""
    encoding = config.model_dump(include={"observation", "action"})
    groups = {
        name: config.for_group(name).model_dump(include=set(encoding))
        | {"agents": [spec.keys[agent] for agent in agents]}
        for name, agents in grouped(spec, config).groups.items()
    }
    kept = config.model_dump(include={"sides", "episode_limit", "loop"})
    system = System(Config(algo="random", groups=groups, **encoding, **kept), spec)
    if (given := given_sides(system)) is not None:
        return given
    with Player(system, source, FEWEST_EPISODES, config.seed) as player:
        return find_sides(player, ((),) * len(system.groups)) or {}


def with_sides_for_partners(config: Config, spec: TeamSpec, source: EnvSource | None) -> Config:
    """Fills in `sides` where they decide the learner's seats. Two agents sit alike either way."""
    if config.sides or not config.partners.runs or source is None or len(spec.agents) < 3:
        return config
    return changed(config, {"sides": sides_of_game(config, spec, source)})
