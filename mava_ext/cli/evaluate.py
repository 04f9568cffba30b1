"""Play fresh episodes with a trained team."""

import argparse

from mava_ext.cli import Output, options, playing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    playing.add_run(parser)
    parser.add_argument("--episodes", type=options.count, default=100, help="default: 100")
    playing.add_skills(parser)
    parser.add_argument("--sample", action="store_true", help="sample actions, as in training")
    parser.add_argument(
        "--cell-size",
        type=float,
        metavar="X",
        help="the side of a cell of the coverage grid, in the features' units (default: 0.1)",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> Output:
    from mava_ext.cli.tables import scores_table
    from mava_ext.play.evaluation.scores import CELL_SIZE

    scores = playing.load_team(args).evaluate(
        args.episodes,
        args.env,
        options.env_args(args),
        playing.skills(args),
        args.seed,
        greedy=not args.sample,
        cell_size=CELL_SIZE if args.cell_size is None else args.cell_size,
    )
    return scores if args.json else scores_table(scores, greedy=not args.sample)
