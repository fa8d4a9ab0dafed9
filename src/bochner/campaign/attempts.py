"""One attempt at one run, on whichever worker gets it."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bochner.arrays import Array
from bochner.data.results import Result, as_result
from bochner.data.store import RECORDED, leave_result, left_result

LOG, LOCK = "log.txt", ".lock"
# Seconds between asking a run to end and killing it.
GRACE = 2.0
# A program was ended from outside, as at a job's walltime, or asks to be tried again (EX_TEMPFAIL of sysexits.h).
OUTAGE_CODES = (-signal.SIGTERM, -signal.SIGHUP, -signal.SIGKILL, 128 + signal.SIGTERM, os.EX_TEMPFAIL)
# Seconds after which a run says that it is waiting for an earlier attempt.
QUIET_WAIT = 20.0

# The programs that this process has started and not yet seen end, by their run's folder.
_running: dict[Path, subprocess.Popen[bytes]] = {}
_guard = threading.Lock()


class RunFailed(Exception):
    """Its message is the whole cause."""


class Outage(Exception):
    """The run could not be made, through no fault of its point. It stays pending."""


@dataclass(frozen=True)
class Attempt:
    run: int
    point: Array  # as users give it
    values: tuple[Any, ...]  # the same as Python numbers, switches and labels
    folder: Path
    timeout: float | None
    revision: str  # of the store's simulator
    lock: int = -1  # a file descriptor. A program that inherits it keeps the run reserved, even as an orphan

    def launch(self, arguments: list[str], output: str = LOG, **options: Any) -> None:
        """Run a program in a session of its own, so that ending its process group ends nothing else."""
        with (self.folder / LOG).open("ab") as log, (self.folder / output).open("ab") as printed, _guard:
            process = _running[self.folder] = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=log,
                start_new_session=True,
                pass_fds=[self.lock],
                **options,
            )
        # A timer, because waiting with a time limit polls, and so adds up to 50 ms to each run.
        late = threading.Event()

        def overdue() -> None:
            late.set()
            _end(process)

        timer = threading.Timer(self.timeout or threading.TIMEOUT_MAX, overdue)
        timer.start()
        try:
            code = process.wait()
        finally:
            timer.cancel()
            timer.join()
            _end(process)
            del _running[self.folder]
        if late.is_set() and code:
            raise RunFailed(f"timed out after {self.timeout:g} s")
        if code:
            with (self.folder / LOG).open("rb") as written:
                written.seek(max(0, os.fstat(written.fileno()).st_size - 2_000))
                last = written.read().decode(errors="replace").strip().rpartition("\n")[2][-300:]
            ending = f"exit status {code}" if code > 0 else f"killed by signal {-code}"
            raise (Outage if code in OUTAGE_CODES else RunFailed)(f"{ending}: {last}" if last else ending)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            os.killpg(process.pid, signal.SIGKILL)


def end_programs(store: Path) -> None:
    """End the programs that this process is running for one store."""
    with _guard:
        processes = [process for folder, process in list(_running.items()) if folder.parent == store]
    for process in processes:
        _end(process)


class Simulator(ABC):
    # Whether runs queue inside it, so that a run's time includes that of the others in flight.
    may_queue: ClassVar[bool] = False

    @abstractmethod
    def identity(self) -> dict[str, str]:
        """A digest of each thing that its results depend on, by name. The store compares these to notice a change."""

    @abstractmethod
    def __call__(self, attempt: Attempt, /) -> Any: ...

    def is_code(self, name: str) -> bool:
        """Whether this entry of the identity can never be the simulator's own state, such as a log or a cache."""
        return True

    def format_1_identity(self) -> dict[str, str]:
        """The entries that only a store of format 1 knows it by."""
        return {}

    def as_given(self, table: Array) -> Array:
        """Points as the simulator will get them, which is to fewer digits if they are written as text."""
        return table

    def left_behind(self, attempt: Attempt) -> Result | None:
        """The result of an earlier attempt that finished with nobody waiting for it."""
        return None


def make_attempt(simulator: Simulator, attempt: Attempt) -> tuple[Result | Outage | str, float | None]:
    """The result or the cause of failure, and the seconds taken. It waits for an earlier attempt that is still
    going."""
    folder = attempt.folder
    folder.mkdir(parents=True, exist_ok=True)
    with _reserved(attempt) as lock:
        if lock is None:
            return Outage(f"an earlier attempt in {folder} is still going after the time-out"), None
        if (folder / RECORDED).exists():
            return "it is in the store already", None
        if (result := left_result(folder, attempt.revision)) is not None:
            return result, None
        started: Any = None
        try:
            if (returned := simulator.left_behind(attempt)) is None:
                set_aside(folder)
                started = time.perf_counter()
                returned = simulator(replace(attempt, lock=lock))
            result = checked_result(returned)
        except (Exception, SystemExit) as error:
            expected = isinstance(error, RunFailed | Outage)
            cause = (str(error) if expected else f"{type(error).__name__}: {error}")[:1_000]
            with suppress(OSError), (folder / LOG).open("a", encoding="utf-8") as log:
                log.write(f"{cause}\n" if expected else traceback.format_exc())
            is_outage = isinstance(error, Outage | ConnectionError)
            return Outage(cause) if is_outage else cause, started and time.perf_counter() - started
        # On a full disk the result still goes back to the campaign, which may have room for it.
        with suppress(OSError):
            leave_result(folder, result, attempt.revision)
        return result, started and time.perf_counter() - started


def checked_result(returned: Any) -> Result:
    if returned is None:
        raise RunFailed("it returned nothing")
    result = as_result(returned)
    if not result.values.size:
        raise RunFailed("its output is empty")
    for quantity, columns in zip(result.outputs, result.outputs.columns, strict=True):
        if not np.isfinite(result.values[columns]).all():
            raise RunFailed(f"{quantity.name or 'its output'} holds NaN or infinity")
    return result


@contextmanager
def _reserved(attempt: Attempt) -> Iterator[int | None]:
    """The descriptor of the run's lock, or None after the time-out. A program that ends removes the lock's file, so
    that a child which it leaves behind holds nothing."""
    started, announced = time.monotonic(), False
    while (waited := time.monotonic() - started) < (attempt.timeout or np.inf):
        with (attempt.folder / LOCK).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pass
            else:
                yield lock.fileno()
                return
        if waited > QUIET_WAIT and not announced:
            print(f"Run {attempt.run} is waiting for an earlier attempt in {attempt.folder} to end.", file=sys.stderr)
            announced = True
        time.sleep(0.05)
    yield None


def set_aside(folder: Path) -> None:
    """An earlier attempt's files are kept, but must not pass for this one's."""
    entries = [entry for entry in folder.iterdir() if entry.name != LOCK]
    earlier = [entry for entry in entries if entry.name.startswith("attempt-")]
    if stale := set(entries) - set(earlier):
        place = next(p for k in range(1, len(earlier) + 2) if not (p := folder / f"attempt-{k}").exists())
        place.mkdir()
        for entry in stale:
            entry.rename(place / entry.name)
