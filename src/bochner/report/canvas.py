"""Drawing one field in the way that suits it: on its mesh, as an image, as a series, or as a few named values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bochner.arrays import Array
from bochner.spaces.mesh import Mesh

BLUE, ORANGE, GREY = "#1f62a8", "#d9730d", "#77808a"
# Up to this many outputs with no mesh are separate quantities, and not a series.
FEW = 8
# More points than a picture can show are thinned to about this many.
MOST_DRAWN = 20_000

# Names are the user's text, so a dollar sign in one must not start mathematics.
STYLE: Any = {
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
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


@dataclass(frozen=True)
class Canvas:
    """Shows one component of fields of `shape`. `kind` is "map", "image", "series" or "few"."""

    shape: tuple[int, ...]
    mesh: Mesh | None
    names: tuple[str, ...] | None

    @property
    def kind(self) -> str:
        size = int(np.prod(self.shape))
        if self.mesh is not None:
            extent = np.count_nonzero(np.ptp(self.mesh.points, axis=0))
            return "map" if extent > 1 else "series"
        if size <= FEW:
            return "few"
        return "image" if len(self.shape) > 1 and sorted(self.shape)[-2] > FEW // 2 else "series"

    @property
    def components(self) -> int:
        """How many values a place holds, such as the three of a velocity."""
        size = int(np.prod(self.shape))
        if self.mesh is not None:
            return size // self.mesh.count(self.shape)
        return size // max(self.shape) if self.kind == "series" else 1

    @property
    def height(self) -> float:
        """Of a panel of width 1."""
        if self.kind != "map" or self.mesh is None:
            return 0.7
        across, up = np.ptp(self.mesh.points[:, self._axes()[:2]], axis=0)
        return float(np.clip(0.75 * up / across + 0.15, 0.35, 1.0))

    def part(self, field: Array, component: int) -> Array:
        if self.mesh is not None:
            return field.reshape(self.mesh.count(self.shape), -1)[:, component]
        if self.kind == "image":
            rows, columns = sorted(np.argsort(self.shape)[-2:])
            middle = tuple(slice(None) if k in (rows, columns) else n // 2 for k, n in enumerate(self.shape))
            return field.reshape(self.shape)[middle]
        if self.kind == "few":
            return field.ravel()
        return np.moveaxis(field.reshape(self.shape), int(np.argmax(self.shape)), 0).reshape(max(self.shape), -1)[
            :, component
        ]

    def labels(self) -> list[str]:
        count = int(np.prod(self.shape))
        return list(self.names or (["output"] if count == 1 else (f"output {k + 1}" for k in range(count))))

    def series(self, *fields: Array) -> tuple[Array, ...]:
        """The horizontal coordinate, and the fields in its order."""
        x = np.arange(len(fields[0]), dtype=float)
        if self.mesh is not None:
            x = self.mesh.places(self.shape)[:, self._axes()[0]]
        elif self.names is not None and all(name.replace(".", "", 1).lstrip("-").isdigit() for name in self.names):
            x = np.array(self.names, dtype=float)
        order = np.argsort(x)[:: max(1, len(x) // MOST_DRAWN)]
        return x[order], *(field[order] for field in fields)

    def paint(self, axes: Any, field: Array, title: str, **style: Any) -> Any:
        """A "map" or an "image". Returns what a colour bar needs."""
        axes.set_title(title)
        if self.mesh is None:
            return axes.imshow(field, origin="lower", aspect="auto", **style)
        order = self._axes()
        flat = len(order) == 2 or np.ptp(self.mesh.points[:, order[2]]) == 0
        axes.set_aspect("equal")
        axes.margins(0)
        if flat and self.mesh.cells is not None and self.mesh.cells.shape[1] == 3:
            x, y = self.mesh.points[:, order[:2]].T
            if self.mesh.place(self.shape) == "cell":
                return axes.tripcolor(x, y, self.mesh.cells, facecolors=field[self.mesh.parents], **style)
            if np.isnan(field).any():
                known = np.isfinite(field)[self.mesh.cells]
                means = np.nan_to_num(field)[self.mesh.cells].sum(axis=1) / np.maximum(known.sum(axis=1), 1)
                return axes.tripcolor(
                    x, y, self.mesh.cells, facecolors=np.where(known.any(axis=1), means, np.nan), **style
                )
            return axes.tripcolor(x, y, self.mesh.cells, field, shading="gouraud", **style)
        places = self.mesh.places(self.shape)
        shown = np.arange(len(places))
        if not flat:  # a solid is cut through its middle
            depth = np.abs(places[:, order[2]] - np.median(places[:, order[2]]))
            shown = np.flatnonzero(depth <= np.quantile(depth, min(1.0, 1.5 * len(places) ** (-1 / 3))))
            axes.set_title(f"{title} (middle section)")
        shown = shown[:: max(1, len(shown) // MOST_DRAWN)]
        axes.margins(0.05)
        size = float(np.clip(20_000 / len(shown), 4, 30))
        return axes.scatter(*places[shown][:, order[:2]].T, c=field[shown], s=size, linewidths=0, **style)

    def _axes(self) -> Array:
        """The space axes to draw along, then the one of least extent."""
        assert self.mesh is not None
        by_extent = np.argsort(-np.ptp(self.mesh.points, axis=0), kind="stable")
        return np.r_[np.sort(by_extent[:2]), by_extent[2:]] if self.kind == "map" else by_extent
