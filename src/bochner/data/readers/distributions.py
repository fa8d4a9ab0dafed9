"""The inputs' distributions, from a TOML file or a SALib parameter file."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from bochner.data.readers.cells import number, read_text, split
from bochner.errors import InputError, listing
from bochner.files import PathLike
from bochner.names import match_names
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs

# A study file is an inputs file with these further tables.
STUDY_TABLES = ("simulator", "run", "cluster", "noise")
# The keys under which a choice may list its categories.
CATEGORY_KEYS = ("choices", "categories", "values")


def _lognormal(mean: float, std: float) -> Any:
    variance = np.log1p((std / mean) ** 2)
    return stats.lognorm(np.sign(std) * np.sqrt(variance), scale=mean * np.exp(-variance / 2))


def _lognormal_by_logs(log_mean: float, log_std: float) -> Any:
    return stats.lognorm(log_std, scale=np.exp(min(log_mean, 700)))


def _truncated_normal(mean: float, std: float, low: float, high: float) -> Any:
    return stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std)


def _integers(low: float, high: float) -> Any:
    """Both ends are included."""
    if low != int(low) or high != int(high) or low > high:
        raise TypeError("low and high must be whole numbers, the lower first")
    return stats.randint(int(low), int(high) + 1)


# For each distribution, its spellings: the keys, and what they make.
NAMED: dict[str, dict[tuple[str, ...], Callable[..., Any]]] = {
    "uniform": {("low", "high"): lambda low, high: (low, high)},
    "loguniform": {("low", "high"): stats.loguniform},
    "normal": {
        ("mean", "std"): stats.norm,
        ("mean", "std", "low"): lambda mean, std, low: _truncated_normal(mean, std, low, np.inf),
        ("mean", "std", "high"): lambda mean, std, high: _truncated_normal(mean, std, -np.inf, high),
        ("mean", "std", "low", "high"): _truncated_normal,
    },
    "lognormal": {("mean", "std"): _lognormal, ("log_mean", "log_std"): _lognormal_by_logs},
    "integer": {("low", "high"): _integers},
    "curve": {(): Curve},
    "triangular": {("low", "mode", "high"): lambda a, c, b: stats.triang((c - a) / (b - a), a, b - a)},
}
# What SALib's two numbers mean for each of its distributions.
SALIB: dict[str, Callable[[float, float], Any]] = {
    "unif": lambda low, high: (low, high),
    "logunif": stats.loguniform,
    "norm": stats.norm,
    "lognorm": _lognormal_by_logs,
    "triang": lambda end, peak: stats.triang(peak, 0, end),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
}


def read_inputs(path: PathLike) -> Inputs:
    """Read the inputs' distributions from a file.

    Parameters
    ----------
    path : str or path
        A .toml file with an [inputs] table, such as a study file, or a SALib parameter file.

    Returns
    -------
    Inputs

    Examples
    --------
    >>> _ = Path("inputs.toml").write_text('[inputs]\\nlength = [1, 2]\\nmaterial = ["steel", "alu"]')
    >>> bochner.read_inputs("inputs.toml")
    Inputs(length, material)
    """
    source: Any = read_toml(path) if Path(path).suffix.lower() == ".toml" else read_text(path)
    try:
        return _from_salib(source) if isinstance(source, str) else _from_toml(source)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return _lowered(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}


def _from_toml(document: dict[str, Any]) -> Inputs:
    unknown = document.keys() - {"inputs", "correlations", "groups", *STUDY_TABLES}
    if not isinstance(document.get("inputs"), dict) or unknown:
        found = f", and not {listing(sorted(unknown))}" if unknown else ""
        raise InputError(f"The file must have an [inputs] table, and may have [[correlations]] and [groups]{found}.")
    laws = {name: read_law(name, law) if isinstance(law, dict) else law for name, law in document["inputs"].items()}
    correlation = np.eye(len(laws))
    for entry in document.get("correlations", []):
        match _lowered(entry) if isinstance(entry, dict) else None:
            case {"between": [str(first), str(second)], "value": int(value) | float(value)}:
                i, j = match_names([first, second], list(laws), "[inputs]")
                correlation[i, j] = correlation[j, i] = value
            case _:
                raise InputError('Each [[correlations]] entry needs between = ["name", "name"] and a numeric value.')
    return Inputs(laws, correlation, groups=document.get("groups"))


def read_law(name: str, entry: dict[str, Any]) -> Any:
    """The distribution that a TOML table describes."""
    entry = _lowered(entry)
    kind = str(entry.pop("distribution", "uniform")).lower()
    if kind in ("choice", "categorical", "category") or entry.keys() & set(CATEGORY_KEYS):
        return _choice(name, entry)
    if bad := [key for key, value in entry.items() if type(value) not in (int, float)]:
        raise InputError(f"Input {name!r}: {listing(bad)} must be a number, without quotes.")
    try:
        if (spellings := NAMED.get(kind.replace("-", "").replace("_", "").replace(" ", ""))) is not None:
            for keys, make in spellings.items():
                if set(keys) == entry.keys():
                    return make(*(entry[key] for key in keys))
            raise TypeError(f"it takes {'; or '.join(map(', '.join, spellings))}")
        if not isinstance(family := getattr(stats, kind, None), stats.rv_continuous | stats.rv_discrete):
            raise TypeError(f"it is not among {listing(NAMED)}, and is no distribution of scipy.stats")
        return family(**entry)
    except (TypeError, ZeroDivisionError) as error:
        raise InputError(f"Input {name!r} has the distribution {kind!r} with {listing(entry)}, but {error}.") from None


def _choice(name: str, entry: dict[str, Any]) -> Choice:
    keys = [key for key in entry if key != "p"]
    try:
        if len(keys) != 1 or keys[0] not in CATEGORY_KEYS:
            raise InputError('a choice takes its categories, as in choices = ["steel", "alu"], and optionally p.')
        return Choice(entry[keys[0]], entry.get("p"))
    except InputError as error:
        raise InputError(f"Input {name!r}: {error}") from None


def _from_salib(text: str) -> Inputs:
    """Lines of: name, two numbers, and optionally a group and a distribution."""
    names: list[str] = []
    laws, groups = [], dict[str, list[str]]()
    for k, line in enumerate(text.splitlines()):
        if not line.strip(' \t,;"') or line.lstrip().startswith("#"):
            continue
        splits = (split(line, delimiter) for delimiter in "\t; ,")
        cells = next((c for c in splits if len(c) >= 3 and None not in map(number, c[1:3]) and c[1][-1] != ","), None)
        if (
            cells is None
            and not names
            and not any(number(word) is not None for word in re.split(r"[\s,;]+", line)[1:3])
        ):
            continue  # a title or a header
        if cells is None or any(cells[5:]):
            raise InputError(f"Line {k + 1} should be: name, two numbers, and optionally a group and a distribution.")
        name, first, second, group, kind = [*cells, "", ""][:5]
        if (kind := kind.lower() or "unif") not in SALIB:
            raise InputError(f"Line {k + 1} has the distribution {kind!r}, which is not among {listing(SALIB)}.")
        if len(cells) == 4 and group.lower() in SALIB:
            raise InputError(f"Line {k + 1} has {group!r} in the place of a group. Put NA before it.")
        names.append(name)
        laws.append(SALIB[kind](*(float(number(cell) or 0) for cell in (first, second))))
        groups.setdefault(name if group in ("", "NA") else group, []).append(name)
    if not names:
        raise InputError("It names no inputs. Give a .toml file, or SALib's lines of name, low, high.")
    return Inputs(laws, names=names, groups=groups if len(groups) < len(names) else None)
