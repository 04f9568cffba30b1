"""Arguments that several commands take."""

import argparse
from typing import Any

from mava_ext.config.files import parse_assignments
from mava_ext.errors import UsageError

ENV_HELP = "such as mpe/simple_spread, Pendulum-v1, my_env.py:MyEnv or mava_ext/navigation"


def count(text: str) -> int:
    """A whole number above 0, which may be written `1e5` or `100_000`."""
    try:
        number = float(text)
    except ValueError:
        number = 0.0
    if not (number.is_integer() and number >= 1):
        raise argparse.ArgumentTypeError(f"should be a whole number, 1 or more; it is {text!r}")
    return int(number)


def seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**32):
        raise argparse.ArgumentTypeError(f"should be from 0 to {2**32 - 1}; it is {text!r}")
    return int(text)


def add_env_args(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env-arg",
        action="append",
        metavar="KEY=VALUE",
        help="an argument for the environment's constructor (repeatable)",
    )


def env_args(args: argparse.Namespace) -> dict[str, Any]:
    return parse_assignments(args.env_arg, "--env-arg")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="any setting, such as skills.count=4 (repeatable)",
    )


def settings(args: argparse.Namespace, *flags: str) -> dict[str, Any]:
    """What `--set`, `--env-arg` and those of the named flags that were given ask for."""
    from mava_ext.config.resolution import flatten, nest
    from mava_ext.config.settings import merge
    from mava_ext.runs import discovered

    named = {flag: getattr(args, flag) for flag in flags if getattr(args, flag) is not None}
    if args.env_arg:
        named["env_args"] = env_args(args)
    given = merge(nest(parse_assignments(args.set, "--set")), named)
    for name, _ in flatten(discovered.split(given)[1]):
        raise UsageError(f"There is no setting {name!r}: a run finds that out for itself.")
    return given


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="run the code that a run names, though somebody else made that run",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
