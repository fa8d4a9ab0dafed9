"""A study file: the inputs, the simulator and the campaign, in TOML."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bochner.campaign.simulators.command import Command
from bochner.campaign.simulators.umbridge import UMBridge
from bochner.data.readers.distributions import STUDY_TABLES, read_inputs, read_toml
from bochner.errors import InputError, extra, listing
from bochner.files import PathLike, existing
from bochner.spaces.inputs.joint import Inputs

NUMBER = (int, float)
# The keys of each table, with their types. [cluster] is checked by dask-jobqueue.
KEYS: dict[str, dict[str, Any]] = {
    "simulator": {
        **dict.fromkeys(["template", "input", "python", "url", "name"], str),
        **{"command": (str, list), "output": (str, list), "field": (str, list, dict), "axis": (str, int)},
        **{"units": (str, dict), "files": list, "config": dict, "timeout": NUMBER, "version": (str, int, float)},
    },
    "run": {
        "n": int,
        "design": str,
        "seed": int,
        "store": str,
        "workers": int,
        "tol": NUMBER,
        "gram": str,
        "points": str,
        "max_runs": int,
    },
    "noise": {
        **dict.fromkeys(["scale", "discrepancy"], (*NUMBER, str, list, dict)),
        **{"likelihood": str, "df": NUMBER, "groups": (str, list, dict), "length": (*NUMBER, dict)},
    },
}
KINDS = {
    "command": {"template", "input", "output", "field", "axis", "units", "files"},
    "python": set(),
    "url": {"name", "config"},
}


@dataclass(frozen=True)
class Study:
    """Paths in the file are relative to its own folder."""

    path: Path
    inputs: Inputs
    tables: dict[str, dict[str, Any]]

    @property
    def store(self) -> Path:
        return self.path.parent / str(self.tables["run"].get("store", "runs"))

    def options(self, workers: int | None, retry: bool, reuse: bool) -> dict[str, Any]:
        """Those of `run` that say how runs are made."""
        simulator = self.tables["simulator"]
        return {
            "workers": self.tables["run"].get("workers") if workers is None else workers,
            "timeout": simulator.get("timeout"),
            "version": simulator.get("version"),
            "retry": retry,
            "reuse": reuse,
        }

    def simulator(self) -> Any:
        table = {key: value for key, value in self.tables["simulator"].items() if key not in ("timeout", "version")}
        if "axis" in table:
            table["axis"] = str(table["axis"])
        if len(kinds := table.keys() & KINDS.keys()) != 1:
            raise InputError(f"{self.path}: [simulator] needs exactly one of {listing(KINDS)}.")
        if stray := table.keys() - KINDS[kind := kinds.pop()] - {kind}:
            raise InputError(f"{self.path}: in [simulator], {listing(stray)} does not go with {kind}.")
        if kind != "python":
            return Command(**table, folder=self.path.parent) if kind == "command" else UMBridge(**table)
        return function_in(table["python"], self.path.parent, f"{self.path}: python")

    @contextmanager
    def executor(self) -> Iterator[Any]:
        """The executor that [cluster] describes, or None without that table."""
        options = dict(self.tables["cluster"])
        if not options:
            yield None
            return
        distributed = extra("distributed", "cluster")
        if "address" in options:
            with distributed.Client(options["address"]) as client:
                yield client
            return
        extra("dask_jobqueue", "cluster")
        from bochner.campaign.cluster import Slurm

        slurm = Slurm(options, self.path, self.store)
        try:
            yield slurm
        finally:
            slurm.close()


def function_in(reference: str, folder: Path, where: str) -> Any:
    """From "file.py:name"."""
    file, _, name = reference.rpartition(":")
    if not file:
        raise InputError(f'{where} must name a file and a function, as in "model.py:simulate".')
    sys.path.insert(0, str(existing(folder / file).resolve().parent))
    try:
        found = runpy.run_path(str(folder / file), run_name="bochner_study")
    except Exception as error:
        raise InputError(f"{file} fails when it is loaded: {type(error).__name__}: {error}") from error
    if not callable(found.get(name)):
        raise InputError(f"{file} has no function {name!r}.")
    return found[name]


def read_study(path: PathLike) -> Study:
    document = read_toml(path)
    tables = {}
    for name in STUDY_TABLES:
        if not isinstance(table := document.get(name, {}), dict):
            raise InputError(f"{path}: {name} must be a table, [{name}].")
        tables[name] = {key.lower(): value for key, value in table.items()}
        for key, value in tables[name].items() if name in KEYS else ():
            if key not in KEYS[name]:
                raise InputError(f"{path}: [{name}] has no key {key!r}. It takes {listing(KEYS[name], 20)}.")
            if not isinstance(value, KEYS[name][key]):
                raise InputError(f"{path}: in [{name}], {key} = {value!r} is of the wrong type.")
    return Study(Path(path), read_inputs(path), tables)
