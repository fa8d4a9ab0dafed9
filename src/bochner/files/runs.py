"""A user's runs and query points, from whichever files hold them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing, warn
from bochner.files.arrays import ARCHIVES, is_binary, located, member, pick, read_archive, read_array
from bochner.files.atomic import PathLike
from bochner.files.columns import Columns
from bochner.files.folders import numbered_files, read_results
from bochner.files.meshes import mesh_in
from bochner.files.store import RunSet, read_store
from bochner.files.tables import read_table
from bochner.spaces.inputs import Inputs, match_names
from bochner.spaces.mesh import Mesh

# What Dakota calls responses that were given no descriptors.
DAKOTA_OUTPUTS = ("response_fn", "obj_fn", "least_sq_term", "nln_ineq_con", "nln_eq_con")


@dataclass(frozen=True)
class Labelled:
    """Rows with column names, which `fit` takes as it takes a data frame."""

    rows: Array
    columns: tuple[str, ...] = ()
    numbers: Array | None = field(default=None, repr=False)  # the run numbers, where the file has them

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.rows, dtype, copy=copy)


@dataclass(frozen=True)
class StoredRuns:
    params: Labelled
    values: Labelled
    mesh: Mesh | None = None

    def with_failures(self) -> tuple[Labelled, Labelled]:
        """As in `RunSet`. Here failed runs are rows of NaN already."""
        return self.params, self.values


def read_runs(
    source: PathLike,
    values: PathLike | None = None,
    *,
    outputs: str | None = None,
    params: str | None = None,
    inputs: Inputs | None = None,
    field: str | None = None,
) -> StoredRuns | RunSet:
    """Runs from a store or a file, or points from `source` and fields from the file, folder or pattern `values`.

    `outputs` and `params` choose a table's columns by names, wildcards or positions. Without `params` the inputs are
    the columns that `inputs` names, or else all that are neither outputs nor a run number. `field` chooses an array
    or a column in each file of a folder.
    """
    path, part = located(source)
    if path.is_dir():
        return read_store(path)
    if is_binary(source):
        arrays = read_archive(path) if path.suffix.lower() in ARCHIVES else {}
        design = Labelled(
            real_array(pick(path, arrays, part, "params") if arrays else read_array(source, ""), "params")
        )
        if values is None:
            if len(arrays) < 2:
                raise InputError(f"{path} holds one array. Give the fields with --values.")
            return _oriented(StoredRuns(design, _archived(path, arrays, None), mesh_in(arrays)))
        found = _with_values(design, values, outputs, field)
        return replace(found, mesh=found.mesh or mesh_in(arrays))

    columns = Columns.of(read_table(path, part))
    if values is not None:
        return _with_values(_design(columns, params, inputs), values, outputs, field)
    if outputs:
        chosen = columns.select(outputs, "--outputs")
    elif params or inputs:
        rest = columns.without(_input_columns(columns, params, inputs, True))
        chosen = list(rest.unnumbered("Name it with --outputs if it is one.")[0].free)
    else:
        chosen = [j for j in columns.free if columns.label(j).startswith(DAKOTA_OUTPUTS)]
    if not chosen:
        raise InputError(
            f"Say which columns of {path} are the outputs, as in --outputs 'u*', or give them in another file with "
            f"--values. The columns are {listing(map(columns.label, columns.free))}."
        )
    return StoredRuns(_design(columns.without(chosen), params, inputs), _fields(columns, chosen))


def read_points(source: PathLike, inputs: Inputs) -> Array:
    """(n, d) points for a model with these inputs. Columns are matched by name where both sides have names."""
    if is_binary(source):
        return read_array(source, "params")
    columns = Columns.of(read_table(*located(source)))
    return columns.values(_input_columns(columns, None, inputs, False))


def _input_columns(columns: Columns, params: str | None, inputs: Inputs | None, outputs_follow: bool) -> list[int]:
    if params:
        return columns.select(params, "--params")
    labels = columns.names(columns.free)
    if inputs is not None and labels is not None:
        known = {name.casefold() for name in inputs.names} & {label.casefold() for label in labels}
        if inputs.named or known:
            return [columns.free[k] for k in match_names(inputs.names, labels, columns.table.source)]
    if inputs is None or len(columns.free) != len(inputs):
        columns = columns.unnumbered("Name it with --params if it is an input.")[0]
    if (
        inputs is not None
        and len(columns.free) != len(inputs)
        and not (outputs_follow and len(columns.free) > len(inputs))
    ):
        raise InputError(
            f"{columns.table.source} has {len(columns.free)} columns, but there are {len(inputs)} inputs "
            f"({listing(inputs.names)}). Add a header with their names."
        )
    return list(columns.free[: None if inputs is None else len(inputs)])


def _design(columns: Columns, params: str | None, inputs: Inputs | None) -> Labelled:
    chosen = _input_columns(columns, params, inputs, False)
    if not chosen:
        raise InputError(f"No column of {columns.table.source} is left for the inputs.")
    if (text := [name for name in columns.table.text_columns if name != "interface"]) and not (params or inputs):
        warn(f"{columns.table.source}: columns of text are left out: {listing(text)}.")
    j = columns.run_number()
    numbers = None if j is None or j in chosen else columns.table.values[:, j]
    return Labelled(columns.values(chosen), columns.names(chosen) or (), numbers)


def _fields(columns: Columns, chosen: list[int], numbers: Array | None = None) -> Labelled:
    rows = columns.values(chosen)
    return Labelled(rows[:, 0] if len(chosen) == 1 else rows, columns.names(chosen) or (), numbers)


def _archived(path: Path, arrays: dict[str, Any], part: str | None) -> Labelled:
    rows, shape = real_array(pick(path, arrays, part, "values"), "values"), member(arrays, "field_shape")
    if shape is None or rows.ndim != 2:
        return Labelled(rows)
    if np.prod(shape) != rows.shape[1]:
        raise InputError(f"{path} has field_shape {np.ravel(shape).tolist()}, but {rows.shape[1]} values a run.")
    return Labelled(rows.reshape(len(rows), *np.ravel(shape).astype(int)))


def _with_values(design: Labelled, source: PathLike, outputs: str | None, field: str | None) -> StoredRuns:
    path, part = located(source)
    if path.is_dir() or (not path.exists() and "*" in str(path)):
        files = numbered_files(path)
        paths = list(files.values())
        order = _matched(design, np.array(list(files)), str(path))
        rows, mesh = read_results([paths[k] for k in order], field)
        return StoredRuns(design, Labelled(rows), mesh)
    if path.suffix.lower() in ARCHIVES:
        arrays = read_archive(path)
        return _oriented(StoredRuns(design, _archived(path, arrays, part), mesh_in(arrays)))
    if is_binary(source):
        return _oriented(StoredRuns(design, Labelled(read_array(source, "values"))))
    columns = Columns.of(read_table(path, part))
    rest, numbers = columns.unnumbered("Name it with --outputs if it is one.")
    fields = _fields(columns, columns.select(outputs, "--outputs") if outputs else list(rest.free))
    if numbers is not None:
        fields = replace(fields, rows=fields.rows[_matched(design, numbers, str(path))])
    return StoredRuns(design, fields)


def _matched(design: Labelled, numbers: Array, where: str) -> Array:
    """For each point, the position of its result among those with these run numbers."""
    count, order = len(design.rows), np.argsort(numbers)
    if design.numbers is None:
        if len(numbers) != count:
            gaps = np.setdiff1d(np.arange(numbers.min(), min(numbers.max(), numbers.min() + count)), numbers).astype(
                int
            )
            hint = f" Missing numbers: {listing(gaps)}." * bool(len(gaps))
            raise InputError(
                f"There are {count} points but {len(numbers)} results in {where}.{hint} "
                "Give the points a column `run` to match them by number."
            )
        return order
    if len(missing := np.setdiff1d(design.numbers, numbers).astype(int)):
        raise InputError(f"{where} has no result for the runs {listing(missing)}. Remove those rows from the points.")
    if len(extra := np.setdiff1d(numbers, design.numbers).astype(int)):
        warn(f"{where} has results for runs that are not among the points, which are left out: {listing(extra)}.")
    return order[np.searchsorted(numbers[order], design.numbers)]


def _oriented(runs: StoredRuns) -> StoredRuns:
    """MATLAB has no vectors, and saves one as a row."""
    params, values = runs.params.rows, runs.values.rows
    if values.ndim == 2 and len(values) == 1 < values.size:
        runs = replace(runs, values=replace(runs.values, rows=values[0]))
    return replace(runs, params=replace(runs.params, rows=params.T)) if params.ndim == 2 and len(params) == 1 else runs
