"""Writing that survives a kill or a full disk, and the format number of what is stored."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from mava_ext.errors import TrainingError, UsageError

FORMAT = 3

_RESUME_ADVICE = "go on with train --resume: earlier checkpoints are whole"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_format(header: Mapping[str, Any], path: Path) -> None:
    if header["format"] > FORMAT:
        raise NewerFormat(
            f"{path} has format {header['format']}, and this version of mava-ext reads up to "
            f"format {FORMAT}. Upgrade mava-ext."
        )


class NewerFormat(UsageError):
    """A later version wrote this. Unlike damage, it is no reason to try an older checkpoint."""


def sync(path: Path) -> None:
    """Waits until a file or a folder's entries are on the disk."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    """Replaces a file in one step."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class WriteFailed(TrainingError):
    """A file could not be written. The operating system's error is its cause."""


@contextlib.contextmanager
def writing(path: Path, advice: str = _RESUME_ADVICE) -> Iterator[None]:
    """Reports a failed write, and what to do once it is mended. The outermost gives the advice."""
    try:
        yield
    except (OSError, SafetensorError, WriteFailed) as error:
        cause = error.__cause__ if isinstance(error, WriteFailed) else error
        reason = getattr(cause, "strerror", None) or cause
        remedy = "Make room" if getattr(cause, "errno", None) in _NO_ROOM else "Mend that"
        raise WriteFailed(f"Cannot write to {path}: {reason}. {remedy}, then {advice}.") from cause


def output_path(out: str | os.PathLike, *suffixes: str) -> Path:
    """Refuses a wrong name before the slow work, and so never replaces a file of another kind."""
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in suffixes:
        others = f" (or {', '.join(suffixes[1:])})" if suffixes[1:] else ""
        raise UsageError(f"--out should name a {suffixes[0]} file{others}; it is {path}.")
    return path


def write_output(path: Path, data: bytes) -> Path:
    """Writes the file that `--out` names. A write that fails leaves what was there."""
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
