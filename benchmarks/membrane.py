"""Aristoff and Bangerth's benchmark: 64 stiffnesses of a membrane from 169 noisy deflections and a black box."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import skfem
from calibrations import DATA, lognormal

import bochner

NOISE, MOST_RUNS = 0.05, 20_000
PRIOR = {f"theta{k}": lognormal(np.exp(4), 2) for k in range(64)}


def solver():
    """From (n, 64) stiffnesses to (n, 169) deflections."""
    mesh = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, 33)] * 2)
    problem = bochner.problems.Diffusion(lambda x, y: y[(8 * x[0]).astype(int) + 8 * (8 * x[1]).astype(int)], 64, mesh)
    sensors = problem.basis.probes(
        np.reshape(np.meshgrid(*[np.arange(1, 14) / 14] * 2, indexing="ij"), (2, -1))
    ).tocsr()
    return lambda stiffnesses: (sensors @ problem(stiffnesses).T).T


def errors(means):
    """The median and ninth decile of their relative distances from the published ones."""
    return np.quantile(np.abs(means / np.loadtxt(DATA / "membrane" / "posterior_means.txt")[:, 0] - 1), [0.5, 0.9])


def main():
    data, started = np.loadtxt(DATA / "membrane" / "z_hat.txt"), time.perf_counter()
    with tempfile.TemporaryDirectory() as store, ThreadPoolExecutor(1) as executor:
        found = bochner.infer(solver(), PRIOR, data, NOISE, max_runs=MOST_RUNS, store=store, executor=executor)
    median, decile = errors(found.mean[0])
    print(
        f"{len(found.runs)} runs, {time.perf_counter() - started:.0f} s: median {median:.1%}, ninth decile {decile:.0%}"
    )
    print(found)


if __name__ == "__main__":
    main()
