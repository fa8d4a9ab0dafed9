"""A fast stand-in for a surrogate that is slow to evaluate.

Inversion reads a few numbers at a million points, and needs them only to well within the noise. A small network,
fitted to a few thousand of those points, often does that fifty times faster.
"""

import warnings
from dataclasses import replace

import numpy as np

from bochner.arrays import Array
from bochner.data.runs import RunTable
from bochner.fitting.pipeline import fit_model
from bochner.inverse.problem.forward import MOST_POINTS, Forward
from bochner.inverse.problem.likelihoods import Likelihood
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
    count = forward.sensors.count + (0 if parameters else forward.features)
    if forward.sensor_error is None or forward.failures or forward.expand or count > MOST_NUMBERS:
        return forward
    params = forward.params(qmc.Sobol(len(forward.prior.laws), rng=seed + 1).random(POINTS) + 2.0**-31)
    values = forward.evaluate(params)[:, :count]
    if not np.isfinite(values).all():
        return forward
    noise = given.plus(forward.sensor_error)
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
    sizes = np.sqrt(np.mean(np.hstack([sensed @ noise.whiten, rest / unit[forward.sensors.count :]]) ** 2, axis=0))
    if sizes.max() > HARMLESS:
        return forward
    sensor_error = forward.sensor_error + sensed.T @ sensed / TESTED
    qoi_error = np.hypot(forward.qoi_error, 0.0 if parameters else np.sqrt(np.mean(rest**2, axis=0)))
    return replace(forward, evaluate=evaluate, points=MOST_POINTS, sensor_error=sensor_error, qoi_error=qoi_error)
