"""The run store: a folder with one SQLite database, the inputs' distributions, and a folder for each run."""

import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np

from bochner import container
from bochner.arrays import Array
from bochner.data.alignment import Alignment
from bochner.data.formats import DATA_RECORDS
from bochner.data.results import Layout, Result, as_result
from bochner.data.runs import Failure, RunTable
from bochner.errors import InputError, listing
from bochner.files import PathLike
from bochner.names import with_names
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity

STORE_VERSION = 2
DATABASE, INPUTS, WRITER = "bochner-store.sqlite", "bochner-inputs.npz", ".bochner-writer"
# A worker leaves its result in the run's folder under this name, so that it outlives whoever was to record it.
FINISHED = ".finished.npz"
# Format 1 left a bare array.
FINISHED_ARRAY = ".finished.npy"
# This then takes its place. Dask computes a task again when it loses the worker that held the result.
RECORDED = ".recorded"

# The column `chosen`: a draw of the inputs, a point that is none, or one of the user's own.
DRAWN, CHOSEN, OWN = 0, 1, 2

# The statements that bring a database from each version to the next.
MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, params BLOB NOT NULL, chosen INTEGER NOT NULL, cause TEXT, seconds REAL, field BLOB
    );
    """,
    """
    ALTER TABLE runs ADD COLUMN layout INTEGER;
    CREATE TABLE layouts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
    CREATE TABLE superseded (id INTEGER NOT NULL, layout INTEGER, field BLOB NOT NULL);
    CREATE TABLE inputs (content BLOB NOT NULL);
    """,
)


def leave_result(folder: Path, result: Result, revision: str) -> None:
    """Written in place, since a kill before the rename of an atomic write would cost the run."""
    with (folder / FINISHED).open("wb") as file:
        container.dump(file, (revision, result))
        file.flush()
        os.fsync(file.fileno())


def left_result(folder: Path, revision: str) -> Result | None:
    """None unless `leave_result` wrote all of it, for this revision of the simulator."""
    with suppress(InputError):
        made_by, result = container.read(folder / FINISHED, DATA_RECORDS)
        return result if made_by == revision else None
    with suppress(FileNotFoundError, EOFError, ValueError):
        return as_result(np.load(folder / FINISHED_ARRAY))
    return None


def digest(identity: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


@dataclass
class Store:
    path: Path
    database: sqlite3.Connection
    version: int = STORE_VERSION  # an older one is only read
    inputs: Inputs = field(init=False)
    facts: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.facts = {name: json.loads(text) for name, text in self.database.execute("SELECT name, value FROM facts")}
        # Inputs that have been widened are in the database, so that they change together with the points' codes.
        changed = self.database.execute("SELECT content FROM inputs").fetchone() if self.version > 1 else None
        self.inputs = self._decoded(changed[0]) if changed else container.read(self.path / INPUTS, DATA_RECORDS)

    def folder(self, run: int) -> Path:
        return self.path / f"run-{run:06d}"

    def set(self, **facts: Any) -> None:
        with self.database:
            self._set(facts)

    def count(self, condition: str = "1") -> int:
        return int(self.database.execute(f"SELECT count(*) FROM runs WHERE {condition}").fetchone()[0])

    @property
    def has_results(self) -> bool:
        return self.database.execute("SELECT 1 FROM runs WHERE field IS NOT NULL LIMIT 1").fetchone() is not None

    def add(self, table: Array, chosen: int = DRAWN) -> None:
        rows = ((point.astype("<f8").tobytes(), chosen) for point in table)
        with self.database:
            self.database.executemany("INSERT INTO runs (params, chosen) VALUES (?, ?)", rows)

    def points(self, condition: str = "1", last: int | None = None) -> dict[int, Array]:
        """Rows of the inputs' table by run, up to the run `last`."""
        query = f"SELECT id, params FROM runs WHERE ({condition}) AND id <= ? ORDER BY id"
        return {
            run: np.frombuffer(point, "<f8").copy() for run, point in self.database.execute(query, (last or 2**62,))
        }

    def pending(self, last: int | None = None, failed: bool = False) -> dict[int, Array]:
        """The points that have no result. `failed` adds those that have failed."""
        return self.points("field IS NULL" if failed else "field IS NULL AND cause IS NULL", last)

    def move(self, points: Mapping[int, Array]) -> None:
        """Change the points of runs, as when they are rounded to what the simulator will be given."""
        with self.database:
            self._move(points)

    def record(self, run: int, outcome: Result | str, seconds: float | None = None) -> None:
        """Commit a run's result, or the cause of its failure. A result that this replaces is kept in `superseded`."""
        with self.database:
            self.database.execute(
                "INSERT INTO superseded SELECT id, layout, field FROM runs WHERE id = ? AND field IS NOT NULL", (run,)
            )
            entries: tuple[Any, ...] = (outcome, None, None)
            if isinstance(outcome, Result):
                entries = (None, outcome.values.astype("<f8").tobytes(), self._layout_id(outcome.layout))
            self.database.execute(
                "UPDATE runs SET cause = ?, field = ?, layout = ?, seconds = coalesce(?, seconds) WHERE id = ?",
                (*entries, seconds, run),
            )
        with suppress(FileNotFoundError):  # the run may have been made on another file system
            (self.folder(run) / RECORDED).touch()
            (self.folder(run) / FINISHED).unlink(missing_ok=True)
            (self.folder(run) / FINISHED_ARRAY).unlink()

    def result(self, run: int) -> Result:
        layout, blob = self.database.execute("SELECT layout, field FROM runs WHERE id = ?", (run,)).fetchone()
        return Result(self._layout(layout), np.frombuffer(blob, "<f8"))

    def check_holds(self, inputs: Inputs) -> dict[int, Array]:
        """Refuse other inputs unless they hold every point so far. Returns those points as rows of their table."""
        if not (changed := self.inputs.differences(inputs)):
            return {}
        points = self.points()
        if self.inputs.names == inputs.names:
            with suppress(InputError):
                table = inputs.recoded(np.reshape(list(points.values()), (len(points), inputs.width)), self.inputs)
                inputs.check_domain(table)
                if not inputs.outside(table):
                    return dict(zip(points, table, strict=True))
        raise InputError(
            f"The inputs differ from those of the runs in {self.path}: {listing(changed)}. A store takes only inputs "
            "that hold all its runs, such as a wider range or a further category. Use a new store."
        )

    def widen(self, inputs: Inputs) -> None:
        """Take these inputs. If they differ, the points so far are no longer draws of them."""
        if not self.inputs.differences(inputs):
            return
        points = self.check_holds(inputs)
        with self.database:
            self._set({"design offset": self.facts.get("design offset", 0) + self.count("NOT chosen")})
            self._move(points)
            self.database.execute("UPDATE runs SET chosen = ? WHERE chosen = ?", (CHOSEN, DRAWN))
            self.database.execute("REPLACE INTO inputs (rowid, content) VALUES (1, ?)", (container.to_bytes(inputs),))
        self.inputs = inputs

    def unrecorded(self) -> dict[int, Result]:
        """Results of the store's simulator that workers have left in their folders, and that the database lacks."""
        present = set(os.listdir(self.path))  # noqa: PTH208
        begun = (run for run in self.pending(failed=True) if self.folder(run).name in present)
        return {run: result for run in begun if (result := left_result(self.folder(run), self.revision)) is not None}

    def collect(self) -> None:
        for run, result in self.unrecorded().items():
            self.record(run, result)

    @property
    def revision(self) -> str:
        """Changes whenever the store takes another simulator. Results left in a run's folder carry it."""
        return str(self.facts.get("revision") or digest(self.facts.get("simulator", {})))

    def runs(self, last: int | None = None) -> RunTable:
        """The runs on a common footing. One whose result does not fit the others' is listed as failed, and is kept."""
        last, layout_column = last or 2**62, "layout" if self.version > 1 else "NULL"
        loose_results = {run: result for run, result in self.unrecorded().items() if run <= last}
        # One snapshot serves both queries, although a campaign may be writing.
        self.database.execute("BEGIN")
        try:
            query = (
                f"SELECT {layout_column}, count(*) FROM runs WHERE field IS NOT NULL AND id <= ? GROUP BY 1 ORDER "
                "BY min(id)"
            )
            counts: dict[Hashable, int] = dict(self.database.execute(query, (last,)))
            layouts = dict[Hashable, Layout]()
            for key in counts:
                layout = self._layout(cast(int | None, key))
                layouts[key] = layout.sharing_cells(next(iter(layouts.values()), layout))
            for run, result in loose_results.items():
                layouts["loose", run], counts["loose", run] = result.layout, 1
            results = self._results_by_layout(layout_column, last, loose_results)
            alignment = Alignment(layouts or {None: Layout(Outputs.single(Quantity("", ())))}, counts, results)
            query = (
                f"SELECT id, params, chosen, cause, seconds, {layout_column}, field FROM runs WHERE id <= ? ORDER BY id"
            )
            return self._table(self.database.execute(query, (last,)), alignment, loose_results)
        finally:
            self.database.rollback()

    def _results_by_layout(
        self, layout_column: str, last: int, loose_results: Mapping[int, Result]
    ) -> Callable[[Hashable], list[Array]]:
        """They are read only if they are asked for, which is when the runs' grids differ."""

        @cache
        def read() -> dict[Hashable, list[Array]]:
            found = defaultdict[Hashable, list[Array]](list)
            query = f"SELECT {layout_column}, field FROM runs WHERE field IS NOT NULL AND id <= ? ORDER BY id"
            for key, blob in self.database.execute(query, (last,)):
                found[key].append(np.frombuffer(blob, "<f8"))
            return found | {("loose", run): [result.values] for run, result in loose_results.items()}

        return lambda key: read()[key]

    def _table(
        self, records: Iterable[tuple[Any, ...]], alignment: Alignment, loose_results: Mapping[int, Result]
    ) -> RunTable:
        most = sum(alignment.counts.values())
        table, rows = np.empty((most, self.inputs.width)), np.empty((most, alignment.outputs.size))
        kept, own_meshes, failed, pending = list[tuple[int, int, float]](), [], [], 0
        for run, point, chosen, cause, seconds, key, blob in records:
            values = None if blob is None else np.frombuffer(blob, "<f8")
            if values is None and run in loose_results:
                key, values = ("loose", run), loose_results[run].values
            if values is not None and key not in alignment.odd:
                table[len(kept)], rows[len(kept)] = np.frombuffer(point, "<f8"), alignment.row(key, values)
                own_meshes.append(alignment.own_meshes(key, values))
                kept.append((run, chosen, np.nan if seconds is None else seconds))
            elif values is not None or cause is not None:
                cause = cause if values is None else f"{alignment.odd[key]}. The result is kept"
                failed.append(Failure(run, self.inputs.decode(np.frombuffer(point, "<f8")[None])[0], cause))
            else:
                pending += 1
        (ids, chosen, seconds), count = np.reshape(kept, (-1, 3)).T, len(kept)
        return RunTable(
            params=with_names(self.inputs.decode(table[:count]), self.inputs.labels),
            arrays=alignment.outputs.split(rows[:count]),
            outputs=alignment.outputs,
            ids=ids.astype(int),
            seconds=seconds,
            chosen=chosen > 0,
            inputs=self.inputs,
            failed=failed,
            pending=pending,
            notes=tuple(alignment.notes),
            own_meshes=tuple(own_meshes),
        )

    def _layout(self, key: int | None) -> Layout:
        """Format 1 had one shape for the whole store, and no names."""
        if key is None:
            return Layout(Outputs.single(Quantity("", tuple(self.facts["shape"]))))
        layout: Layout = self._decoded(
            self.database.execute("SELECT content FROM layouts WHERE id = ?", (key,)).fetchone()[0]
        )
        return layout

    def _layout_id(self, layout: Layout) -> int:
        key = layout.digest
        if (found := self.database.execute("SELECT id FROM layouts WHERE digest = ?", (key,)).fetchone()) is not None:
            return int(found[0])
        return int(
            self.database.execute("INSERT INTO layouts VALUES (NULL, ?, ?)", (key, layout.content)).lastrowid or 0
        )

    def _decoded(self, content: bytes) -> Any:
        return container.from_bytes(content, DATA_RECORDS, f"The run store {self.path}")

    def _move(self, points: Mapping[int, Array]) -> None:
        rows = ((point.astype("<f8").tobytes(), run) for run, point in points.items())
        self.database.executemany("UPDATE runs SET params = ? WHERE id = ?", rows)

    def _set(self, facts: dict[str, Any]) -> None:
        self.database.executemany("REPLACE INTO facts VALUES (?, ?)", ((k, json.dumps(v)) for k, v in facts.items()))
        self.facts |= facts


def read_store(path: PathLike) -> RunTable:
    """The runs in a store, even while a campaign is writing to it. Reading never changes a store."""
    if not is_store(path):
        raise InputError(f"{path} is not a run store. Make one with `bochner run`.")
    with _connected(Path(path)) as database:
        if not (version := _version(database, path)):
            raise InputError(f"{path} holds no runs yet.")
        return Store(Path(path), database, version).runs()


@contextmanager
def writing(path: PathLike, inputs: Inputs | None) -> Iterator[Store]:
    """The store for its one writer. It is made if it is new.

    `inputs` are those of a new store. An existing one keeps its own until `Store.widen`.
    """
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
        if not (version := _version(database, path)):
            container.write(folder / INPUTS, inputs)
        if version < STORE_VERSION:
            database.executescript(
                f"BEGIN; {''.join(MIGRATIONS[version:])} PRAGMA user_version = {STORE_VERSION}; COMMIT;"
            )
        yield Store(folder, database)


def is_store(path: PathLike) -> bool:
    return (Path(path) / DATABASE).is_file()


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
