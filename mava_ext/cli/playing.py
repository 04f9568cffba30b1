"""The commands that play a trained team."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mava_ext.cli import Output, options
from mava_ext.config.files import parse_assignments, parse_value
from mava_ext.errors import UsageError

if TYPE_CHECKING:
    from mava_ext.play.team import Team

_PAIR = re.compile(r"\s*(.+?)\s*=\s*(\[[^\]]*\]|[^,=]+)\s*(?:,|$)")


def evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--episodes", type=options.count, default=100, help="default: 100")
    _add_skills(parser)
    parser.add_argument("--sample", action="store_true", help="sample actions, as in training")
    parser.add_argument(
        "--cell-size",
        type=float,
        metavar="X",
        help="the side of a cell of the coverage grid, in the features' units (default: 0.1)",
    )
    options.add_json(parser)


def evaluate(args: argparse.Namespace) -> Output:
    """Play fresh episodes with a trained team."""
    from mava_ext.cli.tables import scores_table
    from mava_ext.play.evaluation.scores import CELL_SIZE

    scores = _load_team(args).evaluate(
        args.episodes,
        args.env,
        options.env_args(args),
        _skills(args),
        args.seed,
        greedy=not args.sample,
        cell_size=CELL_SIZE if args.cell_size is None else args.cell_size,
    )
    return scores if args.json else scores_table(scores, greedy=not args.sample)


def record_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", nargs="?", help="leave out for a random policy")
    _add_checkpoint(parser)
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


def record(args: argparse.Namespace) -> str:
    """Save a team's episodes, or a random policy's, as a dataset."""
    from mava_ext.play import recording

    path = recording.record(
        None if args.folder is None else _load_team(args),
        out=args.out,
        episodes=args.episodes,
        noise=args.noise,
        env=args.env,
        env_args=options.env_args(args),
        seed=args.seed,
        settings=parse_assignments(args.set, "--set"),
    )
    return f"Saved {args.episodes:,} episode{'s' * (args.episodes > 1)} to {path}"


def report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", nargs="*", help="runs, or folders of runs")
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="a .html page; a .csv, .md or .tex table; or .pdf or .svg curves "
        "(default: report.html, inside the folder if only one is named)",
    )
    parser.add_argument(
        "--label",
        metavar="NAME=PATH",
        type=_label,
        action="append",
        default=[],
        help="report on the runs in PATH, and call them NAME (repeatable)",
    )
    parser.add_argument(
        "--episodes",
        type=lambda text: 0 if text == "0" else options.count(text),
        help="fresh episodes for each run (default: up to 100); 0 builds no environment",
    )
    parser.add_argument("--env", help="where to play them; by default each run's own environment")
    options.add_env_args(parser)
    parser.add_argument(
        "--crossplay", action="store_true", help="seat the runs together, and draw the matrix"
    )
    options.add_trust(parser)


def report(args: argparse.Namespace) -> str:
    """Write a page about some runs, their table of results, or their curves."""
    from mava_ext.reports import write_report

    where = {"env": args.env, "env_args": options.env_args(args), "trust_code": args.trust_code}
    labels = {name: [path for own, path in args.label if own == name] for name, _ in args.label}
    where |= {"labels": labels, "crossplay": args.crossplay}
    return str(write_report(args.folders, args.out, args.episodes, **where))


def _label(text: str) -> tuple[str, str]:
    """Both a name and a sweep's folder can hold `=`, so it splits where a folder follows."""
    for place, letter in enumerate(text[:-1]):
        if letter == "=" and place and Path(text[place + 1 :]).expanduser().is_dir():
            return text[:place], text[place + 1 :]
    raise argparse.ArgumentTypeError(f"should be NAME=PATH, where PATH is a folder; it is {text}")


def render_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--out", metavar="FILE.gif", required=True)
    _add_skills(parser)
    parser.add_argument(
        "--paths",
        action="store_true",
        help="draw the paths of skills.features, even if the environment has pictures",
    )
    parser.add_argument(
        "--steps", type=options.count, default=1000, help="the most to show (default: 1000)"
    )


def render(args: argparse.Namespace) -> str:
    """Write a GIF of a team's skills, side by side."""
    from mava_ext.reports import write_gif

    path = write_gif(
        _load_team(args),
        args.out,
        env=args.env,
        env_args=options.env_args(args),
        skills=_skills(args),
        seed=args.seed,
        steps=args.steps,
        paths=args.paths,
    )
    return str(path)


def adapt_arguments(parser: argparse.ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument(
        "--budget",
        type=options.count,
        metavar="EPISODES",
        help="default: 20, or two for each discrete skill if that is more",
    )
    options.add_json(parser)


def adapt(args: argparse.Namespace) -> Output:
    """Choose each agent's skill for a changed environment, and save the choice."""
    from mava_ext.cli.tables import choice_table

    choice = _load_team(args).adapt(args.env, options.env_args(args), args.budget, args.seed)
    return choice if args.json else choice_table(choice)


def crossplay_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", nargs="+")
    parser.add_argument(
        "--episodes", type=options.count, default=20, help="for each pair (default: 20)"
    )
    _add_environment(parser)
    parser.add_argument(
        "--seat",
        action="append",
        metavar="AGENT",
        help="an agent that the row's run plays (repeatable; default: the first side, or half)",
    )
    parser.add_argument(
        "--past-selves",
        action="store_true",
        help="add each run's earlier policies: its league's, or its kept checkpoints",
    )
    parser.add_argument("--each-skill", action="store_true", help="give each skill a row")
    parser.add_argument("--sample", action="store_true", help="sample actions, as in training")
    options.add_trust(parser)
    options.add_json(parser)


def crossplay(args: argparse.Namespace) -> Output:
    """Seat agents from different runs together, and show how each pair does."""
    from mava_ext.cli.tables import crossplay_table
    from mava_ext.play import cross_play

    result = cross_play.crossplay(
        args.folders,
        args.episodes,
        env=args.env,
        env_args=options.env_args(args),
        seats=args.seat,
        each_skill=args.each_skill,
        past_selves=args.past_selves,
        greedy=not args.sample,
        seed=args.seed,
        trust_code=args.trust_code,
    )
    return result if args.json else crossplay_table(result)


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")
    _add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE.jax", required=True)
    parser.add_argument(
        "--skills",
        action="append",
        help="task, one skill for everybody (2, or [0.5,-1]), or AGENT=SKILL (repeatable). "
        "The default is what adapt chose, or else the first skill",
    )
    parser.add_argument("--sample", action="store_true", help="sample actions, from a seed")
    parser.add_argument("--batched", action="store_true", help="take a batch of any size")
    parser.add_argument("--env", help="for a team of any size, where it is to play")
    options.add_env_args(parser)


def export(args: argparse.Namespace) -> str:
    """Write a team as one file that acts with JAX alone."""
    team, skills = _load_team(args), _skills(args)
    where = args.env, options.env_args(args)
    return str(team.export(args.out, skills, not args.sample, args.batched, *where))


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")
    _add_checkpoint(parser)
    _add_environment(parser)


def _add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step",
        type=parse_value,
        default="last",
        help="the checkpoint to load: last (the default), best, or a step's number",
    )
    options.add_trust(parser)


def _load_team(args: argparse.Namespace) -> "Team":
    from mava_ext.play.team import load

    return load(args.folder, args.step, trust_code=args.trust_code)


def _add_environment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", help="another environment with the same spec")
    options.add_env_args(parser)
    parser.add_argument("--seed", type=options.seed, default=0)


def _add_skills(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skills",
        action="append",
        help="all, adapted, task (SMERL's policy for the task alone), one skill for everybody "
        "(2, or [0.5,-1]), or AGENT=SKILL (repeatable). "
        "The default is adapted in the environment that adapt searched, and all elsewhere",
    )


def _skills(args: argparse.Namespace) -> Any:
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
