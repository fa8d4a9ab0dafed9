"""A fast stand-in for a surrogate that is slow to evaluate.

Inversion reads a few numbers at a million points, and needs them only to well within the noise. A small network,
fitted to a few thousand of those points, often does that fifty times faster.
"""

import warnings
from dataclasses import replace

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.data.runs import RunTable
from bochner.fitting.pipeline import fit_model
from bochner.inverse.problem.forward import MOST_POINTS, Forward
from bochner.inverse.problem.likelihoods import GaussianNoise, Likelihood
from bochner.methods.base import EFFORTS

# Multiplications for one evaluation above which it pays: about 40 microseconds.
SLOW = 600_000
POINTS, TESTED, MOST_NUMBERS = 2**12, 2**9, 48
# The stand-in may err by this many noise deviations, and by a third of that in the QoI's prior deviations.
HARMLESS = 0.01


def distilled(forward: Forward, given: Likelihood, seed: int) -> Forward:
    """`forward` itself unless a stand-in is accurate enough."""
    from scipy.stats import qmc

    parameters, prior = not forward.readings.wanted.needs_outputs, forward.prior
    count, error = forward.sensors.count + (0 if parameters else len(forward.names)), forward.error
    if error is None or forward.failures or forward.expand or forward.logarithmic or count > MOST_NUMBERS:
        return forward
    if not given.is_batched:  # the noise has no known size to judge the stand-in by
        return forward
    params = forward.params(special.ndtri(qmc.Sobol(len(prior.laws), rng=seed + 1).random(POINTS) + 2.0**-31))
    values = forward.evaluate(params)[:, :count]
    if not np.isfinite(values).all():
        return forward
    first = values[0, : forward.sensors.count]
    noise = GaussianNoise(given.as_gaussian(first, first, first[:0])[1] + error.covariance)
    unit = np.r_[np.sqrt(noise.covariance.diagonal()), values[:, forward.sensors.count :].std(axis=0) / 3 + 1e-300]
    centre = values.mean(axis=0)
    targets = (values - centre) / unit
    if targets.std(axis=0).max() > 3_000 * HARMLESS:  # no small network is that accurate
        return forward
    runs = RunTable.of(prior.decode(params[TESTED:]), targets[TESTED:], inputs=prior)
    with warnings.catch_warnings(action="ignore"):
        fast = fit_model(runs, [None], "network", EFFORTS["quick"], seed, transforms=True)

    def evaluate(params: Array) -> Array:
        read = centre + unit * fast.at_reference(prior.to_reference(params))
        return np.hstack([read, forward.readings.wanted(params, read)]) if parameters else read

    sensed, rest = np.hsplit(evaluate(params[:TESTED])[:, :count] - values[:TESTED], [forward.sensors.count])
    missed: Array = np.hstack([sensed @ noise.whiten, rest / unit[forward.sensors.count :]])
    if np.mean(missed**2, axis=0).max() > HARMLESS**2:
        return forward
    return replace(forward, evaluate=evaluate, points=MOST_POINTS)
