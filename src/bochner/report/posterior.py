"""The page that sets the posterior beside the prior."""

import numpy as np
from matplotlib.figure import Figure
from scipy import special
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.files import PathLike, check_writable
from bochner.inverse.calibration import Calibration
from bochner.inverse.posterior import Estimate, Posterior
from bochner.inverse.problem.sensors import DataLike
from bochner.inverse.samplers.weighted import WeightedSample, resampled
from bochner.report.rendering import embedded, write_page
from bochner.report.style import BLUE, GREY, ORANGE, panels, shortened, styled

MOST_SETS, MOST_PANELS, MOST_ROWS = 3, 8, 30
DRAWS = 4_096


def write_posterior(
    post: Posterior,
    data: DataLike,
    path: PathLike,
    title: str = "Posterior",
    calibration: Calibration | None = None,
    estimate: Estimate | None = None,
) -> None:
    """Write one self-contained page that sets the posterior beside the prior, for the first few data sets.

    Parameters
    ----------
    post : Posterior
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
    >>> Path("posterior.html").exists()
    True
    """
    check_writable(path)
    solver, forward = post.solver, post.solver.forward
    rows = forward.sensors.rows(data)
    estimate = estimate or post.expect(rows)
    sets = []
    with progress.showing("Writing the page"), threadpool_limits(1):
        prior, mean, std = solver.prior(), solver.prior_moments[0], np.sqrt(solver.prior_moments[1])
        for k, datum in enumerate(rows[:MOST_SETS]):
            sample, left = (
                solver.weighted_sample(datum)[0],
                np.divide(estimate.std[k], std, out=np.ones_like(std), where=std > 0),
            )
            order = np.argsort(left, kind="stable")
            columns = post.names, mean, std, estimate.mean[k], estimate.std[k], estimate.error[k], left
            sets.append(
                {
                    "reliable": estimate.reliable[k],
                    "missing": int(np.isnan(datum).sum()),
                    "evidence": estimate.log_evidence[k],
                    "rows": [[column[j] for column in columns] for j in order[:MOST_ROWS]],
                    "marginals": embedded(marginals(post, prior, sample, order[:MOST_PANELS])),
                    "fit": embedded(sensor_fit(post, sample, datum)),
                }
            )
    counts = {"count": len(rows), "unreliable": int((~estimate.reliable).sum()), "sensors": forward.sensors.count}
    ranks = calibration and embedded(rank_histogram(calibration))
    write_page(
        "posterior.html", path, title=title, sets=sets, notes=post.notes, calibration=calibration, ranks=ranks, **counts
    )


def _draws(sample: WeightedSample, count: int) -> Array:
    return resampled(sample.weights, count, np.random.default_rng(0))


def _density(values: Array) -> tuple[Array, Array]:
    low, high = np.quantile(values, [0.001, 0.999])
    return np.histogram(values, 24, (low, high) if high - low > 1e-12 * abs(low) else (low - 1, low + 1), density=True)


@styled()
def marginals(post: Posterior, prior: WeightedSample, sample: WeightedSample, chosen: Array) -> Figure:
    expand, columns = post.solver.forward.expand, min(len(chosen), 4)
    figure, each = panels(-(-len(chosen) // columns), columns, 2.1, max(4.5, 2.25 * columns))
    drawn = prior.features[:DRAWS], sample.features[_draws(sample, DRAWS)]
    for axes, j in zip(each, chosen, strict=False):
        values = (f[:, j] if expand is None else f @ expand.matrix[:, j] + np.asarray(expand.shift)[j] for f in drawn)
        (before, wide), (after, narrow) = map(_density, values)
        axes.stairs(
            before * max(1, 0.15 * after.max() / before.max()), wide, fill=True, color=GREY, alpha=0.5, label="prior"
        )
        axes.stairs(after, narrow, fill=True, color=BLUE, alpha=0.55, label="posterior")
        axes.set(title=shortened(post.names[j]), yticks=[])
        axes.spines["left"].set_visible(False)
    for axes in each[len(chosen) :]:
        axes.remove()
    figure.legend(*each[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@styled()
def sensor_fit(post: Posterior, sample: WeightedSample, datum: Array) -> Figure:
    """The data beside what the prior and the posterior expect, noise included."""
    solver, rng = post.solver, np.random.default_rng(0)
    fitted = solver.forward.at(special.ndtr(sample.scores[_draws(sample, 400)].astype(float)))[0]
    figure, (axes,) = panels(1, 1, 2.8)
    places = np.arange(1, len(datum) + 1)
    for predicted, colour, label in [
        (solver.quadrature(0).predicted[:DRAWS], GREY, "prior"),
        (fitted, BLUE, "posterior"),
    ]:
        low, high = np.nanquantile(predicted + solver.noise.draw(len(predicted), rng), [0.05, 0.95], axis=0)
        axes.bar(
            places, high - low, 0.6 if label == "prior" else 0.3, low, color=colour, alpha=0.5, label=f"{label}, 90%"
        )
    axes.plot(places, datum, "o", color=ORANGE, markersize=5 if len(datum) < 40 else 2, label="data")
    axes.use_sticky_edges = False
    axes.set(xlabel="sensor")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    figure.legend(loc="outside right upper")
    return figure


@styled()
def rank_histogram(calibration: Calibration) -> Figure:
    figure, (axes,) = panels(1, 1, 2.4, 5.5)
    axes.hist(calibration.ranks[np.isfinite(calibration.ranks)], 10, range=(0, 1), density=True, color=BLUE, alpha=0.6)
    axes.axhline(1, color=ORANGE, linestyle="--")
    axes.set(xlabel="posterior probability below the truth", ylabel="density")
    return figure
