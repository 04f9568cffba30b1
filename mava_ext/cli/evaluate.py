"""Play fresh greedy episodes with a trained team."""

import argparse
from typing import Any

from mava_ext.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")
    parser.add_argument("--episodes", type=options.count, default=100, help="default: 100")
    parser.add_argument("--env", help="another environment with the same spec")
    options.add_env_args(parser)
    parser.add_argument("--seed", type=options.seed, default=0)
    options.add_json(parser)


def run(args: argparse.Namespace) -> Any:
    from mava_ext.cli.tables import scores_table
    from mava_ext.systems.team import load

    team = load(args.folder)
    scores = team.evaluate(args.episodes, args.env, options.env_args(args), seed=args.seed)
    return scores if args.json else scores_table(scores)
