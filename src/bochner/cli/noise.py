"""The noise as options and a study's [noise] table describe it."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import bochner
from bochner.data.readers.distributions import read_law
from bochner.data.readers.observations import read_noise
from bochner.errors import InputError, listing
from bochner.inverse.problem.series import Observed
from bochner.names import named_columns, split_index

KINDS = ("gaussian", "lognormal", "student", "laplace", "poisson")
# An unknown size has a log-normal prior whose median is this share of the data's own spread, and whose deviation is
# a factor of ten.
USUAL_SHARE, DOUBT = 0.1, np.log(10)


def described_noise(table: dict[str, Any], folder: Path, observed: Observed) -> Any:
    """`table` has the keys of [noise]. Files that it names lie in `folder`."""
    kind = str(table.get("likelihood", "gaussian"))
    takes = {"gaussian": {"scale", "groups", "discrepancy", "length"}, "student": {"scale", "groups", "df"}}
    takes |= {"lognormal": takes["gaussian"], "laplace": {"scale", "groups"}}
    name = kind.lower().replace("-", "").replace("_", "").replace("studentt", "student")
    if name not in KINDS and ":" not in kind:
        raise InputError(f"The likelihood must be one of {listing(KINDS)}, or file.py:function, and not {kind!r}.")
    if stray := table.keys() - takes.get(name, set()) - {"likelihood"}:
        raise InputError(f"The {kind} likelihood takes no {listing(sorted(stray))}.")
    if name == "poisson":
        return bochner.Poisson()
    if name not in KINDS:
        from bochner.campaign.study import function_in

        return function_in(kind, folder, "The likelihood")
    if "scale" not in table:
        raise InputError("Give the noise's size with --noise: a standard deviation, a file of them, or `unknown`.")
    # Series of several quantities seldom share one size of noise, or even a unit.
    is_per_quantity = observed.axis and name != "lognormal" and str(table["scale"]).strip().lower() == "unknown"
    groups = table.get(
        "groups",
        "quantity" if is_per_quantity and isinstance(observed.observe, dict) and len(observed.observe) > 1 else None,
    )
    groups = [label.strip() for label in groups.split(",")] if isinstance(groups, str) and "," in groups else groups

    def size(key: str) -> Any:
        return _size(table[key], key, folder, lambda: _broad_priors(observed, groups, name == "lognormal"))

    if name == "student":
        return bochner.StudentT(size("scale"), table.get("df", 4.0), groups)
    if name == "laplace":
        return bochner.Laplace(size("scale"), groups)
    discrepancy = None
    if "discrepancy" in table:
        discrepancy = bochner.Discrepancy(size("discrepancy"), None, size("length") if "length" in table else None)
    return (bochner.LogNormal if name == "lognormal" else bochner.Gaussian)(size("scale"), groups, discrepancy)


def _size(given: Any, key: str, folder: Path, broad: Any) -> Any:
    if isinstance(given, str) and given.strip().lower() == "unknown":
        return broad()
    if isinstance(given, str) and given.lstrip().startswith("{"):
        try:
            given = tomllib.loads(f"value = {given}")["value"]
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"The noise's {key}, {given}, is not a TOML table: {error}") from None
    if isinstance(given, str):
        return read_noise(str(folder / given) if (folder / given[:255]).is_file() else given)
    if not isinstance(given, dict):
        return given
    if not {name.lower() for name in given} & {"distribution", "low"}:  # by sensor or group
        return {name: _size(own, f"{key} of {name}", folder, broad) for name, own in given.items()}
    law = read_law(key, given)
    return stats.uniform(law[0], law[1] - law[0]) if isinstance(law, tuple) else law


def _broad_priors(observed: Observed, groups: Any, is_relative: bool) -> Any:
    """One for each quantity if those are the groups, since their units may differ."""
    columns = named_columns(observed.data)
    if columns is None:
        columns = list(
            zip(
                observed.sensors or [""],
                np.atleast_2d(observed.data).T if observed.sensors else [observed.data],
                strict=True,
            )
        )

    def prior(stem: str | None) -> Any:
        values = np.concatenate([np.ravel(own) for name, own in columns if stem in (None, split_index(name)[0])])
        values = np.array([value for value in values.tolist() if isinstance(value, float) and np.isfinite(value)])
        spread = 1.0 if is_relative or not values.any() else values.std() or np.abs(values).max()
        return stats.lognorm(DOUBT, scale=USUAL_SHARE * spread)

    stems = dict.fromkeys(split_index(name)[0] for name, _ in columns)
    return {stem: prior(stem) for stem in stems} if groups == "quantity" and all(stems) else prior(None)
