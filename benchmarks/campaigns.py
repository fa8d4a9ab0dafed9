"""Campaigns: kills, overhead, large stores, chosen runs, and two fidelities.

python benchmarks/campaigns.py [JOB ...]
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import numpy as np
import suite
from timing import timed

import bochner
from bochner.campaign.designs import plan
from bochner.data.results import as_result
from bochner.data.store import writing

# The best peer's error in accuracy.py or in its own tuning, whichever is lower, and the runs that it had.
PEERS = {"layered30": (1.7e-2, 675), "checker9": (6.1e-3, 400), "decay100": (2.5e-4, 500)}
KILLED = """
import sys, time, bochner
def simulate(y):
    time.sleep(0.2)
    with open("finished", "a") as log:
        print(y[0], file=log)
    return y
command = "sleep 0.2; echo {a}; echo {a} >> {here}/finished"
print(flush=True) if bochner.run else None
bochner.run(command if sys.argv[1] == "command" else simulate, {"a": (0, 1)}, 2000, workers=2)
"""


def kills(folder):
    """SIGKILL, in turn for the campaign alone and for its whole process group, with the workers."""
    rng = np.random.default_rng(0)
    for kind in ("callable", "command"):
        (place := folder / kind).mkdir()
        for k in range(100):
            words = [sys.executable, "-c", KILLED, kind]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
            with subprocess.Popen(words, cwd=place, **options) as process:
                process.stdout.readline()
                time.sleep(rng.uniform(0.3, 2.5))
                assert process.poll() is None
                (os.killpg if k % 2 else os.kill)(process.pid, signal.SIGKILL)
        time.sleep(3)
        started = max(int(path.name[4:]) for path in place.glob("runs/run-*"))
        subprocess.run(
            [sys.executable, "-c", KILLED.replace("2000", str(started)), kind],
            cwd=place,
            check=True,
            capture_output=True,
        )
        finished, runs = np.loadtxt(place / "finished"), bochner.read_runs(place / "runs")
        lost, repeated = len(np.setdiff1d(finished, runs.values)), len(finished) - len(np.unique(finished))
        print(f"100 kills, {kind}: {len(runs.ids)} runs, {lost} lost, {repeated} repeated, {len(runs.failed)} failed")


def overhead(folder):
    def simulate(y):
        time.sleep(1)
        return np.full(1000, y[0])

    for name, simulator in [("callable", simulate), ("command", "sleep 1; echo {x1}")]:
        seconds = timed(lambda: bochner.run(simulator, [(0, 1)], 200, folder / name, workers=2))[0]  # noqa: B023
        print(f"200 runs of 1 s on 2 workers, {name}: {seconds:.1f} s, overhead {seconds / 100 - 1:.1%}")


def large(folder):
    inputs = bochner.Inputs([(0, 1)] * 20)
    for count in (10_000, 100_000):
        with writing(path := folder / str(count), inputs) as store:
            plan(store, "sobol", 0, count)
            store.database.execute("PRAGMA synchronous = OFF")  # only to fill it quickly
            for run, point in store.pending().items():
                store.folder(run).mkdir()
                store.record(run, as_result(np.resize(point, 1000)))
        read = timed(lambda: bochner.read_runs(path))[0]
        resumed = timed(lambda: bochner.run(np.sum, inputs, count, path))[0]  # noqa: B023
        print(f"{count:,} runs of 1,000 outputs: read in {read:.2f} s, resumed in {resumed:.2f} s")


def learn(folder):
    """With half the peer's runs, beside our own fit to as many random points, and to half as many again."""
    print("| Problem | Runs | Peer, twice the runs | `learn` | Its estimate | Random | Random, 1.5× runs |")
    for name, (target, peer_runs) in PEERS.items():
        problem, case, count = getattr(bochner.problems, name)(), suite.case(name), peer_runs // 2
        with ThreadPoolExecutor(1) as executor:
            s = bochner.learn(problem, problem.inputs, 1e-9, count, case.gram, folder / name, executor)
        random = [
            bochner.fit(case.params[:m], case.values[:m], case.inputs, case.gram) for m in (count, count * 3 // 2)
        ]
        chosen, *others = (case.error(model.predict(case.test_params)) for model in (s, *random))
        print(
            f"| {name} | {count} | {target:.1e} | {chosen:.2e} | {s.error:.2e} | {others[0]:.2e} | {others[1]:.2e} |",
            flush=True,
        )


def fidelities(folder):
    """The cost of a coarse solve is measured. The single level gets three times the two levels' whole cost."""
    print("| Problem | Coarse + fine runs | Cost in fine runs | Error | Estimate | Fine alone, 3× the cost |")
    for name, many in [("layered30", 600), ("checker9", 400), ("decay100", 500)]:
        coarse, fine = (getattr(bochner.problems, name)(bochner.problems.unit_square(nodes)) for nodes in (25, 97))
        (cheap, first), (dear, second) = timed(lambda: coarse.sample(many)), timed(lambda: fine.sample(30))  # noqa: B023
        cost, points = 30 * (1 + cheap / dear), fine.sample(500, 99)
        case, meshes = (
            cases.Case(None, None, *points, gram=fine.stiffness),
            [bochner.Mesh(p.points, p.cells) for p in (coarse, fine)],
        )
        s = bochner.fit_fidelities([first, second], fine.inputs, fine.stiffness, meshes=meshes)
        single = bochner.fit(*fine.sample(round(3 * cost)), fine.inputs, fine.stiffness)
        errors = [case.error(model.predict(points[0])) for model in (s, single)]
        print(f"| {name} | {many} + 30 | {cost:.0f} | {errors[0]:.2e} | {s.error:.2e} | {errors[1]:.2e} |", flush=True)


JOBS = {job.__name__: job for job in (kills, overhead, large, learn, fidelities)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            JOBS[job](Path(scratch))
