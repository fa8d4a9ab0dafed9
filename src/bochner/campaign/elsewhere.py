"""A design that is written out, run by other means, and read back."""

from pathlib import Path
from typing import Any

import numpy as np

from bochner.campaign.attempts import RunFailed, checked_result
from bochner.campaign.running import checked_inputs, plan
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files.arrays import located
from bochner.files.atomic import PathLike, check_writable
from bochner.files.columns import Columns
from bochner.files.folders import numbered_files, read_result
from bochner.files.store import RunSet, Store, writing
from bochner.files.tables import read_table, write_table
from bochner.surrogate.checks import MOST_RUNS


def write_design(
    path: PathLike, inputs: Any, n: int = 200, store: PathLike = "runs", seed: int = 0, *, design: str = "sobol"
) -> int:
    """Write the store's first `n` points that have no result yet as CSV, with a column `run`. Returns their number."""
    if check_writable(path).exists():
        raise InputError(f"{path} exists, and is left alone. Choose another name.")
    with writing(store, checked_inputs(inputs)) as opened:
        plan(opened, design, seed, checked_count(n, "n", MOST_RUNS) - opened.count())
        pending = opened.pending(n)
        write_table(path, ["run", *opened.inputs.names], ([run, *point.tolist()] for run, point in pending.items()))
    return len(pending)


def add_results(
    source: PathLike, store: PathLike = "runs", *, outputs: str | None = None, field: str | None = None
) -> RunSet:
    """Record results from a table with the design's column `run`, or from a folder of files named by run number.

    Some runs may be missing, and NaN marks a failure. `outputs` and `field` are as in `read_runs`.
    """
    with writing(store, None) as opened:
        path = Path(source)
        if path.is_dir() or (not path.exists() and "*" in str(path)):
            results = {run: read_result(file, field)[0] for run, file in numbered_files(path).items()}
        else:
            results = _tabled(Columns.of(read_table(*located(source))), outputs, opened)
        count, open_runs = opened.count(), opened.pending(failed=True)
        if unknown := [run for run in results if not 1 <= run <= count]:
            raise InputError(
                f"{source} has results for runs {listing(unknown)}, but the store's runs are 1 to {count}."
            )
        shapes = {row.shape for row in results.values()}
        if len(shapes := shapes | {tuple(opened.facts.get("shape", min(shapes)))}) > 1:
            raise InputError(f"The results in {source} and in the store differ in shape: {listing(shapes)}.")
        for run in results.keys() & open_runs.keys():
            try:
                opened.record(run, checked_result(results[run]))
            except RunFailed as failure:
                opened.record(run, str(failure))
        runs = opened.runs()
    kept = dict(zip(runs.ids.tolist(), runs.values, strict=True))
    if other := [run for run in results.keys() - open_runs.keys() if not np.array_equal(kept[run], results[run])]:
        warn(f"The store already has other results for runs {listing(other)}, and keeps those.")
    return runs


def _tabled(columns: Columns, outputs: str | None, store: Store) -> dict[int, Any]:
    source, names = columns.table.source, {name.casefold(): j for j, name in enumerate(store.inputs.names)}
    own = {j: names[label] for j in columns.free if (label := columns.label(j).strip().casefold()) in names}
    rest, numbers = columns.without(list(own)).unnumbered("Name it `run`.")
    if numbers is None:
        raise InputError(f"{source} needs the design's column `run`, with each run's number once.")
    points, given = store.pending(failed=True), columns.values(list(own))
    rounding = 0.01 * np.ptp(given, axis=0) + 1e-4 * np.abs(given).max(axis=0)
    for run, row in zip(numbers.astype(int).tolist(), given, strict=True):
        if run in points and (np.abs(row - points[run][list(own.values())]) > rounding).any():
            raise InputError(f"The inputs of run {run} in {source} are not those of the store. Is it another design?")
    rows = columns.values(columns.select(outputs, "--outputs") if outputs else rest.free)
    return dict(zip(numbers.astype(int).tolist(), rows[:, 0] if rows.shape[1] == 1 else rows, strict=True))
