"""The part of a report that plays fresh episodes: what each agent does with each skill."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.assembly.system import System
from mava_ext.learners.skill_space import SkillSpace
from mava_ext.play.evaluation.episodes import LONGEST_EPISODE
from mava_ext.play.evaluation.sides import recorded_sides
from mava_ext.play.evaluation.traces import Episode
from mava_ext.play.measures import measure
from mava_ext.play.skills.verdict import headline, swap_notes
from mava_ext.play.team import Team, as_team, sized_for, system_of
from mava_ext.reports import charts, paths
from mava_ext.reports.animation import film_of_skills
from mava_ext.reports.cross_play import rating_curve
from mava_ext.reports.experiments import SavedRun
from mava_ext.reports.markup import Markup, figure, gif, join, number, percent, swatch, table, tag
from mava_ext.skills.separation import FEWEST_PATHS_PER_SKILL
from mava_ext.specs.ids import AgentId

log = logging.getLogger("mava_ext")

_STEPS = 20_000
_MOST_AGENTS = 12
_MOST_PATHS = 60
_MOST_KEYS = 20
_MOST_TILES = 6


def behaviour(
    run: SavedRun,
    episodes: int | None,
    env: Any,
    env_args: Mapping[str, Any] | None,
    trust_code: bool,
) -> Markup:
    """Plays the run's team, and shows the measures and each agent's paths."""
    if env is None and not run.settings.get("env"):
        return tag("p.note", "This run has no environment, so there are no episodes to show.")
    try:
        team = as_team(run.team or run.path, trust_code)
        team = sized_for(team, source := team.environment(env, env_args))
        system = system_of(team)
        count = episodes or _affordable(system, run)
        sides = recorded_sides(system, team.path)
        scores, played = measure(
            system, team.params, source, count, thresholds=team.thresholds, sides=sides
        )
        film = film_of_skills(team, source) if system.has_skills else None
        rating = rating_curve(team, source, count) if sides else None
    except Exception as error:  # A user's environment can fail in any way. Keep the curves.
        log.warning("The report shows no episodes of %s: %s", run.path, error)
        return tag("p.problem", f"No episodes could be played. {type(error).__name__}: {error}")

    present = [agent for agent, key in team.spec.keys.items() if scores["agents"][key] is not None]
    # Interleave the groups, so that a large one does not crowd out the others.
    drawn = sorted(present, key=lambda agent: system.codec.places[agent][1])[:_MOST_AGENTS]
    note = f"{len(played)} fresh greedy episodes."
    if env is not None or env_args:
        note += f" They were played on {source.name}{f' with {source.args}' * bool(source.args)}."
    if scores["cut"]:
        note += f" {scores['cut']} had not ended after {LONGEST_EPISODE:,} steps, and were cut."
    if len(drawn) < len(present):
        note += f" The table has every agent; {len(drawn)} of {len(present)} are drawn."
    figures = [_agent(system, a, scores, played) for a in present if a in drawn]
    return join(
        _headlines(scores),
        _verdict(scores),
        rating and tag("div.charts", rating),
        figure("Each skill, from the same start", gif(film, "The team playing")) if film else None,
        tag("p.note", note, " A dot marks where a path ends."),
        _agents_table(team, scores),
        figures if "skills" in scores else tag("div.charts", figures),
    )


def _affordable(system: System, run: SavedRun) -> int:
    """How many episodes to play: fewer if they are long, but enough to judge each skill."""
    fewest = FEWEST_PATHS_PER_SKILL * max(plan.skill_size for plan in system.learner.plans)
    return max(10, fewest, min(100, int(_STEPS / (run.last("episode_length") or 500))))


def _headlines(scores: Mapping[str, Any]) -> Markup:
    grid, stderr = scores["coverage"], scores["stderr"]
    error = "" if stderr is None else f", ± {number(stderr)} standard error"
    tiles = [
        (number(scores["return"]), f"mean return{error}"),
        *((number(value), name) for name, value in list(scores["metrics"].items())[:_MOST_TILES]),
        (percent(scores["terminated"]["mean"]), "of lives end in termination"),
        (
            number(grid["mean"]),
            f"cells of side {grid['cell_size']:g}, in {grid['states']:,.0f} states",
        ),
    ]
    if scores["snd"] is not None:
        tiles.append((number(scores["snd"]), "System Neural Diversity"))
    return tag("div.tiles", (tag("div", tag("b", value), label) for value, label in tiles))


def _verdict(scores: Mapping[str, Any]) -> Markup | None:
    """The verdict beside its controls, and each skill's return against its diversity."""
    if not (verdict := scores.get("verdict")):
        return None
    control = verdict["untrained"]
    rows = [
        ("Lowest accuracy", *map(number, (x["accuracy"] for x in (verdict, control)))),
        ("Closest skills' distance", *map(number, (x["distance"] for x in (verdict, control)))),
        ("Return", *map(number, (x["return"] for x in (verdict, control)))),
    ]
    note = (
        f"With shuffled labels, accuracy is {number(verdict['shuffled'])}. The judge sees features "
        f"through noise of {number(verdict['noise_floor'])}, in their own units."
    )
    if verdict.get("plain") is not None:
        note += f" The policy for the task alone returns {number(verdict['plain'])}."
    chart = None
    if points := _skill_points(scores):
        chart = charts.return_against_diversity(
            points,
            "distance to the nearest other skill",
            max(verdict["thresholds"].values(), default=None),
            (control["distance"] or 0.0, control["return"]),
        )
    return join(
        tag("h3", headline(verdict)),
        (tag("p.problem", advice) for lines in verdict["advice"].values() for advice in lines),
        table(("", "This team", "Untrained"), rows),
        tag("p.note", note),
        _skill_against_skill(verdict),
        tag("div.charts", figure("Return against diversity, by skill", chart)) if chart else None,
    )


def _skill_against_skill(verdict: Mapping[str, Any]) -> Markup | None:
    if not (matrix := verdict.get("cross_play")):
        return None
    names = [f"Skill {k}" for k in range(len(matrix))]
    rows = [(name, *map(number, row)) for name, row in zip(names, matrix, strict=True)]
    note = "The return when half of the team plays the row's skill, and half the column's."
    return join(table(("", *names), rows), tag("p.note", " ".join([note, *swap_notes(verdict)])))


def _skill_points(scores: Mapping[str, Any]) -> list[charts.Point]:
    """A point for each skill of each agent; one for an agent whose skills are continuous."""
    points: list[charts.Point] = []
    for key, agent_skills in list(scores.get("skills", {}).items())[:_MOST_AGENTS]:
        if "distances" in agent_skills:
            count = len(agent_skills["returns"])
            nearest = np.sort(agent_skills["distances"], axis=1)[:, 1]
            colours = [paths.colour(k, count) for k in range(count)]
            points += map(
                charts.Point, nearest, agent_skills["returns"], agent_skills["stderr"], colours
            )
        elif "distance" in agent_skills:
            colour = paths.colour(0, 1)
            points.append(
                charts.Point(agent_skills["distance"], scores["agents"][key], 0.0, colour)
            )
    return points


def _agents_table(team: Team, scores: Mapping[str, Any]) -> Markup:
    keys, skills = list(scores["agents"]), scores.get("skills", {})
    columns = {
        "Agent": keys,
        "Return": [number(scores["agents"][key]) for key in keys],
        "Terminated": [percent(scores["terminated"]["agents"][key]) for key in keys],
        "Cells covered": [f"{scores['coverage']['agents'][key]:,}" for key in keys],
        "Skill accuracy": [_accuracy(skills.get(key, {})) for key in keys],
        "Closest skills' distance": [number(skills.get(key, {}).get("distance")) for key in keys],
        "Skill R²": [number(skills.get(key, {}).get("r2")) for key in keys],
    }
    if team.adapted:
        chosen = team.adapted["skills"]
        columns["Adapted skill"] = [
            str(np.round(chosen[k], 2)) if k in chosen else "-" for k in keys
        ]
    columns = {
        title: cells for title, cells in columns.items() if set(cells) != {"-"} or cells is keys
    }
    return table(list(columns), zip(*columns.values(), strict=True))


def _accuracy(skills: Mapping[str, Any]) -> str:
    if skills.get("accuracy") is None:
        return "-"
    low, high = map(percent, skills["accuracy_interval"])
    return join(percent(skills["accuracy"]), tag("small", f" [{low}, {high}]"))


def _agent(
    system: System,
    agent: AgentId,
    scores: Mapping[str, Any],
    episodes: Sequence[Episode],
) -> Markup:
    (g, i), key = system.codec.places[agent], system.spec.keys[agent]
    space, settings = system.learner.plans[g].skills, system.groups[g]
    played = [episode for episode in episodes if episode.moves[g][i] > 0]
    skills = np.array([episode.skills[g][i] for episode in played])
    colours = [paths.skill_colour(space, skill) for skill in skills]
    drawn = _one_of_each_first(skills)[:_MOST_PATHS]
    plane = paths.flatten([played[e].tracks[g][i] for e in drawn], paths.feature_names(system, g))
    picture = charts.paths(plane, [colours[e] for e in drawn])
    if space is None:
        alone = figure(join("Paths of ", tag("code", key)), picture)
        return tag("div.charts", alone) if "skills" in scores else alone

    # The threshold is set against the return that opens the gate.
    of_team = settings.keeps_to_task and settings.smerl.returns == "team"
    returns = np.array([e.team_return if of_team else e.returns[g][i] for e in played])
    if space.kind == "discrete":
        places, label = skills.argmax(axis=1), "skill"
    else:
        places = np.array([paths.skill_position(skill) for skill in skills])
        label = "skill" if space.size == 1 else "angle of the skill, in degrees"
    threshold = scores["verdict"]["thresholds"].get(key)
    figures = [
        figure("Paths, by skill", picture),
        figure(
            "The team's mean return, by skill" if of_team else "Return, by skill",
            charts.returns_by_skill(places, returns, colours, threshold, label),
        ),
    ]
    measured = scores["skills"][key]
    if "confusion" in measured:
        matrix = charts.confusion(np.array(measured["confusion"]))
        figures.append(figure("Confusion matrix, on held-out episodes", matrix))
    return join(
        tag("h3", tag("code", key), _legend(space)),
        tag("div.charts", figures),
        tag("p.note", measured["note"]) if "note" in measured else None,
    )


def _one_of_each_first(skills: np.ndarray) -> list[int]:
    _, firsts = np.unique(skills, axis=0, return_index=True) if skills.size else ((), ())
    return list(dict.fromkeys([*sorted(firsts), *range(len(skills))]))


def _legend(space: SkillSpace) -> Markup | None:
    if space.kind != "discrete" or space.size > _MOST_KEYS:
        return None
    keys = (swatch(paths.colour(k, space.size), k) for k in range(space.size))
    return tag("small.legend", "skill", keys)
