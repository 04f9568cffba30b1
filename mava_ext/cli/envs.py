"""The commands that describe environments."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from mava_ext.cli import Output, options

_EXAMPLES = 3
_MOST_NAMES = 3


def envs_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", metavar="FAMILY", nargs="?", help="such as smax or gymnasium")
    options.add_json(parser)


def envs(args: argparse.Namespace) -> Output:
    """List the families of environments that are installed, or the members of one."""
    from rich.console import Group

    from mava_ext.cli.tables import table
    from mava_ext.envs.sources.lookup import list_families

    families = list_families(args.family)
    if args.json:
        return families
    if args.family:
        return list(families[args.family]["envs"])

    rows = table("family", "what it is", "installed", "such as")
    for name, family in families.items():
        if family["installed"]:
            examples = ", ".join(family["envs"][:_EXAMPLES])
            rows.add_row(name, family["about"], f"{len(family['envs']):,}", examples)
        else:
            rows.add_row(name, family["about"], "no", f"(pip install '{family['install']}')")
    return Group(rows, "To list a family's members: mava-ext envs FAMILY")


def inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=options.ENV_HELP)
    options.add_env_args(parser)
    parser.add_argument("--n-step", type=options.count, help="the most steps in one transition")
    parser.add_argument("--algo", help="show what this algorithm sees and stores (default: sac)")
    options.add_settings(parser)
    options.add_json(parser)


def inspect(args: argparse.Namespace) -> Output:
    """Show how an environment is read: its agents, groups, sides, specs, masks and signatures."""
    from rich.console import Group

    from mava_ext.cli.tables import table
    from mava_ext.play import inspection
    from mava_ext.specs.trees import describe, leaves, tree_from_json

    report = inspection.inspect(options.settings(args, "env", "algo", "n_step"))
    if args.json:
        return report

    agents = table("agents", "group", "observation", "action", "mask", "bytes per transition")
    entries = table("group", "observation entry", "the networks see it as")
    signatures = table("group", "signature field", "spec")
    by_key = {agent["key"]: agent for agent in report["agents"]}
    for name, group in report["groups"].items():
        first = by_key[group["agents"][0]]
        agents.add_row(
            _names(group["agents"]),
            name,
            *(describe(tree_from_json(first[field])) for field in ("observation", "action")),
            group["mask"] or "none",
            f"{first['bytes_per_transition']:,}",
        )
        for i, entry in enumerate(group["entries"]):
            entries.add_row("" if i else name, entry["name"] or "(all)", _seen_as(entry, group))
        for i, leaf in enumerate(leaves(tree_from_json(first["signature"]))):
            signatures.add_row("" if i else name, leaf.name, describe(leaf.spec))

    state = "none" if report["state"] is None else describe(tree_from_json(report["state"]))
    facts = [
        f"{report['env']}: {report['reading']}",
        *_side_lines(report),
        f"Global state: {state}",
        f"Bytes per joint transition: {report['bytes_per_transition']:,}",
    ]
    if not (row := report["replay_row"]):
        return Group(agents, entries, signatures, *facts)

    stored = table("group", "field of a row of replay", "array")
    for name, fields in [*row["groups"].items(), ("(team)", row["team"])]:
        for i, (field, spec) in enumerate(fields.items()):
            stored.add_row("" if i else name, field, describe(tree_from_json(spec)))
    if row["steps"] > 1:
        facts.append(
            f"A row is a sequence of {row['steps']} steps; one starts every {row['period']}"
        )
    facts.append(
        f"Bytes per row of replay ({report['algo']}, n_step {report['n_step']}): "
        f"{report['bytes_per_replay_row']:,}"
    )
    return Group(agents, entries, signatures, stored, *facts)


def _side_lines(report: Mapping[str, Any]) -> list[str]:
    if report["sides"] is None or len(report["agents"]) == 1:
        return []
    if not report["sides"]:
        return ["Sides: none found, so all play together (if they do not, set sides)"]
    sides = (f"{name} ({', '.join(keys)})" for name, keys in report["sides"].items())
    return [f"Sides: {' against '.join(sides)}"]


def _names(keys: Sequence[str]) -> str:
    if len(keys) <= _MOST_NAMES:
        return ", ".join(keys)
    return f"{keys[0]} ... {keys[-1]} ({len(keys)})"


def _seen_as(entry: Mapping[str, Any], group: Mapping[str, Any]) -> str:
    if entry["indices"]:
        first, last = entry["indices"]
        place = f"index {first}" if first == last else f"indices {first} to {last}"
        return f"{place}, normalized" if group["normalized"] else place
    if entry["image"]:
        return f"a {'x'.join(map(str, entry['image']))} image"
    return "nothing"
