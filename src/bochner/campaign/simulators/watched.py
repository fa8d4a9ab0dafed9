"""The files that a simulator's results depend on."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from bochner.data.store import is_store

# Files of these kinds are code or input decks. One that another mentions is watched too.
CODE_SUFFIXES = (
    ".py",
    ".sh",
    ".bash",
    ".awk",
    ".pl",
    ".m",
    ".jl",
    ".r",
    ".lua",
    ".tcl",
    ".inc",
    ".lib",
    ".inp",
    ".cir",
)
LARGEST_SCRIPT = 1_000_000
SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/lib/", "/etc/", "/dev/", "/proc/", "/sys/", "/opt/", f"{sys.prefix}/")


def is_watchable(path: Path) -> bool:
    """Whether it is a file with something in it, and not the system's."""
    with suppress(OSError, ValueError):  # a word may be too long for a name
        return path.is_file() and path.stat().st_size > 0 and not str(path.absolute()).startswith(SYSTEM_FOLDERS)
    return False


def is_code(path: Path) -> bool:
    return path.suffix.lower() in CODE_SUFFIXES or os.access(path, os.X_OK)


def file_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=10_000)
def _digest(path: Path, *_: int) -> str:
    """Cached by the file's size and times, so that a large mesh is read once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(source: Path) -> Iterator[Path]:
    """A file, or those under a folder, without any run store."""
    if not source.is_dir():
        yield from [source] if source.is_file() else []
    elif not is_store(source) and source.name not in (".git", "__pycache__"):
        for entry in sorted(source.iterdir()):
            yield from files_in(entry)


def with_mentioned(paths: Iterable[Path]) -> set[Path]:
    """These files, and the code beside them that they mention, such as a script's modules, and so on."""
    found, waiting = set(), list(paths)
    while waiting:
        if (path := waiting.pop()) in found:
            continue
        found.add(path)
        if is_code(path) and path.stat().st_size <= LARGEST_SCRIPT:
            words = set(re.findall(r"\w[\w./-]*", path.read_bytes().decode("latin-1")))
            names = {name for word in words for name in (word, Path(word).name, f"{word.replace('.', '/')}.py")}
            beside = (path.parent / name for name in names if ".." not in name)
            waiting += [other for other in beside if is_watchable(other) and is_code(other)]
    return found
