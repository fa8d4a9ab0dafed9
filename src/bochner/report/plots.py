"""The report's plots. Each takes a surrogate and gives a Matplotlib figure, to show in a notebook or to `savefig`.

Of a dict of quantities, pass one: `s["stress"]`. Where a place holds several values, `component` chooses one.

Examples
--------
>>> bochner.plots.mean_and_spread(s).axes[0].get_xlabel()
'position'
>>> bochner.plots.comparison(s, [1.0, 2.0], 2 * np.exp(-t)).savefig("comparison.png")
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter
from numpy.typing import ArrayLike

from bochner.analysis.quantities import Analysis
from bochner.analysis.sampling import OfRuns
from bochner.analysis.statistics import Statistics
from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.report.canvas import Canvas
from bochner.report.scalars import Number, histograms, index_grid, labelled, parity
from bochner.report.style import BLUE, ORANGE, panels, plain_ticks, shortened, styled
from bochner.spaces.inputs.joint import PointsLike
from bochner.surrogate.surrogate import Surrogate

MOST_BARS, MOST_MAPS = 15, 6
MOST_DOTS = 6_000
# Of a map that changes over time, up to this many steps are drawn.
MOST_STEPS = 48


def canvas(s: Surrogate[Any]) -> Canvas:
    return Canvas(_one_array(s).outputs.merged().quantities[0])


def _one_array(s: Surrogate[Any]) -> Surrogate[Array]:
    if not s.outputs.as_dict:
        return s
    if len(s.outputs) > 1:
        raise InputError(
            f"Plot one quantity, as in s[{s.outputs.names[0]!r}]. The quantities are {listing(s.outputs.names)}."
        )
    return s[s.outputs.names[0]]


@styled()
def held_out(s: Surrogate[Any]) -> Figure:
    """Predictions of runs that were held out against their true values, and each run's error.

    Of several quantities it shows the one that is fitted worst.

    Parameters
    ----------
    s : Surrogate

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> [axes.get_ylabel() for axes in bochner.plots.held_out(s).axes]
    ['surrogate, not trained on that run', 'relative error']
    """
    part, quantity = s.model.parts[s.model.worst], s.outputs.quantities[s.model.worst]
    known, rng = part.validation, np.random.default_rng(0)
    moving = np.flatnonzero(known.node_error) if known.node_error.any() else np.arange(quantity.size)
    predicted, true = part.held_out_fields(
        slice(None), rng.permutation(moving)[: max(1, MOST_DOTS // len(known.held_out))]
    )
    figure, (left, right) = panels(1, 2, 3.4)
    parity(left, true, predicted)
    title = f"Held-out values of {shortened(quantity.label)}" if quantity.name else "Held-out values"
    left.set(xlabel="simulator", ylabel="surrogate, not trained on that run", title=title)
    errors = np.sort(known.run_errors)
    right.plot(np.linspace(0, 100, len(errors)), errors, color=BLUE)
    # For shapes that differ, these errors are those without a mesh of the shape, and so exceed the model's.
    level = known.error if part.geometry.wall is None else float(np.sqrt(np.mean(errors**2)))
    right.axhline(level, color=ORANGE, linestyle="--", label=f"root mean square, {level:.2g}")
    right.set(xlabel="% of runs", ylabel="relative error", title="Error of each held-out run")
    if errors[0] > 0:
        right.set_yscale("log")
        plain_ticks(right.yaxis)
    right.legend(loc="upper left")
    return figure


@styled()
def learning_curve(s: Surrogate[Any]) -> Figure:
    """The error against the number of runs, with its trend extrapolated to four times as many.

    Parameters
    ----------
    s : Surrogate
        Its `learning_curve` takes a few quick fits when first asked for.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> bochner.plots.learning_curve(s).axes[0].get_ylabel()
    'relative error'
    """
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
def mean_and_spread(s: Surrogate[Any], component: int = 0, of_runs: bool = False) -> Figure:
    """Maps of the mean and the standard deviation, at each time if there are several; or the mean with a 90% band.

    The figure's title says if they are given success.

    Parameters
    ----------
    s : Surrogate
    component : int
        Which value to show, where a place holds several.
    of_runs : bool
        Describe the runs themselves, which needs no distribution of the inputs.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> bochner.plots.mean_and_spread(s).axes[0].get_legend_handles_labels()[1]
    ['5% to 95%', 'mean']
    """
    s = _one_array(s)
    view, analysis = canvas(s), Analysis.of(OfRuns(s.model)) if of_runs else s.analysis
    if view.kind == "few":
        places = {
            int(column): (k, j)
            for k, own in enumerate(s.outputs.columns)
            for j, column in enumerate(np.arange(s.outputs.size)[own])
        }
        return histograms(analysis, [Number(label, *places[column]) for column, label in enumerate(view.labels())])
    mean = np.asarray(analysis.each(Statistics.mean))
    if view.kind == "series":
        low, high = np.asarray(analysis.at_levels(Statistics.quantile, [0.05, 0.95]))
        figure, (axes,) = panels(1, 1, 3.2)
        x, mean, low, high = view.series(axes, *(view.part(field, component) for field in (mean, low, high)))
        axes.fill_between(x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="5% to 95%")
        axes.plot(x, mean, color=BLUE, label="mean")
        axes.set(ylabel=shortened(view.quantity.label))
        axes.legend()
        return labelled(figure, analysis)
    deviation = np.sqrt(np.asarray(analysis.each(Statistics.variance)))
    shown = [
        ("Mean", view.steps(mean, component), "viridis"),
        ("Standard deviation", view.steps(deviation, component), "magma_r"),
    ]
    if view.step_axis is not None:
        return labelled(_over_time(view, shown), analysis)
    figure, pair = panels(1, 2, 4.5 * view.height)
    for axes, (title, (field,), colours) in zip(pair, shown, strict=True):
        figure.colorbar(
            view.paint(axes, field, title, cmap=colours), ax=axes, shrink=0.8, label=shortened(view.quantity.label)
        )
    return labelled(figure, analysis)


def _over_time(view: Canvas, shown: Sequence[tuple[str, Array, str]]) -> Figure:
    """A block of small maps on one colour scale for each (title, fields, colours)."""
    count = len(shown[0][1])
    steps = np.unique(np.linspace(0, count - 1, MOST_STEPS).round().astype(int))
    columns = min(len(steps), 5 if len(steps) <= 25 else 8)
    rows = -(-len(steps) // columns)
    figure = Figure(
        (9.0, len(shown) * (0.5 + rows * (0.3 + min(8 / columns, 3.0) * view.height))), layout="constrained"
    )
    for block, (title, fields, colours) in zip(figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True):
        each = block.subplots(rows, columns, squeeze=False).ravel()
        for axes, step in zip(each, steps, strict=False):
            painted = view.paint(axes, fields[step], "", cmap=colours, vmin=np.nanmin(fields), vmax=np.nanmax(fields))
            axes.set_title(view.step_title(step), fontsize=8.5)
        for axes in each:
            axes.set_axis_off()
        block.colorbar(painted, ax=list(each), shrink=0.8, label=shortened(view.quantity.label))
        block.suptitle(title if len(steps) == count else f"{title}, at {len(steps)} of the {count} steps")
    return figure


@styled()
def sensitivity_bars(s: Surrogate[Any], groups: Any = None) -> Figure:
    """First-order and total Sobol indices in the V-norm, with their error bars, for the most influential inputs.

    Parameters
    ----------
    s : Surrogate
    groups : dict of lists of inputs, optional
        As for `Surrogate.sobol`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> [label.get_text() for label in bochner.plots.sensitivity_bars(s).axes[0].get_yticklabels()]
    ['size', 'rate']
    """
    sobol = _one_array(s).sobol(groups)
    order = most_influential(sobol.total, MOST_BARS)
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
def sensitivity_maps(s: Surrogate[Any], component: int = 0, groups: Any = None) -> Figure:
    """Pointwise total Sobol indices of the most influential inputs. They are blank where the output never varies.

    A map that changes over time is shown at its last step, under the indices of the whole field at every step.

    Parameters
    ----------
    s : Surrogate
    component : int
        Which value to show, where a place holds several.
    groups : dict of lists of inputs, optional
        As for `Surrogate.sobol`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    At t = 0 all the variance comes from the size:

    >>> [round(float(line.get_ydata()[0]), 3) for line in bochner.plots.sensitivity_maps(s).axes[0].lines]
    [1.0, 0.0]
    """
    s = _one_array(s)
    view, sobol = canvas(s), s.sobol(groups)
    order = most_influential(sobol.total, MOST_BARS if view.kind == "few" else MOST_MAPS)
    names, totals = [shortened(sobol.names[j]) for j in order], sobol.total_fields(order.tolist())
    fields = [view.part(field, component) for field in totals]
    if view.kind == "few":
        return index_grid(np.array(fields), names, view.labels())
    if view.kind == "series":
        figure, (axes,) = panels(1, 1, 3.2)
        _index_lines(axes, view.series(axes, *fields), names)
        return figure
    columns = min(len(order), 2 if len(order) == 4 or view.height < 0.5 else 3)
    rows = -(-len(order) // columns)
    height = rows * 9 / max(columns, 2) * view.height
    if view.step_axis is None:
        maps: Any = (figure := Figure((4.5 * min(columns, 2), height), layout="constrained"))
    else:
        figure = Figure((9.0, 3.0 + height), layout="constrained")
        top, maps = figure.subfigures(2, squeeze=False, height_ratios=[3.0, height]).flat
        variance = view.steps(np.where(s.presence() == 1, s.variance(), 0), component)
        weights = variance / np.where(variance.any(axis=1), variance.sum(axis=1), np.nan)[:, None]
        by_step = [(np.nan_to_num(view.steps(field, component)) * weights).sum(axis=1) for field in totals]
        _index_lines(axes := top.subplots(), view.series(axes, *by_step, axis=view.step_axis), names)
        maps.suptitle(f"At {view.step_title(-1)}")
    each = list(maps.subplots(rows, columns, squeeze=False).flat)
    for axes, field, name in zip(each, fields, names, strict=False):
        painted = view.paint(axes, field, name, cmap="YlOrRd", vmin=0, vmax=max(np.nan_to_num(fields).max(), 1e-3))
    for axes in each[len(order) :]:
        axes.set_axis_off()
    maps.colorbar(painted, ax=each, shrink=0.8, label="total index")
    return figure


def _index_lines(axes: Any, series: Sequence[Array], names: Sequence[str]) -> None:
    lines = [axes.plot(series[0], index)[0] for index in series[1:]]
    axes.set(ylabel="total index", ylim=(-0.02, 1.02))
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1))


@styled()
def comparison(s: Surrogate[Any], point: PointsLike, truth: ArrayLike, component: int = 0) -> Figure:
    """One run of the simulator beside the surrogate's prediction of it.

    Parameters
    ----------
    s : Surrogate
    point : array (d,), or dict by input
        The run's inputs.
    truth : array (*shape)
        The simulator's field at that point.
    component : int
        Which value to show, where a place holds several.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> simulator, surrogate = bochner.plots.comparison(s, [1.0, 2.0], 2 * np.exp(-t)).axes[0].lines
    >>> np.allclose(simulator.get_ydata(), surrogate.get_ydata(), atol=1e-3)
    True
    """
    s = _one_array(s)
    view = canvas(s)
    true, predicted = view.part(np.asarray(truth), component), view.part(s.predict(point)[0], component)
    if view.kind not in ("map", "image"):
        figure, (axes,) = panels(1, 1, 3.2)
        x = np.arange(len(true))
        if view.kind == "series":
            x, true, predicted = view.series(axes, true, predicted)
        axes.plot(x, true, color=BLUE, label="simulator")
        axes.plot(x, predicted, "--", color=ORANGE, label="surrogate")
        axes.legend()
        return figure
    figure, each = panels(1, 3, 3.6 * view.height, 10.5)
    for axes, field, title in zip(each, (true, predicted), ("Simulator", "Surrogate"), strict=False):
        painted = view.paint(axes, field, title, vmin=np.nanmin(true), vmax=np.nanmax(true))
    figure.colorbar(painted, ax=each[:2], shrink=0.8)
    largest = np.nanmax(np.abs(predicted - true))
    missed = view.paint(each[2], predicted - true, "Difference", cmap="RdBu_r", vmin=-largest, vmax=largest)
    figure.colorbar(missed, ax=each[2], shrink=0.8)
    return figure


def most_influential(totals: Array, count: int) -> Array:
    return np.argsort(-np.nan_to_num(totals), kind="stable")[:count]
