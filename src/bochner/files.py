"""Reading files with clear errors, and writing them atomically."""

import os
import secrets
import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bochner.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Refuse a destination that cannot be written. Call it before long work."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: no permission to write in {target.parent}.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path with the same suffix, which takes the place of `path` if the block ends without an error."""
    target = check_writable(path)
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix.lower()}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def existing(path: PathLike) -> Path:
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder, not a file." if Path(path).is_dir() else f"{path} does not exist.")
    return Path(path)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Turn the many ways in which parsers fail on a bad file into one InputError."""
    damage = zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError
    try:
        yield
    except InputError:
        raise
    except (*damage, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, truncated or not {what}: {error}") from error
