"""From checked runs to a model: reduce each quantity, search, blend, and measure the error."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array
from bochner.data.runs import FieldBlocks, RunTable
from bochner.errors import InputError, warn
from bochner.fitting.bounds import with_bounds
from bochner.fitting.checks import FEWEST_RUNS, reference_points
from bochner.fitting.committee import disagreement
from bochner.fitting.design_review import DesignReview
from bochner.fitting.field.applying import FEWEST_PLACES, is_promising, places_of, with_network
from bochner.fitting.field.setting import Setting
from bochner.fitting.gaps import without_gaps
from bochner.fitting.geometry import with_geometry
from bochner.fitting.omitted import check_text_columns
from bochner.fitting.papers import fit_as_written
from bochner.fitting.probes import Probes
from bochner.fitting.reduced import Reduced, design_of, sampled_rows
from bochner.fitting.scales import groups_by_scale, join_groups
from bochner.fitting.selection import Request, Selection, constant, select
from bochner.fitting.sharing import assemble, select_each
from bochner.fitting.transforms.enrichment import reduce_enriched
from bochner.maps.base import Map
from bochner.methods.base import Effort, Runs
from bochner.methods.registry import FIELD, METHODS, method_class
from bochner.methods.settings import Lasso, Network
from bochner.model.held_out import HeldOut
from bochner.model.model import FittedQuantity, Model, Sample
from bochner.spaces.outputs.reduction import ColumnBlocks, Reduction, reduce

# Below this many values, threads slow the reduction down.
THREADED = 5_000_000


def fit_model(
    runs: RunTable, grams: Sequence[Any], method: str | Lasso | Network, effort: Effort, seed: int, transforms: bool
) -> Model:
    """`runs` have passed `checked`, and `grams` has a checked Gram matrix, or None, for each quantity."""
    inputs, (points, failed) = runs.inputs, reference_points(runs)
    assert inputs is not None
    design, review = design_of(points, inputs.laws, effort, seed), DesignReview(inputs, points, failed)
    (runs, gaps), setting, suspects = without_gaps(runs), Setting(inputs, design, failed), list[int]()
    if isinstance(method, str):
        methods = METHODS if method in ("auto", FIELD) else (method,)
        if len(methods) > 1 and design.additive:
            methods = tuple(name for name in METHODS if method_class(name).additive)
        request = Request(
            methods, transforms, inputs if review.has_gaps else None, probes=Probes.of(inputs, points, failed, seed)
        )
        request = replace(request, field="alone" if method == FIELD else "if it wins" if method == "auto" else "never")
        runs, selections = _selections(runs, grams, setting, request, gaps)
        fitted = assemble(selections, len(inputs.laws))
        parts = [_validated(selection, runs, k, grams[k]) for k, selection in enumerate(selections)]
        suspects = list({row for selection in selections for row in selection.suspects})
        notes = list(dict.fromkeys(note for selection in selections for note in selection.notes))
    else:
        fitted, parts = _as_written(runs, grams, design, method)
        notes = []
    parts, geometry_notes = with_geometry(parts, runs, setting, gaps, review.has_gaps)
    notes += geometry_notes
    kept = sampled_rows(design)
    check_text_columns({name: column[kept] for name, column in runs.text_columns.items()}, parts)
    thinned = failed[np.random.default_rng(0).permutation(len(failed)) < len(failed) * len(kept) / len(points)]
    sample = Sample(len(points), points[kept], design.position[kept], thinned if len(failed) else None)
    for message in review.warnings:
        warn(message)
    notes = [*runs.notes, *review.notes, *notes]
    ids = tuple(sorted(runs.ids[suspects].tolist()))
    return Model(inputs, runs.outputs, fitted, fitted.cost, tuple(parts), sample, tuple(notes), suspects=ids)


def _reduced(fields: ColumnBlocks, gram: Any, design: Runs, reduction: Callable[..., Reduction]) -> Reduced:
    progress.note("reducing the fields")
    with threadpool_limits(1) if np.prod(fields.shape) < THREADED and fields.shape[1] > 1 else nullcontext():
        return Reduced.of(reduction(fields, gram), design)


def _selections(
    runs: RunTable, grams: Sequence[Any], setting: Setting, request: Request, gaps: Mapping[int, Array]
) -> tuple[RunTable, list[Selection]]:
    """And the runs, with the mesh that covers all shapes for a quantity that was meshed anew.

    Quantities are searched in the order of their names, so that the order of a table's columns changes nothing.
    """
    enriched = request.transforms and any(method_class(name).scouted for name in request.methods)
    reduction, fields, groups = reduce_enriched if enriched else reduce, {}, {}
    for k in (k for k in np.argsort(runs.outputs.names, kind="stable").tolist() if k not in runs.remeshed):
        fields[k] = groups_by_scale(runs.fields(k)) if grams[k] is None else [runs.fields(k)]
        groups[k] = [_reduced(group, grams[k], setting.runs, reduction) for group in fields[k]]
    quantities = runs.outputs.quantities
    places = {k: own for k in groups if request.field != "never" and (own := places_of(quantities[k], groups[k][0]))}
    if request.field == "alone" and not places and not runs.remeshed:
        raise InputError(f'method="{FIELD}" needs a field of at least {FEWEST_PLACES} places that varies. Use "auto".')
    searched = [k for k in groups if request.field != "alone" or k not in places]
    # The members run side by side, which suits matrices of this size better than threads inside each product.
    with threadpool_limits(1):
        largest = {k: constant(own[0]) for k, own in groups.items()}
        largest |= zip(searched, select_each([groups[k][0] for k in searched], request), strict=True)
        for k, own in places.items():
            if k not in searched or is_promising(largest[k], quantities[k], own, grams[k]):
                values = FieldBlocks(np.where(gaps[k], np.nan, runs.fields(k)[:, :])) if k in gaps else runs.fields(k)
                largest[k] = with_network(setting, largest[k], own, values, fields[k][0], grams[k])
        found = {k: join_groups([largest[k], *(select(small, request) for small in groups[k][1:])]) for k in groups}
        if runs.remeshed:
            from bochner.fitting.field.remeshed import fit_remeshed

            outputs, selections = fit_remeshed(runs, setting)
            runs, found = replace(runs, outputs=outputs), found | selections
    return runs, [found[k] for k in sorted(found)]


def _validated(selection: Selection, runs: RunTable, k: int, gram: Any) -> FittedQuantity:
    """Runs that were chosen, and not drawn from the inputs, are fitted but do not judge the error."""
    reduced, held_out = selection.reduced, selection.held_out
    drawn = ~runs.chosen[held_out.rows]
    if selection.interval is None and runs.chosen.any() and drawn.sum() >= FEWEST_RUNS:
        size = reduce(runs.select(np.flatnonzero(~runs.chosen)).fields(k), gram).size / reduced.scale
        reduced = replace(reduced, size=size or 1.0)
        held_out = HeldOut(held_out.rows[drawn], held_out.residuals[drawn])
    in_norm = HeldOut(held_out.rows, reduced.basis.in_norm(held_out.residuals))
    apart = disagreement(selection.distances, in_norm, len(reduced.runs))
    validation = reduced.validation(held_out, selection.rank, selection.interval_factor, apart)
    if selection.interval is not None:
        error, (low, high) = selection.error or validation.error, selection.interval
        validation = replace(validation, error=error, interval=(low * error, high * error), worst_share=0.0)
    part = replace(reduced.fitted(selection.rank, selection.candidates, validation), geometry=selection.geometry)
    return part if k in runs.remeshed else with_bounds(part, selection, runs.fields(k), gram is None)


def _as_written(
    runs: RunTable, grams: Sequence[Any], design: Runs, settings: Lasso | Network
) -> tuple[Map, list[FittedQuantity]]:
    assert runs.inputs is not None
    selections, parts = [], []
    for k, gram in enumerate(grams):
        reduced = _reduced(runs.fields(k), gram, design, partial(reduce, centre=False))
        selection = constant(reduced)
        if len(reduced.basis.vectors):
            fitted, part = fit_as_written(settings, runs.inputs, reduced, gram)
            selection = replace(selection, rank=part.rank, terms=((fitted, np.eye(part.rank)),))
        else:  # every field is zero
            part = reduced.fitted(0, (), reduced.validation(selection.held_out, 0))
        selections.append(selection)
        parts.append(part)
    return assemble(selections, len(design.laws)), parts
