"""From a sweep's file to all of its trials, each with a whole config."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mava_ext._text import command
from mava_ext.config.files import read_toml, toml_value
from mava_ext.config.placement import planning_for
from mava_ext.config.presets import Chosen
from mava_ext.config.request import Request, make_request
from mava_ext.config.resolution import flatten, nest, validate
from mava_ext.config.settings import Config, merge
from mava_ext.errors import UsageError
from mava_ext.reports.failures import OF_THE_TASK
from mava_ext.sweeps.config import SweepConfig
from mava_ext.sweeps.derived import Rule, derive, read_rules
from mava_ext.sweeps.distributions import draw

MAX_TRIALS = 10_000
_LONGEST_NAME = 80


@dataclasses.dataclass(frozen=True)
class Trial:
    name: str
    task: str
    method: str
    """The algorithm and its varied settings. Trials with one task and method differ by seed."""
    values: dict[str, Any]
    """What the sweep chose or derived, by dotted name."""
    request: Request

    @property
    def seed(self) -> int:
        return self.request.config.seed


class Plan(NamedTuple):
    config: SweepConfig
    trials: list[Trial]
    """Seed by seed, so that a sweep cut short has tried every setting."""


def read_plan(file: str | os.PathLike, trust_code: bool = False) -> Plan:
    written = read_toml(file := Path(file).expanduser())
    if not isinstance(section := written.pop("sweep", None), Mapping):
        raise UsageError(f"{file} has no [sweep] section. For one run: {command('train', file)}")
    config, shared = validate(SweepConfig, section, "sweep."), nest(written)
    rules = read_rules(config.derived)
    points, seeds = _points(config, rules), _seeds(config, shared)

    trials: dict[tuple[str, str, int], Trial] = {}
    for seed, point in itertools.product(seeds, points):
        try:
            with planning_for(config.gpus):
                trial = _trial(file, merge(shared, {"seed": seed}), point, rules, trust_code)
        except UsageError as error:
            raise UsageError(f"Trial {_name(point, seed)}: {error}") from error
        # A draw may come up twice.
        trials.setdefault((trial.task, trial.method, seed), trial)
    return Plan(config, list(trials.values()))


def _seeds(config: SweepConfig, shared: Mapping[str, Any]) -> list[int]:
    if isinstance(config.seeds, tuple):
        return list(config.seeds)
    first = validate(Config, {"seed": shared.get("seed", 0)}).seed
    return list(range(first, first + config.seeds))


def _points(config: SweepConfig, rules: Mapping[str, Rule]) -> list[dict[str, Any]]:
    """Every combination of the grid, with every draw."""
    grid = dict(flatten(config.grid))
    random = [(*path.rpartition(".")[::2], given) for path, given in flatten(config.random)]
    names = [*grid, *(name for name, _, _ in random), *rules]
    if "seed" in names:
        raise UsageError("Seeds have a setting of their own: list them in sweep.seeds.")
    for name in filter(None, names):
        if names.count(name) > 1:
            raise UsageError(f"The sweep varies {name} twice. Keep one of them.")
    if config.samples > 1 and not random:
        raise UsageError("sweep.samples needs sweep.random. To repeat trials, set sweep.seeds.")

    count = config.samples * (config.seeds if isinstance(config.seeds, int) else len(config.seeds))
    for name, values in grid.items():
        if not (isinstance(values, list) and values):
            raise UsageError(f"sweep.grid.{name} should be a list of values; it is {values!r}.")
        count *= len(values)
    if count > MAX_TRIALS:
        raise UsageError(f"The sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}.")

    draws = [
        {name: draw(name, kind, given, config.draw_seed, sample) for name, kind, given in random}
        for sample in range(config.samples)
    ]
    combinations = (
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    )
    return [dict(flatten(fixed | drawn)) for fixed in combinations for drawn in draws]


def _trial(
    file: str | os.PathLike,
    shared: dict[str, Any],
    point: dict[str, Any],
    rules: Mapping[str, Rule],
    trust_code: bool,
) -> Trial:
    values = dict(point)

    def request() -> Request:
        return make_request(file, merge(shared, nest(values)), {}, trust_code)

    # Resolved again each time, since a derived value can change which presets apply.
    for name, rule in rules.items():
        values[name] = derive(name, rule, dict(flatten(request().config.model_dump())))
    asked = request()
    config = asked.config
    task = [config.env or "offline"]
    # `auto` is one method, whatever it chooses on each task.
    algo = "auto" if isinstance(asked.origins.get("algo"), Chosen) else config.algo
    method: list[str] = [] if "algo" in rules else [algo]
    for name, value in point.items():
        if name not in ("env", "algo"):
            (task if OF_THE_TASK.fullmatch(name) else method).append(_assignment(name, value))
    name = _name(point, config.seed)
    return Trial(name, " ".join(task), " ".join(method) or "default", values, asked)


def _assignment(name: str, value: Any) -> str:
    return f"{name}={value if isinstance(value, str) else toml_value(value).replace(' ', '')}"


def _name(point: Mapping[str, Any], seed: int) -> str:
    """Names a trial. The name suits a folder, and does not depend on the other trials."""
    text = ",".join(itertools.starmap(_assignment, sorted(point.items())))
    short = re.sub(r"[^\w.,=-]+", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    digest = "" if short == text else hashlib.sha256(text.encode()).hexdigest()[:6]
    return ",".join(filter(None, (short, digest, f"seed={seed}")))


def by_setting(trials: list[Trial]) -> Iterator[list[Trial]]:
    """The trials that differ only by seed, together."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.task, trial.method), []).append(trial)
    yield from groups.values()
