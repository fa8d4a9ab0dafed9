"""Runs and time that `infer` and PyVBMC need for one data set, and how far off each ends.

python benchmarks/infer.py [--only bochner] [--seeds 3] [names…]
"""

import argparse
import json
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from calibrations import DATA, TUNING, UNSEEN, lognormal


def inferred(problem, noise, seed):
    import bochner

    with tempfile.TemporaryDirectory() as store, ThreadPoolExecutor(1) as one_at_a_time:
        options = {"store": store, "executor": one_at_a_time, "seed": seed}
        return bochner.infer(lambda y: problem.solve(y[None])[0], problem.prior, problem.data, noise, **options)


def with_bochner(problem, seed):
    import bochner

    found = inferred(problem, bochner.LogNormal(problem.noise) if problem.relative else problem.noise, seed)
    runs = found.runs
    return found.mean[0], found.std[0], len(runs) + len(runs.failed), found.reliable[0], np.nansum(runs.seconds)


def with_pyvbmc(problem, seed):
    """In normal scores, since it takes no half-bounded inputs, from a point of the prior's central 68%."""
    from pyvbmc import VBMC

    np.random.seed(seed)  # noqa: NPY002
    ones, seconds = np.ones((1, len(problem.prior))), []

    def log_density(scores):
        started = time.perf_counter()
        value = problem.log_density(np.reshape(scores, (1, -1)))[0]
        seconds.append(time.perf_counter() - started)
        # Its Gaussian process breaks down on huge values, so those far below any posterior's are compressed.
        return value if value > -1e3 else -1e3 * (1 + np.log(value / -1e3))

    start = np.random.default_rng(seed).uniform(-1, 1, ones.shape)
    fitted, results = VBMC(
        log_density, start, -np.inf * ones, np.inf * ones, -ones, ones, {"display": "off"}
    ).optimize()
    draws = problem.params(fitted.sample(20_000)[0])
    return draws.mean(axis=0), draws.std(axis=0), len(seconds), results["success_flag"], sum(seconds)


METHODS = {"bochner": with_bochner, "pyvbmc": with_pyvbmc}


def with_unknown_noise(seed):
    """Lynx and hare with a noise level for each, against the published moments of 10,000 draws."""
    import bochner

    problem, published = TUNING["lynx_hare"](), json.loads((DATA / "lynx_hare.json").read_text())
    noise = bochner.LogNormal(lognormal(np.exp(-1), 1), groups=["hare", "lynx"] * 21)
    found = inferred(problem, noise, seed)
    mean, std = np.r_[found.mean[0], found.noise[0]], np.r_[found.std[0], found.noise_std[0]]
    score = np.sqrt(np.mean(((mean - published["posterior_mean"]) / published["posterior_std"]) ** 2))
    return f"{len(found.runs)} runs, score {score:.3f}, width {np.abs(std / published['posterior_std'] - 1).max():.3f}"


def measured(method, problem, exact, seed):
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        try:
            mean, std, runs, claimed, simulating = METHODS[method](problem, seed)
        except np.linalg.LinAlgError:
            if method == "bochner":
                raise
            return dict.fromkeys(["runs", "score", "width", "claimed", "seconds"])
    return {
        "runs": runs,
        "score": round(float(np.sqrt(np.mean(((mean - exact[0]) / exact[1]) ** 2))), 3),
        "width": round(float(np.abs(std / exact[1] - 1).max()), 3),
        "claimed": bool(claimed),
        "seconds": round(time.perf_counter() - started - simulating, 1),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["lynx_hare", *UNSEEN])
    parser.add_argument("--only", choices=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.names:
        problem = (TUNING | UNSEEN)[name]()
        exact = problem.exact()
        for method in [options.only] if options.only else METHODS:
            rows = [measured(method, problem, exact, seed) for seed in seeds]
            print(name, method, json.dumps({key: [row[key] for row in rows] for key in rows[0]}), flush=True)
        for seed in seeds if name == "lynx_hare" and options.only != "pyvbmc" else ():
            print("with unknown noise:", with_unknown_noise(seed), flush=True)


if __name__ == "__main__":
    main()
