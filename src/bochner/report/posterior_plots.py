"""The figures on a posterior's page."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bochner.arrays import Array
from bochner.inverse.problem.sensors import Sensors
from bochner.names import split_index
from bochner.report.style import BLUE, GREY, ORANGE, grid_of_panels, panels, plain_ticks, shortened, styled
from bochner.spaces.outputs.quantity import Quantity

MOST_SERIES, MOST_NAMED = 9, 16
WIDEST = 6


def _density(values: Array) -> tuple[Array, Array]:
    low, high = np.quantile(values, [0.001, 0.98 if values.max() > 8 * np.quantile(values, 0.75) > 0 else 0.999])
    span = (low, high) if high - low > 1e-12 * abs(low) else (low - 1, low + 1)
    return np.histogram(values, 30, span, density=True)


@styled()
def marginals(names: Sequence[str], before: Array | None, after: Array, chosen: Array) -> Figure:
    figure, each = grid_of_panels(len(chosen), 4, 2.1, 2.25)
    for axes, j in zip(each, chosen, strict=True):
        heights, edges = _density(after[:, j])
        if before is not None:
            # A prior that is far wider is cut off, or the posterior would be a line.
            near = before[np.abs(before[:, j] - edges.mean()) < WIDEST * np.ptp(edges), j]
            flat, wide = _density(near if len(near) > 50 else before[:, j])
            axes.stairs(
                flat * max(1, 0.15 * heights.max() / flat.max()), wide, fill=True, color=GREY, alpha=0.5, label="prior"
            )
        axes.stairs(heights, edges, fill=True, facecolor=(BLUE, 0.55), edgecolor=BLUE, linewidth=0.8, label="posterior")
        axes.set(title=shortened(names[j]), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.spines["left"].set_visible(False)
    figure.legend(*each[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@styled()
def pairs(names: Sequence[str], draws: Array, best: Array, chosen: Array) -> Figure:
    count = len(chosen)
    figure = Figure((side := min(9.0, 1.5 * count + 1.5), side), layout="constrained")
    grid = figure.subplots(count, count, sharex="col")
    for (row, column), axes in np.ndenumerate(grid):
        across, up = int(chosen[column]), int(chosen[row])
        if column > row:
            axes.set_visible(False)
        elif column == row:
            axes.stairs(*_density(draws[:, across]), fill=True, color=BLUE, alpha=0.55)
            axes.set(yticks=[])
            axes.spines["left"].set_visible(False)
        else:
            axes.plot(*draws[:1500, [across, up]].T, ".", color=BLUE, alpha=0.25, markersize=3, markeredgewidth=0)
            axes.plot(best[across], best[up], "+", color=ORANGE, markersize=9, markeredgewidth=1.8)
            axes.yaxis.set_major_locator(MaxNLocator(3))
            axes.tick_params(labelleft=column == 0)
            axes.set(ylabel=shortened(names[up]) if column == 0 else "")
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter("{x:.4g}")
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.tick_params(labelsize=8)
        axes.tick_params("x", labelrotation=35)
        axes.set(xlabel=shortened(names[across]) if row == count - 1 else "")
    return figure


def _series(sensors: Sensors) -> dict[str, tuple[Array, Array | None]]:
    """By title, the sensors of one quantity in one experiment, and their places. Loose sensors have no places."""
    found, loose = defaultdict[str, list[tuple[float, int]]](list), list[int]()
    for k, label in enumerate(sensors.labels):
        own, _, experiment = label.partition(" @ ")
        stem, numbers = split_index(own)
        if numbers and (len(numbers) == 1 or "(" in own):
            found[", ".join(filter(None, [stem, experiment]))].append((numbers[0], k))
        else:
            loose.append(k)
    loose += [k for members in found.values() if len(members) < 3 for _, k in members]
    lines = {title: np.array(sorted(members)).T for title, members in found.items() if len(members) >= 3}
    if len(lines) > MOST_SERIES:
        return {"": (np.arange(sensors.count), None)}
    series: dict[str, tuple[Array, Array | None]] = {t: (rows.astype(int), x) for t, (x, rows) in lines.items()}
    return series | ({"": (np.sort(loose), None)} if loose else {})


@styled()
def fit(
    sensors: Sensors,
    datum: Array,
    fitted: Array,
    band: Array,
    residuals: Array,
    logarithmic: bool,
    quantities: Sequence[Quantity],
) -> Figure:
    """The data beside the best fit and the predictive band, over their residuals."""
    series = {title: own for title, own in _series(sensors).items() if not np.isnan(datum[own[0]]).all()} or _series(
        sensors
    )
    axis = next((own.mesh.label for own in quantities if own.mesh and own.mesh.name), "")
    lines, has_residuals = -(-len(series) // 3), not np.isnan(residuals).all()
    columns, ratios = -(-len(series) // lines), [3, 1.3] if has_residuals else [3]
    figure = Figure((9, lines * 0.85 * sum(ratios)), layout="constrained")
    grid = figure.subplots(lines * len(ratios), columns, squeeze=False, height_ratios=ratios * lines)
    cells = [grid[len(ratios) * (k // columns) :][: len(ratios), k % columns] for k in range(lines * columns)]
    for (top, *below), (title, (rows, places)) in zip(cells, series.items(), strict=False):
        x, size = np.arange(1, len(rows) + 1) if places is None else places, 4.5 if len(rows) < 60 else 2.5
        if places is None:
            top.bar(
                x, band[1, rows] - band[0, rows], 0.5, band[0, rows], color=BLUE, alpha=0.25, label="90% of new data"
            )
        else:
            top.fill_between(x, *band[:, rows], color=BLUE, alpha=0.2, linewidth=0, label="90% of new data")
        top.plot(x, fitted[rows], "_" if places is None else "-", color=BLUE, markersize=2 * size, label="best fit")
        top.plot(x, datum[rows], "o", color=ORANGE, markersize=size, label="data")
        top.use_sticky_edges = False
        top.set(title=shortened(title), yscale="log" if logarithmic else "linear")
        top.set(ylabel=next((own.unit for own in quantities if own.name and title.startswith(own.name)), ""))
        if logarithmic:
            plain_ticks(top.yaxis)
        for axes in below:
            axes.sharex(top)
            top.tick_params(labelbottom=False)
            _residuals(axes, x, residuals[rows], size)
        if places is None:
            _name_ticks([top, *below][-1], [sensors.labels[k] for k in rows])
        else:
            top.xaxis.set_major_locator(MaxNLocator(12 // columns))
            [top, *below][-1].set(xlabel=axis)
    for axes in (axes for cell in cells[len(series) :] for axes in cell):
        axes.remove()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _residuals(axes: Axes, x: Array, residuals: Array, size: float) -> None:
    axes.axhspan(-2, 2, color=GREY, alpha=0.15, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(x, residuals, "o", color=ORANGE, markersize=0.8 * size)
    reach = 1.15 * np.nanmax([3, *np.abs(residuals)])
    axes.set(ylim=(-reach, reach), ylabel="residual")


def _name_ticks(axes: Axes, labels: list[str]) -> None:
    if len(labels) > MOST_NAMED:
        axes.set(xlabel="sensor")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        turned: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 40 else {}
        axes.set_xticks(np.arange(1, len(labels) + 1), list(map(shortened, labels)), **turned)


@styled()
def rank_histogram(ranks: Array) -> Figure:
    figure, (axes,) = panels(1, 1, 2.4, 5.5)
    axes.hist(ranks[np.isfinite(ranks)], 10, range=(0, 1), density=True, color=BLUE, alpha=0.6)
    axes.axhline(1, color=ORANGE, linestyle="--")
    axes.set(xlabel="posterior probability below the truth", ylabel="density")
    return figure
