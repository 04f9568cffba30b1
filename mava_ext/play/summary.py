"""A team at a glance, for a prompt or a notebook."""

import html
from pathlib import Path

import jax

from mava_ext.assembly.system import System
from mava_ext.learners.base import Params
from mava_ext.runs.metrics import read_metrics

_COLUMNS = ("Group", "Agents", "Algorithm", "Skills", "Policy parameters")
_MOST_NAMED = 6


def headline(system: System, step: int) -> str:
    agents, env = len(system.spec.agents), system.config.env or "datasets"
    return f"{agents} agent{'s' * (agents > 1)} trained on {env} for {step:,} steps"


def as_html(system: System, policy: Params, step: int, path: Path) -> str:
    """A headline, and a table with a row for each group."""
    rows = []
    for g, (codec, plan) in enumerate(zip(system.codec.groups, system.learner.plans, strict=True)):
        agents = ", ".join(codec.keys[:_MOST_NAMED]) + ", ..." * (plan.size > _MOST_NAMED)
        settings, skills = system.groups[g], "none"
        if plan.skills:
            continuous = plan.skills.kind != "discrete"
            skills = f"{plan.skills.size}{' dimensions' * continuous}"
        algo = settings.algo + " (frozen)" * bool(settings.frozen)
        size = sum(leaf.size for leaf in jax.tree.leaves(policy[g]))
        rows.append(_row("td", codec.name, agents, algo, skills, f"{size:,}"))
    text = f"{headline(system, step)}, in {path}."
    evaluated = [x for x in read_metrics(path) if "eval_return" in x and x["step"] <= step]
    if evaluated:
        last = evaluated[-1]
        text += f" Its evaluation at step {last['step']:,} returned {last['eval_return']:.4g}"
        text += (
            " against fixed opponents." if any(x.startswith("eval_side/") for x in last) else "."
        )
    table = f"<table>{_row('th', *_COLUMNS)}{''.join(rows)}</table>"
    return f"<p><b>Team</b> of {html.escape(text)}</p>{table}"


def _row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"
