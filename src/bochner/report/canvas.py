"""Drawing one quantity in the way that suits it: on its mesh, as an image, as a series, or as a few named values."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.names import split_unit
from bochner.report.style import plain_ticks
from bochner.spaces.outputs.outputs import FEW
from bochner.spaces.outputs.quantity import MOST_COMPONENTS, Quantity

# More points than a picture can show are thinned to about this many.
MOST_DRAWN = 20_000
# A series is drawn on a logarithmic axis if its positions are positive and their median is below this share of the
# last.
LOGARITHMIC = 0.05


@dataclass(frozen=True)
class Canvas:
    """`kind` is "map", "image", "series" or "few". Axes that are not drawn hold steps or components."""

    quantity: Quantity

    @cached_property
    def drawn(self) -> tuple[int, ...]:
        """The axes of the quantity's layout that one picture shows."""
        quantity, layout = self.quantity, self.quantity.layout
        if quantity.mesh is not None and quantity.mesh_axis is not None:
            steps = quantity.time_axis
            return (quantity.mesh_axis,) if quantity.mesh.extent > 1 or steps is None else (quantity.mesh_axis, steps)
        if quantity.size <= FEW:
            return ()
        longest = np.argsort(layout, kind="stable")[-2:].tolist()
        return tuple(sorted(longest)) if len(layout) > 1 and layout[longest[0]] > FEW // 2 else (longest[-1],)

    @property
    def kind(self) -> str:
        mesh = self.quantity.mesh
        return "map" if mesh is not None and mesh.extent > 1 else ("few", "series", "image")[len(self.drawn)]

    @property
    def step_axis(self) -> int | None:
        """Of a map that changes over time."""
        return self.quantity.time_axis if self.kind == "map" else None

    @property
    def is_slice(self) -> bool:
        """Whether it shows only the middle of a volume that has no mesh."""
        return self.kind == "image" and self.quantity.mesh is None and self._others > MOST_COMPONENTS

    @property
    def _others(self) -> int:
        return prod(size for k, size in enumerate(self.quantity.layout) if k not in (*self.drawn, self.step_axis))

    @property
    def components(self) -> int:
        """How many values a place holds, such as the three of a velocity."""
        return 1 if self.kind == "few" or self.is_slice else self._others

    @property
    def height(self) -> float:
        """Of a panel of width 1."""
        if self.kind != "map" or self.quantity.mesh is None:
            return 0.7
        across, up = np.ptp(self.quantity.mesh.points[:, self._space_axes()[:2]], axis=0)
        return float(np.clip(0.75 * up / across + 0.15, 0.35, 1.0))

    def steps(self, field: Array, component: int) -> Array:
        """(steps, *drawn axes) of one component. There is one step unless the map changes over time."""
        layout = self.quantity.layout
        leading = [*([] if self.step_axis is None else [self.step_axis]), *self.drawn]
        arranged = np.moveaxis(np.reshape(field, layout), leading, range(len(leading)))
        arranged = arranged.reshape(-1, *(layout[k] for k in self.drawn), self._others)
        return arranged[..., self._others // 2 if self.is_slice else component]

    def part(self, field: Array, component: int) -> Array:
        """What one picture shows: the last step of one component."""
        return np.ravel(field) if self.kind == "few" else self.steps(field, component)[-1]

    def labels(self) -> list[str]:
        quantity = self.quantity
        if quantity.labels or (quantity.name and quantity.size > 1):
            return quantity.value_labels()
        return [quantity.label or "output"] if quantity.size == 1 else [f"output {k + 1}" for k in range(quantity.size)]

    def axis_label(self, axis: int) -> str:
        mesh = self.quantity.axes[axis]
        if mesh is None:
            return (
                "step" if axis == self.quantity.time_axis else "output" if len(self.drawn) == 1 else f"index {axis + 1}"
            )
        return mesh.label or ("time" if axis == self.quantity.time_axis else "position")

    def step_title(self, step: int) -> str:
        assert self.step_axis is not None
        name, unit = split_unit(self.axis_label(self.step_axis))
        return f"{name} {self.quantity.coordinate(self.step_axis)[step]:.4g} {unit}".strip()

    def series(self, axes: Any, *fields: Array, axis: int | None = None) -> tuple[Array, ...]:
        """Label the horizontal axis, and give its coordinate and the fields in its order."""
        axis = self.drawn[0] if axis is None else axis
        x = self.quantity.coordinate(axis)
        order = np.argsort(x, kind="stable")[:: max(1, len(x) // MOST_DRAWN)]
        axes.set(xlabel=self.axis_label(axis))
        if x.min() > 0 and np.median(x) < LOGARITHMIC * x.max():
            axes.set(xscale="log", xlim=(x.min(), x.max()))
            plain_ticks(axes.xaxis)
        return x[order], *(field[order] for field in fields)

    def paint(self, axes: Any, field: Array, title: str, **style: Any) -> Any:
        """A "map" or an "image". Returns what a colour bar needs."""
        axes.set_title(f"{title} (middle slice)" if self.is_slice else title)
        if self.kind == "map":
            return self._paint_map(axes, field, title, style)
        up, across = (self.quantity.coordinate(axis) for axis in self.drawn)
        rows, columns = (np.argsort(x, kind="stable")[:: max(1, len(x) // 600)] for x in (up, across))
        axes.set(ylabel=self.axis_label(self.drawn[0]), xlabel=self.axis_label(self.drawn[1]))
        return axes.pcolormesh(across[columns], up[rows], field[np.ix_(rows, columns)], shading="nearest", **style)

    def _paint_map(self, axes: Any, field: Array, title: str, style: dict[str, Any]) -> Any:
        mesh, order = self.quantity.mesh, self._space_axes()
        assert mesh is not None
        axes.set_aspect("equal")
        axes.margins(0)
        if mesh.cells is not None and mesh.cells.shape[1] > 2:
            (x, y), (triangles, parents) = mesh.points[:, order[:2]].T, self._triangles
            if mesh.cells.shape[1] == 4:
                axes.set_title(f"{title} (middle section)")
            if mesh.association == "cell":
                return axes.tripcolor(x, y, triangles, facecolors=field[parents], **style)
            if np.isnan(field).any():
                known = np.isfinite(field)[triangles]
                means = np.nan_to_num(field)[triangles].sum(axis=1) / np.maximum(known.sum(axis=1), 1)
                return axes.tripcolor(x, y, triangles, facecolors=np.where(known.any(axis=1), means, np.nan), **style)
            return axes.tripcolor(x, y, triangles, field, shading="gouraud", **style)
        places = mesh.positions
        shown = np.arange(len(places))
        if mesh.extent == 3 and mesh.cells is None:  # a cloud is cut through its middle
            depth = np.abs(places[:, order[2]] - np.median(places[:, order[2]]))
            shown = np.flatnonzero(depth <= np.quantile(depth, min(1.0, 1.5 * len(places) ** (-1 / 3))))
            axes.set_title(f"{title} (middle section)")
        shown = shown[:: max(1, len(shown) // MOST_DRAWN)]
        axes.margins(0.05)
        size = float(np.clip(20_000 / len(shown), 4, 30))
        return axes.scatter(*places[shown][:, order[:2]].T, c=field[shown], s=size, linewidths=0, **style)

    @cached_property
    def _triangles(self) -> tuple[Array, Array]:
        """From back to front, and the cell of each. Of a solid, the faces of the cells just behind its middle plane."""
        mesh = self.quantity.mesh
        assert mesh is not None
        triangles, parents, depth = mesh.cells, mesh.parents, mesh.points[:, self._space_axes()[-1]]
        if triangles.shape[1] == 4:
            middle = (depth.min() + depth.max()) / 2
            cut = (depth[triangles].min(axis=1) < middle) & (depth[triangles].max(axis=1) >= middle)
            cut = cut if cut.any() else ~cut  # the plane passes between two bodies
            triangles = triangles[cut][:, list(combinations(range(4), 3))].reshape(-1, 3)
            parents = np.repeat(parents[cut], 4)
        order = np.argsort(depth[triangles].sum(axis=1), kind="stable")
        return triangles[order], parents[order]

    def _space_axes(self) -> Array:
        """The two to draw along, and then the one of least extent."""
        assert self.quantity.mesh is not None
        by_extent = np.argsort(-np.ptp(self.quantity.mesh.points, axis=0), kind="stable")
        return np.r_[np.sort(by_extent[:2]), by_extent[2:]]
