"""Trains briefly on each published environment, and prints a table of the outcomes.

    python -m benchmarks.compatibility [PATTERN...] [--fresh]

Results stay in `benchmarks/.work`, so an interrupted run goes on where it stopped. It exits 1 if
an environment fails in any way other than a refusal with a message.
"""

import argparse
import fnmatch
import importlib
import json
import os
import re
import tempfile
import traceback
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from safetensors.numpy import load_file

import mava_ext
from mava_ext.specs.arrays import Layout

KEPT = Path(__file__).parent / ".work" / "compatibility"
COLUMNS = ("Agents", "Moves", "Observation", "Action", "Bytes a step", "Result")

BRIEF = {
    "algo": "sac",
    "central_critic": False,
    "steps": 64,
    "episode_limit": 12,
    "warmup_steps": 16,
    "num_envs": 1,
    "env_workers": 0,
    "train_every": 8,
    "updates_per_step": 0.25,
    "batch_size": 8,
    "replay": {"min_size": 8},
    "network": {"hidden": [8], "conv_filters": [2], "conv_outputs": 8},
    "evaluation": {"episodes": 0},
    "checkpoint": {"every": 0},
}
MAMUJOCO = (
    *("Ant-2x4", "CoupledHalfCheetah-1p1", "HalfCheetah-2x3", "Hopper-3x1", "Humanoid-9|8"),
    *("HumanoidStandup-9|8", "InvertedDoublePendulum", "InvertedPendulum", "ManySegmentAnt-2x3"),
    *("ManySegmentSwimmer-10x2", "Pusher-3p", "Reacher-2x1", "Swimmer-2x1", "Walker2d-2x3"),
)
OTHERS = {
    "lbf/8x8-2p-2f-coop": {},
    "rware/tiny-2ag": {},
    "highway_env:intersection-multi-agent-v2": {},
    "mobile_env:mobile-small-ma-v0": {},
    "minigrid:MiniGrid-Empty-5x5-v0": {"observation": {"keys": ["image", "direction"]}},
}
"""Environments of other libraries, with the settings that they need."""
PACKAGES = (
    *("mpe2", "pettingzoo", "gymnasium", "gymnasium-robotics", "mujoco", "lbforaging", "rware"),
    *("highway-env", "mobile-env", "minigrid", "jax"),
)


def environments() -> Iterator[str]:
    importlib.import_module("mpe2")  # Importing it registers its environments.
    for family in ("mpe", "sisl", "butterfly", "classic"):
        yield from sorted(name for name in pettingzoo.aec_registry if name.startswith(f"{family}/"))
    yield from (f"mamujoco/{name}" for name in MAMUJOCO)
    yield from OTHERS
    for package in ("classic_control", "mujoco"):
        entries = [
            entry
            for entry in gymnasium.registry.values()
            if str(entry.entry_point).startswith(f"gymnasium.envs.{package}.")
        ]
        entries.sort(key=lambda entry: (entry.name, entry.version))
        yield from {entry.name: entry.id for entry in entries}.values()


def trial(env: str) -> dict[str, Any]:
    """Trains, checks that every agent's policy moved, then loads the run and plays an episode."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        mava_ext.train(env, out=run, progress=False, **BRIEF, **OTHERS.get(env, {}))
        first, last = map(load_file, sorted(run.glob("checkpoints/*/state.safetensors")))
        updates = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["updates"]
        assert updates > 0, "no update was made"
        team = mava_ext.load(run)
        assert np.isfinite(team.evaluate(1)["return"])
    for g, group in enumerate(team.spec.groups):
        (name,) = fnmatch.filter(first, f"learners/{g}/*actor/params/policy_1/b")
        assert (first[name] != last[name]).any(axis=-1).all(), f"an agent of {group} did not learn"

    system = team._system
    layouts = [group.layout for group in system.codec.groups]
    return {
        "Agents": " + ".join(str(len(agents)) for agents in team.spec.groups.values()),
        "Moves": "in turn" if team.spec.turn_based else "together" * (len(team.spec.agents) > 1),
        "Observation": ", ".join(dict.fromkeys(map(_observation, layouts))),
        "Action": ", ".join(dict.fromkeys(map(_action, layouts))),
        "Bytes a step": f"{system.row_bytes:,}",
        "Result": f"trains ({updates} updates)",
    }


def _observation(layout: Layout) -> str:
    images = ["x".join(map(str, shape)) + " image" for shape in layout.images]
    return " + ".join([str(layout.vector)] * (layout.vector > 0) + images)


def _action(layout: Layout) -> str:
    choices = [f"1 of {count}" for count in layout.heads if count > 1]
    return " + ".join([f"{layout.continuous} continuous"] * (layout.continuous > 0) + choices)


def outcome(env: str, fresh: bool) -> dict[str, Any]:
    kept = KEPT / (re.sub(r"\W", "_", env) + ".json")
    if kept.exists() and not fresh:
        return json.loads(kept.read_text())
    try:
        result = trial(env)
    except mava_ext.UsageError as error:
        return {"Result": f"refused: {error}"}
    except Exception as error:
        traceback.print_exc()
        return {"Result": f"FAILS: {error!r}"}
    KEPT.mkdir(parents=True, exist_ok=True)
    kept.write_text(json.dumps(result))
    return result


def table(results: dict[str, dict[str, Any]]) -> str:
    rows = [("Environment", *COLUMNS), ("---",) * (1 + len(COLUMNS))]
    rows += [(f"`{env}`", *(row.get(name, "") for name in COLUMNS)) for env, row in results.items()]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    trained = sum(row["Result"].startswith("trains") for row in results.values())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES)
    return "\n".join([f"{trained} of {len(results)} train, with {versions}.", "", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", help="try only these")
    parser.add_argument("--fresh", action="store_true", help="ignore kept results")
    args = parser.parse_args()
    # Each program runs only a few times, so optimising it would be nearly all of the cost.
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

    results = {}
    for env in environments():
        if any(fnmatch.fnmatch(env, pattern) for pattern in args.patterns or ["*"]):
            results[env] = outcome(env, args.fresh)
            print(env, results[env]["Result"], flush=True)
    print(table(results))
    raise SystemExit(any(row["Result"].startswith("FAILS") for row in results.values()))


if __name__ == "__main__":
    main()
