"""Inversion on stored runs themselves, where they serve better than a surrogate that is fitted to them."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError
from bochner.inverse.samplers.quadrature import Quadrature
from bochner.inverse.samplers.solving import FEWEST, Solver
from bochner.spaces import designs
from bochner.spaces.inputs.scores import to_scores

# A surrogate whose error is less than this share of the noise's variance is always the better choice.
HARMLESS = 0.05


def better_of_runs_and_fit(runs: RunTable, fitted: Solver) -> Solver:
    """Runs that were drawn from the prior are a quadrature with no surrogate's error, however rough the field.

    The choice is made once, on simulated data, so that every method of the posterior describes the same one.
    """
    if (share := error_share(fitted)) < HARMLESS or (direct := _on_runs(runs, fitted)) is None:
        return fitted
    rng, weighing = np.random.default_rng(fitted.seed), direct.weighing(0)
    sizes = weighing.moments(weighing.simulated(rng.integers(len(weighing.order), size=64), rng)).size
    return direct if np.median(sizes) > max(FEWEST, 1 / share) else fitted


def error_share(solver: Solver) -> float:
    """The largest share of the noise's variance, in any direction, that is the surrogate's usual error."""
    if (error := solver.forward.error) is None or not solver.noise.is_batched:
        return 0.0
    middle = np.zeros(solver.forward.sensors.count)
    total = solver.noise.as_gaussian(middle, middle, middle[:0])[1]
    return float(np.clip(linalg.eigvalsh(error.covariance, total)[-1], 0, 1))


def _on_runs(runs: RunTable, fitted: Solver) -> Solver | None:
    """None unless the runs, with those that failed, look like draws of the prior."""
    from scipy.spatial import KDTree

    prior, readings = fitted.forward.prior, fitted.forward.readings
    try:
        table = prior.table(runs.params, "params")
        failed = [prior.table(failure.params, "params") for failure in runs.failed]
        prior.check_domain(everything := np.vstack([table, *failed]))
    except InputError:  # a run lies where the prior has no values
        return None
    if runs.chosen.any() or runs.remeshed or len(everything) < FEWEST:
        return None
    if not designs.same_distribution(prior.to_reference(everything), prior.sample_reference(20_000)):
        return None
    flat = runs.outputs.flatten(runs.values)
    both = np.vstack([readings(table[rows], flat[rows]) for rows in blocks(len(table), flat.shape[1])])
    tree = KDTree(special.ndtr(scores := to_scores(prior, table)))

    def nearest_run(points: Array) -> Array:
        return both[tree.query(special.ndtr(to_scores(prior, points)))[1]]

    forward = replace(fitted.forward, evaluate=nearest_run, expand=None, error=None, formula=None)
    predicted, features = forward.at(scores)
    sound = np.isfinite(predicted[:, 0])
    points = Quadrature(scores, predicted, features, features[:, :0]).select(sound)
    return Solver(forward, fitted.given, fitted.seed, len(points), runs_only=True, quadratures=[points])
