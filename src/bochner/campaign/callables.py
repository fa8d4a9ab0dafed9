"""Simulators that are Python callables or UM-Bridge models."""

import json
import os
import pickle
import sys
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from bochner.arrays import Array
from bochner.campaign.attempts import LOG, Attempt, RunFailed, checked_result
from bochner.campaign.fingerprint import fingerprint
from bochner.errors import InputError, listing

# A callable with a time-out runs in a process of its own, since nothing else can stop compiled code.
CHILD = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file)
    function, point = pickle.loads(pickle.load(file)), pickle.load(file)
result = function(point)
from bochner.campaign.callables import leave
leave(result, sys.argv[2])
"""
# Seconds to wait for a UM-Bridge server to describe its model.
PATIENCE = 30


def leave(result: Any, path: str) -> None:
    np.save(path, checked_result(result))


@dataclass(frozen=True)
class Function:
    """It travels as cloudpickle's bytes, so that lambdas and closures work with any executor."""

    function: Callable[[Array], Any]
    home: int = field(default_factory=os.getpid)

    @property
    def identity(self) -> dict[str, str]:
        return {"code": fingerprint(self.function)}

    @cached_property
    def pickled(self) -> bytes | None:
        try:
            return bytes(cloudpickle.dumps(self.function))
        except Exception:  # each kind of object fails in its own way
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.pickled, self.home)

    def left_behind(self, folder: Path) -> None:
        return None

    def __call__(self, attempt: Attempt) -> Any:
        if attempt.timeout is None:
            alone = os.getpid() != self.home and threading.current_thread() is threading.main_thread()
            with _logging_to(attempt.folder / LOG, alone):
                return self.function(attempt.point.copy())
        task, result = attempt.folder / ".task", attempt.folder / ".result.npy"
        task.write_bytes(b"".join(map(pickle.dumps, (sys.path, self.pickled, attempt.point))))
        try:
            attempt.launch([sys.executable, "-c", CHILD, str(task), str(result)])
            return np.load(result)
        finally:
            task.unlink()
            result.unlink(missing_ok=True)


@lru_cache(maxsize=1)
def _restored(pickled: bytes, home: int) -> Function:
    return Function(pickle.loads(pickled), home)


@contextmanager
def _logging_to(path: Path, alone: bool) -> Iterator[None]:
    """Output belongs to the whole process, so it is taken only where the run has the process to itself."""
    with path.open("ab") as log:
        saved = {stream: os.dup(stream) for stream in ((1, 2) if alone else ())}
        for stream in saved:
            os.dup2(log.fileno(), stream)
        try:
            yield
        finally:
            for stream, copy in saved.items():
                (sys.stdout if stream == 1 else sys.stderr).flush()
                os.dup2(copy, stream)
                os.close(copy)


def _vectors(point: Array, sizes: list[int]) -> list[list[float]]:
    return [part.tolist() for part in np.split(point, np.cumsum(sizes)[:-1])]


def _checked_sizes(sizes: list[int], dimension: int) -> list[int]:
    if sum(sizes) != dimension:
        raise InputError(f"The UM-Bridge model takes {sum(sizes)} inputs, but {dimension} were given.")
    return sizes


def of_local_model(model: Any, dimension: int) -> Function:
    """A `umbridge.Model` that lives in this process."""
    sizes = _checked_sizes(model.get_input_sizes({}), dimension)
    return Function(lambda point: np.concatenate(model(_vectors(point, sizes), {})))


@dataclass(frozen=True)
class UMBridge:
    """A model on a UM-Bridge server. `name` may be left out if the server has only one."""

    url: str
    name: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    sizes: tuple[int, ...] = ()  # of its input vectors, which `prepared` asks for

    def prepared(self, names: tuple[str, ...]) -> "UMBridge":
        try:
            offered = self._ask("Info", None, PATIENCE)["models"]
            if self.name not in offered and (self.name or len(offered) != 1):
                raise InputError(f"Name one of the models at {self.url}: {listing(offered)}.")
            name = self.name or offered[0]
            sizes = self._ask("InputSizes", {"name": name, "config": self.config}, PATIENCE)["inputSizes"]
        except (RunFailed, KeyError, TypeError) as error:
            raise InputError(f"{self.url} does not answer as a UM-Bridge server: {error}") from None
        return UMBridge(self.url, name, self.config, tuple(_checked_sizes(sizes, len(names))))

    @property
    def identity(self) -> dict[str, str]:
        """Not the address, which changes from one cluster job to the next."""
        return {"model": str(self.name), "config": json.dumps(self.config, sort_keys=True)}

    def left_behind(self, folder: Path) -> None:
        return None

    def __call__(self, attempt: Attempt) -> Array:
        request = {"name": self.name, "input": _vectors(attempt.point, list(self.sizes)), "config": self.config}
        return np.concatenate(self._ask("Evaluate", request, attempt.timeout)["output"])

    def _ask(self, route: str, content: Any, timeout: float | None) -> Any:
        """Directly, since the `umbridge` client has no time-out."""
        if not self.url.startswith(("http://", "https://")):
            raise InputError(f"A UM-Bridge address starts with http:// or https://, and {self.url!r} does not.")
        body = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(f"{self.url.rstrip('/')}/{route}", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise RunFailed(f"HTTP {error.code}: {error.read(300).decode(errors='replace')}") from None
        except TimeoutError:
            raise RunFailed(f"timed out after {timeout:g} s") from None
        except (OSError, ValueError) as error:
            raise RunFailed(str(error)) from None
