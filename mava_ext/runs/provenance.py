"""What `run.json` records about the code that a run names, and the signature over it.

Only this user has the key, so nobody else's folder can claim to be this user's. The signature is
over values of `config.toml` and `discovered.toml` as they are written, and outlives any migration.
"""

import contextlib
import hashlib
import hmac
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from mava_ext._code import relocated, source_file

log = logging.getLogger("mava_ext")

Place = tuple[Any, ...]
"""The keys and indices that lead to a value."""
Values = Sequence[tuple[Place, Any]]

# Signed as well as names of code (any string with a colon): their arguments, values that are
# decoded from a `$tag`, and where metrics are sent.
_SIGNED_PLACE = re.compile(r"env_args|\$|wandb\.(project|entity)")
_KEY_BYTES = 32


class ChangedFile(NamedTuple):
    name: str
    """The `file.py:Name` or `module:Name` of its code, at its current location."""
    file: Path
    moved: bool
    """Whether it is also at another path than the file that the run was trained with."""


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*place, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, (*place, index))
    else:
        yield place, value


def record(config: Values, signed: bool) -> dict[str, Any]:
    """The entries of `run.json`: the file and checksum of each piece of code, and a signature."""
    files = {name: source_file(name) for name in _names(config).values()}
    code = {
        name: {"file": str(file), "sha256": checksum}
        for name, file in files.items()
        if (checksum := _checksum(file))
    }
    try:
        return {"code": code, "signature": _sign(_message(config, code)) if signed else None}
    except OSError as error:
        if code:
            log.warning(
                "This run cannot be signed as yours (%s), so running its code later will need "
                "--trust-code. Set XDG_DATA_HOME to a folder that you can write to.",
                error,
            )
        return {"code": code, "signature": None}


def is_signed(config: Values, header: Mapping[str, Any]) -> bool:
    """Whether this user signed what `config` names."""
    return _verify(_message(config, header.get("code")), header.get("signature"))


def changed_files(
    config: Values, header: Mapping[str, Any], locate: Callable[[str], str]
) -> Iterator[ChangedFile]:
    """The files of code that differ from those that the run was last trained with."""
    for name in dict.fromkeys(_names(config).values()):
        file = source_file(now := relocated(name, locate))
        before, checksum = _trained_with(name, header)
        if file and checksum and checksum != _checksum(file):
            yield ChangedFile(now, file, moved=file != before)


def first_names(
    before: Values, after: Values, header: Mapping[str, Any], locate: Callable[[str], str]
) -> dict[str, str]:
    """For each `file.py:Name` of the config `after` that has moved, the name that it first had."""
    earlier, old_names, found = header.get("first_names", {}), _names(before), {}
    for place, name in _names(after).items():
        old = old_names.get(place, "")
        if Path(old).name != Path(name).name:
            continue
        same_content = _trained_with(old, header)[1] == _checksum(source_file(name))
        if name == relocated(old, locate) or same_content or source_file(old) is None:
            found[name] = earlier.get(old, old)
    return {name: first for name, first in found.items() if name != first}


def _trained_with(name: str, header: Mapping[str, Any]) -> tuple[Path | None, str | None]:
    """A name's file and its checksum. Where none was recorded, the file that is still there."""
    if entry := header.get("code", {}).get(name):
        return Path(entry["file"]), entry["sha256"]
    return source_file(name), _checksum(source_file(name))


def _checksum(file: Path | None) -> str | None:
    try:
        return hashlib.sha256(file.read_bytes()).hexdigest() if file else None
    except OSError:
        return None


def _names(config: Values) -> dict[Place, str]:
    return {place: value for place, value in config if _may_be_code(value)}


def _message(config: Values, code: Any) -> bytes:
    signed = [
        json.dumps([place, value], default=str)
        for place, value in config
        if _may_be_code(value) or _SIGNED_PLACE.search(".".join(map(str, place)))
    ]
    return json.dumps([sorted(signed), code], sort_keys=True).encode()


def _may_be_code(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def _sign(message: bytes) -> str:
    """Makes this user's key on first use. Raises `OSError` if there is nowhere to keep it."""
    path = _key_path()
    if _read_key() is None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # The trials of a sweep start together, and must all end up with the same key.
        with filelock.FileLock(path.with_suffix(".lock")):
            if _read_key() is None:
                path.touch(mode=0o600)
                path.write_bytes(secrets.token_bytes(_KEY_BYTES))
    return hmac.new(path.read_bytes(), message, "sha256").hexdigest()


def _verify(message: bytes, signature: object) -> bool:
    key = _read_key()
    if key is None or not (isinstance(signature, str) and signature.isascii()):
        return False
    return hmac.compare_digest(hmac.new(key, message, "sha256").hexdigest(), signature)


def _read_key() -> bytes | None:
    """None if it is missing or cut short: anybody could sign with an empty key."""
    with contextlib.suppress(OSError):
        key = _key_path().read_bytes()
        return key if len(key) == _KEY_BYTES else None
    return None


def _key_path() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    if not data.is_absolute():
        data = Path(os.path.expanduser("~/.local/share"))  # noqa: PTH111
    # A relative path would be looked up in the working folder, which may be somebody else's.
    if not data.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    return data / "mava-ext" / "signing.key"
