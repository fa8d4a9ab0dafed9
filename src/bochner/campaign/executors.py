"""Where runs go when the caller brings no executor."""

import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

from bochner.progress import cores

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Seconds after which an idle worker exits, as it must if the campaign has been killed.
IDLE = 10


class InThisProcess(Executor):
    def submit(self, fn: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*arguments, **options))
        return future


class Processes(Executor):
    """A loky executor for each worker. In a shared one, a worker that crashes takes the others' runs with it.

    The caller submits no more than `workers` runs at a time.
    """

    def __init__(self, workers: int) -> None:
        self.threads = {name: os.environ.get(name, str(max(1, cores() // workers))) for name in THREAD_LIMITS}
        self.slots: dict[Any, Future[Any]] = {}

    def submit(self, fn: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        from loky import ProcessPoolExecutor

        for pool in [pool for pool, last in self.slots.items() if last.done()]:
            try:
                self.slots[pool] = pool.submit(fn, *arguments, **options)
                return self.slots[pool]
            except BrokenExecutor:
                del self.slots[pool]
                pool.shutdown()
        pool = ProcessPoolExecutor(1, timeout=IDLE, env=self.threads)
        self.slots[pool] = pool.submit(fn, *arguments, **options)
        return self.slots[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for pool, last in self.slots.items():
            pool.shutdown(kill_workers=not last.done())
