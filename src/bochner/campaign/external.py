"""A design that is written out, run by other means, and read back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bochner.campaign.attempts import RunFailed, checked_result
from bochner.campaign.designs import checked_inputs, plan_up_to
from bochner.campaign.running import DesignName
from bochner.data.alignment import Alignment, stacked
from bochner.data.readers.arrays import located
from bochner.data.readers.cells import inert
from bochner.data.readers.columns import Columns
from bochner.data.readers.folders import is_folder_or_pattern, numbered_files
from bochner.data.readers.results import FieldsLike, read_result
from bochner.data.readers.runs import same_entries
from bochner.data.readers.tables import read_table
from bochner.data.results import Layout, Result
from bochner.data.runs import RunTable
from bochner.data.store import Store, writing
from bochner.data.writing import write_table
from bochner.errors import InputError, checked_count, counted, listing, warn
from bochner.files import PathLike, check_writable
from bochner.fitting.checks import MOST_RUNS
from bochner.names import find_names
from bochner.spaces.inputs.discrete import Choice, as_text
from bochner.spaces.inputs.joint import InputsLike
from bochner.spaces.outputs.outputs import Outputs


def write_design(
    path: PathLike,
    inputs: InputsLike,
    n: int = 200,
    store: PathLike = "runs",
    seed: int = 0,
    *,
    design: DesignName = "sobol",
) -> int:
    """Write a store's points that have no result yet as CSV, with a column `run`.

    Parameters
    ----------
    path : str or path
        It must not exist.
    inputs, n, store, seed, design
        As in `run`.

    Returns
    -------
    int
        The number of points written.

    Examples
    --------
    >>> bochner.write_design("design.csv", {"a": (0, 1)}, n=6, store="elsewhere")
    6
    """
    if check_writable(path).exists():
        raise InputError(f"{path} exists, and is left alone. Choose another name.")
    inputs = checked_inputs(inputs)
    with writing(store, inputs) as opened:
        opened.widen(inputs)
        opened.collect()
        pending = opened.pending(plan_up_to(opened, design, seed, checked_count(n, "n", MOST_RUNS)))
        rows = inputs.rows(np.reshape(list(pending.values()), (len(pending), inputs.width)))
        cells = (
            [run, *(inert(as_text(x)) if isinstance(x, str | bool) else x for x in row)]
            for run, row in zip(pending, rows, strict=True)
        )
        write_table(path, ["run", *inputs.names], cells)
    return len(pending)


def add_results(
    source: PathLike,
    store: PathLike = "runs",
    *,
    outputs: str | None = None,
    field: FieldsLike = None,
    axis: str | None = None,
) -> RunTable:
    """Record the results of a design that was run by other means.

    Parameters
    ----------
    source : str or path
        A table with the design's column `run`, or a folder of files named by run number. Some runs may be missing, and
        NaN marks a failure. Columns are matched by name to those of earlier results.
    store : str or path
    outputs, field, axis : optional
        As in `read_runs`.

    Returns
    -------
    RunTable
        All the store's runs.

    Examples
    --------
    >>> _ = bochner.write_design("points.csv", {"a": (0, 1)}, n=3, store="by hand")
    >>> _ = Path("results.csv").write_text("run,stress,mass\\n1,2.5,0.1\\n3,2.7,0.2\\n")
    >>> bochner.add_results("results.csv", "by hand")
    2 runs finished, 0 failed, 1 still to run
    """
    with writing(store, None) as opened:
        opened.collect()
        before = opened.runs()
        if is_folder_or_pattern(path := Path(source)):
            results = {run: read_result([file], field or outputs, axis) for run, file in numbered_files(path).items()}
        else:
            results = _tabled(source, outputs, field, opened)
            if len(before):
                first = next(iter(results.values()))
                alignment = Alignment({0: Layout(before.outputs), 1: first.layout}, {0: 2, 1: 1})
                if alignment.odd:
                    raise InputError(f"{source} does not fit the store's results: {alignment.odd[1]}.")
        if unknown := [run for run in results if not 1 <= run <= opened.count()]:
            raise InputError(
                f"{source} has results for runs {listing(unknown)}, but the store's runs are 1 to {opened.count()}."
            )
        finished = set(before.ids.tolist())
        for run in sorted(results.keys() - finished):
            try:
                opened.record(run, checked_result(results[run]))
            except RunFailed as failure:
                opened.record(run, str(failure))
        if other := [run for run in sorted(results.keys() & finished) if not _same(opened.result(run), results[run])]:
            warn(f"The store already has other results for runs {listing(other)}, and keeps those.")
        runs = opened.runs()
    if failed := [failure for failure in runs.failed if failure.id in results]:
        warn(f"{counted(len(failed), 'run')} failed. Run {failed[0].id}: {failed[0].cause}")
    return runs


def _same(first: Result, second: Result) -> bool:
    with suppress(InputError):
        rows = stacked([first, second], ["", ""]).rows
        return np.array_equal(rows[0], rows[1])
    return False


def _tabled(source: PathLike, outputs: str | None, field: FieldsLike, store: Store) -> dict[int, Result]:
    inputs = store.inputs
    columns = Columns.of(read_table(*located(source), [name for name, v in inputs.items() if isinstance(v, Choice)]))
    own = {places[0]: k for k, places in enumerate(find_names(inputs.names, columns.labels())) if places}
    rest, ids = columns.without(own).without_ids("Name it `run`.")
    if ids is None or ids.dtype.kind == "U":
        raise InputError(f"{source} needs the design's column `run`, with each run's number once.")
    points = store.points()
    if known := [row for row, run in enumerate(ids) if run in points]:
        stored = np.array(inputs.rows(np.array([points[run] for run in ids[known]])), dtype=object)
        for j, k in own.items():
            if not (same := same_entries(columns.table.column(j)[known], stored[:, k])).all():
                run = ids[known][same.argmin()]
                raise InputError(
                    f"The inputs of run {run} in {source} are not those of the store. Is it another design?"
                )
    if field is not None and not isinstance(field, str) and not outputs:
        wanted = dict(field) if isinstance(field, Mapping) else dict(zip(field, field, strict=True))
        groups = {name: rest.select(pattern, "field") for name, pattern in wanted.items()}
        chosen = [j for group in groups.values() for j in group]
        found = Outputs(
            tuple(replace(rest.outputs(own).merged().quantities[0], name=name) for name, own in groups.items())
        )
    else:
        chosen = rest.select(outputs, "--outputs") if outputs else rest.numeric
        found = rest.outputs(chosen)
    rest.name_left_out("it is not among the outputs.", [*rest.without(chosen).words(), *rest.without(chosen).numeric])
    layout = Layout(found)
    return {run: Result(layout, row) for run, row in zip(ids.tolist(), rest.numbers(chosen), strict=True)}
