"""Runs that each have a mesh of their own. The field network is trained on those, and needs no common one.

Statistics and all else that does need one get a mesh that covers every shape. Where the shapes differ, the network also
sees each node's depth in its shape. That is known on a mesh of the shape, and is otherwise learned.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from bochner import progress
from bochner.arrays import Array
from bochner.data.own_meshes import OwnMesh
from bochner.data.runs import RunTable
from bochner.fitting.field.assembly import LABEL, assembled, final_residuals
from bochner.fitting.field.distilling import distil
from bochner.fitting.field.domains import STEP_SHARE
from bochner.fitting.field.setting import Setting
from bochner.fitting.field.shapes import Shapes, shapes_of
from bochner.fitting.reduced import Reduced
from bochner.fitting.selection import Selection, constant
from bochner.maps.bulk import in_bulk, values_in_bulk
from bochner.maps.elementary import Affine
from bochner.maps.field import AtPlaces
from bochner.methods.field.ensemble import FAINT, MEASURED, Ensemble
from bochner.methods.field.pairs import MOST_PAIRS, Pairs, place_scaling, weights_in
from bochner.model.geometry import Domain, Field, Geometry, Wall
from bochner.model.held_out import HeldOut
from bochner.model.summary import Candidate
from bochner.spaces.outputs.boundary import with_cells
from bochner.spaces.outputs.gram import inner_products
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis

# Beyond its shape the network is trained faintly on the nearest node's value, so that it stays easy to distil.
OUTSIDE_SHARE, OUTSIDE_WEIGHT = 0.1, 1e-3


def fit_remeshed(runs: RunTable, setting: Setting) -> tuple[Outputs, dict[int, Selection]]:
    """The outputs with those quantities on their common meshes, and the model of each."""
    quantities, selections, known = list(runs.outputs), {}, dict[tuple[Any, ...], Shapes]()
    for k in runs.remeshed:
        own, quantity = runs.own(k) or [], quantities[k]
        assert quantity.mesh is not None and quantity.mesh_axis is not None
        summary = np.array([[np.nanmean(run.values), np.nanstd(run.values)] for run in own if run.values is not None])
        informed = replace(setting, runs=replace(setting.runs, targets=summary - summary.mean(axis=0)))
        key = quantity.mesh.association, *(run.mesh.points.sum() for run in own)
        if key not in known:
            known[key] = shapes_of(informed, [run.mesh for run in own], quantity.mesh)
        quantities[k] = quantity.with_axis(quantity.mesh_axis, known[key].mesh)
        selections[k] = Remeshed(informed, quantities[k], own, known[key]).fit()
    return runs.outputs.with_quantities(quantities), selections


class _Sample(NamedTuple):
    """Some of one run's values."""

    coordinates: Array
    components: Array
    values: Array
    weights: Array
    depths: Array  # as the network feels them


@dataclass(frozen=True)
class Remeshed:
    setting: Setting
    quantity: Quantity  # on `shapes.mesh`
    runs: Sequence[OwnMesh]
    shapes: Shapes

    def fit(self) -> Selection:
        setting, learned, pairs = self.setting, self.shapes.learned, self._pairs
        steps = setting.runs.effort.field_steps * (1 - STEP_SHARE if learned else 1)
        ensemble = Ensemble(pairs, setting.runs, int(steps))
        ensemble.validate()
        field = Field(ensemble.finish(), setting.scaling, self._scaling, Places.of(self.quantity))
        estimate = ensemble.estimate(self._fresh())
        missed, trained, excess = self._held_out(ensemble, field)
        # The error where the depth has to be predicted, as it is on the common mesh.
        unaided = float(np.hypot(estimate.error, excess * learned.improvement if learned else 0))
        wall = None if learned is None else replace(learned.wall, gain=estimate.error / (unaided or 1.0))
        geometry = Geometry(field, None, wall, self._domain, remeshed=True, placeless=self.shapes.placeless)
        depth, columns = self.shapes.depth, self.quantity.mesh_indices()

        def at(nodes: Array) -> AtPlaces:
            return field.at(nodes, wall=None if depth is None else depth.at(columns[nodes]).map)

        def present(points: Array, nodes: Array) -> Array:
            if depth is None:
                return np.ones((len(points), len(nodes)), bool)
            return depth.at(columns[nodes]).coordinates(points) > -0.01

        gram = None if self.quantity.norm == "Euclidean" else sparse.diags_array(self._weights(self.quantity)).tocsr()
        # Without common places nothing is predicted on the common mesh, and any basis will do.
        wanted = np.inf if geometry.placeless else unaided
        network = distil(
            at,
            self._weights(self.quantity),
            setting,
            min(wanted, ensemble.unit),
            [np.sqrt(np.mean(missed.residuals**2, axis=0))],
            present,
        )
        unaided = float(np.hypot(unaided, 0 if geometry.placeless else network.loss))

        # Norms on the common mesh are scaled so that a root mean square over the runs' own nodes carries over.
        size = float(np.sqrt(np.average(pairs.values**2, weights=pairs.weights))) or 1.0
        whole = np.sqrt(inner_products(np.ones((1, self.quantity.size)), gram)[0, 0])
        fields = network.offset + network.coordinates(setting.runs.points) @ network.vectors
        counted = 1.0 if self._domain is None else self._domain.presence
        variation = float(np.sqrt(np.mean(fields.var(axis=0) * counted))) or size
        before = Reduced(setting.runs, Basis(network.offset, network.vectors[:0]), whole * variation, size / variation)
        missed = HeldOut(missed.rows, final_residuals(trained, missed.residuals, unaided**2))
        found = assembled(constant(before), network, 1.0, fields, missed, unaided / variation, gram)
        note = (
            f"Each run has its own mesh. The error of {self.quantity.name or 'the output'} is that on a mesh of the "
            f"shape. Without one, as for statistics, it is {unaided / size:.1e}."
        )
        return replace(
            found,
            candidates=(Candidate("field", LABEL, estimate.error / size, 1.0),),
            notes=(note,) if learned else (),
            interval=estimate.interval,
            error=estimate.error / size,
            geometry=geometry,
        )

    @cached_property
    def _domain(self) -> Domain | None:
        return self.shapes.domain and self.shapes.domain.over(self.quantity.mesh_indices())

    def _values(self, run: int) -> Array:
        return np.ravel(cast(Array, self.runs[run].values))

    def _own(self, run: int) -> Quantity:
        assert self.quantity.mesh_axis is not None
        return self.quantity.with_axis(self.quantity.mesh_axis, self.runs[run].mesh)

    def _weights(self, quantity: Quantity) -> Array:
        if quantity.norm == "Euclidean":
            return np.ones(quantity.size)
        assert quantity.mesh is not None and quantity.mesh_axis is not None
        return weights_in(quantity.with_axis(quantity.mesh_axis, with_cells(quantity.mesh)).gram("l2"), quantity.size)

    def _depths(self, run: int, positions: Array) -> Array:
        learned = self.shapes.learned
        if learned is None:
            return np.zeros(len(positions))
        return Wall.felt(self.shapes.boundaries[run].depth(positions), learned.wall.reach)

    def _sample(self, run: int) -> _Sample:
        own, rng = self._own(run), np.random.default_rng([self.setting.runs.seed, run])
        mesh, values = self.runs[run].mesh, self._values(run)
        nodes = rng.permutation(own.size)[: MOST_PAIRS // len(self.runs)]
        positions, repeats = np.unique(own.mesh_indices()[nodes], return_inverse=True)
        depths = np.abs(self._depths(run, mesh.positions[positions]))[repeats]
        inside = _Sample(*Places.of(own, self.quantity).at(nodes), values[nodes], self._weights(own)[nodes], depths)
        if self._domain is None:
            return inside
        nodes = rng.permutation(np.flatnonzero(self._domain.presence < 1))[: len(nodes) // 4]
        depths = self._depths(run, self.shapes.mesh.positions[self.quantity.mesh_indices()[nodes]])
        most = int(OUTSIDE_SHARE * len(inside.values))
        nodes, depths = nodes[depths < 0][:most], depths[depths < 0][:most]
        nearest = values[self._nearest(run, nodes)]
        outside = _Sample(*Places.of(self.quantity).at(nodes), nearest, np.full(len(nodes), OUTSIDE_WEIGHT), depths)
        return _Sample(*map(np.concatenate, zip(inside, outside, strict=True)))

    def _nearest(self, run: int, nodes: Array) -> Array:
        """For flat values on the common mesh, the run's own at the nearest place."""
        from scipy.spatial import KDTree

        index, axis = list(np.unravel_index(nodes, self.quantity.layout)), self.quantity.mesh_axis or 0
        index[axis] = KDTree(self.runs[run].mesh.positions).query(self.shapes.mesh.positions[index[axis]])[1]
        return np.asarray(np.ravel_multi_index(index, self._own(run).layout))

    @cached_property
    def _samples(self) -> list[_Sample]:
        return progress.side_by_side([partial(self._sample, run) for run in range(len(self.runs))])

    @cached_property
    def _scaling(self) -> Affine:
        return place_scaling(
            np.vstack([own.coordinates for own in self._samples]), spare=self.shapes.learned is not None
        )

    @cached_property
    def _pairs(self) -> Pairs:
        coordinates, components, values, weights, depths = map(np.concatenate, zip(*self._samples, strict=True))
        places = self._scaling(coordinates)
        places[:, -1] += depths
        runs = np.repeat(np.arange(len(self.runs)), [len(own.values) for own in self._samples])
        return self.setting.pairs(runs, places, components, values, weights)

    def _fresh(self) -> Pairs:
        """Places of the runs at new points, if they lie inside those shapes."""
        fresh, learned = self.setting.at_new_points(self._pairs.thinned(MEASURED)), self.shapes.learned
        if learned is None:
            return fresh
        assert self.quantity.mesh_axis is not None
        # The columns of the mesh's coordinates, among those of all the axes.
        before = [own for own in Places.of(self.quantity).coordinates[: self.quantity.mesh_axis] if own is not None]
        start, count = sum(own.shape[1] for own in before), len(self.shapes.boundaries[0].axes)
        own, depth = slice(1 + start, 1 + start + count), self._scaling.matrix.shape[1] - 1
        scales, shifts = self._scaling.matrix[start:, own].diagonal(), np.asarray(self._scaling.shift)[own]
        positions = (fresh.rows[:, own] - shifts) / scales
        rows = np.hstack([learned.wall.field.scaling(positions), fresh.rows[:, depth + 1 :]])
        fresh.rows[:, depth] = values_in_bulk(learned.wall.field.network, rows, np.zeros(len(rows), int))
        return fresh.select((fresh.rows[:, depth] > 0) & (fresh.weights > FAINT))

    def _held_out(self, ensemble: Ensemble, field: Field) -> tuple[HeldOut, Array, float]:
        """Residuals on the common mesh with the depth predicted, the final `field`'s on the same runs, and what
        predicting the depth adds to the error."""
        learned, rows, fields, trained, excess = self.shapes.learned, [], [], [], []
        everywhere = np.arange(self.quantity.size)
        for k, fold in enumerate(ensemble.folds):
            held = replace(field, network=ensemble.validators[k])
            geometry = Geometry(wall=None if learned is None else learned.validators[k])
            for run in fold.tolist():
                own, point = self._own(run), self.setting.runs.points[[run]]
                places, nearest = Places.of(own, self.quantity), self._nearest(run, everywhere)
                nodes, repeats = np.unique(nearest, return_inverse=True)
                truth = self._values(run)[nodes]
                missed = np.nan_to_num(in_bulk(held.at(nodes, places, geometry.wall_at(own, nodes)), point)[0] - truth)
                positions = self.runs[run].mesh.positions[own.mesh_indices()[nodes]]
                depths = None if learned is None else np.abs(self._depths(run, positions))
                trained.append(np.nan_to_num(in_bulk(field.at(nodes, places, depths), point)[0] - truth)[repeats])
                if learned is not None:
                    aided = np.nan_to_num(in_bulk(held.at(nodes, places, depths), point)[0] - truth)
                    excess.append(np.average(missed**2 - aided**2, weights=self._weights(own)[nodes]))
                rows.append(run)
                fields.append(missed[repeats])
        order = np.argsort(rows)
        return (
            HeldOut(np.array(rows)[order], np.array(fields)[order]),
            np.array(trained)[order],
            float(np.sqrt(max(np.mean(excess or 0), 0))),
        )
