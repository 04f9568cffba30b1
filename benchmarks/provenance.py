"""Which code is measured, and on what."""

import functools
import hashlib
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.results import CPU

ROOT = Path(__file__).parents[1]
_CODE = ("mava_ext", "benchmarks", "systems", "adders")
_SUFFIXES = (".py", ".toml")


def commit() -> str | None:
    """The checkout's short commit, marked if the code differs from it. None outside a checkout."""
    if not (ROOT / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    patterns = (f"{folder}/*{suffix}" for folder in _CODE for suffix in _SUFFIXES)
    changed = git("status", "--porcelain", "--", *patterns)
    return git("rev-parse", "--short", "HEAD") + ("+changes" if changed else "")


def code_digest() -> str:
    """A hash of the source files, which tells apart two trees that claim one commit."""
    digest = hashlib.sha256()
    for top in _CODE:
        for folder, children, names in os.walk(ROOT / top):
            children[:] = sorted(child for child in children if not child.startswith("."))
            for name in sorted(name for name in names if name.endswith(_SUFFIXES)):
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


@functools.cache
def device() -> str:
    """Asked in another process, so that this one takes no accelerator from those that it times."""
    code = "import jax; print(jax.devices()[0].device_kind)"
    kind = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    return CPU if kind == "cpu" else kind


def cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = named[1] if named else platform.machine()
    python = ".".join(platform.python_version_tuple()[:2])
    return f"{processor}, Python {python}, JAX {metadata.version('jax')}"
