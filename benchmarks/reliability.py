"""How far `reliable` can be trusted: inversions on surrogates of every quality, beside the exact posteriors.

python benchmarks/reliability.py [names…]

The distance is the largest over the inputs, in exact deviations. Truths lie out to three deviations of the prior.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
from calibrations import TUNING, UNSEEN

import bochner

RUNS, DATA_SETS = (25, 60, 150, 400), 12
# The problem's own noise is multiplied by these in turn.
NOISE_FACTORS = (1, 5)


def data_sets(problem):
    """Each with its exact mean and deviation."""
    rng = np.random.default_rng(0)
    for k, reach in enumerate(np.linspace(0.5, 3, DATA_SETS)):
        direction = rng.standard_normal(len(problem.prior))
        truth, noise = reach * direction / np.abs(direction).max(), problem.noise * NOISE_FACTORS[k % 2]
        clean = problem.solve(problem.params(truth[None]))[0]
        while not np.abs(clean).max() < 1e6:  # the equation blows up there
            clean = problem.solve(problem.params((truth := -0.9 * truth)[None]))[0]
        errors = noise * rng.standard_normal(len(clean))
        own = replace(problem, data=clean * np.exp(errors) if problem.relative else clean + errors, noise=noise)
        yield own.data, noise, *own.exact(starts=12, draws=30_000, near=truth)[:2]


def surrogates(problem):
    for count in RUNS:
        params = problem.params(np.random.default_rng(count).standard_normal((count, len(problem.prior))))
        yield bochner.fit(params, problem.solve(params), problem.prior, drop_failed=True)


def inversions(problem, fits, sets):
    """The distance and the estimate of each."""
    for s in fits:
        posteriors = {}
        for data, noise, mean, std in sets:
            if noise not in posteriors:
                posteriors[noise] = bochner.invert(s, noise=bochner.LogNormal(noise) if problem.relative else noise)
            estimate = posteriors[noise].expect(data)
            yield np.abs((estimate.mean[0] - mean) / std).max(), estimate


def summary(distances, reliable):
    trusted, close = distances[reliable], reliable[distances < 0.2]
    return (
        f"{len(distances)} inversions, {len(trusted)} reliable: {np.mean(trusted < 0.5):.1%} of those within 0.5, the "
        f"worst at {trusted.max(initial=0):.2f}. {len(close)} within 0.2, of which {close.mean():.0%} reliable."
    )


def main():
    warnings.simplefilter("ignore")
    rows = []
    for name in sys.argv[1:] or UNSEEN:
        problem = (TUNING | UNSEEN)[name]()
        found = inversions(problem, surrogates(problem), list(data_sets(problem)))
        rows += (own := [(distance, estimate.reliable[0]) for distance, estimate in found])
        print(name, summary(*map(np.array, zip(*own, strict=True))), flush=True)
    print("all", summary(*map(np.array, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
