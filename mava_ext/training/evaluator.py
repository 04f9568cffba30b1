"""The evaluations of a run that is under way, as lines of metrics."""

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mava_ext.learners.base import Params
from mava_ext.play.evaluation.chance import compare_with_random
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.opposition import mirrored_sides
from mava_ext.play.evaluation.scores import mean_measures, score
from mava_ext.play.evaluation.sides import (
    Matches,
    evaluate_in_training,
    find_sides,
    given_sides,
    group_seats,
    record_sides,
    recorded_sides,
    without_past_selves,
)
from mava_ext.play.evaluation.traces import Episode
from mava_ext.play.skills.verdict import play_and_judge, thresholds
from mava_ext.skills.separation import FEWEST_PATHS_PER_SKILL
from mava_ext.specs.sides import Sides
from mava_ext.training.health import FEWEST_STEPS, Health
from mava_ext.training.interrupts import Interrupts
from mava_ext.training.run import Run

_FINAL_EPISODES_PER_SKILL = 50
_FINAL_STEPS = 20_000
# The share of a run's steps that long episodes may take, to give its skills a verdict at all.
_VERDICT_SHARE = 0.25


class Evaluator:
    """Plays the trainer's current policy. An evaluation that a signal cuts short gives no line."""

    def __init__(self, run: Run, interrupts: Interrupts, health: Health) -> None:
        self._trainer, self._player, self._interrupts = run.trainer, run.player, interrupts
        self._system, self._health, self._path = run.system, health, run.folder.path
        self._config = run.config.evaluation
        # A resumed run keeps the sides that it found, so that its scores can be compared.
        found = recorded_sides(run.system, self._path)
        self._sides, self._probed = found or given_sides(run.system), False
        self.scored_sides: Sides = {}
        """The sides whose returns make up the newest `eval_return`, or none if it is the team's."""
        self.scores: dict[str, Any] | None = None
        """The newest evaluation."""

    def sides(self) -> Sides:
        """The game's sides, as far as they are known by now.

        They are looked for only once agents' returns have differed, so a team that shares its
        reward plays no extra episode. An offline run has no returns to go by.
        """
        returns = self._health.unequal_returns
        if self._sides is None and (returns or self._system.offline):
            with contextlib.suppress(_Interrupted):
                self._look_for_sides(returns)
        return self._sides or {}

    def likely_sides(self) -> Sides:
        """The sides without playing to find them: until they are known, as returns suggest."""
        if self._sides is None and self._health.unequal_returns:
            return mirrored_sides(self._health.unequal_returns)
        return self._sides or {}

    def compile(self) -> None:
        if self._player:
            self._player.compile(self._policy, self._config.greedy)

    def periodic(self) -> dict[str, float]:
        """An evaluation during training."""
        try:
            sides, policy, episodes = self.sides(), self._policy, self._config.episodes
            player = self._ready_player()
            return self.record(
                evaluate_in_training(player, policy, episodes, sides, self._check_interrupt)
            )
        except _Interrupted:
            return {}

    def closing(self, steps: int, learned: bool, latest: Mapping[str, float]) -> dict[str, float]:
        """The last evaluation. It judges any skills, and compares the team with random play."""
        most_steps, line = min(_FINAL_STEPS, steps), dict[str, float]()
        episodes = self._closing_episodes(steps, latest.get("episode_length", most_steps))
        try:
            if self._system.has_skills:
                scores, played = self._judge_skills(episodes)
            else:
                played = self._play(episodes)
                scores = score(self._system, played)
            self._health.note_returns(scores["agents"])
            matches, by_side = Matches(self._ready_player(), sides := self.sides()), {}
            if sides:
                given = self._policy, played, self._config.greedy, self._check_interrupt
                by_side = matches.play_all(*given)
                scores["sides"] = matches.score(played, by_side)
            line = self.record(scores)
            if learned and steps >= FEWEST_STEPS and self._health.task_groups:
                if sides:
                    return line | self._sides_against_random(matches, by_side, most_steps)
                return line | self._against_random(played, most_steps, latest.get("train_return"))
        except _Interrupted:
            pass
        return line

    def record(self, scores: dict[str, Any]) -> dict[str, float]:
        """Keeps an evaluation as the newest, wherever it was played, and returns its line."""
        self.scores = scores
        self._health.note_returns(scores["agents"])
        line = {"eval_return": scores["return"]}
        line |= {f"eval_return/{key}": value for key, value in scores["agents"].items()}
        line |= {f"eval_info/{name}": value for name, value in scores["metrics"].items()}
        for key, skills in scores.get("skills", {}).items():
            line[f"eval_accuracy/{key}"] = skills["accuracy"]
        by_side = {
            f"eval_side/{name}": side["against_fixed"]["return"]
            for name, side in scores.get("sides", {}).items()
            if "against_fixed" in side
        }
        self.scored_sides = (self._sides or {}) if by_side else {}
        if by_side:  # The mean over opposed agents says nothing of how well they play.
            line |= {"eval_return": _mean(by_side.values()), **by_side}
        return {name: value for name, value in line.items() if value is not None}

    def _look_for_sides(self, returns: dict[str, float]) -> None:
        if not self._probed:
            given = self._ready_player(), self._policy, self._check_interrupt
            self._sides, self._probed = find_sides(*given, greedy=self._config.greedy), True
        if self._sides is None and len(returns) == len(self._system.spec.agents):
            # Random play earned no reward, so go by the team's own returns.
            self._sides = mirrored_sides(
                {key: returns[key] for key in self._system.spec.keys.values()}
            )
        if self._sides is not None:
            record_sides(self._sides, self._path)

    def _closing_episodes(self, steps: int, length: float) -> int:
        """Enough to measure skill accuracy, unless episodes are too long for that."""
        skills = max(plan.skill_size for plan in self._system.learner.plans)
        affordable = int(min(_FINAL_STEPS, steps) / length)
        if (fewest := FEWEST_PATHS_PER_SKILL * skills) * length <= _VERDICT_SHARE * steps:
            affordable = max(affordable, fewest)
        return max(self._config.episodes, min(_FINAL_EPISODES_PER_SKILL * skills, affordable))

    def _judge_skills(self, episodes: int) -> tuple[dict[str, Any], list[Episode]]:
        least = thresholds(self._system, self._trainer.state.learners)
        watch = self._check_interrupt
        given = self._policy, episodes, self._config.greedy, least
        return play_and_judge(self._ready_player(), *given, watch, watch, self.sides())

    def _against_random(
        self, played: list[Episode], most_steps: int, training_return: float | None
    ) -> dict[str, float]:
        """What random play earns. It warns if the team does no better."""
        comparison = compare_with_random(
            played,
            group_seats(self._system, self._health.task_groups),
            self._play,
            most_steps,
            sample=functools.partial(self._play, sample=True) if self._config.greedy else None,
            training_return=training_return,
        )
        self._health.check_against_random(comparison)
        episodes = comparison.random_episodes
        line = {"random_return": _mean(episode.team_return for episode in episodes)}
        if comparison.sampled_return is not None:
            line["sampled_return"] = comparison.sampled_return
        return line | {f"random_info/{name}": x for name, x in mean_measures(episodes).items()}

    def _sides_against_random(
        self, matches: Matches, by_side: Mapping[str, list[Episode]], most_steps: int
    ) -> dict[str, float]:
        """The same for each side that learns the task, against its fixed opponents."""

        def play(side: str, greedy: bool, episodes: int, at_random: bool = False) -> list[Episode]:
            policy, watch = self._policy, self._check_interrupt
            return matches.play(side, policy, episodes, greedy, at_random, watch=watch)

        names, greedy = matches.sides_with(self._health.task_groups), self._config.greedy
        line, episodes = {}, []
        for name in names:
            comparison = compare_with_random(
                by_side[name],
                matches.seats[name],
                functools.partial(play, name, greedy),
                2 * most_steps // max(len(names), 2),
                sample=functools.partial(play, name, False) if greedy else None,
            )
            self._health.check_against_random(comparison, name, (self._sides or {})[name])
            line[f"random_side/{name}"] = comparison.random_return
            if comparison.sampled_return is not None:
                line[f"sampled_side/{name}"] = comparison.sampled_return
            episodes += comparison.random_episodes
        line["random_return"] = _mean(line[f"random_side/{name}"] for name in names)
        return line | {f"random_info/{name}": x for name, x in mean_measures(episodes).items()}

    def _play(self, episodes: int, at_random: bool = False, sample: bool = False) -> list[Episode]:
        policy, greedy = self._policy, self._config.greedy and not sample
        return self._ready_player().play(
            policy, episodes, greedy, watch=self._check_interrupt, at_random=at_random
        )

    @property
    def _policy(self) -> Params:
        return without_past_selves(self._system, self._trainer.policy)

    def _ready_player(self) -> Player:
        assert self._player is not None
        self._player.set_statistics(self._trainer.env_statistics)
        return self._player

    def _check_interrupt(self, *_: object) -> None:
        if self._interrupts.received is not None:
            raise _Interrupted


def _mean(values: Iterable[float]) -> float:
    return float(np.mean(list(values)))


class _Interrupted(Exception):
    pass
