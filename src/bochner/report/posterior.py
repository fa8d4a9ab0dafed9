"""The page that sets the posterior beside the prior."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import special
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.files.atomic import PathLike, check_writable
from bochner.inverse.calibration import Calibration
from bochner.inverse.cloud import Cloud, resampled
from bochner.inverse.datamap import checked_data
from bochner.inverse.posterior import Estimate, Posterior
from bochner.report.canvas import BLUE, GREY, ORANGE, panels, shortened, styled
from bochner.report.rendering import embedded, write_page

MOST_SETS, MOST_PANELS, MOST_ROWS = 3, 8, 30
DRAWS = 4_096


def write_posterior(
    post: Posterior,
    data: Any,
    path: PathLike,
    title: str = "Posterior",
    calibration: Calibration | None = None,
    estimate: Estimate | None = None,
) -> None:
    """One self-contained page for the first few data sets. `estimate` saves computing `post.expect(data)` again."""
    check_writable(path)
    solver, forward = post.solver, post.solver.forward
    rows = checked_data(data, forward.sensors)
    estimate = estimate or post.expect(rows)
    sets = []
    with progress.showing("Writing the page"), threadpool_limits(1):
        prior, mean, std = solver.prior(), solver.prior_moments[0], np.sqrt(solver.prior_moments[1])
        for k, datum in enumerate(rows[:MOST_SETS]):
            cloud, left = solver.cloud(datum)[0], np.divide(estimate.std[k], std, out=np.ones_like(std), where=std > 0)
            order = np.argsort(left, kind="stable")
            columns = post.names, mean, std, estimate.mean[k], estimate.std[k], estimate.error[k], left
            sets.append(
                {
                    "reliable": estimate.reliable[k],
                    "missing": int(np.isnan(datum).sum()),
                    "evidence": estimate.log_evidence[k],
                    "rows": [[column[j] for column in columns] for j in order[:MOST_ROWS]],
                    "marginals": embedded(marginals(post, prior, cloud, order[:MOST_PANELS])),
                    "fit": embedded(sensor_fit(post, cloud, datum)),
                }
            )
    counts = {"count": len(rows), "unreliable": int((~estimate.reliable).sum()), "sensors": forward.sensors}
    ranks = calibration and embedded(rank_histogram(calibration))
    write_page(
        "posterior.html", path, title=title, sets=sets, notes=post.notes, calibration=calibration, ranks=ranks, **counts
    )


def _draws(cloud: Cloud, count: int) -> Array:
    return resampled(cloud.weights, count, np.random.default_rng(0))


def _density(values: Array) -> tuple[Array, Array]:
    low, high = np.quantile(values, [0.001, 0.999])
    return np.histogram(values, 24, (low, high) if high - low > 1e-12 * abs(low) else (low - 1, low + 1), density=True)


@styled()
def marginals(post: Posterior, prior: Cloud, cloud: Cloud, chosen: Array) -> Figure:
    expand, columns = post.solver.forward.expand, min(len(chosen), 4)
    figure, each = panels(-(-len(chosen) // columns), columns, 2.1, max(4.5, 2.25 * columns))
    drawn = prior.features[:DRAWS], cloud.features[_draws(cloud, DRAWS)]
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
def sensor_fit(post: Posterior, cloud: Cloud, datum: Array) -> Figure:
    """The data beside what the prior and the posterior expect, noise included."""
    solver, rng = post.solver, np.random.default_rng(0)
    fitted = solver.forward.at(special.ndtr(cloud.scores[_draws(cloud, 400)].astype(float)))[0]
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
