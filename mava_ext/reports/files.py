"""Where pictures go."""

import contextlib
import os
import uuid
from pathlib import Path

from mava_ext.errors import UsageError
from mava_ext.runs.storage import sync


def checked_path(out: str | os.PathLike, *suffixes: str) -> Path:
    """Refuses a wrong name before the slow work, and so never replaces a file of another kind."""
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise UsageError(f"--out should name a {suffixes[0]} file; it is {path}.")
    return path


def write_file(path: Path, data: bytes) -> Path:
    """Replaces the file in one step, so that a write that fails leaves what was there."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        sync(partial)
        partial.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return path
