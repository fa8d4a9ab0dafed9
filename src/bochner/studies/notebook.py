"""A study's size, its results, and the cache of computed rows from which an interrupted study resumes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bochner import progress
from bochner.arrays import Array
from bochner.files import reading, replacing
from bochner.report.style import plain_ticks

Row = dict[str, Any]


@dataclass(frozen=True)
class Size:
    quick: bool
    epochs: int  # the paper's are 50,000
    trials: int  # the paper's are 10


@dataclass(frozen=True)
class Finding:
    subject: str
    paper: str
    ours: str


@dataclass(frozen=True)
class Result:
    title: str
    setting: str  # what was run, and where that is less than the paper's
    findings: list[Finding]
    tables: dict[str, list[Row]]
    figures: dict[str, Figure]


@dataclass
class Notebook:
    path: Path
    size: Size
    cache: dict[str, Row] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.path.exists():
            with reading(self.path, "a study's progress"):
                self.cache = dict(json.loads(self.path.read_text(encoding="utf-8")))

    def row(self, compute: Callable[..., Row], **settings: Any) -> Row:
        """The settings joined with `compute(**settings)`, which is cached on disk by its name and the settings."""
        key = json.dumps([compute.__name__, settings], sort_keys=True)
        if key not in self.cache:
            progress.note(", ".join(f"{name} {value}" for name, value in settings.items()))
            self.cache[key] = json.loads(
                json.dumps(compute(**settings), default=lambda item: np.asarray(item).tolist())
            )
            with replacing(self.path) as scratch:
                scratch.write_text(json.dumps(self.cache), encoding="utf-8")
        return settings | self.cache[key]


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def column(rows: list[Row], name: str) -> Array:
    return np.array([row[name] for row in rows], dtype=float)


def curves(axes: Axes, rows: list[Row], x: str, y: str, by: str | None = None, log_x: bool = True) -> None:
    """Plot the mean of y at each x, with one curve for each value of `by`."""
    groups = {None: rows} if by is None else {row[by]: where(rows, **{by: row[by]}) for row in rows}
    for label, group in groups.items():
        x_values = sorted({row[x] for row in group})
        means = [column(where(group, **{x: value}), y).mean() for value in x_values]
        axes.plot(x_values, means, "o-", markersize=3, label=label)
    axes.set(xlabel=x, ylabel=y, yscale="log", xscale="log" if log_x else "linear")
    if log_x:
        plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)


def slope(rows: list[Row], x: str, y: str) -> float:
    """The least-squares slope of log y against log x."""
    return float(np.polyfit(np.log(column(rows, x)), np.log(column(rows, y)), 1)[0])
