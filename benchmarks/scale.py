"""Time and memory of the default fit at large and small sizes. Each job has its own process.

python benchmarks/scale.py [JOB ...]
"""

import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import suite

import bochner


def field(params, nodes):
    """A smooth field with hidden anisotropy, at any resolution."""
    dimension = params.shape[1]
    ranks = np.random.default_rng(0).permutation(dimension)[:, None] + 1
    return 1 / (3 + params @ (ranks**-1.5 * np.sin(np.pi * ranks * nodes)))


def report(name, params, values, test, truth, remark="", nodes=slice(None)):
    started = time.perf_counter()
    s = bochner.fit(params, values, [(-1, 1)] * params.shape[1])
    seconds = time.perf_counter() - started
    peak = tracemalloc.get_traced_memory()[1]
    error = np.linalg.norm(s.predict(test)[:, nodes] - truth) / np.linalg.norm(truth)
    if peak:
        remark += (
            f"peak {peak / 1e9:.2f} GB, of which the kept basis is {s.model.parts[0].basis.vectors.nbytes / 1e9:.2f}"
        )
    print(f"| {name} | {seconds:.1f} s | {error:.1e} | {s.error:.1e} | {remark} |", flush=True)


def sized(runs, dimension, outputs):
    rng, nodes = np.random.default_rng(1), np.linspace(0, 1, outputs)
    params, test = rng.uniform(-1, 1, (runs, dimension)), rng.uniform(-1, 1, (1000, dimension))
    report(f"m = {runs:,}, d = {dimension:,}, K = {outputs:,}", params, field(params, nodes), test, field(test, nodes))


def mapped(outputs, traced=False):
    rng, nodes = np.random.default_rng(1), np.linspace(0, 1, outputs)
    params, test = rng.uniform(-1, 1, (500, 20)), rng.uniform(-1, 1, (100, 20))
    with tempfile.TemporaryDirectory() as folder:
        values = np.lib.format.open_memmap(Path(folder) / "values.npy", "w+", float, (500, outputs))
        for start in range(0, outputs, 10_000):
            values[:, start : start + 10_000] = field(params, nodes[start : start + 10_000])
        values.flush()
        started = time.perf_counter()
        values @ values.T
        remark = f"`values @ values.T` takes {time.perf_counter() - started:.2f} s"
        truth = field(test, nodes[::100])
        if traced:
            tracemalloc.start()
        report(
            f"m = 500, d = 20, K = {outputs:,}, mapped",
            params,
            values,
            test,
            truth,
            "" if traced else remark,
            slice(None, None, 100),
        )


def moving(side):
    """A front whose place, size and outline vary, on side² nodes. The peak is that of the whole process."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)

    def front(p):
        angle = np.arctan2(y - 0.15 * p[1], x - 0.15 * p[0])
        radius = 0.5 + 0.12 * p[2] + 0.05 * p[3] * np.cos(2 * angle) + 0.03 * p[4] * np.sin(3 * angle)
        return np.tanh((np.hypot(x - 0.15 * p[0], y - 0.15 * p[1]) - radius) / 0.05).ravel()

    params, test = np.split(np.random.default_rng(1).uniform(-1, 1, (600, 5)), [500])
    with tempfile.TemporaryDirectory() as folder:
        values = np.lib.format.open_memmap(Path(folder) / "values.npy", "w+", float, (500, side**2))
        for row, point in zip(values, params, strict=True):
            row[:] = front(point)
        started, mesh = time.perf_counter(), np.column_stack([x.ravel(), y.ravel()])
        s = bochner.fit(params, values, [(-1, 1)] * 5, mesh=mesh)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    truth = np.array([front(point) for point in test])
    error = np.linalg.norm(s.predict(test) - truth) / np.linalg.norm(truth)
    others = min(candidate.error for candidate in s.report.candidates if candidate.method != "field")
    remark = f"peak {peak:.2f} GB; {s.report.modes} modes; the other members reach {others:.1e}"
    print(f"| a front, m = 500, d = 5, K = {side**2:,} | {seconds:.1f} s | {error:.1e} | {s.error:.1e} | {remark} |")


def layered():
    case = suite.case("layered30")
    report("layered30, Euclidean norm", case.params, case.values, case.test_params, case.test_values)


JOBS = {
    "layered30": layered,
    "small": lambda: sized(40, 5, 200),
    "inputs": lambda: sized(1_000, 1_000, 1_089),
    "medium": lambda: sized(2_400, 20, 1_089),
    "runs": lambda: sized(50_000, 20, 1_089),
    "narrow": lambda: mapped(10_000),
    "outputs": lambda: mapped(1_000_000),
    "front": lambda: moving(50),
    "large front": lambda: moving(317),
    "memory": lambda: mapped(1_000_000, traced=True),
}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        JOBS[sys.argv[1]]()
    else:
        print("| Size | Fit | Error | Estimate | |\n|---|---|---|---|---|", flush=True)
        for name in sys.argv[1:] or JOBS:
            subprocess.run([sys.executable, __file__, name], check=True)
