"""Where further runs help most."""

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, squares
from bochner.methods.base import EFFORTS
from bochner.methods.evidence import precision, tune
from bochner.methods.kernel.covariances import Features, Radial
from bochner.methods.warp import Warp
from bochner.surrogate.model import Surrogate
from bochner.surrogate.sampling import evaluate

CANDIDATES, PROBES, MOST_KNOWN = 4_000, 2_000, 2_000
# The candidates' covariance is a dense matrix. In a larger batch, the rest follow the design.
MOST_CHOSEN = 1_500


def most_helpful(s: Surrogate, count: int, seed: int) -> Array:
    """(count, d) points, each the one that most lowers the expected squared error over the inputs' distribution.

    That is judged by a Gaussian process with the runs' own anisotropy, whose variance at each place is weighted by
    how large the surrogate's held-out errors are there.
    """
    inputs, rng = s.inputs, np.random.default_rng([seed, s.sample.count])
    # Candidates are plain draws: pushing them towards the edges made every benchmark worse.
    points = inputs.from_unit(rng.random((PROBES + CANDIDATES, len(inputs.laws))))
    points = points[(np.arange(len(points)) < PROBES) | ~s.likely_to_fail(points)]
    if not len(s.basis.vectors) or len(points) < PROBES + count:
        return inputs.from_reference(points[:count])
    runs = s.sample.runs(inputs.laws, EFFORTS["quick"])
    with threadpool_limits(1):
        covariance = Radial(Features(Warp.flat(runs)), ("inverse multiquadric",))
        constants = tune(covariance, runs.for_tuning(400), 40, []).constants
    features = covariance.features.map(constants)
    known, new = features(runs.points[:MOST_KNOWN]), features(points)
    kernel, noise = covariance.kernel(constants, known), float(np.exp(constants["noise"]))
    factor = precision(kernel(known), noise)[1]
    explained = linalg.solve_triangular(factor, kernel(new).T, lower=True).T
    left = covariance.kernel(constants, new[PROBES:])(new) - explained @ explained[PROBES:].T
    weights = s.validation.band.scale(points[:PROBES], evaluate(s.map, points[:PROBES], len(s.basis.vectors)))
    across, among = left[:PROBES] * (weights * ~s.likely_to_fail(points[:PROBES]))[:, None], left[PROBES:]
    variance, floor = among.diagonal().copy(), noise + 1e-12 * kernel(known[:1]).max()
    gains, taken, rows, columns = (
        squares(across.T),
        list[int](),
        np.empty((count, len(among))),
        np.empty((count, PROBES)),
    )
    # Pivoted Cholesky. The updates are kept as factors, so each pick costs two products with a vector.
    for k in range(count):
        progress.note(f"choosing run {k + 1} of {count}")
        worth = gains / (np.maximum(variance, 0) + floor)
        worth[taken] = -np.inf
        taken.append(best := int(np.argmax(worth)))
        size = np.sqrt(max(variance[best], 0) + floor)
        row = rows[k] = (among[best] - rows[:k, best] @ rows[:k]) / size
        column = columns[k] = (across[:, best] - rows[:k, best] @ columns[:k]) / size
        overlap = column @ across - (columns[:k] @ column) @ rows[:k]
        gains += row * (row * (column @ column) - 2 * overlap)
        variance -= row**2
    return inputs.from_reference(points[PROBES:][taken])
