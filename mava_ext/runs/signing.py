"""Signs with a key that only this user has, so that no folder can claim to be this user's."""

import contextlib
import hmac
import os
import secrets
from pathlib import Path

import filelock

_KEY_BYTES = 32


def sign(message: bytes) -> str:
    """Makes the key on first use. Raises `OSError` if there is nowhere to keep it."""
    path = _key_path()
    if _read_key() is None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # The trials of a sweep start together, and must all end up with the same key.
        with filelock.FileLock(path.with_suffix(".lock")):
            if _read_key() is None:
                path.touch(mode=0o600)
                path.write_bytes(secrets.token_bytes(_KEY_BYTES))
    return hmac.new(path.read_bytes(), message, "sha256").hexdigest()


def verify(message: bytes, signature: object) -> bool:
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
