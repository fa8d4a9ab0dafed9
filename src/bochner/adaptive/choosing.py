"""Where further runs help most."""

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, squares
from bochner.fitting.reduced import sampled_runs
from bochner.fitting.transforms.categories import contrasts
from bochner.methods.evidence import precision, tune
from bochner.methods.interface import View
from bochner.methods.kernel.covariances import Features, Radial
from bochner.model.model import Model

CANDIDATES, PROBES, MOST_KNOWN = 4_000, 2_000, 2_000
# The candidates' covariance is a dense matrix. In a larger batch, the rest follow the design.
MOST_CHOSEN = 1_500


def most_helpful(model: Model, count: int, seed: int) -> Array:
    """(count, d) rows of the inputs' table, each the one that most lowers the expected squared error over the inputs'
    distribution.

    That is judged by a Gaussian process with the runs' own anisotropy, whose variance at each place is weighted by
    how large the held-out errors of the worst quantity are there.
    """
    inputs, rng = model.inputs, np.random.default_rng([seed, model.sample.count])
    worst = int(np.argmax([part.validation.error for part in model.parts]))
    # Candidates are plain draws: the error is a mean over the inputs, which points at their edges lower less.
    points = inputs.from_unit(rng.random((PROBES + CANDIDATES, len(inputs.laws))))
    points = points[(np.arange(len(points)) < PROBES) | ~model.likely_to_fail(points)]
    if not model.parts[worst].rank or len(points) < PROBES + count:
        return inputs.from_reference(points[:count])
    runs = sampled_runs(model, worst)
    view = contrasts(runs) or View(runs)
    runs = view.runs
    with threadpool_limits(1):
        covariance = Radial(Features(runs.linear_warp), ("inverse multiquadric",))
        hyperparameters = tune(covariance, runs.for_tuning(400), 40, []).hyperparameters
    features = covariance.features.map(hyperparameters)
    known, new = features(runs.points[:MOST_KNOWN]), features(points if view.before is None else view.before(points))
    kernel, noise = covariance.kernel(hyperparameters, known), float(np.exp(hyperparameters["noise"]))
    factor = precision(kernel(known), noise)[1]
    explained = linalg.solve_triangular(factor, kernel(new).T, lower=True).T
    left = covariance.kernel(hyperparameters, new[PROBES:])(new) - explained @ explained[PROBES:].T
    predicted = model.coordinates(points[:PROBES])[:, model.modes[worst]]
    weights = model.parts[worst].validation.band.scale(points[:PROBES], predicted)
    across, among = left[:PROBES] * (weights * ~model.likely_to_fail(points[:PROBES]))[:, None], left[PROBES:]
    variance, floor = among.diagonal().copy(), noise + 1e-12 * kernel(known[:1]).max()
    gains, taken = squares(across.T), list[int]()
    rows, columns = np.empty((count, len(among))), np.empty((count, PROBES))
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
