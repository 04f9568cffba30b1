"""Whether the interfaces of published environments fit. It does not show that a task is learned.

    python -m benchmarks.compatibility [ROW...]

An environment passes if 64 steps of SAC with a tiny network change every agent's policy, and the
saved run loads and plays one short episode.
"""

import fnmatch
import functools
import importlib
import json
import tempfile
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pettingzoo
from safetensors.numpy import load_file

import mava_ext
from benchmarks import harness
from benchmarks.harness import Measurement, Row, Trial
from benchmarks.results import Figure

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
OTHER_PACKAGES = ("lbforaging", "rware", "highway-env", "mobile-env", "minigrid")


def registered(*families: str) -> list[str]:
    """Those in PettingZoo's registry."""
    importlib.import_module("mpe2")  # Importing it registers its environments.
    return sorted(name for name in pettingzoo.aec_registry if name.partition("/")[0] in families)


def gymnasiums() -> list[str]:
    """The newest version of each classic control and MuJoCo task."""
    packages = ("gymnasium.envs.classic_control.", "gymnasium.envs.mujoco.")
    entries = [x for x in gymnasium.registry.values() if str(x.entry_point).startswith(packages)]
    entries.sort(key=lambda entry: (entry.name, entry.version))
    return list({entry.name: entry.id for entry in entries}.values())


def check(env: str, trial: Trial) -> None:
    """Trains, checks that every agent's policy moved, then loads the run and plays an episode."""
    settings = {**BRIEF, **OTHERS.get(env, {}), **trial.overrides}
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        mava_ext.train(env, seed=trial.seed, out=run, progress=False, **settings)
        first, last = map(load_file, sorted(run.glob("checkpoints/*/state.safetensors")))
        updates = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["updates"]
        assert updates > 0, "no update was made"
        team = mava_ext.load(run)
        assert np.isfinite(team.evaluate(1)["return"])
    for g, group in enumerate(team.spec.groups):
        (name,) = fnmatch.filter(first, f"learners/{g}/*actor/params/policy_1/b")
        assert (first[name] != last[name]).any(axis=-1).all(), f"an agent of {group} did not move"


def family(names: Callable[[], list[str]], packages: Sequence[str], trial: Trial) -> Measurement:
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    envs, failed = names(), []
    for env in envs:
        try:
            check(env, trial)
        except Exception:
            traceback.print_exc()
            failed.append(env)
    figures = {
        "packages": Figure(versions),
        "fit (not shown to learn)": Figure(len(envs) - len(failed), at_least=len(envs)),
        "do not fit": Figure(", ".join(failed) or "none"),
    }
    return Measurement(figures, BRIEF["steps"])


ROWS = {
    f"compatibility/{name}": Row(functools.partial(family, names, packages), (0,))
    for name, names, packages in (
        ("mpe", lambda: registered("mpe"), ["mpe2"]),
        ("pettingzoo", lambda: registered("sisl", "butterfly", "classic"), ["pettingzoo"]),
        ("mamujoco", lambda: [f"mamujoco/{x}" for x in MAMUJOCO], ["gymnasium-robotics", "mujoco"]),
        ("gymnasium", gymnasiums, ["gymnasium"]),
        ("others", lambda: list(OTHERS), OTHER_PACKAGES),
    )
}

if __name__ == "__main__":
    # Each program runs only a few times, so optimising it would be nearly all of the cost.
    jax.config.update("jax_disable_most_optimizations", True)
    harness.main(ROWS)
