"""`run`: bring a store up to n runs, and lose none on the way."""

import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from queue import SimpleQueue
from typing import Any

from bochner import progress
from bochner.campaign.attempts import Simulator, attempt, end_programs
from bochner.campaign.callables import Function, UMBridge, of_local_model
from bochner.campaign.command import Command
from bochner.campaign.designs import check_design, design_points
from bochner.campaign.executors import InThisProcess, Processes
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files.atomic import PathLike
from bochner.files.store import RECORDED, RunSet, Store, writing
from bochner.spaces.inputs import Inputs
from bochner.surrogate.checks import MOST_RUNS

# Runs handed to a caller's executor at a time. It must exceed the workers of any cluster.
QUEUED = 10_000
# If this many runs have failed and none has succeeded, the set-up is wrong, and the rest are not started.
HOPELESS = 25


def run(
    simulator: Any,
    inputs: Any,
    n: int = 200,
    store: PathLike = "runs",
    executor: Any = None,
    seed: int = 0,
    *,
    design: str = "sobol",
    workers: int | None = None,
    timeout: float | None = None,
    retry: bool = False,
    reuse: bool = False,
) -> RunSet:
    """Run the simulator at the first `n` points of a design, keeping each result in `store` as it arrives.

    Call it again to resume after an interruption, or with a larger `n` to add runs.

    simulator: a callable on one point (d,); a `Command`, or just its string; or a UM-Bridge model, as its address,
        a `UMBridge`, or an object of the `umbridge` package.
    inputs: as in `fit`.
    executor: any `concurrent.futures` executor, or a Dask client. It is never shut down. By default `workers` runs go
        at a time on this machine, one for each core.
    design: "sobol", "lhs" or "random".
    timeout: the seconds after which a run is ended and counts as failed.
    retry: run the failed ones again.
    reuse: keep the store's runs although the simulator has changed.
    """
    n = checked_count(n, "n", MOST_RUNS)
    with campaign(simulator, inputs, store, executor, workers, timeout, reuse) as going:
        plan(going.store, design, seed, n - going.store.count())
        return going.finish(n, retry or going.mended)


def checked_inputs(inputs: Any) -> Inputs:
    inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
    if not len(inputs.varying):
        raise InputError("Every input is fixed, so all runs would be the same.")
    return inputs


def plan(store: Store, design: str, seed: int, more: int) -> None:
    """Add `more` points of the design."""
    check_design(design)
    asked = {"design": design, "seed": checked_count(seed, "seed", least=0)}
    if store.count() and (known := {name: store.facts[name] for name in asked}) != asked:
        raise InputError(
            "The store has the design {design!r} with seed {seed}. Keep those, or use a new store.".format(**known)
        )
    if more > 0:
        store.set(**asked)
        done = store.count("NOT chosen")
        store.add(design_points(store.inputs, design, seed, done, done + more))


@dataclass(frozen=True)
class Campaign:
    store: Store
    simulator: Simulator
    executor: Any
    at_once: int
    timeout: float | None
    mended: bool  # whether the simulator has changed since runs that all failed

    def finish(self, last: int | None, retry: bool) -> RunSet:
        """Run whatever is pending up to the run `last`, and give the runs up to there."""
        with progress.showing("Running"):
            self._work(self.store.pending(last, retry))
        runs = self.store.runs(last)
        if runs.failed:
            first = runs.failed[0]
            message = f"{len(runs.failed)} runs failed. Run {first.id}, in {self.store.folder(first.id)}: {first.cause}"
            if runs.pending:
                raise InputError(f"No run has succeeded, so the rest were not started. {message}")
            warn(message)
        return runs

    def _work(self, pending: dict[int, Any]) -> None:
        waiting, arrived, started = iter(pending.items()), SimpleQueue[Future[Any]](), time.monotonic()
        going: dict[Future[Any], int] = {}
        done = failed = 0
        proven, broken = "shape" in self.store.facts, None
        try:
            while True:
                room = self.at_once - len(going) if broken is None and (proven or failed < HOPELESS) else 0
                for number, point in islice(waiting, room):
                    (self.store.folder(number) / RECORDED).unlink(missing_ok=True)
                    task = self.simulator, number, point, self.store.folder(number), self.timeout
                    going[future := self.executor.submit(attempt, *task)] = number
                    future.add_done_callback(arrived.put)
                if not going:
                    break
                number = going.pop(future := arrived.get())
                try:
                    outcome, seconds = future.result()
                except Exception as error:
                    shared = isinstance(error, BrokenExecutor) and self.at_once == QUEUED
                    if shared or isinstance(error, OSError | CancelledError):
                        broken = error  # not this run's fault. Those under way are still collected
                        continue
                    detail = " ".join(str(error).split())[:400]
                    outcome, seconds = f"its worker died: {type(error).__name__}: {detail}", None
                cause = self.store.record(number, outcome, seconds)
                done, failed, proven = done + 1, failed + (cause is not None), proven or cause is None
                left = (time.monotonic() - started) / done * (len(pending) - done)
                progress.note(f"{done} of {len(pending)} done, {failed} failed, about {progress.duration(left)} left")
        finally:
            for future in going:
                future.cancel()
        if broken is not None:
            raise OSError(
                f"The campaign stopped ({broken!r}). Finished runs are kept. Run it again to go on."
            ) from broken


@contextmanager
def campaign(
    simulator: Any, inputs: Any, path: PathLike, executor: Any, workers: int | None, timeout: Any, reuse: bool
) -> Iterator[Campaign]:
    inputs = checked_inputs(inputs)
    if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < 1e9):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    workers = progress.cores() if workers is None else checked_count(workers, "workers", QUEUED - 1)
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    prepared = _prepared(simulator, inputs)
    own: Executor | None = None
    at_once = QUEUED
    if (
        isinstance(prepared, Function)
        and prepared.pickled is None
        and (timeout or not isinstance(executor, ThreadPoolExecutor))
    ):
        if timeout:
            raise InputError("A time-out needs a simulator that can be pickled, and this one cannot.")
        warn("The simulator cannot be pickled, so it runs in this process, one run at a time.")
        own, at_once = InThisProcess(), 1
    elif executor is None:
        # A program, a server or a callable with a time-out does its work in another process anyway.
        inside = isinstance(prepared, Function) and timeout is None
        own, at_once = Processes(workers) if inside else ThreadPoolExecutor(workers), workers
    with writing(path, inputs) as store:
        mended = _check_unchanged(store, prepared.identity, reuse)
        try:
            yield Campaign(
                store, prepared, own or executor, at_once, None if timeout is None else float(timeout), mended
            )
        finally:
            if own is not None:
                end_programs(store.path)
                own.shutdown(wait=False)


def _prepared(simulator: Any, inputs: Inputs) -> Simulator:
    if isinstance(simulator, str):
        simulator = UMBridge(simulator) if simulator.startswith(("http://", "https://")) else Command(simulator)
    if hasattr(simulator, "get_input_sizes"):
        if not hasattr(simulator, "url"):
            return of_local_model(simulator, len(inputs))
        simulator = UMBridge(simulator.url, simulator.name)
    if isinstance(simulator, Command | UMBridge):
        return simulator.prepared(inputs.names)
    if not callable(simulator):
        raise InputError(f"simulator must be a callable, a command or a UM-Bridge model, not {simulator!r}.")
    return Function(simulator)


def _check_unchanged(store: Store, identity: dict[str, str], reuse: bool) -> bool:
    """Whether it has changed with no successful run to invalidate."""
    known = store.facts.get("simulator", identity)
    changed = sorted(name for name in known | identity if known.get(name) != identity.get(name))
    if changed and "shape" in store.facts and not reuse:
        raise InputError(
            f"The simulator has changed since the runs in {store.path} were made ({listing(changed)}). Use a new "
            "store, or pass reuse=True (--reuse on the command line) if those runs still hold."
        )
    store.set(simulator=identity)
    return bool(changed) and "shape" not in store.facts
