"""Handing a store's pending runs to an executor, recording what comes back, and trying again after an outage."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, cast

import numpy as np

from bochner import progress
from bochner.arrays import Array
from bochner.campaign.attempts import LOCK, Attempt, Outage, Simulator, make_attempt, set_aside
from bochner.campaign.identity import Watch
from bochner.data.results import Result
from bochner.data.runs import RunTable
from bochner.data.store import RECORDED, Store
from bochner.errors import InputError, counted, warn

# Runs handed to a caller's executor at a time. It must exceed the workers of any cluster.
QUEUED = 10_000
# If this many runs have failed and none has succeeded, the set-up is wrong, and the rest are not started.
HOPELESS = 25
# A round ends early after this many outages in a row.
MOST_OUTAGES = 8
# Seconds before each further round, when no run has ended in the last. After these the campaign stops.
PAUSES = (1.0, 2.0, 4.0, 8.0)
# Seconds between looks at the executor's health, and before the first word that no run has ended.
POLL, SILENCE = 2.0, 600.0
# The first word comes sooner if the executor gives a reason for the wait, such as a queue.
EXPLAINED_SILENCE = 30.0


@dataclass
class Campaign:
    store: Store
    simulator: Simulator
    watch: Watch
    executor: Any
    at_once: int
    timeout: float | None
    mended: bool  # whether the simulator has changed since runs that all failed
    done: int = 0
    failed: int = 0

    def finish(self, last: int | None, retry: bool) -> RunTable:
        """Run whatever is pending up to the run `last`, and give the runs up to there."""
        pending = self.store.pending(last)
        if retry:
            points = self.store.points(last=last)
            for failure in self.store.runs(last).failed:
                pending[failure.id] = points[failure.id]
                if (folder := self.store.folder(failure.id)).is_dir():
                    (folder / LOCK).unlink(missing_ok=True)  # a child may have outlived its run
                    set_aside(folder)
        table = self.simulator.as_given(np.reshape(list(pending.values()), (len(pending), self.store.inputs.width)))
        pending = dict(sorted(zip(pending, table, strict=True), key=lambda pair: pair[0]))
        self.store.move(pending)
        with progress.showing("Running"):
            self._work(pending)
        runs = self.store.runs(last)
        if runs.failed:
            first = runs.failed[0]
            message = (
                f"{counted(len(runs.failed), 'run')} failed. Run {first.id}, in {self.store.folder(first.id)}: "
                f"{first.cause}"
            )
            if runs.pending:
                raise InputError(f"No run has succeeded, so the rest were not started. {message}")
            warn(message)
        return runs

    def _work(self, pending: dict[int, Array]) -> None:
        self.done = self.failed = fruitless = 0
        started, total = time.monotonic(), len(pending)

        def report() -> None:
            left = progress.duration((time.monotonic() - started) / self.done * (total - self.done))
            progress.note(f"{self.done} of {total} done, {self.failed} failed, about {left} left")

        while pending and not self._is_hopeless():
            before = self.done
            if (outage := self._round(pending, report)) is None:
                continue
            fruitless = 0 if self.done > before else fruitless + 1
            if fruitless == len(PAUSES):
                raise OSError(
                    f"The campaign stopped after {len(PAUSES)} tries: {outage}. Finished runs are kept, and "
                    f"{counted(len(pending), 'run is', 'runs are')} still pending. Run it again to go on."
                )
            progress.note(f"trying again after an outage: {outage}")
            time.sleep(PAUSES[fruitless])

    def _is_hopeless(self) -> bool:
        return self.failed >= HOPELESS and not self.store.has_results

    def _round(self, pending: dict[int, Array], report: Callable[[], None]) -> Outage | None:
        """Try each run once, and take those that end out of `pending`. Returns the last outage, if there was one."""
        waiting, arrived, going = iter(list(pending)), SimpleQueue[Future[Any]](), dict[Future[Any], int]()
        outage, in_a_row, broken = None, 0, None
        try:
            while True:
                halted = broken is not None or in_a_row >= MOST_OUTAGES or self._is_hopeless()
                for run in islice(waiting, 0 if halted else self.at_once - len(going)):
                    going[future := self._submit(run, pending[run])] = run
                    future.add_done_callback(arrived.put)
                if not going:
                    break
                run = going.pop(future := self._next(arrived, len(going)))
                try:
                    outcome, seconds = self._outcome(future)
                except (BrokenExecutor, OSError, CancelledError) as error:
                    broken = error  # not this run's fault. Those under way are still collected
                    continue
                if isinstance(outcome, Outage):
                    outage, in_a_row = outcome, in_a_row + 1
                    pending[run] = pending.pop(run)  # to the back, in case it is this run that brings the server down
                    continue
                self._record(run, outcome, seconds)
                in_a_row = 0
                del pending[run]
                report()
        finally:
            for future in going:
                future.cancel()
        if broken is not None:
            raise OSError(
                f"The campaign stopped ({broken!r}). Finished runs are kept. Run it again to go on."
            ) from broken
        return outage

    def _submit(self, run: int, row: Array) -> Future[Any]:
        inputs, folder = self.store.inputs, self.store.folder(run)
        (folder / RECORDED).unlink(missing_ok=True)
        attempt = Attempt(
            run, inputs.decode(row[None])[0], inputs.rows(row[None])[0], folder, self.timeout, self.store.revision
        )
        future: Future[Any] = self.executor.submit(make_attempt, self.simulator, attempt)
        return future

    def _next(self, arrived: SimpleQueue[Future[Any]], going: int) -> Future[Any]:
        """The next run to end. An executor's method `check`, if it has one, is called for each run and while waiting.
        It may return the reason for the wait, or raise OSError if it can see that no run will end."""
        started, last_word = time.monotonic(), 0.0
        while True:
            status = self.executor.check() if hasattr(self.executor, "check") else None
            with suppress(Empty):
                return arrived.get(timeout=POLL)
            silence = min(SILENCE, EXPLAINED_SILENCE) if status else SILENCE
            if (waited := time.monotonic() - started) > max(silence, 2 * last_word):
                status = status or f"{counted(going, 'run is', 'runs are')} under way"
                print(f"No run has ended for {progress.duration(waited)}: {status}.", file=sys.stderr)
                last_word = waited

    def _outcome(self, future: Future[Any]) -> tuple[Result | Outage | str, float | None]:
        try:
            return cast(tuple[Result | Outage | str, float | None], future.result())
        except Exception as error:
            is_shared = self.at_once == QUEUED
            if isinstance(error, OSError | CancelledError) or (is_shared and isinstance(error, BrokenExecutor)):
                raise
            cause = f"its worker died: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
            # A worker of our own dies of its run. One on a cluster is usually killed from outside.
            return Outage(cause) if is_shared else cause, None

    def _record(self, run: int, outcome: Result | str, seconds: float | None) -> None:
        if isinstance(outcome, Result) or not self.store.count(f"id = {run} AND field IS NOT NULL"):
            self.store.record(run, outcome, seconds)
        self.done, self.failed = self.done + 1, self.failed + isinstance(outcome, str)
        if self.done == 1:  # now, since a kill would not leave time for it later
            self.watch.forget_own_state()
