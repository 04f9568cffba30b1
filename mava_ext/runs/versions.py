"""The code and libraries that made a run."""

import contextlib
import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import mava_ext

_LIBRARIES = (
    *("jax", "jaxlib", "dm-haiku", "optax", "numpy", "dm-env", "gymnasium", "pettingzoo", "mpe2"),
    *("jaxmarl", "gymnax", "jumanji", "pgx", "envpool", "mujoco", "playground", "minari"),
    *("dm-reverb", "dm-launchpad", "ray"),
)


def versions() -> dict[str, str | None]:
    found = {
        "mava-ext": mava_ext.__version__,
        "git_revision": _git_revision(),
        "python": platform.python_version(),
    }
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _git_revision() -> str | None:
    """The commit of the checkout that this code runs from, or that pip installed it from."""
    checkout = Path(mava_ext.__file__).parent.parent
    if (checkout / ".git").exists():
        command = ["git", "-C", str(checkout), "describe", "--always", "--abbrev=40", "--dirty"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                [*command, "--exclude=*"], capture_output=True, text=True, check=True, timeout=10
            ).stdout.strip()
    with contextlib.suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("mava-ext").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
