"""A virtual environment for each peer, and the JAX settings that put it level with us."""

import functools
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benchmarks import provenance
from benchmarks.results import CPU
from mava_ext._jax import Effort, compiler_options

HOME = Path(__file__).parents[1] / ".work" / "peers"

# For each peer: what pip installs, the JAX that it needs if any, and the modules that prove it.
_PEERS = {
    "qdax": (
        ("qdax==0.5.0", "flax==0.10.6", "numpy==1.26.4", "tensorflow-probability==0.25.0"),
        "0.6.1",
        "qdax.baselines.dads_smerl, qdax.baselines.diayn_smerl",
    ),
    "sbx": (("sbx-rl==0.28.0", "torch==2.13.0"), "", "sbx"),
    "jaxmarl": (("jaxmarl[algs]==0.2.0",), "0.10.2", "jaxmarl, distrax, hydra, optax, wandb"),
    "sb3": (("stable-baselines3==2.9.2", "torch==2.13.0"), None, "stable_baselines3"),
}


def python_of(peer: str) -> Path:
    """The peer's interpreter. Its environment is made on first use, and when its recipe changes."""
    packages, jax_version, modules = _PEERS[peer]
    gpu = jax_version is not None and provenance.device() != CPU
    if jax_version is not None:
        packages += (f"jax{'[cuda12]' * gpu}{f'=={jax_version}' * bool(jax_version)}",)
    folder = HOME / f"{peer}{'-gpu' * gpu}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    stamp, recipe = folder / "recipe.txt", "\n".join(packages)
    if not stamp.exists() or stamp.read_text() != recipe:
        print(f"Installing {' '.join(packages)}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", "--clear", folder],
            [python, "-m", "pip", "install", "-qq", *packages],
            [python, "-c", f"import {modules}"],
        ):
            subprocess.run(command, check=True, stdout=sys.stderr)
        stamp.write_text(recipe)
    return python


@functools.cache
def sbx_with_mujoco() -> Path:
    """SBX's interpreter, with the MuJoCo that this one has."""
    python = python_of("sbx")
    packages = ("gymnasium[mujoco]", f"mujoco=={metadata.version('mujoco')}")
    subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True)
    return python


def variables_for(python: Path | str, effort: Effort = "full") -> dict[str, str]:
    """The environment of a timed process, without JAX's cache. A peer's is put level with ours."""
    variables = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    if Path(python) == Path(sys.executable):
        return variables
    return variables | _level_with_us(Path(python), effort)


@functools.cache
def _level_with_us(python: Path, effort: Effort) -> dict[str, str]:
    """Environment variables with our CPU compiler options and random generator.

    Those that the interpreter's version of JAX refuses are left out.
    """

    def accepted(variables: dict[str, str]) -> bool:
        command = [python, "-c", "import jax; jax.random.normal(jax.random.PRNGKey(0))"]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True)
        return done.returncode == 0

    wanted = [f"--{name}={str(value).lower()}" for name, value in compiler_options(effort).items()]
    flags = [flag for flag in wanted if accepted({"XLA_FLAGS": flag})]
    variables = {"XLA_FLAGS": " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()}
    philox = {"JAX_DEFAULT_PRNG_IMPL": "philox4x32"}
    return variables | philox if wanted and accepted(philox) else variables
