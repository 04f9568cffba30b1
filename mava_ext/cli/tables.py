"""Results as tables. The console that prints them keeps every name as text, on one line."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table


def table(*columns: str, caption: str | None = None) -> Table:
    result = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", pad_edge=False)
    for column in columns:
        result.add_column(column, overflow="fold")
    return result


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"


def with_error(value: float, error: float | None) -> str:
    return number(value) if error is None else f"{number(value)} ± {number(error)}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def scores_table(scores: Mapping[str, Any], greedy: bool = True) -> Group:
    keys, skills, grid = list(scores["agents"]), scores.get("skills", {}), scores.get("coverage")
    ends, by_agent = scores["terminated"], [skills.get(key, {}) for key in keys]
    # Each column has a cell for every agent, and one for their mean.
    columns = {
        "return": [number(value) for value in (*scores["agents"].values(), scores["return"])],
        "terminated": [percent(share) for share in (*ends["agents"].values(), ends["mean"])],
    }
    if grid:
        columns["cells"] = [f"{cells:,.0f}" for cells in (*grid["agents"].values(), grid["mean"])]
    if any("returns" in each for each in by_agent):
        columns["skill accuracy"] = [*(number(each.get("accuracy")) for each in by_agent), ""]
        by_skill = (" ".join(map(number, each.get("returns", [None]))) for each in by_agent)
        columns["return by skill"] = [*by_skill, ""]
    if any("distance" in each for each in by_agent):
        columns["closest skills"] = [*(number(each.get("distance")) for each in by_agent), ""]
    if any("r2" in each for each in by_agent):
        columns["skill R²"] = [*(number(each.get("r2")) for each in by_agent), ""]
    result = table("agent", *columns)
    *rows, mean = zip([*keys, "mean"], *columns.values(), strict=True)
    for row in rows:
        result.add_row(*row)
    if len(rows) > 1 and "sides" not in scores:
        result.add_row(*mean, style="bold")

    notes = [f"{scores['episodes']} {'greedy' if greedy else 'sampled'} episodes."]
    if scores["stderr"] is not None and "sides" not in scores:
        notes.append(f"The mean return's standard error is {number(scores['stderr'])}.")
    if scores["cut"]:
        notes.append(f"{scores['cut']} did not end, and were cut.")
    measures = [f"{name}: {number(x)}" for name, x in scores["metrics"].items()]
    if grid:
        notes.append(
            f"Cells have side {grid['cell_size']:g}, and hold {grid['states']:,.0f} states."
        )
    if scores.get("snd") is not None:
        notes.append(f"System Neural Diversity is {number(scores['snd'])}.")
    caveats = dict.fromkeys(each["note"] for each in by_agent if "note" in each)
    closing = verdict_lines(scores) if "verdict" in scores else caveats
    sides = [sides_table(scores["sides"])] if "sides" in scores else []
    return Group(result, *sides, " ".join(notes), *measures, *closing)


def sides_table(sides: Mapping[str, Any]) -> Table:
    def mean_return(figures: Mapping[str, Any] | None) -> str:
        return with_error(figures["return"], figures["stderr"]) if figures else "-"

    matches = any("against_fixed" in side for side in sides.values())
    result = table("side", "agents", "return", *["against fixed opponents"] * matches)
    for name, side in sides.items():
        fixed = [mean_return(side.get("against_fixed"))] * matches
        result.add_row(name, ", ".join(side["agents"]), mean_return(side), *fixed)
    return result


def verdict_lines(scores: Mapping[str, Any]) -> list[str]:
    from mava_ext.play.skills.verdict import headline, swap_notes

    verdict = scores["verdict"]
    control, errors = verdict["untrained"], (x.get("stderr", ()) for x in scores["skills"].values())
    error = max(
        (value for agent_errors in errors for value in agent_errors if value is not None),
        default=None,
    )
    lines = [
        headline(verdict),
        f"Lowest accuracy: {number(verdict['accuracy'])}, through noise of "
        f"{number(verdict['noise_floor'])} (untrained {number(control['accuracy'])}, shuffled "
        f"labels {number(verdict['shuffled'])}).",
        f"Distance between the closest skills: {number(verdict['distance'])} "
        f"(untrained {number(control['distance'])}).",
        f"Lowest return of a skill: {number(verdict['lowest_return'])} ± {number(error)} "
        f"(threshold {number(max(verdict['thresholds'].values(), default=None))}, plain policy "
        f"{number(verdict.get('plain'))}, untrained {number(control['return'])}).",
    ]
    if matrix := verdict.get("cross_play"):
        lines.append("Return when half of the team plays the row's skill, and half the column's:")
        lines += [
            f"{k:>3}{''.join(f'{number(x):>10}' for x in row)}" for k, row in enumerate(matrix)
        ]
    lines += swap_notes(verdict)
    return ["", *lines, *(x for advice in verdict["advice"].values() for x in advice)]


def crossplay_table(result: Mapping[str, Any]) -> Group:
    """Columns are numbered as the rows are, since names can be long."""
    matrix = table("", "run", *map(str, range(len(result["names"]))))
    for r, name in enumerate(result["names"]):
        matrix.add_row(str(r), name, *map(with_error, result["returns"][r], result["stderr"][r]))
    whose = "Mean return of the row's side" if result["sides"] else "Mean return"
    rows, columns = (", ".join(result[side]) for side in ("row_agents", "column_agents"))
    return Group(
        matrix,
        *_win_rates(result),
        f"{whose} ± standard error, over {result['episodes']} episodes. "
        f"The row's run plays {rows}, and the column's plays {columns}.",
        f"Self-play: {number(result['self_play'])}. Cross-play: {number(result['cross_play'])}.",
    )


def _win_rates(result: Mapping[str, Any]) -> list[Any]:
    if "ratings" not in result:
        return []
    wins = table("", "rating", *map(str, range(len(result["names"]))))
    for r, (rating, rates) in enumerate(zip(result["ratings"], result["win_rates"], strict=True)):
        wins.add_row(str(r), f"{rating:+.0f}", *(f"{rate:.0%}" for rate in rates))
    return ["How often the row's side wins, with a draw as half, and its Elo rating:", wins]


def choice_table(choice: Mapping[str, Any]) -> Group:
    result = table("agent", "skill")
    for key, skill in choice["skills"].items():
        text = f"[{', '.join(map(number, skill))}]" if isinstance(skill, list) else str(skill)
        result.add_row(key, text)
    return Group(result, f"Chosen in {choice['episodes']} episodes, and saved with the run.")
