"""One attempt at one run, on whichever worker gets it."""

import fcntl
import os
import signal
import subprocess
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bochner.arrays import Array, real_array
from bochner.files.store import RECORDED, leave_result, left_result

LOG, LOCK = "log.txt", ".lock"
# Seconds between asking a run to end and killing it.
GRACE = 2.0

# The programs that this process has started and not yet seen end, by their run's folder.
_running: dict[Path, subprocess.Popen[bytes]] = {}
_guard = threading.Lock()


class RunFailed(Exception):
    """Its message is the whole cause."""


@dataclass(frozen=True)
class Attempt:
    run: int
    point: Array
    folder: Path
    timeout: float | None
    lock: int  # a file descriptor. A program that inherits it keeps the run reserved, even as an orphan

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
            raise RunFailed(f"{ending}: {last}" if last else ending)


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


class Simulator(Protocol):
    @property
    def identity(self) -> dict[str, str]:
        """What the store records, to notice a change."""

    def left_behind(self, folder: Path) -> Any:
        """The result of an earlier attempt that finished with nobody waiting for it, or None."""

    def __call__(self, attempt: Attempt, /) -> Any: ...


def attempt(
    simulator: Simulator, run: int, point: Array, folder: Path, timeout: float | None
) -> tuple[Array | str, Any]:
    """The field or the cause of failure, and the seconds taken. It waits for an earlier attempt that is still going."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK).open("a") as lock:
        if not _reserved(lock, timeout):
            return f"an earlier attempt is still going after the time-out of {timeout:g} s", None
        if (folder / RECORDED).exists():
            return "it is in the store already", None
        if (values := left_result(folder)) is not None:
            return values, None
        started: Any = None
        try:
            if (result := simulator.left_behind(folder)) is None:
                _set_aside(folder)
                started = time.perf_counter()
                result = simulator(Attempt(run, point, folder, timeout, lock.fileno()))
            values = checked_result(result)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, RunFailed) else f"{type(error).__name__}: {error}"
            with suppress(OSError), (folder / LOG).open("a", encoding="utf-8") as log:
                log.write(f"{cause}\n" if isinstance(error, RunFailed) else traceback.format_exc())
            return cause[:1_000], started and time.perf_counter() - started
        # On a full disk the field still goes back to the campaign, which may have room for it.
        with suppress(OSError):
            leave_result(folder, values)
        return values, started and time.perf_counter() - started


def checked_result(result: Any) -> Array:
    if result is None:
        raise RunFailed("it returned nothing")
    values = real_array(result, "its output").astype(float)
    if not values.size or not np.isfinite(values).all():
        raise RunFailed("its output holds NaN or infinity" if values.size else "its output is empty")
    return values


def _reserved(lock: Any, timeout: float | None) -> bool:
    deadline = time.monotonic() + (timeout or np.inf)
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.05)
    return False


def _set_aside(folder: Path) -> None:
    """An earlier attempt's files are kept, but must not pass for this one's."""
    entries = [entry for entry in folder.iterdir() if entry.name != LOCK]
    earlier = [entry for entry in entries if entry.name.startswith("attempt-")]
    if stale := set(entries) - set(earlier):
        place = next(p for k in range(1, len(earlier) + 2) if not (p := folder / f"attempt-{k}").exists())
        place.mkdir()
        for entry in stale:
            entry.rename(place / entry.name)
