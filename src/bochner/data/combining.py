"""One run table from runs that each have their own grid, or from several tables."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from bochner.arrays import Array
from bochner.data.alignment import Alignment, Stacked, stacked
from bochner.data.results import Layout, as_result
from bochner.data.runs import RunTable, has_rows
from bochner.errors import InputError, listing
from bochner.names import column_names, name_order, with_names
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.mesh import Mesh


def mesh_for_each_run(values: Any, mesh: Any) -> list[Any] | None:
    """None unless `mesh` is a list with an entry for each run, or a dict by quantity with such a list in it."""
    if not isinstance(mesh, Mapping):
        return mesh if _is_one_a_run(values, mesh) else None

    def own_values(name: str) -> Any:
        return values.get(name, values) if isinstance(values, Mapping) else values

    lists = {name: own for name, own in mesh.items() if _is_one_a_run(own_values(name), own)}
    if not lists:
        return None
    return [{**mesh, **dict(zip(lists, row, strict=True))} for row in zip(*lists.values(), strict=True)]


def _is_one_a_run(values: Any, mesh: Any) -> bool:
    if not isinstance(mesh, list) or not mesh or isinstance(mesh[0], Real):
        return False
    columns = list(values.values()) if isinstance(values, Mapping) else [values]
    if not all(has_rows(column) and len(column) == len(mesh) for column in columns):
        return False
    first = mesh[0]
    runs = [next(iter(column)) for column in columns]
    arrays = [own for run in runs for own in (run.values() if isinstance(run, Mapping) else [run])]
    return isinstance(first, Mesh | tuple | Mapping) or any(len(first) in np.shape(own) for own in arrays)


def on_own_meshes(params: Any, values: Any, meshes: Sequence[Any]) -> RunTable:
    results = []
    for row, mesh in enumerate(meshes):
        result = as_result(
            {name: column[row] for name, column in values.items()} if isinstance(values, Mapping) else values[row]
        )
        try:
            results.append(replace(result, layout=Layout(result.outputs.on(mesh))))
        except InputError as error:
            raise InputError(f"Run {row}: {error}") from None
    return RunTable.of_results(params, stacked(results, [f"Run {row}" for row in range(len(results))]))


def concatenated(tables: Sequence[RunTable], inputs: Inputs | None) -> RunTable:
    """The runs of all the tables, with ids such as "2:17" for run 17 of the second.

    Without `inputs`, those of a table that hold all the runs are taken. Runs of other inputs then count as chosen.
    """
    if len(tables) == 1:
        return tables[0]
    labels = next((own for table in tables if (own := column_names(table.params))), None)
    params = [_named_as(labels, table.params, k) for k, table in enumerate(tables, 1)]
    together = with_names(np.vstack(params), labels)
    inputs = inputs or _inputs_of_all(tables, together)
    ids = np.array([f"{k}:{run}" for k, table in enumerate(tables, 1) for run in table.ids])
    if any(any(table.own_meshes) for table in tables):
        found = stacked([result for table in tables for result in table.results()], [f"Run {run}" for run in ids])
    else:
        found = _on_common_footing(tables)
    notes = tuple(dict.fromkeys([*(note for table in tables for note in table.notes), *found.notes]))
    failed = [
        replace(f, id=f"{k}:{f.id}", params=_named_as(labels, with_names(f.params[None], column_names(t.params)), k)[0])
        for k, t in enumerate(tables, 1)
        for f in t.failed
    ]

    def is_other_law(table: RunTable) -> bool:
        return bool(inputs and table.inputs and table.inputs.reordered(inputs.names, "a store").differences(inputs))

    return RunTable.of_results(
        together,
        found._replace(notes=notes),
        ids,
        seconds=np.concatenate([table.seconds for table in tables]),
        chosen=np.concatenate([table.chosen | is_other_law(table) for table in tables]),
        inputs=inputs.reordered(labels, "inputs") if inputs and inputs.named and labels else inputs,
        failed=failed,
    )


def _on_common_footing(tables: Sequence[RunTable]) -> Stacked:
    flat: dict[Hashable, Array] = {k: table.outputs.flatten(table.values) for k, table in enumerate(tables)}
    layouts = {k: Layout(table.outputs) for k, table in enumerate(tables)}
    alignment = Alignment(dict(layouts.items()), {k: len(table) for k, table in enumerate(tables)}, flat.__getitem__)
    for k, cause in alignment.odd.items():
        raise InputError(
            f"The runs of source {cast(int, k) + 1} do not fit the others: {cause}. --field picks shared quantities."
        )
    rows = np.array([alignment.row(k, row) for k, own in flat.items() for row in own])
    own_meshes = tuple(alignment.own_meshes(k, row) for k, own in flat.items() for row in own)
    return Stacked(alignment.outputs, rows, tuple(alignment.notes), own_meshes)


def _named_as(labels: Sequence[str] | None, params: Array, source: int) -> Array:
    own = column_names(params)
    array = np.asarray(params).reshape(len(params), -1)
    if labels and array.shape[1] != len(labels):
        raise InputError(
            f"Source {source} has the inputs {listing(own or [array.shape[1]])}, and not {listing(labels)}."
        )
    return array[:, name_order(labels, own, f"Source {source}")]


def _inputs_of_all(tables: Sequence[RunTable], params: Array) -> Inputs | None:
    known = [table.inputs for table in tables if table.inputs is not None]
    for inputs in reversed(known):
        with suppress(InputError):
            if not inputs.outside(inputs.table(params, "params")):
                return inputs
    if known:
        raise InputError("None of the stores has inputs that hold all the runs. Give `inputs` (--inputs) that do.")
    return None
