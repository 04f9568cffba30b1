"""This checkout's speed beside that of an earlier commit: python -m benchmarks.regression 734b594

The sides run at once, so that they share the machine's noise. Each has one core, and they swap
cores at each turn. Exits 1 if a row is 5% slower. Needs Linux.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli
import tomli_w

ROOT = Path(__file__).parents[1]
LEAST_RATIO = 0.95

_QUIET = {"preset": "reference", "evaluation": {"episodes": 0}, "checkpoint": {"every": 0}}
_SKILLS = {"algo": "diayn-smerl", "n_step": 3, "smerl": {"target": -19, "margin": 3}}
_NARROW = {"network": {"hidden": [64, 64]}, "skills": {"hidden": [64, 64], "features": [2, 3]}}
_BATCHED = {"share_weights": True, "network": {"hidden": [128, 128]}}
# Both sides must do the same work, whatever their defaults.
_SAFEGUARDS = {"normalize_observations": True, "normalize_rewards": True}
_NETWORK = {"network": {"hidden": [128, 128], "layer_norm": True}}
_SPREAD_FAST = tomli.loads((ROOT / "systems/spread_fast.toml").read_text()) | _SAFEGUARDS | _NETWORK
_STEPS = {"num_envs": 16, "train_every": 64, "updates_per_step": 1 / 8, "batch_size": 64}


def launch(checkout: Path, core: int, settings: dict, folder: Path) -> subprocess.Popen:
    """Starts a run of the package in `checkout`, with a compilation cache beside `folder`."""
    folder.mkdir()
    (folder / "run.toml").write_text(tomli_w.dumps(settings))
    cache = str(folder.parent / "cache")
    variables = os.environ | {"PYTHONPATH": str(checkout), "MAVA_EXT_CACHE": cache}
    command = ["taskset", "-c", str(core), sys.executable, "-m", "mava_ext", "train", "run.toml"]
    with (folder / "output").open("w") as output:
        streams = {"stdout": output, "stderr": output}
        return subprocess.Popen([*command, "--out", "run"], cwd=folder, env=variables, **streams)


def learning_lines(folder: Path) -> list[dict]:
    """The whole lines of metrics so far, from the first update on."""
    path = folder / "run/metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if line["updates"]]


def rate(counter: str, settings: dict, checkout: Path, core: int, work: Path) -> list[float]:
    """How fast `counter` rises: the median over the run's lines of metrics."""
    if launch(checkout, core, settings, work / "run").wait():
        raise SystemExit((work / "run/output").read_text())
    pairs = itertools.pairwise(learning_lines(work / "run")[1::2])
    rates = (
        (later[counter] - line[counter]) / (later["seconds"] - line["seconds"])
        for line, later in pairs
    )
    return [statistics.median(rates)]


def first_update(settings: dict, checkout: Path, core: int, work: Path) -> list[float]:
    """Seconds from launch until an update is logged, with an empty cache and then a warm one."""
    seconds = []
    for folder in (work / "empty", work / "warm"):
        launched = time.monotonic()
        with launch(checkout, core, settings | {"log_every": 256}, folder) as run:
            while not learning_lines(folder):
                if run.poll() is not None:
                    raise SystemExit((folder / "output").read_text())
                time.sleep(0.05)
            seconds.append(time.monotonic() - launched)
            run.kill()
    return seconds


Measure = Callable[[Path, int, Path], list[float]]


def _rate(counter: str, **settings: object) -> Measure:
    return functools.partial(rate, counter, _QUIET | settings)


def _start(**settings: object) -> Measure:
    return functools.partial(first_update, _SAFEGUARDS | _NETWORK | settings)


RATES = {
    "wide-updates": _rate("updates", env="Pendulum-v1", steps=1_900, warmup_steps=1_000),
    "team-updates": _rate(
        "updates",
        env="mava_ext/navigation",
        steps=6_000,
        num_envs=4,
        log_every=256,
        **_SKILLS | _NARROW,
    ),
    "spread-fast": functools.partial(
        rate, "step", _SPREAD_FAST | {"steps": 600_000, "evaluation": {"episodes": 0}}
    ),
    "host-steps": _rate(
        "step", env="mpe/simple_spread", steps=12_000, **_SKILLS | _NARROW | _BATCHED | _STEPS
    ),
}
STARTS: dict[str, Measure] = {
    "host-start": _start(
        env="mpe/simple_spread", steps=50_000, central_critic=False, share_weights=True
    ),
    "compiled-start": _start(env="mava_ext/navigation", steps=50_000),
    # A run of the default length first surveys its environment.
    "long-start": _start(env="mava_ext/navigation"),
}
ROWS = RATES | STARTS


def both(sides: tuple[Path, Path], turn: int, row: str, work: Path) -> list[list[float]]:
    def measure(side: Path, core: int) -> list[float]:
        return ROWS[row](side, core, Path(tempfile.mkdtemp(dir=work)))

    cores = sorted(os.sched_getaffinity(0))[:2][:: (-1) ** turn]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(measure, sides, cores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--turns", type=int, default=4)
    args = parser.parse_args()
    print(f"| Row | Unit | Now | {args.commit} | Times as fast |\n|---|---|---|---|---|")
    gains = []
    with tempfile.TemporaryDirectory() as name:
        work, earlier = Path(name), Path(name, "earlier")
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, earlier], check=True)
        subprocess.run(["git", "-C", earlier, "checkout", "-q", args.commit], check=True)
        packages = [side / "mava_ext" for side in (ROOT, earlier)]
        subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)
        for row in args.rows:
            turns = [both((ROOT, earlier), turn, row, work) for turn in range(args.turns)]
            units = ["a second"] if row in RATES else ["s, empty cache", "s, warm cache"]
            for i, unit in enumerate(units):
                now, then = ([turn[side][i] for turn in turns] for side in range(2))
                ratio = statistics.median(now) / statistics.median(then)
                gains.append(ratio if row in RATES else 1 / ratio)
                cells = " | ".join(", ".join(f"{x:,.1f}" for x in side) for side in (now, then))
                print(f"| `{row}` | {unit} | {cells} | {gains[-1]:.2f} |", flush=True)
    raise SystemExit(min(gains) < LEAST_RATIO)


if __name__ == "__main__":
    main()
