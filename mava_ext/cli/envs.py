"""List the families of environments that are installed, or the members of one."""

import argparse

from mava_ext.cli import Output, options

_EXAMPLES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("family", metavar="FAMILY", nargs="?", help="such as smax or gymnasium")
    options.add_json(parser)


def run(args: argparse.Namespace) -> Output:
    from rich.console import Group

    from mava_ext.cli.tables import table
    from mava_ext.envs.sources.listing import list_families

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
