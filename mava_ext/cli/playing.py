"""Arguments of the commands that play a trained team."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from mava_ext.cli import options
from mava_ext.config.files import parse_value
from mava_ext.errors import UsageError

if TYPE_CHECKING:
    from mava_ext.play.team import Team

_PAIR = re.compile(r"\s*(.+?)\s*=\s*(\[[^\]]*\]|[^,=]+)\s*(?:,|$)")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")
    add_checkpoint(parser)
    add_environment(parser)


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step",
        type=parse_value,
        default="last",
        help="the checkpoint to load: last (the default), best, or a step's number",
    )
    options.add_trust(parser)


def load_team(args: argparse.Namespace) -> "Team":
    from mava_ext.play.team import load

    return load(args.folder, args.step, trust_code=args.trust_code)


def add_environment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", help="another environment with the same spec")
    options.add_env_args(parser)
    parser.add_argument("--seed", type=options.seed, default=0)


def add_skills(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skills",
        action="append",
        help="all, adapted, task (SMERL's policy for the task alone), one skill for everybody "
        "(2, or [0.5,-1]), or AGENT=SKILL (repeatable). "
        "The default is adapted in the environment that adapt searched, and all elsewhere",
    )


def skills(args: argparse.Namespace) -> Any:
    given = args.skills or []
    if len(given) == 1 and "=" not in given[0]:
        value = parse_value(given[0])
        if not isinstance(value, str) or value in ("all", "adapted", "task"):
            return value
    by_agent: dict[str, Any] = {}
    for text in given:
        if not text or _PAIR.sub("", text):
            raise UsageError(
                f"--skills takes all, adapted, task, one skill or AGENT=SKILL; it got {text!r}."
            )
        by_agent |= {agent: parse_value(skill) for agent, skill in _PAIR.findall(text)}
    return by_agent or None
