"""The page of a posterior: the fit to the data, its residuals, and the posterior beside the prior."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.errors import InputError
from bochner.files import PathLike, check_writable
from bochner.inverse.calibration import Calibration
from bochner.inverse.estimate import Estimate
from bochner.inverse.posterior import Posterior
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.sensors import DataLike
from bochner.report import posterior_plots
from bochner.report.rendering import embedded, write_page

MOST_SETS, MOST_PANELS, MOST_PAIRED, MOST_ROWS = 3, 8, 6, 30
DRAWS = 4_096


def write_posterior(
    post: Posterior | Estimate,
    data: DataLike | PathLike | None = None,
    path: PathLike | None = None,
    title: str = "Posterior",
    calibration: Calibration | None = None,
    estimate: Estimate | None = None,
) -> None:
    """Write one self-contained page for the first few data sets: the fit, its residuals, and the posterior.

    Parameters
    ----------
    post : Posterior, or what `expect` or `infer` gave
        The latter know their data, so the path may come next.
    data : array (n, sensors), data frame, or dict by sensor
    path : str or path
    title : str
    calibration : optional
        What `post.calibrate` gave, to show it too.
    estimate : Estimate, optional
        What `post.expect(data)` gave, to save computing it again.

    Examples
    --------
    >>> bochner.write_posterior(post, [2.0, 0.6], "posterior.html")
    >>> bochner.write_posterior(post.expect([2.0, 0.6]), "same.html")
    """
    given: Any = data
    if (destination := given if path is None and isinstance(post, Estimate) else path) is None:
        raise InputError("write_posterior needs the path of the page.")
    check_writable(destination)
    found = post if isinstance(post, Estimate) else estimate or post.expect(given)
    forward, count = found.source.forward, len(found.mean)
    with progress.showing("Writing the page"), threadpool_limits(1):
        prior = _prior_features(forward, post)
        sets = [_one_set(found, row, prior) for row in range(min(count, MOST_SETS))]
    write_page(
        "posterior.html",
        destination,
        title=title,
        sets=sets,
        notes=found.notes,
        calibration=calibration,
        ranks=calibration and embedded(posterior_plots.rank_histogram(calibration.ranks)),
        count=count,
        doubtful=np.flatnonzero(~found.reliable).tolist(),
        reasons=found.reasons,
        sensors=forward.sensors.count,
    )


def _prior_features(forward: Forward, post: Posterior | Estimate) -> Array | None:
    """None where it would take runs that were never made."""
    if isinstance(post, Posterior):
        return post.solver.quadrature(0).features[:DRAWS]
    if forward.readings.wanted.needs_outputs:
        return None
    scores = np.random.default_rng(0).standard_normal((DRAWS, forward.dimension))
    return np.hstack([forward.readings.wanted(forward.params(scores), scores), forward.noise_at(scores)])


def _one_set(found: Estimate, row: int, prior: Array | None) -> dict[str, Any]:
    forward, solution, noise = found.source.forward, found.source.solution(row), found.source.noise(row)
    names, sample = found.names + found.noise_names, solution.sample
    mean, std, error = (
        np.r_[own[row], of_noise[row]]
        for own, of_noise in [(found.mean, found.noise), (found.std, found.noise_std), (found.error, found.noise_error)]
    )
    left = np.ones(len(names))
    if prior is not None:
        wide = forward.quantities(prior[:256]).std(axis=0)
        left = np.divide(std, wide, out=left, where=wide > 0)
    # A few quantities keep their order. Of many, those that the data narrow most are shown.
    varying = np.flatnonzero(std > 0) if std.any() else np.arange(len(names))
    ranked = varying[np.argsort(left[varying], kind="stable")]
    shown = np.sort(ranked[:MOST_ROWS])

    def columns(features: Array) -> Array:
        """The quantities that are shown, with no need to form all those of a field."""
        if forward.vectors is None:
            return features[:, shown]
        return forward.quantities(0 * features[0])[shown] + features @ forward.vectors[:, shown]

    after, before = columns(sample.features[sample.picks(DRAWS, 0)]), None if prior is None else columns(prior)
    best = columns(np.nan_to_num(forward.at(solution.best.scores[None])[1]))[0]
    low, high = np.quantile(after, [0.05, 0.95], axis=0)
    rows = [
        {"name": names[j], "mean": mean[j], "std": std[j], "error": error[j], "low": low[k], "high": high[k]}
        | {"best": best[k], "prior": None if before is None else np.quantile(before[:, k], [0.05, 0.95]).tolist()}
        for k, j in enumerate(shown)
    ]
    noise_last = sorted(ranked[:MOST_ROWS], key=lambda j: j >= len(found.names))
    drawn, paired = (np.searchsorted(shown, sorted(noise_last[:most])) for most in (MOST_PANELS, MOST_PAIRED))
    own_names = [names[j] for j in shown]
    band = solution.band(0.9, noise)
    fitted = solution.as_data(solution.best.reading)
    fit = posterior_plots.fit(
        forward.sensors,
        found.source.data[row],
        fitted,
        band,
        solution.residuals,
        forward.logarithmic,
        forward.readings.outputs.quantities if forward.readings.outputs else (),
    )
    return {
        "reliable": found.reliable[row],
        "missing": int(np.isnan(found.source.data[row]).sum()),
        "evidence": (found.log_evidence[row], found.evidence_error[row]),
        "chi_squared": None if np.isnan(solution.chi_squared) else (solution.chi_squared, solution.degrees_of_freedom),
        "narrowest": (names[noise_last[0]], left[noise_last[0]]) if prior is not None else None,
        "rows": rows,
        "fit": embedded(fit),
        "marginals": embedded(posterior_plots.marginals(own_names, before, after, drawn)),
        "pairs": embedded(posterior_plots.pairs(own_names, after, best, paired)) if len(paired) > 1 else None,
    }
