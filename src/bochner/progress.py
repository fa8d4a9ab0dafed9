"""Long work: its progress on a terminal, running its parts side by side, and stopping all of them at Ctrl-C."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

_display: ContextVar[Any] = ContextVar("display", default=None)
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Show a spinner with `title`, the latest `note` and the time spent. Nested calls share the outer display."""
    if _display.get() is not None or sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description} {task.fields[note]}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        token = _display.set((display, display.add_task(title, note="")))
        try:
            yield
        finally:
            _display.reset(token)


def note(text: str) -> None:
    """Say what is being done now. Nothing happens outside `showing`."""
    checkpoint()
    if (shown := _display.get()) is not None:
        display, task = shown
        display.update(task, note=f"· {text}")


def checkpoint() -> None:
    """End a task of `side_by_side` here if its caller has been interrupted."""
    if any(stop.is_set() for stop in _stops.get()):
        raise CancelledError


def duration(seconds: float) -> str:
    unit, name = next(
        pair
        for pair in [(86_400, "days"), (3_600, "h"), (60, "min"), (1, "s")]
        if seconds >= 2 * pair[0] or pair[0] == 1
    )
    return f"{seconds / unit:.0f} {name}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side[T](tasks: Sequence[Callable[[], T]]) -> list[T]:
    """The tasks' results in order, computed on as many threads as there are cores."""
    if min(cores(), len(tasks)) < 2:
        return [task() for task in tasks]
    stop = threading.Event()
    token = _stops.set((*_stops.get(), stop))
    pool = ThreadPoolExecutor(min(cores(), len(tasks)))
    try:
        return [future.result() for future in [pool.submit(copy_context().run, task) for task in tasks]]
    finally:
        stop.set()
        _stops.reset(token)
        pool.shutdown(cancel_futures=True)
