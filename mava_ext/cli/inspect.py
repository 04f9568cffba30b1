"""Show an environment's agents, with their groups, specs and signatures."""

import argparse
from typing import Any

from mava_ext.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=options.ENV_HELP)
    options.add_env_args(parser)
    parser.add_argument("--n-step", type=options.count, help="the most steps in one transition")
    parser.add_argument("--algo", help="show what this algorithm sees and stores (default: sac)")
    options.add_settings(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> Any:
    from rich.console import Group

    from mava_ext.cli.tables import table
    from mava_ext.specs.trees import describe, leaves, tree_from_json
    from mava_ext.systems.inspection import inspect

    report = inspect(options.settings(args, "env", "algo", "n_step"))
    if args.json:
        return report

    agents = table("agent", "group", "observation", "action", "bytes per transition")
    signatures = table("group", "signature field", "spec")
    shown = set()
    for agent in report["agents"]:
        specs = (describe(tree_from_json(agent[field])) for field in ("observation", "action"))
        agents.add_row(agent["key"], agent["group"], *specs, f"{agent['bytes_per_transition']:,}")
        if agent["group"] not in shown:
            shown.add(agent["group"])
            for i, leaf in enumerate(leaves(tree_from_json(agent["signature"]))):
                signatures.add_row("" if i else agent["group"], leaf.name, describe(leaf.spec))
    state = "none" if report["state"] is None else describe(tree_from_json(report["state"]))
    facts = [
        f"{report['env']}: {'turn-based' if report['turn_based'] else 'simultaneous'} moves",
        f"Global state: {state}",
        f"Bytes per joint transition: {report['bytes_per_transition']:,}",
    ]
    if row := report["bytes_per_replay_row"]:
        facts.append(
            f"Bytes per row of replay ({report['algo']}, n_step {report['n_step']}): {row:,}"
        )
    return Group(agents, signatures, "\n".join(facts))
