"""The commands that train."""

import argparse
import logging
import statistics
from typing import Any

from mava_ext.cli import Output, options
from mava_ext.errors import UsageError

log = logging.getLogger("mava_ext")

_FLAGS = ("env", "algo", "steps", "seed", "dataset", "launcher", "actors", "address", "init_from")
_BENCH_FLAGS = ("env", "algo", "steps", "dataset")
# It needs no extra, and uses the compiled loop, as an accelerator would.
_BENCH_DEFAULT = {"env": "mava_ext/navigation"}


def train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE.toml", help="settings; flags beat them")
    parser.add_argument("--env", help=options.ENV_HELP)
    options.add_env_args(parser)
    parser.add_argument(
        "--algo",
        help="auto (the default), sac, sql, dqn, ppo, happo, crr, aquadem or random; for skills "
        "diayn, dads, metra, domino or conventions, the first three also with -smerl; hierarchy, "
        "to choose among a run's skills; or a plug-in, as file.py:Name or module:Name",
    )
    parser.add_argument("--steps", type=options.count, help="environment steps; offline, updates")
    parser.add_argument("--seed", type=options.seed)
    parser.add_argument(
        "--seeds", type=options.seed, nargs="+", help="a run for each, as seed-N under --out"
    )
    parser.add_argument("--dataset", action="append", help="data for crr or aquadem (repeatable)")
    parser.add_argument("--out", metavar="RUN", help="a new folder (default: one under runs/)")
    parser.add_argument(
        "--launcher", choices=("ray", "launchpad", "none"), help="run actors in other processes"
    )
    parser.add_argument("--actors", type=options.count, metavar="N", help="how many (default: 2)")
    parser.add_argument("--address", metavar="HOST:PORT", help="a Ray cluster to join")
    parser.add_argument(
        "--allow-open-ports",
        action="store_true",
        help="let Reverb and Launchpad listen on every interface, with no authentication",
    )
    options.add_settings(parser)
    parser.add_argument("--init-from", metavar="RUN", help="start from this run's weights")
    parser.add_argument(
        "--resume",
        metavar="RUN",
        help="go on until the run, or each of a folder's seeds, has --steps in all",
    )
    options.add_trust(parser)
    parser.add_argument(
        "--print-config",
        action="store_true",
        help="show every setting that the run would have, and where it came from; do not train",
    )


def train(args: argparse.Namespace) -> Output:
    """Train a team, or go on with an earlier run."""
    from mava_ext.cli.tables import scores_table
    from mava_ext.config.request import read_request
    from mava_ext.launch.train import launch
    from mava_ext.runs.seeds import SeedsFolder
    from mava_ext.training.starting import NewRun

    settings = options.settings(args, *_FLAGS)
    of_seeds = bool(args.resume and SeedsFolder(args.resume).started())
    if args.resume and (args.file or args.out or args.print_config):
        raise UsageError("--resume takes its config and its folder from the run itself.")
    if args.resume and args.seeds:
        folder = SeedsFolder(args.resume)
        if set(args.seeds) != set(folder.unfinished() or folder.started()):
            raise UsageError("--resume takes its seeds from the folder itself. Leave out --seeds.")
    if args.print_config:
        first_seed = {"seed": args.seeds[0]} if args.seeds else {}
        return _explained_config(args.file, settings | first_seed, args.trust_code)
    if args.seeds or of_seeds:
        return _train_seeds(args, settings)
    ports, trust = args.allow_open_ports, args.trust_code
    if args.resume:
        from mava_ext.training.resuming import ResumedRun

        team = launch(ResumedRun(args.resume, settings, trust), allow_open_ports=ports)
    else:
        request = read_request(args.file, settings, trust)
        team = launch(NewRun(request, args.out), allow_open_ports=ports)
    log.info("Saved in %s", team.path)
    return None if team.scores is None else scores_table(team.scores, team.config.evaluation.greedy)


def _train_seeds(args: argparse.Namespace, settings: dict[str, Any]) -> Output:
    from mava_ext.cli.tables import number, table
    from mava_ext.launch.seeds import launch_seeds, read_requests, resume_seeds
    from mava_ext.reports.statistics import mean_interval

    result = table("seed", "return", "run")
    ports, trust = args.allow_open_ports, args.trust_code
    if args.resume:
        teams = resume_seeds(args.resume, settings, allow_open_ports=ports, trust_code=trust)
    else:
        requests = read_requests(args.file, settings, args.seeds, trust)
        teams = launch_seeds(requests, args.out, allow_open_ports=ports)
    scores = []
    for team in teams:
        score = team.scores["return"] if team.scores else None
        if team.scores and "sides" in team.scores:  # The mean over opposed agents says nothing.
            score = team.metrics[-1].get("eval_return")
        result.add_row(str(team.config.seed), number(score), str(team.path))
        if score is not None:
            scores.append(score)
    if len(scores) > 1:
        low, high = map(number, mean_interval(scores))
        result.add_row("mean", number(statistics.fmean(scores)), f"95% interval: {low} to {high}")
    return result


def _explained_config(file: str | None, settings: dict[str, Any], trust_code: bool) -> list[str]:
    """The `config.toml` that training would write, with each value's origin as a comment."""
    from mava_ext.config import placement
    from mava_ext.config.files import toml_lines
    from mava_ext.config.request import read_request
    from mava_ext.runs import discovered
    from mava_ext.training.starting import NewRun

    request = read_request(file, settings, trust_code)
    try:
        placement.check(request.config, request.origins, request.source, allow_open_ports=True)
        config = NewRun(request).system.config
    except UsageError as error:
        # The settings may be just what is needed to mend this.
        log.warning("Training would be refused, so nothing is fitted to the spec. %s", error)
        config = request.config
    asked = dict(toml_lines(request.config.model_dump()))

    def origin(name: str, line: str) -> str:
        if asked.get(name) != line:
            return "fitted to the spec, the memory or an earlier run"
        inner = (x for key, x in request.origins.items() if f"{key}.".startswith(f"{name}."))
        return next(inner, "default").replace("\n", " ")

    lines = toml_lines(discovered.split(config.model_dump())[0])
    return [f"{line:<48} # {origin(name, line)}" for name, line in lines]


def bench_arguments(parser: argparse.ArgumentParser) -> None:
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


def bench(args: argparse.Namespace) -> Output:
    """Measure how fast a run trains on this machine, and where its time goes."""
    from mava_ext.cli.tables import percent, table
    from mava_ext.launch.bench import bench as measure

    settings = options.settings(args, *_BENCH_FLAGS)
    if not (args.file or args.dataset):
        settings = _BENCH_DEFAULT | settings
    speed = measure(args.file, settings, args.seconds, args.trust_code)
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
