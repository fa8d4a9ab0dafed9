"""What a study is given and what it returns. Finished pieces of work are kept, so a study resumes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bochner import progress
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
    kept: dict[str, Row] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.path.exists():
            with reading(self.path, "a study's progress"):
                self.kept = dict(json.loads(self.path.read_text(encoding="utf-8")))

    def row(self, compute: Callable[..., Row], **settings: Any) -> Row:
        """The settings and what `compute` makes of them, computed only once."""
        key = json.dumps([compute.__name__, settings], sort_keys=True)
        if key not in self.kept:
            progress.note(", ".join(f"{name} {value}" for name, value in settings.items()))
            self.kept[key] = json.loads(json.dumps(compute(**settings), default=lambda item: np.asarray(item).tolist()))
            with replacing(self.path) as scratch:
                scratch.write_text(json.dumps(self.kept), encoding="utf-8")
        return settings | self.kept[key]


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def column(rows: list[Row], name: str) -> Any:
    return np.array([row[name] for row in rows], dtype=float)


def curves(axes: Any, rows: list[Row], x: str, y: str, by: str | None = None, log_x: bool = True) -> None:
    """For each value of `by`, the mean of y at each x."""
    for group in dict.fromkeys(row.get(by or "") for row in rows):
        own = rows if by is None else where(rows, **{by: group})
        places = sorted({row[x] for row in own})
        axes.plot(
            places, [column(where(own, **{x: place}), y).mean() for place in places], "o-", markersize=3, label=group
        )
    axes.set(xlabel=x, ylabel=y, yscale="log", xscale="log" if log_x else "linear")
    for axis in (axes.xaxis, axes.yaxis)[not log_x :]:
        plain_ticks(axis)


def slope(rows: list[Row], x: str, y: str) -> float:
    """Of log y against log x."""
    return float(np.polyfit(np.log(column(rows, x)), np.log(column(rows, y)), 1)[0])
