"""A simulator that is a Python callable."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from bochner import container
from bochner.arrays import Array
from bochner.campaign.attempts import LOG, Attempt, Simulator, checked_result
from bochner.campaign.simulators.format_1 import fingerprint
from bochner.campaign.simulators.reach import reached
from bochner.data.formats import DATA_RECORDS

# A callable with a time-out runs in a process of its own, since nothing else can stop compiled code.
CHILD = """
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file)
    function, point = pickle.loads(pickle.load(file)), pickle.load(file)
result = function(point)
from bochner.campaign.simulators.functions import leave
leave(result, sys.argv[2])
"""


def leave(result: Any, path: str) -> None:
    container.write(path, checked_result(result))


@dataclass(frozen=True)
class Function(Simulator):
    """It travels as cloudpickle's bytes, so that lambdas and closures work with any executor."""

    function: Callable[[Array], Any]
    home: int = field(default_factory=os.getpid)

    def identity(self) -> dict[str, str]:
        return reached(self.function)

    def is_code(self, name: str) -> bool:
        return name.endswith("()") or name.startswith("the module")

    def format_1_identity(self) -> dict[str, str]:
        return {"code": fingerprint(self.function)}

    @cached_property
    def pickled(self) -> bytes | None:
        try:
            return bytes(cloudpickle.dumps(self.function))
        except Exception:  # each kind of object fails in its own way
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.pickled, self.home)

    def __call__(self, attempt: Attempt) -> Any:
        if attempt.timeout is None:
            alone = os.getpid() != self.home and threading.current_thread() is threading.main_thread()
            with _logging_to(attempt.folder / LOG, alone):
                return self.function(attempt.point.copy())
        task, result = attempt.folder / ".task", attempt.folder / ".result.npz"
        task.write_bytes(b"".join(map(pickle.dumps, (sys.path, self.pickled, attempt.point))))
        try:
            attempt.launch([sys.executable, "-c", CHILD, str(task), str(result)])
            return container.read(result, DATA_RECORDS)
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
