"""Choose each agent's skill for a changed environment, and save the choice."""

import argparse

from mava_ext.cli import Output, options, playing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    playing.add_run(parser)
    parser.add_argument(
        "--budget",
        type=options.count,
        metavar="EPISODES",
        help="default: 20, or two for each discrete skill if that is more",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> Output:
    from mava_ext.cli.tables import choice_table

    choice = playing.load_team(args).adapt(args.env, options.env_args(args), args.budget, args.seed)
    return choice if args.json else choice_table(choice)
