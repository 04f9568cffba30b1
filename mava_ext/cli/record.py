"""Save a team's episodes, or a random policy's, as a dataset."""

import argparse

from mava_ext.cli import options, playing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", nargs="?", help="leave out for a random policy")
    playing.add_checkpoint(parser)
    parser.add_argument("--out", metavar="DATASET", required=True, help="a new folder")
    parser.add_argument("--episodes", type=options.count, default=100, help="default: 100")
    parser.add_argument(
        "--noise",
        type=float,
        default=0.0,
        metavar="X",
        help="Gaussian noise of X times half the action range; for discrete actions, the chance "
        "of a random legal one",
    )
    parser.add_argument("--env", help="where to play; by default the run's own environment")
    options.add_env_args(parser)
    parser.add_argument("--seed", type=options.seed, default=0)
    parser.add_argument(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="for a random policy, a setting such as episode_limit=200 (repeatable)",
    )


def run(args: argparse.Namespace) -> str:
    from mava_ext.config.files import parse_assignments
    from mava_ext.play.recording import record

    path = record(
        None if args.folder is None else playing.load_team(args),
        out=args.out,
        episodes=args.episodes,
        noise=args.noise,
        env=args.env,
        env_args=options.env_args(args),
        seed=args.seed,
        settings=parse_assignments(args.set, "--set"),
    )
    return f"Saved {args.episodes:,} episode{'s' * (args.episodes > 1)} to {path}"
