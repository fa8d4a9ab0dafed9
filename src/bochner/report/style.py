"""The look that all plots share."""

from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

BLUE, ORANGE, GREY = "#1f62a8", "#d9730d", "#77808a"
# Names are the user's text, so a dollar sign in one must not start mathematics.
STYLE: Any = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 4),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "font.size": 9.5,
    "legend.frameon": False,
}


def styled() -> Any:
    return rc_context(STYLE)


def panels(rows: int, columns: int, height: float, width: float = 9.0) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def plain_ticks(axis: Any) -> None:
    """Logarithmic ticks without mathematics, and enough of them on a short axis."""
    low, high = axis.get_view_interval()
    if high < 30 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 3 * low else range(1, 10)))
    axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())


def shortened(name: str) -> str:
    return name if len(name) <= 32 else name[:31] + "…"


def grid_of_panels(count: int, most_columns: int, height: float, width: float) -> tuple[Figure, list[Axes]]:
    """`count` panels of this size, in as few rows as `most_columns` allows."""
    rows = -(-count // most_columns)
    columns = -(-count // rows)
    figure, each = panels(rows, columns, height, max(width * columns, 4.5))
    for axes in each[count:]:
        axes.remove()
    return figure, each[:count]
