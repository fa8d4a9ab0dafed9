"""Putting results on a common footing: the same quantities, columns, nodes and times, in the same order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bochner.arrays import Array
from bochner.data.own_meshes import OwnMesh, corresponds, strangers, typical
from bochner.data.resampling import SAME_PLACE, common_grid, refined, resampled, stopped_early
from bochner.data.results import NODE_NUMBERS, Layout, Result
from bochner.errors import InputError, counted, listing
from bochner.names import loose, match_names, split_index, split_unit, with_unit
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity

# A step takes one axis of a quantity's values, moved to the front and flattened to (count, rest), to the common one.
type Step = Callable[[Array], Array]
# A common grid takes up small features of single runs while the quantity holds fewer numbers than this in all.
AFFORDABLE = 2e7
# Two runs, or up to this share, may have another mesh than all the rest, without the study being one of shapes.
STRAY = 0.1


@dataclass
class Alignment:
    """How results of several layouts become rows of `outputs`. Those that cannot are in `odd`, with the reason.

    The layout that most runs have sets the order, so no single run can make the others the odd ones.
    """

    layouts: Mapping[Hashable, Layout]
    counts: Mapping[Hashable, int]
    results: Callable[[Hashable], Iterable[Array]] = lambda _: ()  # the flat values of each run with a layout
    outputs: Outputs = field(init=False)
    _named: Outputs = field(init=False)  # the same, with any names that only a few of the runs have
    odd: dict[Hashable, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _steps: dict[tuple[Hashable, str], list[tuple[int, Step]]] = field(default_factory=lambda: defaultdict(list))

    _changing: dict[str, tuple[int, bool]] = field(default_factory=dict)  # a mesh's axis, and whether nodes only move
    _refined: dict[tuple[bytes, ...], Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.outputs = next(iter(self.layouts.values())).outputs
        if len(self.layouts) == 1:
            return
        bare = {key: layout.outputs for key, layout in self.layouts.items() if _is_bare(layout.outputs)}
        self.layouts = {key: _named_like(own, self.layouts.values()) for key, own in self.layouts.items()}
        self._keep_usual({key: _contents(layout.outputs) for key, layout in self.layouts.items()})
        usual = self.layouts[max(self._kept, key=self.counts.__getitem__)].outputs
        # Runs that are odd in one quantity must have no say in the grid of another, so the plan is made twice.
        for _ in range(2):
            self._steps.clear()
            self._changing.clear()
            self.notes.clear()
            odd_before, quantities = len(self.odd), [self._common(quantity) for quantity in usual]
            if len(self.odd) == odd_before:
                break
        self.outputs = self._named = usual.with_quantities(quantities)
        self.notes = list(dict.fromkeys(self.notes))
        unnamed = [key for key in self._kept if key in bare and bare[key].shape == self.outputs.shape]
        mostly_unnamed = 2 * sum(self.counts[key] for key in unnamed) > sum(self.counts[key] for key in self._kept)
        if mostly_unnamed:
            self.outputs = bare[unnamed[0]]

    def row(self, key: Hashable, values: Array) -> Array:
        """The flat values of a result with this layout, as a flat row of `outputs`."""
        if len(self.layouts) == 1:
            return values
        remeshed = {name for name, (_, moving) in self._changing.items() if not moving}
        return self._named.join(
            [np.zeros(q.size) if q.name in remeshed else self._part(key, values, q.name).ravel() for q in self._named]
        )

    def own_meshes(self, key: Hashable, values: Array) -> dict[str, OwnMesh]:
        """Of the quantities whose meshes change. One that is meshed anew has only zeros in `row`."""
        own, found = self.layouts[key].outputs, {}
        for name, (axis, moving) in self._changing.items():
            mesh, usual = (
                own.quantities[_position(own, name)].axes[axis],
                self._named.quantities[_position(self._named, name)].axes[axis],
            )
            assert mesh is not None and usual is not None
            if mesh.points.shape[1] != usual.points.shape[1]:
                mesh = replace(mesh, points=usual.checked_positions(mesh.points))
            found[name] = OwnMesh(mesh, None if moving else self._part(key, values, name))
        return found

    def _part(self, key: Hashable, values: Array, name: str) -> Array:
        own = self.layouts[key].outputs
        position = _position(own, name)
        part = values[own.columns[position]].reshape(own.quantities[position].layout)
        for axis, step in self._steps[key, name]:
            front = np.moveaxis(part, axis, 0)
            part = np.moveaxis(step(front.reshape(len(front), -1)).reshape(-1, *front.shape[1:]), 0, axis)
        return part

    @property
    def _kept(self) -> list[Hashable]:
        return [key for key in self.layouts if key not in self.odd]

    def _keep_usual(self, descriptions: Mapping[Hashable, str]) -> None:
        """Set aside the layouts whose description is not the one that most runs have."""
        votes = Counter[str]()
        for key in self._kept:
            votes[descriptions[key]] += self.counts[key]
        usual = votes.most_common(1)[0][0]
        for key in self._kept:
            if descriptions[key] != usual:
                self.odd[key] = f"its output has {descriptions[key]}, but most runs gave {usual}"

    def _usual_unit(self, name: str, units: Mapping[Hashable, str]) -> str:
        """The one that most runs state. Runs that state another are set aside."""
        votes = Counter[str]()
        for key in self._kept:
            votes[units[key]] += self.counts[key] * bool(units[key])
        usual = votes.most_common(1)[0][0]
        self._keep_usual({key: f"{name or 'values'} in {unit or usual}" for key, unit in units.items()})
        return usual

    def _common(self, usual: Quantity) -> Quantity:
        own = {key: (o := self.layouts[key].outputs).quantities[_position(o, usual.name)] for key in self._kept}
        usual = replace(usual, unit=self._usual_unit(usual.name, {key: q.unit for key, q in own.items()}))
        if usual.labels and usual.layout and (len(usual.layout) == 1 or usual.mesh is None):
            width = usual.size // usual.layout[0]
            for key in self._kept:
                if (labels := own[key].labels or ()) != usual.labels:
                    order = match_names(usual.labels[::width], labels[::width], "a result")
                    self._steps[key, usual.name].append((0, itemgetter(order)))
            return usual
        if usual.labels and usual.layout:  # unlike columns that were read as one field
            stems = {
                key: [split_index(label)[0] for label in (q.labels or ())[: q.shape[-1]]] for key, q in own.items()
            }
            self._keep_usual({key: f"the columns {', '.join(names)}" for key, names in stems.items()})
        axes, layout = list(usual.axes), list(usual.layout)
        for axis in range(len(layout)):
            meshes = {key: own[key].axes[axis] for key in self._kept}
            placed = {key: mesh for key, mesh in meshes.items() if mesh is not None}
            if not self._is_axis(meshes):
                self._keep_usual({key: f"shape {_shape_beside_meshes(own[key], axis)}" for key in self._kept})
                axes[axis], layout[axis] = None, own[self._kept[0]].layout[axis]
                continue
            name = next(iter(placed.values())).name
            self._usual_unit(name, {key: mesh.unit if mesh else "" for key, mesh in meshes.items()})
            placed = {key: mesh for key, mesh in placed.items() if key not in self.odd}
            sizes = {key: own[key].layout[axis] for key in self._kept}
            axes[axis] = mesh = self._common_axis(placed, sizes, usual.name, axis)
            layout[axis] = mesh.count()
        shape = usual.shape if tuple(layout) == usual.layout else tuple(layout)
        return replace(usual, shape=shape, layout=tuple(layout), axes=tuple(axes))

    def _is_axis(self, meshes: Mapping[Hashable, Mesh | None]) -> bool:
        """A first column that is merely in order may be an output. It is an axis if the runs show that."""
        placed = {key: mesh for key, mesh in meshes.items() if mesh is not None}
        if not any(self.layouts[key].guessed_axis for key in placed):
            return bool(placed)
        if len(placed) < len(meshes):
            return False
        first = next(iter(placed.values()))
        if first.extent > 1:
            if 2 * len({mesh.count() for mesh in placed.values()}) > 2 + len(placed) / 2 > 4:
                raise InputError(
                    "The results each have their own points. Choose the columns that are no coordinates, with "
                    "`field` (--field)."
                )
            return all(_matching(mesh, first) is not None for mesh in placed.values())
        lengths = Counter[int]()
        for key, mesh in placed.items():
            lengths[mesh.count()] += self.counts[key]
        usual, votes = lengths.most_common(1)[0]
        ends = np.array([(m.coordinate.min(), m.coordinate.max()) for m in placed.values() if m.count() == usual])
        if 2 * votes <= lengths.total() or np.ptp(ends, axis=0).max() <= SAME_PLACE * np.ptp(ends):
            return True
        if np.ptp(ends[:, 0]) <= np.abs(np.diff(first.coordinate)).max() and _is_even(placed.values()):
            raise InputError(
                "The first column of the results rises in even steps that differ from run to run. If it is the time or "
                'the position, set axis = "1" (--axis 1), and if it is an output, axis = "none".'
            )
        return False

    def _common_axis(
        self, meshes: Mapping[Hashable, Mesh], sizes: Mapping[Hashable, int], name: str, axis: int
    ) -> Mesh:
        self._keep_usual(
            {key: _kind(meshes[key] if key in meshes else next(iter(meshes.values()))) for key in self._kept}
        )
        meshes, votes = {key: mesh for key, mesh in meshes.items() if key not in self.odd}, Counter[bytes]()
        for key, mesh in meshes.items():
            votes[_signature(mesh)] += self.counts[key]
        usual = max(meshes.values(), key=lambda mesh: votes[_signature(mesh)])
        for key in sizes.keys() - meshes.keys() - self.odd.keys():  # stored before grids were kept
            if sizes[key] != usual.count() or len(votes) > 1:
                self.odd[key] = "it was stored without its grid, and the other runs' grids differ"
        orders = {key: _matching(mesh, usual) for key, mesh in meshes.items()}
        unmatched = [key for key, order in orders.items() if order is None]
        if unmatched and usual.extent == 1 and loose(usual.name) not in NODE_NUMBERS:
            return self._resampled_axis(meshes, usual, name, axis)
        if unmatched and usual.extent > 1:
            moving = all(corresponds(mesh, usual) for mesh in meshes.values())
            if moving or sum(self.counts[key] for key in unmatched) > max(STRAY * votes.total(), 2):
                return self._changing_axis(meshes, moving, name, axis)
        for key, order in orders.items():
            step = _interpolating(meshes[key], usual) if order is None else itemgetter(order)
            if step is None:
                self.odd[key] = f"its mesh, {meshes[key]!r}, has other points than the {usual!r} of the other runs"
                continue
            self._steps[key, name].append((axis, step))
            if order is None:
                self.notes.append(
                    "A few runs have another mesh of the same region, and are interpolated to the usual one."
                )
        return usual

    def _changing_axis(self, meshes: Mapping[Hashable, Mesh], moving: bool, name: str, axis: int) -> Mesh:
        self.odd |= strangers(meshes, self.counts, moving)
        self._changing[name] = axis, moving
        return typical([mesh for key, mesh in meshes.items() if key not in self.odd] or list(meshes.values()), moving)

    def _series(self, key: Hashable, grid: Array) -> Iterator[tuple[Array, Array]]:
        """The grid and the (len(grid), rest) values of each quantity on it, for each run with this layout."""
        outputs = self.layouts[key].outputs
        for values, (quantity, columns) in product(self.results(key), zip(outputs, outputs.columns, strict=True)):
            for axis, mesh in enumerate(quantity.axes):
                if mesh is not None and mesh.extent == 1 and np.array_equal(mesh.coordinate, grid):
                    yield grid, np.moveaxis(values[columns].reshape(quantity.layout), axis, 0).reshape(len(grid), -1)

    def _resampled_axis(self, meshes: Mapping[Hashable, Mesh], usual: Mesh, name: str, axis: int) -> Mesh:
        coordinate, keys = usual.name or "the axis", list(meshes)
        grids, counts = [meshes[key].coordinate for key in keys], np.array([self.counts[key] for key in keys])
        short = stopped_early(grids, counts)
        for key, grid in ((keys[k], grids[k]) for k in np.flatnonzero(short)):
            self.odd[key] = (
                f"its {coordinate} runs only from {grid.min():g} to {grid.max():g}, short of the other runs'"
            )
        kept = np.flatnonzero(~short)
        distinct = Counter[bytes]()
        for k in kept:
            distinct[grids[k].tobytes()] += int(counts[k])
        target = common_grid([np.frombuffer(grid) for grid in distinct], np.array(list(distinct.values())))
        # Quantities on the same grids get the same refinement, so that they stay side by side.
        if (shared := tuple(distinct)) not in self._refined:
            others = (k for k in kept if not np.array_equal(grids[k], target))
            series = (own for k in others for own in self._series(keys[k], grids[k]))
            columns = self.layouts[keys[0]].outputs.size / len(grids[0])
            self._refined[shared] = refined(target, series, AFFORDABLE / (columns * counts.sum()))
        target = self._refined[shared]
        for k in kept:
            if not np.array_equal(grids[k], target):
                self._steps[keys[k], name].append((axis, partial(_on_grid, grid=grids[k], target=target)))
        if len(distinct) > 1:
            note = f"The runs differ in {coordinate}, so they are interpolated to {len(target)} common values"
            self.notes.append(f"{note} from {target.min():.4g} to {target.max():.4g}, which all of them cover.")
        return Mesh(target, association="point", name=usual.name, unit=usual.unit)


def _is_bare(outputs: Outputs) -> bool:
    return not outputs.has_labels and all(quantity.mesh is None for quantity in outputs)


def _named_like(layout: Layout, others: Iterable[Layout]) -> Layout:
    """A bare array is matched by position to the first named result of its shape. Its grid stays unknown."""
    if _is_bare(layout.outputs):
        for outputs in (other.outputs for other in others):
            if outputs.has_labels and outputs.shape == layout.outputs.shape:
                return Layout(outputs.with_quantities(replace(q, axes=(None,) * len(q.axes)) for q in outputs))
    return layout


def _on_grid(values: Array, grid: Array, target: Array) -> Array:
    """A column that is the axis itself becomes the common one exactly, and so is constant over the runs."""
    return np.where((values == grid[:, None]).all(axis=0), target[:, None], resampled(values, grid, target))


def _shape_beside_meshes(quantity: Quantity, axis: int) -> str:
    """With n for each other axis that has positions, since those may differ between runs."""
    placed = [mesh is not None and k != axis for k, mesh in enumerate(quantity.axes)]
    if not any(placed):
        return str(quantity.shape)
    return f"({', '.join('n' if own else str(size) for own, size in zip(placed, quantity.layout, strict=True))})"


def _kind(mesh: Mesh) -> str:
    """A flat mesh and a curved surface are of one kind, since a plate may bend."""
    dimension = mesh.extent if mesh.cells is None else mesh.cells.shape[1] - 1
    return f"values on the {mesh.association or 'point'}s of a mesh of {counted(max(dimension, 1), 'dimension')}"


def _interpolating(mesh: Mesh, usual: Mesh) -> Step | None:
    """None unless the two cover the same region."""
    if usual.extent < 2 or mesh.cells is None or usual.cells is None or mesh.points.shape[1] != usual.points.shape[1]:
        return None
    matrix, outside = mesh.transfer(usual.positions)
    return None if outside.any() or usual.transfer(mesh.positions)[1].any() else matrix.__matmul__


def _is_even(meshes: Iterable[Mesh]) -> bool:
    return all(np.ptp(steps := np.diff(mesh.coordinate)) <= 0.05 * np.abs(steps).mean() for mesh in meshes)


def _signature(mesh: Mesh) -> bytes:
    return hashlib.blake2b(mesh.positions.tobytes(), digest_size=16).digest()


def _position(outputs: Outputs, name: str) -> int:
    return 0 if len(outputs) == 1 else outputs.index(name)


def _contents(outputs: Outputs) -> str:
    """The quantities that a layout has, in words that do not depend on their order or their grids."""
    if len(outputs) == 1 and not outputs.as_dict and not outputs.quantities[0].labels:
        return f"one array of {counted(len(outputs.quantities[0].layout), 'axis', 'axes')}"
    described = []
    for quantity in outputs:
        labels = sorted(map(loose, quantity.labels or ()))
        columns = (
            f" ({len(labels)} columns, {hashlib.sha256(str(labels).encode()).hexdigest()[:4]})"
            if len(labels) > 1
            else ""
        )
        axes = f" on {counted(len(quantity.layout), 'axis', 'axes')}" if quantity.layout and not labels else ""
        described.append(f"{with_unit(loose(split_unit(quantity.name)[0]), quantity.unit)}{columns}{axes}")
    return ", ".join(sorted(described))


def _matching(mesh: Mesh, usual: Mesh) -> Array | slice | None:
    """The index that puts values on `mesh` in the order of `usual`, or None if it has other positions."""
    from scipy.spatial import KDTree

    if mesh.positions.shape != usual.positions.shape:
        return None
    tolerance = SAME_PLACE * np.ptp(usual.positions, axis=0).max()
    if usual.extent == 1:  # steps may span many decades, so each must agree
        gaps = np.diff(np.unique(usual.coordinate))
        tolerance = min(tolerance, 1e-3 * gaps.min(initial=np.inf))
    if mesh is usual or np.abs(mesh.positions - usual.positions).max() <= tolerance:
        return slice(None)
    distances, order = KDTree(mesh.positions).query(usual.positions, p=np.inf)
    return order if distances.max() <= tolerance and len(np.unique(order)) == len(order) else None


class Stacked(NamedTuple):
    outputs: Outputs
    rows: Array
    notes: tuple[str, ...]  # on what was done to the results
    own_meshes: tuple[dict[str, OwnMesh], ...]


def stacked(results: Iterable[Result], names: Sequence[object]) -> Stacked:
    """The results as flat rows. One that does not fit is refused by name.

    Results that come one at a time are not kept, so a mesh that they share is held only once.
    """
    keys, values, layouts = [], [], dict[Hashable, Layout]()
    by_layout = defaultdict[Hashable, list[Array]](list)
    for result in results:
        keys.append(key := result.layout.digest)
        values.append(result.values)
        by_layout[key].append(result.values)
        if key not in layouts:
            layouts[key] = result.layout.sharing_cells(next(iter(layouts.values()), result.layout))
    alignment = Alignment(layouts, Counter(keys), by_layout.__getitem__)
    if odd := [(name, alignment.odd[key]) for name, key in zip(names, keys, strict=True) if key in alignment.odd]:
        others = f" The same goes for {listing(name for name, _ in odd[1:])}." if len(odd) > 1 else ""
        raise InputError(f"{odd[0][0]} does not fit the other runs: {odd[0][1]}.{others}")
    rows = np.zeros((len(keys), alignment.outputs.size))
    for row, key, flat in zip(rows, keys, values, strict=True):
        row[:] = alignment.row(key, flat)
    own = tuple(alignment.own_meshes(key, flat) for key, flat in zip(keys, values, strict=True))
    return Stacked(alignment.outputs, rows, tuple(alignment.notes), own)
