"""`run`: bring a store up to n runs, and lose none on the way."""

import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, Literal

from bochner import progress
from bochner.arrays import Array
from bochner.campaign.attempts import Simulator, end_programs
from bochner.campaign.designs import add_own_points, checked_inputs, plan_up_to
from bochner.campaign.execution import QUEUED, Campaign
from bochner.campaign.executors import InThisProcess, Processes
from bochner.campaign.identity import Watch
from bochner.campaign.simulators.command import Command
from bochner.campaign.simulators.functions import Function
from bochner.campaign.simulators.umbridge import UMBridge, of_local_model
from bochner.data.runs import RunTable
from bochner.data.store import writing
from bochner.errors import InputError, checked_count, warn
from bochner.files import PathLike
from bochner.fitting.checks import MOST_RUNS
from bochner.spaces.inputs.joint import Inputs, InputsLike, PointsLike

DEFAULT_RUNS = 200
# A callable on one point (d,); a `Command` or its string; a `UMBridge`, its address, or a model of the umbridge
# package.
type SimulatorLike = Callable[[Array], Any] | Command | UMBridge | str
type DesignName = Literal["sobol", "lhs", "random"]


def run(
    simulator: SimulatorLike,
    inputs: InputsLike,
    n: int | None = None,
    store: PathLike = "runs",
    executor: Any = None,
    seed: int = 0,
    *,
    design: DesignName = "sobol",
    points: PointsLike | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    retry: bool = False,
    reuse: bool = False,
    version: str | int | None = None,
) -> RunTable:
    """Run a simulator at the points of a design, keeping each result in a store as it arrives.

    Call it again to resume after an interruption, or to add runs: with a larger `n`, further `points`, or inputs that
    have been widened.

    Parameters
    ----------
    simulator : callable, Command, UMBridge or str
        A callable takes one point (d,), which holds labels if an input has text categories. It returns an array, a dict
        of arrays by quantity, or a data frame. A string is a shell command or a UM-Bridge address.
    inputs : list, dict by name, or Inputs
        As in `fit`.
    n : int, optional
        The number of runs, besides your own `points`. By default 200, or none if there are `points`.
    store : str or path
        The folder for the runs.
    executor : concurrent.futures.Executor or Dask client, optional
        It is never shut down. By default `workers` runs go at a time on this machine.
    seed : int
    design : {"sobol", "lhs", "random"}
    points : array (p, d), data frame, or dict of columns, optional
        Your own points. Those that the store has already are not run again.
    workers : int, optional
        By default one for each core.
    timeout : float, optional
        The seconds after which a run is ended and counts as failed.
    retry : bool
        Run the failed ones again.
    reuse : bool
        Keep the store's runs although the simulator has changed.
    version : str or int, optional
        Change it when the simulator changes in a way that no hash can see, such as an upgraded solver.

    Returns
    -------
    RunTable

    Examples
    --------
    >>> def simulate(y):
    ...     material, load = y
    ...     return {"stress": 50 * load, "mass": {"steel": 7.8, "alu": 2.7}[material]}
    >>> runs = bochner.run(simulate, {"material": ["steel", "alu"], "load": (1, 2)}, n=8, store="beams", workers=1)
    >>> runs.params.shape, runs.values["mass"].shape
    ((8, 2), (8,))
    """
    count = 0 if n is None and points is not None else checked_count(DEFAULT_RUNS if n is None else n, "n", MOST_RUNS)
    table = None if points is None else checked_inputs(inputs).table(points, "points")
    with campaign(simulator, inputs, store, executor, workers, timeout, reuse, version) as going:
        if table is not None:
            add_own_points(going.store, table, going.simulator)
        last = plan_up_to(going.store, design, seed, count) if count else None
        return going.finish(last, retry or going.mended)


@contextmanager
def campaign(
    simulator: SimulatorLike,
    inputs: InputsLike,
    path: PathLike,
    executor: Any,
    workers: int | None,
    timeout: float | None,
    reuse: bool,
    version: str | int | None,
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
    if timeout is not None and prepared.may_queue:
        # A server may take one request at a time, so a run is given the time of all that are in flight.
        timeout *= max(workers, getattr(executor, "_max_workers", 0))
    own, at_once = _own_executor(prepared, executor, workers, timeout)
    with writing(path, inputs) as store:
        store.check_holds(inputs)
        watch = Watch(store, prepared, "" if version is None else str(version))
        mended = watch.accept(reuse)
        store.widen(inputs)
        try:
            yield Campaign(store, prepared, watch, own or executor, at_once, timeout, mended)
        finally:
            if own is not None:
                end_programs(store.path)
                own.shutdown(wait=False)
            with suppress(OSError, sqlite3.Error):  # an error that is on its way says more
                watch.forget_own_state()


def _own_executor(simulator: Simulator, given: Any, workers: int, timeout: float | None) -> tuple[Executor | None, int]:
    """The executor to use in place of the caller's, if any, and how many runs to hand over at a time."""
    must_be_pickled = timeout or not isinstance(given, ThreadPoolExecutor)
    if isinstance(simulator, Function) and must_be_pickled and simulator.pickled is None:
        if timeout:
            raise InputError("A time-out needs a simulator that can be pickled, and this one cannot.")
        warn("The simulator cannot be pickled, so it runs in this process, one run at a time.")
        return InThisProcess(), 1
    if given is not None:
        return None, QUEUED
    # A program, a server or a callable with a time-out does its work in another process anyway.
    in_process = isinstance(simulator, Function) and timeout is None
    return Processes(workers) if in_process else ThreadPoolExecutor(workers), workers


def _prepared(simulator: Any, inputs: Inputs) -> Simulator:
    if isinstance(simulator, str):
        simulator = UMBridge(simulator) if simulator.startswith(("http://", "https://")) else Command(simulator)
    if hasattr(simulator, "get_input_sizes"):
        if not hasattr(simulator, "url"):
            return of_local_model(simulator, inputs)
        simulator = UMBridge(simulator.url, simulator.name)
    if isinstance(simulator, Command | UMBridge):
        return simulator.prepared(inputs)
    if not callable(simulator):
        raise InputError(f"simulator must be a callable, a command or a UM-Bridge model, not {simulator!r}.")
    return Function(simulator)
