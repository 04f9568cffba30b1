"""One verdict on a team's skills, `distinct` and `competent`, and what to change if one is false.

An untrained policy often acts differently for each skill, by the accident of its first weights.
So the run's initial weights play the same episodes, as a control that the team must beat.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mava_ext.assembly.system import System
from mava_ext.assembly.updates import first_state
from mava_ext.learners.base import Params, PyTree
from mava_ext.learners.wrappers.base import unwrap
from mava_ext.play.evaluation.episodes import Player
from mava_ext.play.evaluation.scores import score
from mava_ext.play.evaluation.sides import Matches
from mava_ext.play.evaluation.traces import Episode, Watch, standard_error
from mava_ext.play.skills import advice, pairs
from mava_ext.play.skills.scores import skill_scores
from mava_ext.skills.repertoire import Repertoire
from mava_ext.skills.smerl import SMERL
from mava_ext.skills.wrapper import Skilled
from mava_ext.specs.arrays import Array
from mava_ext.specs.sides import Sides

LEAST_ACCURACY = 0.75
LEAST_PAIR_ACCURACY = 0.7
LEAST_R2 = 0.5
# Shares of the way from the untrained return: to the plain one, and to a convention's own.
COMPETENT_SHARE, _MOST_FIT = 0.85, 0.5
# A team beats the untrained one by this much accuracy, or by this many times its distance.
_ACCURACY_LEAD, _DISTANCE_LEAD = 0.15, 1.5
_MOST_CONTROL_EPISODES = 200
# An untrained team may never end an episode, so it gets this many steps, or ten times the team's.
_CONTROL_STEPS = 2_000
_MOST_NAMED = 3


def thresholds(system: System, learners: Sequence[PyTree]) -> dict[str, float]:
    """The return that each agent's skills should reach, for those that are held to one."""
    found: dict[str, float] = {}
    for g, (config, group) in enumerate(zip(system.groups, system.learner.groups, strict=True)):
        if config.keeps_to_task and config.learns:
            learner, state = unwrap(group.learner, learners[g], Skilled, Repertoire)
            values = learner.threshold(state)
        elif config.keeps_to_task and not isinstance(config.smerl.target, str):
            gate = SMERL(config.smerl)
            values = gate.threshold(gate.init())
        else:
            continue
        keys = system.codec.groups[g].keys
        found |= zip(keys, np.broadcast_to(values, len(keys)).tolist(), strict=True)
    return found


def headline(verdict: Mapping[str, Any]) -> str:
    """Such as: The skills are distinct, but not competent."""
    return {
        (True, True): "The skills are distinct and competent.",
        (True, False): "The skills are distinct, but not competent.",
        (False, True): "The skills are competent, but not distinct.",
        (False, False): "The skills are neither distinct nor competent.",
    }[verdict["distinct"], verdict["competent"]]


def swap_notes(verdict: Mapping[str, Any]) -> list[str]:
    """A sentence about the team skills that differ only in who does what, if there are any."""
    named = "; ".join(f"{a} and {b}" for a, b in verdict.get("swapped_seats", ()))
    return [f"These skills are one formation with its seats swapped: {named}."] * bool(named)


class _Trial(NamedTuple):
    """A policy's episodes, and the figures of its skills."""

    episodes: Sequence[Episode]
    skills: Mapping[str, Mapping[str, Any]]

    def figures(self, name: str) -> list[float]:
        """Of each agent that has one. The `accuracy` of continuous skills is their R squared."""
        values = (
            figures.get("r2" if name == "accuracy" and "r2" in figures else name)
            for figures in self.skills.values()
        )
        return [value for value in values if value is not None]


def play_and_judge(
    player: Player,
    policy: Params,
    episodes: int,
    greedy: bool,
    min_returns: Mapping[str, float],
    watch: Watch | None = None,
    watch_controls: Watch | None = None,
    sides: Sides | None = None,
) -> tuple[dict[str, Any], list[Episode]]:
    """Plays every skill, and then the controls. Returns `score`'s result with its `verdict`."""
    system, skills = player.system, player.balanced_skills(episodes)
    played = player.play(policy, episodes, greedy, skills, watch, scene=0)
    steps = max(_CONTROL_STEPS, 10 * max(episode.steps for episode in played))
    count, untrained = min(episodes, _MOST_CONTROL_EPISODES), _untrained(system, policy)

    def again(policy: Params, greedy: bool) -> list[Episode]:
        return player.play(policy, count, greedy, skills, watch_controls, scene=0, most_steps=steps)

    def trials(trained: list[Episode], control: list[Episode]) -> tuple[_Trial, _Trial]:
        return (
            _Trial(trained, skill_scores(system, trained, control)),
            _Trial(control, skill_scores(system, control, trained)),
        )

    pair = trials(played, again(untrained, greedy))

    @functools.cache
    def sampled() -> tuple[_Trial, _Trial]:
        return trials(again(policy, False), again(untrained, False))

    def beats(test: Callable[[System, _Trial, _Trial], bool]) -> bool:
        """Untrained weights can match greedy play by luck, so sampled play is tried too."""
        return test(system, *pair) or (greedy and test(system, *sampled()))

    @functools.cache
    def a_side_earns_more() -> bool:
        """Opposed sides cancel in the team's return, so each is tried against fixed opponents."""
        matches = Matches(player, sides or {})
        options: dict[str, Any] = {"skills": skills, "watch": watch_controls, "most_steps": steps}

        def returns(side: str, policy: Params) -> np.ndarray:
            episodes = matches.play(side, policy, count, greedy, scene=0, **options)
            return np.array([episode.return_of(matches.seats[side]) for episode in episodes])

        names = matches.sides_with([g for g, group in enumerate(system.groups) if group.has_skills])
        return any(_is_ahead(returns(name, policy) - returns(name, untrained)) for name in names)

    def play(chosen: Sequence[Array]) -> list[Episode]:
        """Only returns are wanted, so no path is kept."""
        options: dict[str, Any] = {"scene": 0, "most_steps": steps}
        batches = player.batches(policy, len(chosen[0]), greedy, chosen, watch_controls, **options)
        return [episode for batch in batches for episode in batch]

    figures = _figures(system, *pair) | {"plain": None}
    if any(plan.task_share for plan in system.learner.plans):
        kept = zip(skills, system.learner.plans, strict=True)
        plain = play([rows[:count] * plan.keeps_skill for rows, plan in kept])
        figures["plain"] = float(_returns(system, plain).mean())
        min_returns = dict(_against_plain(system, min_returns, plain, pair[1].episodes))
    if pairs.can_pair(system, played):
        own = _returns(system, played)
        matrix = pairs.cross_play(system, played, own, lambda x: _returns(system, play(x)))
        figures["cross_play"] = matrix.tolist()
        figures["swapped_seats"] = pairs.swapped_seats(system, played)

    poor = list(_not_competent(system, played, min_returns))
    if not poor and not (beats(_earns_more) or a_side_earns_more()):
        poor = [f"The team earns no more than an untrained one. {advice.MORE_STEPS}"]
    alike = list(_not_distinct(system, pair[0], figures, competent=not poor))
    if not alike and not (beats(_has_learned) or a_side_earns_more()):
        alike = [f"The skills differ no more than an untrained team's do. {advice.MORE_STEPS}"]
    verdict = {"distinct": not alike, "competent": not poor, **figures}
    verdict |= {"thresholds": dict(min_returns), "advice": {"distinct": alike, "competent": poor}}
    return score(system, played, pair[0].skills) | {"verdict": verdict}, played


@functools.lru_cache(maxsize=1)
def _first_policy(system: System) -> Params:
    return system.learner.policy(jax.device_get(first_state(system).learners))


def _untrained(system: System, policy: Params) -> Params:
    """The policy, with the run's first weights for each group that has skills."""
    first = _first_policy(system)
    skilled = [g for g, plan in enumerate(system.learner.plans) if plan.skills]
    return tuple(first[g] if g in skilled else part for g, part in enumerate(policy))


def _against_plain(
    system: System,
    min_returns: Mapping[str, float],
    plain: Sequence[Episode],
    untrained: Sequence[Episode],
) -> Iterator[tuple[str, float]]:
    """Each agent's threshold. Under an `auto` target, it follows the policy for the task alone."""
    for key, in_training in min_returns.items():
        g, i = system.codec.places[system.spec.find(key)]
        smerl = system.groups[g].smerl
        own, floor = (_held_returns(system, g, i, episodes) for episodes in (plain, untrained))
        if smerl.target != "auto" or not (len(own) and len(floor)):
            yield key, in_training
            continue
        # A plain policy that gets stuck when it is greedy counts as having met its own threshold.
        best = max(float(own.mean()), in_training)
        auto = (1 - COMPETENT_SHARE) * max(best - float(floor.mean()), 0.0)
        yield key, best - (auto if smerl.margin == "auto" else smerl.margin)


def _figures(system: System, team: _Trial, control: _Trial) -> dict[str, Any]:
    def summary(trial: _Trial) -> dict[str, float | None]:
        return {
            "accuracy": min(trial.figures("accuracy"), default=None),
            "distance": min(trial.figures("distance"), default=None),
            "return": float(np.mean(_returns(system, trial.episodes))),
        }

    by_skill = [found for key in team.skills for found in _by_skill(system, key, team.episodes)]
    return summary(team) | {
        "shuffled": max(team.figures("shuffled"), default=None),
        "noise_floor": max(team.figures("noise_floor"), default=None),
        "lowest_return": min((float(returns.mean()) for _, returns in by_skill), default=None),
        "untrained": summary(control),
    }


def _returns(system: System, episodes: Sequence[Episode]) -> np.ndarray:
    """Each episode's mean return, over the agents that have skills and played."""
    groups = [g for g, plan in enumerate(system.learner.plans) if plan.skills]
    returns, moves = (
        np.array([np.concatenate([getattr(e, name)[g] for g in groups]) for e in episodes])
        for name in ("returns", "moves")
    )
    return returns.sum(axis=1, dtype=np.float64) / np.maximum((moves > 0).sum(axis=1), 1)


def _earns_more(system: System, team: _Trial, control: _Trial) -> bool:
    """Both played the same starts, so their returns are compared episode by episode."""
    theirs = _returns(system, control.episodes)
    return _is_ahead(_returns(system, team.episodes[: len(theirs)]) - theirs)


def _is_ahead(leads: np.ndarray) -> bool:
    return bool(leads.mean() > 3 * (standard_error(leads) or 0.0))


def _has_learned(system: System, team: _Trial, control: _Trial) -> bool:
    (accuracy, distance), (untrained_accuracy, untrained_distance) = (
        [np.mean(trial.figures(name) or 0.0) for name in ("accuracy", "distance")]
        for trial in (team, control)
    )
    clearer = accuracy > untrained_accuracy + _ACCURACY_LEAD
    farther = distance > _DISTANCE_LEAD * untrained_distance and accuracy >= untrained_accuracy
    return bool(clearer or farther) or _earns_more(system, team, control)


def _not_distinct(
    system: System, team: _Trial, figures: Mapping[str, Any], competent: bool
) -> Iterator[str]:
    for config, codec in zip(system.groups, system.codec.groups, strict=True):
        by_agent = {key: team.skills[key] for key in codec.keys if key in team.skills}
        cure, count = advice.for_alike_skills(config, competent), config.skills.count
        if notes := [own["note"] for own in by_agent.values() if "note" in own]:
            yield f"Too few episodes to judge the skills. {notes[0]} {advice.MORE_EPISODES}"
        elif config.conventions and "cross_play" in figures:
            matrix, floor = np.array(figures["cross_play"]), figures["untrained"]["return"]
            excess = _excess_fit(matrix, floor)
            if fault := _fitting_pair(matrix, excess):
                some_apart = (np.maximum(excess, excess.T) < 0).sum() > len(matrix)
                yield f"{fault} {advice.FEWER_SKILLS if competent and some_apart else cure}"
            return
        elif faults := {key: fault for key in by_agent if (fault := _fault(by_agent[key]))}:
            fault = next(iter(faults.values()))
            yield f"The skills of {_listed(list(faults))} {fault}. {cure}"
        elif by_agent and len(figures.get("swapped_seats", ())) == math.comb(count, 2):
            yield f"The skills are one formation, with its seats swapped. {cure}"
            return


def _fault(figures: Mapping[str, Any]) -> str:
    """What keeps one agent's skills from being distinct; empty if nothing does."""
    if "r2" in figures:
        r2 = figures["r2"]
        return f"barely show in their paths: R² is {r2:.2f}" if r2 < LEAST_R2 else ""
    confusion, accuracy = np.array(figures["confusion"]), figures["accuracy"]
    chance = max(figures["shuffled"], 1 / len(confusion))
    if figures["accuracy_interval"][0] <= chance:
        return f"stay at chance: accuracy is {accuracy:.2f}, and a guess gets {chance:.2f}"
    if accuracy < LEAST_ACCURACY:
        return f"overlap: accuracy is {accuracy:.2f}, and {LEAST_ACCURACY} is asked for"
    right = confusion.diagonal()[:, None] + confusion.diagonal()
    shares = right / np.maximum(right + confusion + confusion.T, 1) + np.eye(len(confusion))
    first, second = np.unravel_index(shares.argmin(), shares.shape)
    alike = shares.min() < LEAST_PAIR_ACCURACY
    return f"overlap: {first} and {second} are taken for each other" if alike else ""


def _excess_fit(matrix: np.ndarray, floor: float) -> np.ndarray:
    """How much more each pair of conventions earns than it may. The diagonal is minus infinity."""
    gains = matrix - floor
    weaker = np.minimum.outer(gains.diagonal(), gains.diagonal())
    return np.where(np.eye(len(matrix)), -np.inf, gains - _MOST_FIT * weaker)


def _fitting_pair(matrix: np.ndarray, excess: np.ndarray) -> str:
    """What keeps conventions from being distinct; empty if nothing does."""
    first, second = np.unravel_index(excess.argmax(), excess.shape)
    if excess.max() < 0:
        return ""
    return (
        f"Skills {first} and {second} fit each other: together they return "
        f"{matrix[first, second]:.4g}, and apart {matrix[first, first]:.4g} and "
        f"{matrix[second, second]:.4g}."
    )


def _not_competent(
    system: System, episodes: Sequence[Episode], min_returns: Mapping[str, float]
) -> Iterator[str]:
    for config, codec in zip(system.groups, system.codec.groups, strict=True):
        if config.has_skills and not config.keeps_to_task:
            yield (
                f"{config.algo} ignores the task's reward. For skills that do the task, set algo "
                "to domino, or add -smerl to it."
            )
        judged = [
            (min_returns[key] - returns.mean(), key, name, returns)
            for key in codec.keys
            if key in min_returns
            for name, returns in _by_skill(system, key, episodes)
        ]
        if not (shortfalls := [found for found in judged if found[0] > 0]):
            continue
        shortfall, key, name, returns = max(shortfalls, key=lambda found: found[0])
        error, others = standard_error(returns) or 0.0, len(shortfalls) - 1
        cure = advice.for_poor_skills(config, len(shortfalls) == len(judged))
        if shortfall < 2 * error:
            cure = f"That may be luck. {advice.MORE_EPISODES}"
        yield (
            f"{name} of {key} returns {returns.mean():.4g} ± {error:.2g}, below the threshold of "
            f"{min_returns[key]:.4g}{f' (and {others} more are below it)' * bool(others)}. {cure}"
        )


def _by_skill(
    system: System, key: str, episodes: Sequence[Episode]
) -> Iterator[tuple[str, np.ndarray]]:
    """The returns that are held to the threshold, for each skill that an agent played.

    Continuous skills are split by the sign of their first dimension.
    """
    g, i = system.codec.places[system.spec.find(key)]
    space = system.learner.plans[g].skills
    assert space is not None
    played = [episode for episode in episodes if episode.moves[g][i] > 0]
    returns = _held_returns(system, g, i, played)
    names = np.array(
        [
            f"Skill {skill.argmax()}"
            if space.kind == "discrete"
            else f"The {'upper' if skill[0] > 0 else 'lower'} half of the skills"
            for skill in (episode.skills[g][i] for episode in played)
        ]
    )
    return ((str(name), returns[names == name]) for name in np.unique(names))


def _held_returns(system: System, g: int, i: int, episodes: Sequence[Episode]) -> np.ndarray:
    """The agent's own returns or its team's, as `smerl.returns` says, where it played."""
    of_team = system.groups[g].smerl.returns == "team"
    played = [episode for episode in episodes if episode.moves[g][i] > 0]
    return np.array([e.team_return if of_team else e.returns[g][i] for e in played], np.float64)


def _listed(keys: Sequence[str]) -> str:
    more = len(keys) - _MOST_NAMED
    return ", ".join(keys[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
