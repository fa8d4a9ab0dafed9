"""A user's runs and query points, from whichever files hold them."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bochner import progress
from bochner.arrays import Array, real_array
from bochner.data.alignment import stacked
from bochner.data.readers.arrays import ARCHIVES, is_binary, located, member, pick, read_archive, read_array
from bochner.data.readers.cells import number
from bochner.data.readers.columns import Columns
from bochner.data.readers.folders import is_folder_or_pattern, numbered_files
from bochner.data.readers.meshes import mesh_in
from bochner.data.readers.results import FieldsLike, read_result
from bochner.data.readers.tables import Table, read_table
from bochner.data.results import Result
from bochner.data.runs import RunTable, are_ids
from bochner.data.store import read_store
from bochner.errors import InputError, listing, warn
from bochner.files import PathLike
from bochner.names import column_names, find_names, loose, share_names
from bochner.spaces.inputs.discrete import Choice, as_text
from bochner.spaces.inputs.joint import Inputs, InputsLike, as_inputs
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs, Values

# What Dakota calls responses that were given no descriptors.
DAKOTA_OUTPUTS = ("response_fn", "obj_fn", "least_sq_term", "nln_ineq_con", "nln_eq_con")


def read_runs(
    source: PathLike,
    values: PathLike | None = None,
    *,
    outputs: str | None = None,
    params: str | None = None,
    inputs: InputsLike | None = None,
    field: FieldsLike = None,
    axis: str | None = None,
    ignore: str | None = None,
) -> RunTable:
    """Read runs from a store or from files.

    Parameters
    ----------
    source : str or path
        A run store; an .npz or .mat file with `params` and `values`; a table; or, with `values`, only the points.
    values : str or path, optional
        The results: an array file, a table, a folder with one file for each run, or a pattern such as "runs/*/u.vtu".
    outputs, params, ignore : str, optional
        A table's columns, by names, wildcards or positions counted from 1: "u*", "a,b" or "4-9". Without `params` the
        inputs are the columns that `inputs` names, or else all that are neither outputs nor a run number.
    inputs : optional
        As in `fit`.
    field : str, list of str, or dict, optional
        The array or column to read from each result file, or the arrays of an archive. A list gives a dict by quantity,
        and so does a dict from your names to the files'.
    axis : str, optional
        The column of times or positions in each result file, or "none". By default it is found by its name.

    Returns
    -------
    RunTable

    Examples
    --------
    >>> _ = Path("runs.csv").write_text("run,a,u_1,u_2,mass\\n7,0.5,1.0,2.0,3.0\\n9,0.6,1.1,2.1,3.1\\n")
    >>> runs = bochner.read_runs("runs.csv", params="a")
    >>> runs.ids, runs.outputs.names
    (array([7, 9]), ('u', 'mass'))
    """
    path, part = located(source)
    laws = None if inputs is None else as_inputs(inputs)
    if path.is_dir():
        if values or outputs or params or axis or ignore:
            raise InputError(f"{path} is a folder, so it is read as a run store, which takes no choice of columns.")
        return _only(read_store(path), field)
    if is_binary(source):
        arrays = read_archive(path) if path.suffix.lower() in ARCHIVES else {}
        points = real_array(pick(path, arrays, part, "params") if arrays else read_array(source, ""), "params")
        design, mesh = Design(points), mesh_in(arrays, path)
        if values is None:
            if len(arrays) < 2:
                raise InputError(f"{path} holds one array. Give the fields with --values.")
            return _from_arrays(design, _archived(path, arrays, None, field), mesh)
        runs = _with_values(design, values, outputs, field, axis, ignore)
        return replace(runs, outputs=runs.outputs.on(mesh)) if runs.mesh is None else runs
    table = _oriented(read_table(path, part, _categories(laws)), laws, outputs)
    if values is not None:
        design, rest = _design(Columns.of(table), params, laws, ignore)
        return _with_values(_account_for(design, rest, params, laws), values, outputs, field, axis, ignore)
    if field is not None and outputs is None:
        raise InputError(f"{path} is one table, so choose its columns with --outputs, and not --field.")
    return _from_one_table(Columns.of(table), outputs, params, laws, ignore)


def read_points(source: PathLike, inputs: Inputs, outputs: Outputs | None = None) -> Array:
    """Points for a model with these inputs and outputs. Columns are matched by name where both sides have names."""
    if is_binary(source):
        return np.asarray(read_array(source, "params"))
    columns = Columns.of(_oriented(read_table(*located(source), _categories(inputs)), inputs, None))
    chosen = _declared_columns(columns, inputs)
    if chosen is None:
        chosen = _unnamed_columns(columns, inputs, more_follow=False)
    else:
        rest = columns.without(chosen)
        rest = rest.without(rest.run_labels())
        if outputs is not None:
            rest = rest.without(
                j for j, found in zip(rest.free, outputs.find_labels(rest.labels()), strict=True) if found
            )
        rest.name_left_out("there is no such input.")
    return columns.points(chosen)


@dataclass(frozen=True)
class Design:
    """The points of a file, and what else it says about the runs."""

    params: Array
    ids: Array | None = None
    text_columns: dict[str, Array] | None = None

    def runs(self, values: Values, outputs: Outputs | None = None, ids: Array | None = None, **rest: Any) -> RunTable:
        ids = ids if self.ids is None else self.ids
        return RunTable.of(self.params, values, outputs, ids, text_columns=self.text_columns or {}, **rest)


def _categories(inputs: Inputs | None) -> list[str]:
    return [name for name, variable in inputs.items() if isinstance(variable, Choice)] if inputs else []


def _oriented(table: Table, inputs: Inputs | None, outputs: str | None) -> Table:
    """Transposed, if the names that are asked for stand in its first column and not in its header."""
    if 0 not in table.text or len(table.text) > 1 or not are_ids(table.text[0]):
        return table
    wanted = list(inputs.names) if inputs and inputs.named else (outputs or "").split(",")
    down = Columns.of(Table("", tuple(table.text[0]), np.zeros((0, len(table.values)))))
    names = [name.strip() for name in wanted if re.search(r"[^\d\s-]", name)]
    in_header = any(Columns.of(table).without([0]).matching(name, "") for name in names)
    return table.transposed() if not in_header and any(down.matching(name, "") for name in names) else table


def _from_one_table(
    columns: Columns, outputs: str | None, params: str | None, inputs: Inputs | None, ignore: str | None
) -> RunTable:
    if ignore:
        columns = columns.without(columns.select(ignore, "--ignore"))
    if outputs:
        taken = columns.select(params, "--params") if params else _declared_columns(columns, inputs) or []
        chosen = columns.without(taken).select(outputs, "--outputs")
        design, rest = _design(columns.without(chosen), params, inputs)
    elif params or inputs:
        design, rest = _design(columns, params, inputs, more_follow=True)
        chosen, rest = rest.numeric, rest.without(rest.numeric)
    else:
        chosen = [j for j in columns.free if columns.table.label(j).startswith(DAKOTA_OUTPUTS)]
        design, rest = _design(columns.without(chosen), None, None) if chosen else (Design(np.zeros(0)), columns)
    if not chosen:
        raise InputError(
            f"Say which columns of {columns.table.source} are the outputs, as in --outputs 'u*', or give them in "
            f"another file with --values. The columns are {listing(columns.labels(), 20)}."
        )
    values, found = columns.numbers(chosen), columns.outputs(chosen)
    return _account_for(design, rest, params, inputs).runs(found.split(values), found)


def _declared_columns(columns: Columns, inputs: Inputs | None) -> list[int] | None:
    """Those that `inputs` names. None if the two cannot be matched by name."""
    if inputs is None or columns.table.names is None:
        return None
    if not inputs.named and not share_names(inputs.names, columns.labels()):
        return None
    named = [(columns.table.label(j), columns.table.column(j)) for j in columns.free]
    return [columns.free[k] for k in inputs.select(named, columns.table.source)[1]]


def _unnamed_columns(columns: Columns, inputs: Inputs | None, more_follow: bool) -> list[int]:
    """The inputs by position: all that are left, or with `more_follow` the first ones."""

    def candidates(among: Columns) -> list[int]:
        return list(among.free) if inputs is not None and inputs.has_labels else among.numeric

    if inputs is None or len(candidates(columns)) != inputs.width:
        columns = columns.without_ids("Name it with --params if it is an input.")[0]
    found = candidates(columns)
    if inputs is not None and (len(found) < inputs.width or (len(found) > inputs.width and not more_follow)):
        raise InputError(
            f"{columns.table.source} has {len(found)} columns, but there are {inputs.width} inputs "
            f"({listing(inputs.names)}). Add a header with their names."
        )
    return found[: None if inputs is None else inputs.width]


def _design(
    columns: Columns, params: str | None, inputs: Inputs | None, ignore: str | None = None, more_follow: bool = False
) -> tuple[Design, Columns]:
    """The points, and the columns that are left. Those that `ignore` names need not be in this file."""
    columns = _without_ignored(columns, ignore)
    chosen = columns.select(params, "--params") if params else _declared_columns(columns, inputs)
    with warnings.catch_warnings(action="ignore"):  # a run number is named below, once
        chosen = _unnamed_columns(columns, inputs, more_follow) if chosen is None else chosen
    if not chosen:
        raise InputError(f"No column of {columns.table.source} is left for the inputs.")
    rest, ids = columns.without(chosen).without_ids("Name it with --params if it is an input.")
    return Design(columns.points(chosen), ids), rest


def _without_ignored(columns: Columns, ignore: str | None) -> Columns:
    patterns = (pattern.strip() for pattern in (ignore or "").split(",") if not re.fullmatch(r"[\d\s-]*", pattern))
    return columns.without(j for pattern in patterns for j in columns.matching(pattern, "--ignore"))


def _account_for(design: Design, rest: Columns, params: str | None, inputs: Inputs | None) -> Design:
    """Name the columns that are neither inputs nor outputs. Text is kept, so that the fit can tell if it is needed."""
    source, words, varying = rest.table.source, rest.words(), rest.varying()
    numbers = [j for j in varying if j not in words]
    if numbers and inputs is not None and not params:
        raise InputError(
            f"{source}: {listing(rest.labels(numbers))} varies from run to run, but is neither among the inputs nor an "
            "output. Declare it as an input, or leave it out with --ignore."
        )
    rest.name_left_out("neither --params nor --outputs names it.", numbers)
    rest.name_left_out("it is the same in every run.", [j for j in rest.free if j not in varying])
    words = [j for j in words if j in varying]
    rest.name_left_out("it is text. If it is a category, declare it in --inputs, or name it with --params.", words)
    return replace(design, text_columns={} if params else {rest.table.label(j): rest.table.text[j] for j in words})


def _archived(path: Path, arrays: dict[str, Any], part: str | None, field: FieldsLike) -> Values:
    if field is not None and not isinstance(field, str):
        wanted = field.items() if isinstance(field, Mapping) else zip(field, field, strict=True)
        return {name: real_array(pick(path, arrays, own, "values"), name) for name, own in wanted}
    rows, shape = real_array(pick(path, arrays, part or field, "values"), "values"), member(arrays, "field_shape")
    if shape is None or rows.ndim != 2:
        return rows
    if np.prod(shape) != rows.shape[1]:
        raise InputError(f"{path} has field_shape {np.ravel(shape).tolist()}, but {rows.shape[1]} values a run.")
    return rows.reshape(len(rows), *np.ravel(shape).astype(int))


def _with_values(
    design: Design, source: PathLike, outputs: str | None, field: FieldsLike, axis: str | None, ignore: str | None
) -> RunTable:
    path, part = located(source)
    if is_folder_or_pattern(path):
        files = numbered_files(path)
        order = _matched(design, np.array(list(files)), str(path))
        paths = [list(files.values())[k] for k in order]

        def read(file: Path) -> Result:
            progress.note(f"reading {file.name}")
            return read_result([file], field or outputs, axis)

        numbers = np.array(list(files))[order] if design.ids is None else design.ids
        return RunTable.of_results(
            design.params, stacked(map(read, paths), paths), numbers, text_columns=design.text_columns or {}
        )
    if path.suffix.lower() in ARCHIVES:
        arrays = read_archive(path)
        return _from_arrays(design, _archived(path, arrays, part, field), mesh_in(arrays, path))
    if is_binary(source):
        return _from_arrays(design, read_array(source, "values"), None)
    table, count = read_table(path, part), len(design.params)
    if len(table.values) != count == len(Columns.of(table).numeric):
        table = table.transposed()
    columns = _without_ignored(Columns.of(table), ignore)
    chosen = columns.select(outputs, "--outputs") if outputs else []
    repeated = _repeated_inputs(columns.without(chosen), design)
    rest, ids = columns.without([*chosen, *repeated]).without_ids("Name it with --outputs if it is one.")
    rest.name_left_out("it is text.", rest.words())
    rest.name_left_out("--outputs does not name it.", rest.numeric if chosen else [])
    chosen = chosen or rest.numeric
    values, found = columns.numbers(chosen), columns.outputs(chosen)
    if ids is None and len(values) != count and design.params.shape[1:] == (len(values),) and design.ids is None:
        design = Design(np.asarray(design.params).T)
    order = np.arange(len(values)) if ids is None else _matched(design, ids, str(path))
    if len(order) == len(design.params):
        _check_same_points(columns, repeated, order, design)
    return design.runs(found.split(values[order]), found, None if ids is None else ids[order])


def _repeated_inputs(columns: Columns, design: Design) -> dict[int, int]:
    """The columns of a table of results that repeat an input, and that input's column in the design."""
    names = column_names(design.params) or ()
    found = find_names(names, columns.labels()) if columns.table.names else []
    return {columns.free[places[0]]: k for k, places in enumerate(found) if places}


def _check_same_points(columns: Columns, repeated: Mapping[int, int], order: Array, design: Design) -> None:
    for j, k in repeated.items():
        if not (same := same_entries(columns.table.column(j)[order], design.params[:, k])).all():
            raise InputError(
                f"{columns.table.source}, line {columns.table.lines[order[same.argmin()]]}: "
                f"{columns.table.label(j)} is "
                "not that of the matching point. Give both files a column `run`, so that rows match by number."
            )


def same_entries(given: Array, known: Array) -> Array:
    """Whether each entry is the same label, or the same number but for rounding to a few digits."""
    if any(isinstance(entry, str) for entry in (given[0], known[0])):
        return np.array(
            [loose(as_text(a)) == loose(as_text(b)) or number(str(a)) == b for a, b in zip(given, known, strict=True)]
        )
    given, known = given.astype(float), known.astype(float)
    return np.abs(given - known) <= 0.01 * np.ptp(known) + 1e-4 * np.abs(known).max()


def _matched(design: Design, ids: Array, where: str) -> Array:
    """For each point, the position of its result among those with these ids."""
    count = len(design.params)
    if design.ids is not None and (design.ids.dtype.kind == "U") != (ids.dtype.kind == "U"):
        design, ids = replace(design, ids=_numbers_in(design.ids)), _numbers_in(ids)
    if design.ids is None:
        if ids.dtype.kind == "U":
            return np.arange(len(ids))
        ordered = np.sort(ids)
        step = min(np.diff(ordered), default=1)
        gaps = np.setdiff1d(ordered[0] + step * np.arange(min(count, (ordered[-1] - ordered[0]) // step + 1)), ids)
        if len(ids) != count or len(gaps):
            hint = f" Missing numbers: {listing(gaps)}." if len(gaps) else ""
            raise InputError(
                f"There are {count} points, and {len(ids)} results in {where}, numbered {ordered[0]} to "
                f"{ordered[-1]}.{hint} "
                "Give the points a column `run` to match them by number."
            )
        return np.argsort(ids)
    missing, spare = np.setdiff1d(design.ids, ids), np.setdiff1d(ids, design.ids)
    if len(missing):
        remedy = f"It has {listing(spare)}, which the points lack. Number both alike." if len(spare) else ""
        raise InputError(
            f"{where} has no result for the runs {listing(missing)}. {remedy or 'Remove those rows from the points.'}"
        )
    if len(spare):
        warn(f"{where} has results for runs that are not among the points, which are left out: {listing(spare)}.")
    order = np.argsort(ids)
    return order[np.searchsorted(ids[order], design.ids)]


def _numbers_in(ids: Array) -> Array:
    """Labels such as case_7 as numbers, to match those in the other file."""
    digits = [re.findall(r"\d+", str(label)) for label in ids]
    numbers = np.array([int(found[-1]) for found in digits if found])
    if len(np.unique(numbers)) < len(ids):
        raise InputError(f"The runs are numbered in one file, but named {listing(ids)} in the other. Name them alike.")
    return numbers


def _from_arrays(design: Design, values: Values, mesh: Mesh | None) -> RunTable:
    """Either array may have one run a column, if the counts leave no doubt. MATLAB saves every vector as a row."""
    points, first = design.params, next(iter(values.values())) if isinstance(values, dict) else values
    counts = (set(points.shape) & {*first.shape[:1], *first.shape[-1:]}) - {1}
    if points.ndim == 2 and counts == {points.shape[1]} != {len(points)} and design.ids is None:
        design = Design(np.asarray(points).T)

    def by_run(array: Array) -> Array:
        if array.ndim < 2 or len(array) == len(design.params) or array.shape[-1] != len(design.params):
            return array
        return array[0] if array.shape[:-1] == (1,) else np.moveaxis(array, -1, 0)

    runs = design.runs({name: by_run(a) for name, a in values.items()} if isinstance(values, dict) else by_run(values))
    return replace(runs, outputs=runs.outputs.on(mesh))


def _only(runs: RunTable, field: FieldsLike) -> RunTable:
    """A store's runs with only some of their quantities."""
    if field is None:
        return runs
    names = [field] if isinstance(field, str) else list(field.values() if isinstance(field, Mapping) else field)
    positions = [runs.outputs.index(name) for name in names]
    quantities = [runs.outputs.quantities[k] for k in positions]
    arrays = [runs.fields(k)[:, :].reshape(len(runs), *q.shape) for k, q in zip(positions, quantities, strict=True)]
    if isinstance(field, str):
        return replace(runs, arrays=arrays[0], outputs=Outputs.single(quantities[0]))
    if isinstance(field, Mapping):
        quantities = [replace(quantity, name=name) for quantity, name in zip(quantities, field, strict=True)]
    outputs, before = Outputs(tuple(quantities)), [runs.outputs.names[k] for k in positions]
    renamed = list(zip(outputs.names, before, strict=True))
    own_meshes = tuple({new: run[old] for new, old in renamed if old in run} for run in runs.own_meshes)
    return replace(runs, own_meshes=own_meshes, arrays=dict(zip(outputs.names, arrays, strict=True)), outputs=outputs)
