"""The raw files of ngspice and other SPICE 3 programs, in their binary or their text form."""

import re
from pathlib import Path

import numpy as np

from bochner.data.readers.tables import Table
from bochner.files import existing, reading

UNITS = {"time": "s", "frequency": "Hz", "voltage": "V", "current": "A"}


def is_spice(path: Path) -> bool:
    with existing(path).open("rb") as file:
        return path.suffix.lower() == ".raw" and file.read(6) == b"Title:"


def read_spice(path: Path) -> list[tuple[str, Table]]:
    """Each analysis, under the first word of its title: "transient", "ac", "dc" or "operating"."""
    return [_analysis(path, part) for part in re.split(rb"(?=Title:[^\n]*\nDate:)", path.read_bytes()) if part]


def _analysis(path: Path, content: bytes) -> tuple[str, Table]:
    """A complex variable v gives the columns mag(v), ph(v), real(v) and imag(v)."""
    with reading(path, "a SPICE raw file"):
        head, form, body = re.split(rb"(Binary|Values):\r?\n", content, maxsplit=1)
        text = head.decode(errors="replace")
        variables = re.findall(r"(?m)^\s+\d+\s+(\S+)\s+(\S+)", text.partition("\nVariables:")[2])
        title = re.findall(r"Plotname:\s*(\w+)", text)[0].lower()
        count = int(re.findall(r"No\. Points:\s*(\d+)", text)[0])
        parts = 2 if "complex" in re.findall(r"Flags:(.*)", text)[0] else 1
        if form == b"Binary":
            numbers = np.frombuffer(body, "<f8", count * len(variables) * parts)
        else:
            numbers = np.array(body.replace(b",", b" ").split(), dtype=float).reshape(count, -1)[:, 1:].ravel()
        values = numbers.reshape(count, len(variables), parts)
    columns = {}
    for k, (name, kind) in enumerate(variables):
        unit, real, imaginary = UNITS.get(kind, ""), values[:, k, 0], values[:, k, -1]
        if parts == 1 or k == 0:
            columns[name] = real, unit
        else:
            columns[f"mag({name})"] = np.hypot(real, imaginary), unit
            columns[f"ph({name})"] = np.unwrap(np.arctan2(imaginary, real)), "rad"
            columns |= {f"real({name})": (real, unit), f"imag({name})": (imaginary, unit)}
    arrays, units = zip(*columns.values(), strict=True)
    return title, Table(str(path), tuple(columns), np.column_stack(arrays), units=units)
