"""Bayesian probit regression by expectation propagation (EP).

P(true | x) = (1 − lapse)·Φ(wᵀφ(x)) with w ~ N(0, I), where `lapse` is the rate of labels that are false whatever x is.
EP replaces each row's likelihood by a Gaussian site. Unlike Laplace's approximation it stays accurate when the classes
are separable, and its cavities are leave-one-out predictions.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bochner.arrays import Array

# All sites are updated at once, which oscillates unless each moves only part of the way.
DAMPING = 0.6
# Sweeps end when no leave-one-out probability moves by more than this, which is far below its own uncertainty.
TOLERANCE, MOST_SWEEPS = 1e-3, 60


@dataclass(frozen=True)
class Probit:
    mean: Array  # (p,) of the weights' posterior
    covariance: Array  # (p, p)
    lapse: float
    log_evidence: float
    left_out: Array  # (n,) each row's probability of being true, judged from the other rows

    def probability(self, features: Array) -> Array:
        """Of true at rows (n, p), averaged over the posterior."""
        variance = np.einsum("ip,ip->i", features @ self.covariance, features)
        return np.asarray((1 - self.lapse) * special.ndtr(features @ self.mean / np.sqrt(1 + variance)))


def fit_probit(features: Array, labels: Array, lapse: float = 0.0) -> Probit:
    """From `features` (n, p), with no row all zero, and boolean `labels` (n,)."""
    signs, identity = np.where(labels, 1.0, -1.0), np.eye(features.shape[1])
    site_precision, site_shift, previous = np.zeros((3, len(labels)))
    log_floor = np.where(labels, -np.inf, np.log(lapse) if lapse else -np.inf)
    for sweep in range(MOST_SWEEPS):
        covariance = np.linalg.inv(identity + (features.T * site_precision) @ features)
        weights = covariance @ (site_shift @ features)
        mean, variance = features @ weights, np.einsum("ip,ip->i", features @ covariance, features)
        cavity_variance = 1 / (1 / variance - site_precision)
        cavity_mean = cavity_variance * (mean / variance - site_shift)
        scale = np.sqrt(1 + cavity_variance)
        margin, left_out = signs * cavity_mean / scale, (1 - lapse) * special.ndtr(cavity_mean / scale)
        log_likelihood = np.logaddexp(log_floor, np.log1p(-lapse) + special.log_ndtr(margin))
        if sweep == MOST_SWEEPS - 1 or np.abs(left_out - previous).max() < TOLERANCE:
            break
        # The first and minus the second derivative of `log_likelihood` in the cavity's mean.
        hazard = (1 - lapse) * np.exp(-(margin**2) / 2 - log_likelihood) / np.sqrt(2 * np.pi)
        slope, curvature = signs * hazard / scale, hazard * (margin + hazard) / scale**2
        # With lapses the likelihood is not log-concave, and a negative site could make a cavity improper.
        curvature = np.maximum(curvature, 0)
        shrinkage, previous = 1 - cavity_variance * curvature, left_out
        site_precision += DAMPING * (curvature / shrinkage - site_precision)
        site_shift += DAMPING * ((slope + cavity_mean * curvature) / shrinkage - site_shift)
    sites = np.log(cavity_variance / variance) + cavity_mean**2 / cavity_variance - mean**2 / variance
    log_evidence = log_likelihood.sum() + (sites.sum() + site_shift @ mean + np.linalg.slogdet(covariance)[1]) / 2
    return Probit(weights, covariance, lapse, float(log_evidence), left_out)
