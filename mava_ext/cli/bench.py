"""Measure how fast a run trains on this machine, and where its time goes."""

import argparse

from mava_ext.cli import Output, options

_FLAGS = ("env", "algo", "steps", "dataset")
# It needs no extra, and uses the compiled loop, as an accelerator would.
_DEFAULT = {"env": "mava_ext/navigation"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE.toml", help="settings; flags beat them")
    parser.add_argument("--env", help=f"{options.ENV_HELP} (the default)")
    options.add_env_args(parser)
    parser.add_argument("--algo", help="as for train")
    parser.add_argument("--steps", type=options.count, help="the run's budget, which sets defaults")
    parser.add_argument("--dataset", action="append", help="data for crr or aquadem (repeatable)")
    options.add_settings(parser)
    parser.add_argument(
        "--seconds", type=options.count, default=5, help="how long to train for (default: 5)"
    )
    options.add_trust(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> Output:
    from mava_ext.cli.tables import percent, table
    from mava_ext.launch.bench import bench

    settings = options.settings(args, *_FLAGS)
    if not (args.file or args.dataset):
        settings = _DEFAULT | settings
    speed = bench(args.file, settings, args.seconds, args.trust_code)
    if args.json:
        return speed
    result = table("", "measured")
    result.add_row("device", f"{speed['devices']} x {speed['device']}, {speed['cores']} CPU cores")
    result.add_row("loop", speed["loop"])
    result.add_row("start-up and warm-up", f"{speed['start_up_seconds']:.1f} s")
    result.add_row("steps a second", f"{speed['steps_per_second']:,.0f}")
    result.add_row("updates a second", f"{speed['updates_per_second']:,.1f}")
    for part, share in speed["shares"].items():
        result.add_row(f"time in {part}", percent(share))
    return result
