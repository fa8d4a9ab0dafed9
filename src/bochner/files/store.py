"""The run store: a folder with one SQLite database, the inputs' distributions, and a folder for each run."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.files import container
from bochner.files.atomic import PathLike
from bochner.spaces.inputs import Inputs

STORE_VERSION = 1
DATABASE, INPUTS, WRITER = "bochner-store.sqlite", "bochner-inputs.npz", ".bochner-writer"
# A worker leaves its result in the run's folder under this name, so that it outlives whoever was to record it.
FINISHED = ".finished.npy"
# This then takes its place. Dask computes a task again when it loses the worker that held the result.
RECORDED = ".recorded"
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, params BLOB NOT NULL, chosen INTEGER NOT NULL, cause TEXT, seconds REAL, field BLOB
);
PRAGMA user_version = {STORE_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Failure:
    id: int
    params: Array
    cause: str


@dataclass(frozen=True, repr=False)
class RunSet:
    """The runs of a store. All but `failed` and `pending` describe the successful ones, in the order of their ids."""

    inputs: Inputs
    params: Array  # (m, d)
    values: Array  # (m, *field shape)
    ids: Array  # counted from 1
    seconds: Array  # NaN where it is not known
    chosen: Array  # whether `learn` picked the point, which is then no draw of the inputs
    failed: list[Failure]
    pending: int
    mesh: None = None

    def with_failures(self) -> tuple[Array, Array]:
        """`params` and `values` with the failed runs appended as rows of NaN."""
        if not self.failed:
            return self.params, self.values
        blank = np.full((len(self.failed), *self.values.shape[1:]), np.nan)
        return np.vstack([self.params, *(f.params for f in self.failed)]), np.concatenate([self.values, blank])

    def __repr__(self) -> str:
        lines = [f"{len(self.ids)} runs finished, {len(self.failed)} failed, {self.pending} still to run"]
        return "\n".join(lines + [f"  run {failure.id}: {failure.cause}" for failure in self.failed[:5]])


def leave_result(folder: Path, values: Array) -> None:
    """Written in place, since a kill before the rename of an atomic write would cost the run."""
    with (folder / FINISHED).open("wb") as file:
        np.save(file, values)
        file.flush()
        os.fsync(file.fileno())


def left_result(folder: Path) -> Any:
    """None unless `leave_result` wrote all of it, which the header's shape shows."""
    with suppress(FileNotFoundError, EOFError, ValueError):
        return np.load(folder / FINISHED)
    return None


def is_store(path: PathLike) -> bool:
    return (Path(path) / DATABASE).is_file()


@dataclass
class Store:
    path: Path
    database: sqlite3.Connection
    inputs: Inputs
    facts: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.facts = {name: json.loads(text) for name, text in self.database.execute("SELECT name, value FROM facts")}

    def folder(self, run: int) -> Path:
        return self.path / f"run-{run:06d}"

    def set(self, **facts: Any) -> None:
        with self.database:
            self._set(facts)

    def count(self, condition: str = "1") -> int:
        return int(self.database.execute(f"SELECT count(*) FROM runs WHERE {condition}").fetchone()[0])

    def add(self, points: Array, chosen: bool = False) -> None:
        rows = ((point.astype("<f8").tobytes(), chosen) for point in points)
        with self.database:
            self.database.executemany("INSERT INTO runs (params, chosen) VALUES (?, ?)", rows)

    def pending(self, last: int | None = None, failed: bool = False) -> dict[int, Array]:
        """The points that have no result, by run, up to the run `last`. `failed` adds those that have failed."""
        query = "SELECT id, params FROM runs WHERE field IS NULL AND (cause IS NULL OR ?) AND id <= ? ORDER BY id"
        return {run: np.frombuffer(p, "<f8").copy() for run, p in self.database.execute(query, (failed, last or 2**62))}

    def record(self, run: int, outcome: Array | str, seconds: float | None = None) -> str | None:
        """Commit a run's field, or the cause of its failure. Returns the cause, if it counts as failed."""
        if not isinstance(outcome, str) and list(outcome.shape) != self.facts.get("shape", list(outcome.shape)):
            outcome = f"its output has shape {outcome.shape}, but earlier runs gave {tuple(self.facts['shape'])}"
        cause, blob = (outcome, None) if isinstance(outcome, str) else (None, outcome.astype("<f8").tobytes())
        with self.database:
            self.database.execute(
                "UPDATE runs SET cause = ?, seconds = ?, field = ? WHERE id = ?", (cause, seconds, blob, run)
            )
            if not isinstance(outcome, str) and "shape" not in self.facts:
                self._set({"shape": list(outcome.shape)})
        with suppress(FileNotFoundError):  # the run may have been made on another file system
            (self.folder(run) / RECORDED).touch()
            (self.folder(run) / FINISHED).unlink()
        return cause

    def unrecorded(self) -> dict[int, Array]:
        """Results that workers have left in their folders, and that the database lacks."""
        present = set(os.listdir(self.path))  # noqa: PTH208
        begun = (run for run in self.pending(failed=True) if self.folder(run).name in present)
        return {run: values for run in begun if (values := left_result(self.folder(run))) is not None}

    def runs(self, last: int | None = None) -> RunSet:
        loose, shape = self.unrecorded(), self.facts.get("shape")
        query = "SELECT id, params, chosen, cause, seconds, field FROM runs WHERE id <= ? ORDER BY id"
        shape = tuple(next(iter(loose.values()), np.zeros(())).shape if shape is None else shape)
        most = min(self.count(), last or 2**62)
        # Pages that no run fills are never touched, so the spare rows cost no memory.
        params, values = np.empty((most, len(self.inputs))), np.empty((most, *shape))
        kept, failed, pending = list[tuple[int, int, float]](), [], 0
        for run, point, chosen, cause, seconds, blob in self.database.execute(query, (most,)):
            if blob is not None or (run in loose and loose[run].shape == shape):
                params[len(kept)] = np.frombuffer(point, "<f8")
                values[len(kept)] = loose[run] if blob is None else np.frombuffer(blob, "<f8").reshape(shape)
                kept.append((run, chosen, np.nan if seconds is None else seconds))
            elif cause is not None:
                failed.append(Failure(run, np.frombuffer(point, "<f8"), cause))
            else:
                pending += 1
        (ids, picked, times), count = np.reshape(kept, (-1, 3)).T, len(kept)
        return RunSet(self.inputs, params[:count], values[:count], ids.astype(int), times, picked > 0, failed, pending)

    def _set(self, facts: dict[str, Any]) -> None:
        self.database.executemany("REPLACE INTO facts VALUES (?, ?)", ((k, json.dumps(v)) for k, v in facts.items()))
        self.facts |= facts


def read_store(path: PathLike) -> RunSet:
    """The runs in a store, even while a campaign is writing to it."""
    if not is_store(path):
        raise InputError(f"{path} is not a run store. Make one with `bochner run`.")
    with _connected(Path(path)) as database:
        if not _version(database, path):
            raise InputError(f"{path} holds no runs yet.")
        return Store(Path(path), database, container.read(Path(path) / INPUTS)).runs()


@contextmanager
def writing(path: PathLike, inputs: Inputs | None) -> Iterator[Store]:
    """The store for its one writer. It is made if it is new, and results left by an interruption are recorded."""
    import fcntl  # here, so that stores can still be read on Windows

    folder = Path(path).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{path} is a file. A run store is a folder.")
    if not is_store(folder) and (inputs is None or any(folder.glob("run-[0-9]*"))):
        reason = "" if inputs is None else ", and has entries named run-…, which are left alone. Choose another folder"
        raise InputError(f"{path} is not a run store{reason}.")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context((folder / WRITER).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another campaign is writing to {path}. Wait for it, or use another store.") from None
        database = stack.enter_context(_connected(folder))
        if not _version(database, path):
            container.write(folder / INPUTS, inputs)
            database.executescript(SCHEMA)
        store = Store(folder, database, container.read(folder / INPUTS))
        if inputs is not None and (changed := store.inputs.differences(inputs)):
            raise InputError(
                f"The inputs differ from those of the runs in {path}: {listing(changed)}. Use a new store."
            )
        for run, values in store.unrecorded().items():
            store.record(run, values)
        yield store


@contextmanager
def _connected(folder: Path) -> Iterator[sqlite3.Connection]:
    """With SQLite's default journal, which unlike its write-ahead log also works on a network file system."""
    try:
        with closing(sqlite3.connect(folder / DATABASE, timeout=600)) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot use the run store {folder}: {error}. The runs that it holds are safe.") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"The run store {folder} is damaged: {error}") from error


def _version(database: sqlite3.Connection, path: PathLike) -> int:
    if (version := int(database.execute("PRAGMA user_version").fetchone()[0])) > STORE_VERSION:
        raise InputError(f"{path} was written by a newer bochner (store format {version}). Upgrade bochner.")
    return version
