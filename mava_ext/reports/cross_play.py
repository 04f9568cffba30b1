"""The part of a report that seats the runs' agents together: the cross-play matrix."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.envs.sources.source import EnvSource
from mava_ext.errors import UsageError
from mava_ext.play.cross_play import crossplay
from mava_ext.play.team import Team, past_selves_of
from mava_ext.reports import charts
from mava_ext.reports.experiments import SavedRun
from mava_ext.reports.markup import Markup, figure, join, number, tag
from mava_ext.reports.paths import colour
from mava_ext.reports.statistics import Band

_EPISODES, _MOST_RATED = 20, 9


def cross_play(
    runs: Sequence[SavedRun],
    episodes: int | None,
    env: Any,
    env_args: Mapping[str, Any] | None,
    trust_code: bool,
) -> Markup:
    """A table that is shaded by return. One run alone is played skill against skill."""
    if episodes == 0:
        raise UsageError("Cross-play needs episodes. Leave out --crossplay, or --episodes 0.")
    result = crossplay(
        [run.team or run.path for run in runs],
        episodes or _EPISODES,
        env=env,
        env_args=env_args,
        each_skill=len(runs) == 1,
        trust_code=trust_code,
    )
    returns, names = np.array(result["returns"]), result["names"]
    shades = (returns - returns.min()) / (np.ptp(returns) or 1.0)

    def cell(r: int, c: int) -> Markup:
        error = result["stderr"][r][c]
        margin = None if error is None else tag("small", f" ± {number(error)}")
        shade = f"background:rgba(86,180,233,{0.8 * shades[r, c]:.2f})"
        return tag("td", number(returns[r, c]), margin, style=shade)

    rated = [f" (Elo {x:+.0f})" for x in result.get("ratings", ())] or [""] * len(names)
    numbers = range(len(names))
    head = tag("thead", tag("tr", tag("th", "Run"), (tag("th", c) for c in numbers)))
    rows = (
        tag("tr", tag("td", f"{r}: {names[r]}{rated[r]}"), [cell(r, c) for c in numbers])
        for r in numbers
    )
    whose = "The mean return of the row's side" if result["sides"] else "The team's mean return"
    note = (
        f"{whose} ± its standard error, over {result['episodes']} greedy episodes. "
        f"The row's run plays {', '.join(result['row_agents'])}, and the column's plays "
        f"{', '.join(result['column_agents'])}. Self-play averages {number(result['self_play'])}, "
        f"and cross-play {number(result['cross_play'])}."
    )
    matrix = tag("div.scroll", tag("table", head, tag("tbody", rows)))
    return join(tag("h2", "Cross-play"), matrix, tag("p.note", note))


def rating_curve(team: Team, source: EnvSource, episodes: int) -> Markup | None:
    """The ratings of some of a team's past selves, and then its own. Each plays so many games."""
    try:
        selves = [*past_selves_of(team), team]
        count = min(len(selves), _MOST_RATED)
        rated = [selves[round(place)] for place in np.linspace(0, len(selves) - 1, count)]
        if count < 2:
            return None
        games = math.ceil(episodes / count)
        result = crossplay(rated, games, env=source, greedy=team.config.evaluation.greedy)
    except UsageError as error:
        return tag("p.problem", f"No ratings could be drawn. {error}")
    if "ratings" not in result:
        return None
    steps, values = np.array(result["steps"]), np.array(result["ratings"])
    chart = charts.curves([(Band(steps, values, values, values), colour(0, 1))])
    return figure(f"Elo rating over training, from {games} games for each pair and side", chart)
