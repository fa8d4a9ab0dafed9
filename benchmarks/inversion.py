"""Posterior means on layered30 beside sbi's, and the calibration of the intervals.

python benchmarks/inversion.py [JOB ...]

The reference takes 2¹⁹ true solves, about four minutes, and is kept in the system's temporary folder.
"""

import contextlib
import io
import sys
import tempfile
import tracemalloc
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy import special, stats
from timing import timed

import bochner

SIGMA, RUNS = 0.02, 675
PROBLEM = bochner.problems.layered30()
SENSORS = PROBLEM.sensors([[x, 0.5] for x in (1 / 8, 3 / 8, 1 / 2, 5 / 8, 7 / 8)])
PROBE = PROBLEM.sensors([[0.25, 0.5]])


def qoi(params, fields):
    return np.hstack([fields @ PROBE.T, params[:, :3]])


def simulated(params):
    fields = PROBLEM(params)
    return np.hstack([fields @ SENSORS.T, qoi(params, fields)])


@cache
def reference():
    """Data sets, their posterior means and deviations, and which have an effective sample size above 1,000."""
    path = Path(tempfile.gettempdir()) / "bochner-inversion-reference.npy"
    if not path.exists():
        points = 2 * stats.qmc.Sobol(30, rng=12345).random(2**19) - 1
        np.save(path, np.vstack([simulated(part) for part in np.split(points, 128)]))
    (predicted, quantities), rng = np.hsplit(np.load(path), [5]), np.random.default_rng(777)
    data = simulated(rng.uniform(-1, 1, (200, 30)))[:, :5] + SIGMA * rng.standard_normal((200, 5))
    rows = []
    for datum in data:
        weights = special.softmax(-np.sum((predicted - datum) ** 2, axis=1) / (2 * SIGMA**2))
        mean = weights @ quantities
        rows.append((mean, np.sqrt(weights @ (quantities - mean) ** 2), 1 / (weights @ weights) > 1000))
    return data, *map(np.array, zip(*rows, strict=True))


def line(name, means, seconds, remark=""):
    _, mean, std, kept = reference()
    score = np.sqrt(np.mean(((means - mean[kept]) / std[kept]) ** 2))
    print(f"| {name} | {score:.3f} | {1e3 * seconds:.3g} ms | {remark} |", flush=True)


@cache
def surrogate():
    return bochner.fit(*PROBLEM.sample(RUNS), PROBLEM.inputs, PROBLEM.stiffness)


@cache
def posterior():
    return bochner.invert(surrogate(), observe=SENSORS, noise=SIGMA, qoi=qoi)


def expect():
    (data, *_, kept), post = reference(), posterior()
    first = timed(lambda: post.expect(data[kept]))[0]
    seconds, estimate = timed(lambda: post.expect(data[kept]))
    rest = timed(lambda: post.expect(data[~kept]))[0] / (~kept).sum()
    remark = f"{first - seconds:.0f} s once; {rest:.2g} s for each of the {(~kept).sum()} others"
    line(f"`expect`, {kept.sum()} data sets", estimate.mean, seconds / kept.sum(), remark)


def amortize():
    (data, *_, kept), (once, fast) = reference(), timed(posterior().amortize)
    batch = np.tile(data[kept], (500, 1))
    seconds = timed(lambda: fast.predict(batch), 5)[0] / len(batch)
    line("`amortize`", fast.predict(data[kept]), seconds, f"{once:.0f} s once; its own estimate is {fast.score:.3f}")


def sbi():
    import torch
    from sbi.inference import NPE
    from sbi.utils.tracking import TensorBoardTracker
    from torch.utils.tensorboard import SummaryWriter

    (data, *_, kept), params = reference(), PROBLEM.sample(RUNS)[0]
    observed, quantities = np.hsplit(simulated(params), [5])
    observed += SIGMA * np.random.default_rng(0).standard_normal(observed.shape)
    conditions = torch.tensor(data[kept], dtype=torch.float32)
    for kind in ("maf", "nsf", "mdn"):
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as logs, contextlib.redirect_stdout(io.StringIO()):
            trainer = NPE(
                density_estimator=kind, show_progress_bars=False, tracker=TensorBoardTracker(SummaryWriter(logs))
            )
            trainer.append_simulations(*(torch.tensor(part, dtype=torch.float32) for part in (quantities, observed)))
            once, estimator = timed(trainer.train)
        with torch.no_grad():
            seconds, means = timed(lambda: [estimator.sample((2000,), row[None]).mean(dim=0)[0] for row in conditions])  # noqa: B023
        line(f"sbi NPE, {kind}, 2,000 draws", np.array(means), seconds / kept.sum(), f"{once:.0f} s once")


def calibration():
    """On new true solves, so the surrogate's error is tested too."""
    observed, quantities = np.hsplit(simulated(np.random.default_rng(5).uniform(-1, 1, (150, 30))), [5])
    for sigma, count in [(0.02, 150), (0.002, 60)]:
        post = bochner.invert(surrogate(), observe=SENSORS, noise=sigma, qoi=qoi)
        seconds, found = timed(lambda: post.calibrate(count, (observed, quantities)))  # noqa: B023
        print(f"σ = {sigma}: {found} Each: {found.coverage.round(2)}; {found.reliable.sum()} reliable; {seconds:.0f} s")


def closed_forms():
    """Linear-Gaussian problems with unit signal. `folded` hides the sign of two inputs, which gives four modes."""
    print("| Inputs, sensors | Noise | Worst mean, in deviations | In stated errors | Log evidence | Reliable | Time |")
    cases = [(20, 12, sigma, False) for sigma in (2, 0.2, 0.02, 0.002)] + [(16, 169, 0.05, False), (8, 12, 0.01, True)]
    for dimension, sensors, sigma, folded in cases:
        rng = np.random.default_rng(0)
        matrix = rng.normal(size=(dimension, sensors)) / np.sqrt(dimension)
        signs = np.arange(dimension) < 2 * folded
        truth, spread = rng.normal(size=(10, dimension)), matrix.T @ matrix + sigma**2 * np.eye(sensors)
        data = np.where(signs, 0.5 + np.abs(truth), truth) @ matrix + sigma * rng.normal(size=(10, sensors))
        gain = np.linalg.solve(spread, matrix.T)
        mean, variance = data @ gain, np.diag(np.eye(dimension) - matrix @ gain)
        mean, std = np.where(signs, 0, mean), np.sqrt(variance + signs * mean**2)
        evidence = stats.multivariate_normal(cov=spread).logpdf(data) + np.log(2) * signs.sum()
        post = bochner.invert(lambda y: np.where(signs, np.abs(y), y) @ matrix, [stats.norm()] * dimension, noise=sigma)  # noqa: B023
        seconds, found = timed(lambda: post.expect(data))  # noqa: B023
        missed = np.abs(found.mean - mean)
        worst = (missed / std).max(), (missed / found.error).max(), np.abs(found.log_evidence - evidence).max()
        figures = "{:.3f} | {:.1f} | {:.2f}".format(*worst)
        name = f"{dimension}, {sensors}" + ", four modes" * folded
        print(f"| {name} | {sigma} | {figures} | {found.reliable.sum()} of 10 | {seconds / 10:.2g} s |", flush=True)


def million():
    post = bochner.invert(lambda y: y, [stats.norm()] * 2, noise=1.0, points=2**12)
    for count in (100_000, 1_000_000):
        data = np.random.default_rng(0).normal(size=(count, 2))
        tracemalloc.start()
        seconds = timed(lambda: post.expect(data))[0]  # noqa: B023
        peak = tracemalloc.get_traced_memory()[1] - 57 * count
        tracemalloc.stop()
        print(f"{count:,} data sets: {seconds:.1f} s, and {peak / 1e6:.0f} MB beyond the results")


JOBS = {job.__name__: job for job in (expect, amortize, sbi, calibration, closed_forms, million)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Method | Score | Time for a data set | |\n|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        JOBS[name]()
