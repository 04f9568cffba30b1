"""Seat agents from different runs together, and show how each pair does."""

import argparse

from mava_ext.cli import Output, options, playing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", nargs="+")
    parser.add_argument(
        "--episodes", type=options.count, default=20, help="for each pair (default: 20)"
    )
    playing.add_environment(parser)
    parser.add_argument(
        "--seat",
        action="append",
        metavar="AGENT",
        help="an agent that the row's run plays (repeatable; default: the first side, or half)",
    )
    parser.add_argument("--each-skill", action="store_true", help="give each skill a row")
    parser.add_argument("--sample", action="store_true", help="sample actions, as in training")
    options.add_trust(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> Output:
    from mava_ext.cli.tables import crossplay_table
    from mava_ext.play.cross_play import crossplay

    result = crossplay(
        args.folders,
        args.episodes,
        env=args.env,
        env_args=options.env_args(args),
        seats=args.seat,
        each_skill=args.each_skill,
        greedy=not args.sample,
        seed=args.seed,
        trust_code=args.trust_code,
    )
    return result if args.json else crossplay_table(result)
