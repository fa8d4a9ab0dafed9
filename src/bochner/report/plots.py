"""The report's plots. Each takes a surrogate and gives a Matplotlib figure, to show in a notebook or to `savefig`.

Where a place holds several values, `component` chooses one.
"""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from bochner.arrays import Array, squares
from bochner.report.canvas import BLUE, FEW, GREY, ORANGE, Canvas, panels, plain_ticks, shortened, styled
from bochner.surrogate.model import Surrogate
from bochner.surrogate.sensitivity import Sobol

MOST_BARS, MOST_MAPS = 15, 6
MOST_DOTS = 6_000


def canvas(s: Surrogate) -> Canvas:
    return Canvas(s.field_shape, s.mesh, s.output_names)


@styled()
def held_out(s: Surrogate) -> Figure:
    """Predictions of runs that were held out against their true values, and each run's error."""
    known, rng = s.validation, np.random.default_rng(0)
    truth = s.sample.targets[known.rows]
    moving = np.flatnonzero(known.node_error) if known.node_error.any() else np.arange(len(s.basis.offset))
    nodes = rng.permutation(moving)[: max(1, MOST_DOTS // len(truth))]
    true, predicted = (s.basis.offset[nodes] + c @ s.basis.vectors[:, nodes] for c in (truth, known.held_out))
    figure, (left, right) = panels(1, 2, 3.4)
    left.axline((true.mean(), true.mean()), slope=1, color=GREY, linewidth=0.8)
    left.plot(true.ravel(), predicted.ravel(), ".", color=BLUE, markersize=3, alpha=0.5)
    left.set(xlabel="simulator", ylabel="surrogate, not trained on that run", title="Held-out values")
    errors = np.sort(np.sqrt(squares(s.basis.seen(known.held_out - truth)))) / s.sample.size
    right.plot(np.linspace(0, 100, len(errors)), errors, color=BLUE)
    right.axhline(s.error, color=ORANGE, linestyle="--", label=f"root mean square, {s.error:.2g}")
    right.set(xlabel="% of runs", ylabel="relative error", title="Error of each held-out run")
    if errors[0] > 0:
        right.set_yscale("log")
        plain_ticks(right.yaxis)
    right.legend(loc="upper left")
    return figure


@styled()
def learning_curve(s: Surrogate) -> Figure:
    """The error against the number of runs, and where it is heading."""
    curve = s.learning_curve
    figure, (axes,) = panels(1, 1, 3.2, 6.0)
    errors = np.maximum(curve.errors, 1e-17)
    axes.loglog(curve.runs, errors, "o-", color=BLUE, label="fits to some of the runs")
    if len(errors) > 1:
        further = np.array([1.0, 4.0])
        ahead = errors[-1] * further ** -max(curve.rate, 0)
        axes.loglog(curve.runs[-1] * further, ahead, "--", color=ORANGE, label="if the trend holds")
    axes.set(xlabel="runs", ylabel="relative error")
    axes.set_xticks(np.r_[curve.runs, 2 * curve.runs[-1], 4 * curve.runs[-1]])
    axes.xaxis.set(major_formatter=FormatStrFormatter("%d"), minor_formatter=NullFormatter())
    plain_ticks(axes.yaxis)
    axes.legend()
    return figure


@styled()
def mean_and_spread(s: Surrogate, component: int = 0, of_runs: bool = False) -> Figure:
    """Maps of the mean and the standard deviation, or the mean with a 90% band.

    With `of_runs` they describe the runs themselves, which needs no distribution of the inputs.
    """
    view, statistics = canvas(s), s.statistics_of_runs if of_runs else s.statistics
    mean = view.part(statistics.mean(), component)
    if view.kind in ("map", "image"):
        figure, pair = panels(1, 2, 4.5 * view.height)
        deviation = view.part(np.sqrt(statistics.variance()), component)
        for axes, field, title, colours in zip(
            pair, (mean, deviation), ("Mean", "Standard deviation"), ("viridis", "magma_r"), strict=True
        ):
            figure.colorbar(view.paint(axes, field, title, cmap=colours), ax=axes, shrink=0.8)
        return figure
    if view.kind == "few":
        columns = min(len(mean), FEW // 2)
        figure, each = panels(-(-len(mean) // columns), columns, 2.6, max(5.0, 2.25 * columns))
        fields = s.basis.fields(np.concatenate(list(statistics.sampler.draws[:, :4096])))
        for axes, values, name in zip(each, fields.T, view.labels(), strict=False):
            axes.hist(values, 50 if np.ptp(values) > 1e-12 * abs(values[0]) else 1, color=BLUE, alpha=0.7)
            axes.axvline(values.mean(), color=ORANGE, label="mean")
            axes.set(title=shortened(name), yticks=[])
        each[0].legend()
        for axes in each[len(mean) :]:
            axes.remove()
        return figure
    low, high = (view.part(field, component) for field in statistics.quantile(np.array([0.05, 0.95])))
    x, mean, low, high = view.series(mean, low, high)
    figure, (axes,) = panels(1, 1, 3.2)
    axes.fill_between(x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="5% to 95%")
    axes.plot(x, mean, color=BLUE, label="mean")
    axes.set(xlabel="output" if s.mesh is None else "position")
    axes.legend()
    return figure


@styled()
def sensitivity_bars(s: Surrogate, groups: Any = None) -> Figure:
    """First-order and total Sobol indices in the V-norm, with their error bars, for the most influential inputs."""
    sobol = s.sobol(groups)
    order = _most_influential(sobol, MOST_BARS)
    figure, (axes,) = panels(1, 1, 0.9 + 0.32 * len(order), 7.0)
    rows = np.arange(len(order))
    bars: Any = {"height": 0.38, "error_kw": {"linewidth": 0.8, "ecolor": "#333"}}
    axes.barh(rows - 0.2, sobol.total[order], xerr=sobol.total_error[order], color=BLUE, label="total", **bars)
    axes.barh(rows + 0.2, sobol.first[order], xerr=sobol.first_error[order], color=ORANGE, label="alone", **bars)
    axes.set_yticks(rows, [shortened(sobol.names[j]) for j in order])
    axes.set(xlabel="share of the variance", xlim=(0, None), ylim=(len(order) - 0.4, -0.6))
    figure.legend(loc="outside right upper")
    return figure


@styled()
def sensitivity_maps(s: Surrogate, component: int = 0, groups: Any = None) -> Figure:
    """Pointwise total Sobol indices of the most influential inputs. They are blank where the output never varies."""
    view, sobol = canvas(s), s.sobol(groups)
    order = _most_influential(sobol, MOST_BARS if view.kind == "few" else MOST_MAPS)
    names = [shortened(sobol.names[j]) for j in order]
    fields = [view.part(field, component) for field in sobol.total_fields(order.tolist())]
    if view.kind == "series":
        figure, (axes,) = panels(1, 1, 3.2)
        x, *fields = view.series(*fields)
        lines = [axes.plot(x, field)[0] for field in fields]
        axes.set(xlabel="output" if s.mesh is None else "position", ylabel="total index", ylim=(-0.02, 1.02))
        figure.legend(lines, names, loc="outside right upper")
        return figure
    scale: Any = {"cmap": "YlOrRd", "vmin": 0, "vmax": max(np.nan_to_num(fields).max(), 1e-3)}
    if view.kind == "few":
        figure, each = panels(1, 1, 1.2 + 0.3 * len(order), 3.5 + 0.7 * len(fields[0]))
        painted = each[0].imshow(np.array(fields), aspect="auto", **scale)
        each[0].set_yticks(range(len(names)), names)
        each[0].set_xticks(range(len(fields[0])), map(shortened, view.labels()), rotation=30, ha="right")
    else:
        columns = min(len(order), 2 if len(order) == 4 or view.height < 0.5 else 3)
        figure, each = panels(
            -(-len(order) // columns), columns, 9 / max(columns, 2) * view.height, 4.5 * min(columns, 2)
        )
        for axes, field, name in zip(each, fields, names, strict=False):
            painted = view.paint(axes, field, name, **scale)
        for axes in each[len(order) :]:
            axes.set_axis_off()
    figure.colorbar(painted, ax=each, shrink=0.8, label="total index")
    return figure


@styled()
def comparison(s: Surrogate, point: Array, truth: Array, component: int = 0) -> Figure:
    """One run of the simulator beside the surrogate's prediction of it."""
    view = canvas(s)
    true, predicted = view.part(np.asarray(truth), component), view.part(s.predict(point)[0], component)
    if view.kind not in ("map", "image"):
        figure, (axes,) = panels(1, 1, 3.2)
        x, true, predicted = view.series(true, predicted)
        axes.plot(x, true, color=BLUE, label="simulator")
        axes.plot(x, predicted, "--", color=ORANGE, label="surrogate")
        axes.legend()
        return figure
    figure, each = panels(1, 3, 3.6 * view.height, 10.5)
    for axes, field, title in zip(each, (true, predicted), ("Simulator", "Surrogate"), strict=False):
        painted = view.paint(axes, field, title, vmin=true.min(), vmax=true.max())
    figure.colorbar(painted, ax=each[:2], shrink=0.8)
    largest = np.abs(predicted - true).max()
    missed = view.paint(each[2], predicted - true, "Difference", cmap="RdBu_r", vmin=-largest, vmax=largest)
    figure.colorbar(missed, ax=each[2], shrink=0.8)
    return figure


def _most_influential(sobol: Sobol, count: int) -> Array:
    return np.argsort(-np.nan_to_num(sobol.total), kind="stable")[:count]
