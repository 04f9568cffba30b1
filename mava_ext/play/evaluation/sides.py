"""A game's sides: where they come from, and how each is scored.

They come from the setting `sides`, from a run's record, or from random play. Opposed returns
cancel, so each side is also scored against fixed opponents, which shows its own progress.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mava_ext.assembly.system import System, grouped
from mava_ext.config.resolution import changed
from mava_ext.config.settings import Config
from mava_ext.envs.sources.source import EnvSource
from mava_ext.envs.sources.spec_only import OWN_LOOP
from mava_ext.errors import UsageError
from mava_ext.learners.base import Params
from mava_ext.learners.pool import OWN, RANDOM
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.opposition import FEWEST_EPISODES, Evidence
from mava_ext.play.evaluation.scores import score
from mava_ext.play.evaluation.traces import Episode, Segment, Watch, standard_error
from mava_ext.runs.storage import write_text, writing
from mava_ext.specs.arrays import Array
from mava_ext.specs.sides import Sides, checked_sides, seat_keys, seat_mask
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
    watch: Watch | None = None,
    skills: Sequence[Array] | None = None,
    greedy: bool = True,
) -> Sides | None:
    """Plays at random until the rewards show the sides. None if no reward came to tell by.

    No action follows `policy`, `skills` or `greedy`, which let the player reuse its program.
    """
    spec, seats = player.system.spec, seat_keys(player.system.codec)
    keys, seat_of = list(spec.keys.values()), {key: seat for seat, key in enumerate(seats)}
    order, segments = [seat_of[key] for key in keys], list[np.ndarray]()

    def keep_rewards(segment: Segment) -> None:
        by_group = [np.where(x.acting | x.done, x.reward, 0) for x in segment.frames.groups]
        segments.append(np.concatenate(by_group, axis=-1)[..., order])
        if watch:
            watch(segment)

    episodes: list[np.ndarray] = []
    steps, next_check = 0, FEWEST_EPISODES
    for batch in player.batches(
        policy,
        _MOST_EPISODES,
        greedy,
        [x[:1].repeat(_MOST_EPISODES, axis=0) for x in skills or player.system.blank_skills(1)],
        keep_rewards,
        scene=0,
        most_steps=int(np.clip(_MOVES_IN_EPISODE // len(keys), *_EPISODE_STEPS)),
        seating=np.full(len(seats), RANDOM),
    ):
        rewards = np.concatenate(segments)
        segments.clear()
        episodes += [rewards[: episode.steps + 1, e] for e, episode in enumerate(batch)]
        steps += sum(episode.steps for episode in batch)
        if steps >= min(_MOST_STEPS, _MOST_MOVES / len(keys)):
            break
        if len(episodes) >= next_check:
            next_check = 2 * len(episodes)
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


def with_needed_sides(config: Config, spec: TeamSpec, source: EnvSource | None) -> Config:
    """Fills in `sides` where they decide the learner's seats or who hears whom."""
    seats_a_side = config.league.size or (config.partners.runs and len(spec.agents) > 2)
    can_play = source is not None and source.name != OWN_LOOP
    listens = can_play and any(group.looks_across for group in config.possible_groups())
    if config.sides or source is None or not (seats_a_side or listens):
        return config
    return changed(config, {"sides": sides_of_game(config, spec, source)})


def side_scores(system: System, episodes: Sequence[Episode], sides: Sides) -> dict[str, Any]:
    """Each side's `agents`, their mean `return`, and its `stderr` over the episodes."""
    return {
        name: {"agents": list(keys), **_return_of(seat_mask(system.codec, keys), episodes)}
        for name, keys in sides.items()
    }


def _return_of(seats: np.ndarray, episodes: Sequence[Episode]) -> dict[str, float | None]:
    returns = [episode.return_of(seats) for episode in episodes]
    return {"return": float(np.mean(returns)), "stderr": standard_error(returns)}


class Matches:
    """Opponents that learn take random legal actions, and frozen ones keep their policies."""

    def __init__(self, player: Player, sides: Sides) -> None:
        self._player, self._system, self._sides = player, player.system, sides
        self.seats = {name: seat_mask(player.system.codec, keys) for name, keys in sides.items()}
        """For each side, bool [agents]."""
        self._learns = group_seats(player.system, player.system.learning)
        self.learning = self.sides_with(player.system.learning)
        """The names of the sides that have an agent which learns."""

    def sides_with(self, groups: Sequence[int]) -> list[str]:
        """The names of the sides that have an agent in one of these groups."""
        wanted = group_seats(self._system, groups)
        return [name for name, seats in self.seats.items() if (seats & wanted).any()]

    def play(
        self,
        side: str,
        policy: Params,
        episodes: int,
        greedy: bool,
        at_random: bool = False,
        **options: Any,
    ) -> list[Episode]:
        """As `Player.play`. With `at_random`, the side's own learners act at random too."""
        if len(self.learning) > 1:  # The learner then holds its whole side, without partners.
            policy = tuple(policy[: len(self._system.groups)])
        seating = np.where(self._learns & (~self.seats[side] | at_random), RANDOM, OWN)
        return self._player.play(policy, episodes, greedy, seating=seating, **options)

    def play_all(
        self, policy: Params, self_play: list[Episode], greedy: bool, watch: Watch | None = None
    ) -> dict[str, list[Episode]]:
        """Episodes for each side that learns. Together they are about twice `self_play`."""
        if len(self.learning) < 2:  # Its opponents are fixed already.
            return dict.fromkeys(self.learning, self_play)
        count = -(-2 * len(self_play) // len(self.learning))
        return {name: self.play(name, policy, count, greedy, watch=watch) for name in self.learning}

    def score(self, self_play: list[Episode], matches: dict[str, list[Episode]]) -> dict[str, Any]:
        """`side_scores`, with the figures of `play_all`'s matches under `against_fixed`."""
        scores = side_scores(self._system, self_play, self._sides)
        for name, played in matches.items():
            scores[name]["against_fixed"] = _return_of(self.seats[name], played)
        return scores


def without_past_selves(system: System, policy: Params) -> Params:
    """What an evaluation plays: without a league's past selves, but with any partners."""
    alone = system.config.league.size and not system.config.partners.stored
    return tuple(policy[: len(system.groups)]) if alone else policy


def group_seats(system: System, groups: Sequence[int]) -> np.ndarray:
    """bool [agents]: true for the members of these groups."""
    return seat_mask(system.codec, (key for g in groups for key in system.codec.groups[g].keys))


def evaluate_in_training(
    player: Player, policy: Params, episodes: int, sides: Sides, watch: Watch | None = None
) -> dict[str, Any]:
    """One of a run's periodic evaluations: `score`'s result, and with sides their matches."""
    greedy = player.system.config.evaluation.greedy
    policy = without_past_selves(player.system, policy)
    played = player.play(policy, episodes, greedy, watch=watch)
    scores = score(player.system, played)
    if not sides:
        return scores
    matches = Matches(player, sides)
    return scores | {
        "sides": matches.score(played, matches.play_all(policy, played, greedy, watch))
    }
