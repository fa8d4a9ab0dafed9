"""Plots of outputs that are single numbers, side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bochner.analysis.quantities import Analysis
from bochner.arrays import Array
from bochner.model.model import Model
from bochner.report.style import BLUE, GREY, ORANGE, grid_of_panels, panels, shortened, styled

MOST_HISTOGRAM_DRAWS = 4_096


class Number(NamedTuple):
    """Value `node` of the model's quantity `position`."""

    label: str
    position: int
    node: int


@styled()
def histograms(analysis: Analysis, numbers: Sequence[Number]) -> Figure:
    figure, each = grid_of_panels(len(numbers), 4, 2.4, 2.25)
    for axes, (label, position, node) in zip(each, numbers, strict=True):
        statistics = analysis.statistics[position]
        draws = np.concatenate(list(statistics.draws[:, :MOST_HISTOGRAM_DRAWS]))
        values = statistics.basis.offset[node] + draws @ statistics.basis.vectors[:, node]
        values = statistics.part.clipped(values, slice(node, node + 1))
        axes.hist(values, 50 if np.ptp(values) > 1e-12 * abs(values[0]) else 1, color=BLUE, alpha=0.7)
        axes.axvline(values.mean(), color=ORANGE, label="mean")
        axes.set(title=shortened(label), yticks=[])
        axes.locator_params(axis="x", nbins=4)
    each[0].legend()
    return labelled(figure, analysis)


def labelled(figure: Figure, analysis: Analysis) -> Figure:
    """A picture of statistics says if they are given success, since it may be shown without its page."""
    if analysis.given_success:
        figure.suptitle("Given success")
    return figure


@styled()
def held_out_panels(model: Model, numbers: Sequence[Number]) -> Figure:
    figure, each = grid_of_panels(len(numbers), 4, 2.4, 2.25)
    for axes, (label, position, node) in zip(each, numbers, strict=True):
        predicted, true = model.parts[position].held_out_fields(slice(None), np.array([node]))
        parity(axes, true, predicted)
        axes.set(title=shortened(label), xlabel="simulator")
        axes.locator_params(nbins=4)
    each[0].set(ylabel="surrogate")
    return figure


def parity(axes: Any, true: Array, predicted: Array) -> None:
    axes.axline((true.mean(), true.mean()), slope=1, color=GREY, linewidth=0.8)
    axes.plot(true.ravel(), predicted.ravel(), ".", color=BLUE, markersize=3, alpha=0.5)


@styled()
def index_grid(totals: Array, inputs: Sequence[str], labels: Sequence[str]) -> Figure:
    """Total Sobol indices (inputs, numbers) as a table of colours."""
    figure, (axes,) = panels(1, 1, 1.4 + 0.3 * len(inputs), min(3.5 + 0.7 * len(labels), 9.0))
    painted = axes.imshow(totals, aspect="auto", cmap="YlOrRd", vmin=0, vmax=max(np.nan_to_num(totals).max(), 1e-3))
    axes.set_yticks(range(len(inputs)), map(shortened, inputs))
    axes.set_xticks(range(len(labels)), map(shortened, labels), rotation=30, ha="right")
    figure.colorbar(painted, ax=axes, shrink=0.8, label="total index")
    return figure
