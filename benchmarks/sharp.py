"""Sharp posteriors of many inputs: on exact surrogates by their gradients, and on the membrane's own solver."""

import sys
import time
import warnings

import membrane
import numpy as np
from calibrations import DATA
from scipy import stats

import bochner


def one(dimension, sensors, noise):
    """The readings are linear in uniform inputs, so the posterior is Gaussian in those, and not in normal scores."""
    rng = np.random.default_rng(dimension)
    matrix, params = (
        rng.standard_normal((dimension, sensors)) / np.sqrt(dimension),
        rng.random((3 * dimension, dimension)),
    )
    s = bochner.fit(params, params @ matrix, [stats.uniform()] * dimension, method="polynomial", effort="quick")
    data = rng.uniform(0.25, 0.75, dimension) @ matrix + noise * rng.standard_normal(sensors)
    covariance = noise**2 * np.linalg.inv(matrix @ matrix.T)
    mean, std = covariance @ matrix @ data / noise**2, np.sqrt(covariance.diagonal())
    started = time.perf_counter()
    found = bochner.invert(s, noise=noise).expect(data)
    evidence = stats.norm.logpdf(data, mean @ matrix, noise).sum() + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    print(
        f"{dimension} inputs, {sensors} sensors, noise {noise}: "
        f"worst mean {np.abs((found.mean - mean) / std).max():.3f}, "
        f"worst width {np.abs(found.std / std - 1).max():.1%}, "
        f"log evidence off by {found.log_evidence[0] - evidence:.2f} ± {found.evidence_error[0]:.2f}, "
        f"reliable {found.reliable[0]}, {time.perf_counter() - started:.0f} s",
        flush=True,
    )


def on_the_solver():
    solve, calls, started = membrane.solver(), [], time.perf_counter()
    post = bochner.invert(lambda y: calls.append(len(y)) or solve(y), membrane.PRIOR, noise=membrane.NOISE)
    found = post.expect(np.loadtxt(DATA / "membrane" / "z_hat.txt"))
    median, decile = membrane.errors(found.mean[0])
    print(
        f"membrane: {sum(calls):,} solves, {time.perf_counter() - started:.0f} s, median {median:.1%}, ninth decile "
        f"{decile:.0%}, log evidence {found.log_evidence[0]:.1f} ± {found.evidence_error[0]:.1f} {found.reasons[0]}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bochner.Warning)
    for case in [(64, 169, 0.05), (64, 169, 0.002), (200, 400, 0.02)]:
        one(*case)
    if "--surrogates" not in sys.argv:
        on_the_solver()
