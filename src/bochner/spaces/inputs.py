"""The uncertain inputs: their names and joint distribution, and the way from a user's points to reference ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing, warn
from bochner.records import record
from bochner.spaces.marginal import Marginal, marginal

# A point this share of the range past a bound is on it: bounds such as π are often typed to five digits.
EDGE = 1e-4
# The true box of m random points reaches more than GAP/m of the range past them once in 20,000 edges.
GAP = 10.0


@record("inputs")
class Inputs:
    """Named inputs, independent or joined by a Gaussian copula.

    `marginals` is a list, or a dict by name, of (low, high) pairs, numbers (fixed inputs) and continuous SciPy
    distributions. `correlation` is the (d, d) correlation matrix of the inputs' normal scores. `groups` names
    lists of inputs whose joint Sobol indices the report shows.

    >>> Inputs({"length": (1, 2), "load": scipy.stats.norm(10, 1)}, correlation=[[1, 0.5], [0.5, 1]])
    """

    marginals: Any
    correlation: Any = None
    names: Any = None
    groups: Any = None
    inferred_from: int = 0  # the number of runs whose box this is, or 0 if the user gave the distributions

    def __post_init__(self) -> None:
        laws, names = self.marginals, self.names
        if isinstance(laws, Mapping):
            laws, names = list(laws.values()), list(laws)
        if isinstance(laws, str) or not isinstance(laws, Sequence | np.ndarray) or not len(laws):
            raise InputError("inputs must be a list, or a dict by name, with one (low, high) or distribution an input.")
        names = tuple(f"x{j + 1}" for j in range(len(laws))) if names is None else tuple(map(str, names))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Input names must differ, but these are repeated: {listing(repeated)}.")
        laws = list(laws)
        # One distribution often stands for many inputs, and converting it is slow.
        distinct = {id(law): (law, name) for law, name in zip(laws[::-1], names[::-1], strict=True)}
        converted = {key: marginal(law, name) for key, (law, name) in distinct.items()}
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "marginals", tuple(converted[id(law)] for law in laws))
        object.__setattr__(self, "correlation", _checked_correlation(self.correlation, len(laws)))
        if self.groups is not None:
            groups = dict(self.groups) if isinstance(self.groups, tuple) else self.groups
            members = [tuple(names[j] for j in np.flatnonzero(row)) for row in self.membership(groups)]
            object.__setattr__(self, "groups", tuple(zip(map(str, groups), members, strict=True)))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Inputs({listing(self.names)})"

    @property
    def named(self) -> bool:
        """Whether the names are the user's, and not x1, x2, …"""
        return self.names != tuple(f"x{j + 1}" for j in range(len(self)))

    def differences(self, other: "Inputs") -> list[str]:
        """What `other` has changed: its names or their order, some inputs' distributions, or the correlation."""
        if self.names != other.names:
            return [f"they were {listing(self.names)}"]
        pairs = zip(self.names, self.marginals, other.marginals, strict=True)
        changed = [f"{name} was {old.description}" for name, old, new in pairs if not old.matches(new)]
        return changed + ["the correlation"] * (not np.array_equal(self.correlation, other.correlation))

    def membership(self, groups: Any) -> Array:
        """(groups, d): who belongs to each group, from a dict of lists of names or of positions counted from 0."""
        if not isinstance(groups, Mapping) or not groups:
            raise InputError("groups must be a dict from each group's name to a list of its inputs.")
        rows = np.zeros((len(groups), len(self)), dtype=bool)
        for row, (group, members) in zip(rows, groups.items(), strict=True):
            members = np.atleast_1d(np.array(members, dtype=object))
            known = [self.names[j] if not isinstance(j, str) and j in range(len(self)) else str(j) for j in members]
            if missing := {name.casefold() for name in known} - {name.casefold() for name in self.names}:
                raise InputError(f"Group {group!r} has {listing(missing)}, but the inputs are {listing(self.names)}.")
            row[match_names(known, self.names, "inputs")] = True
        return rows

    def independent_groups(self) -> dict[str, list[str]] | None:
        """The finest groups that are independent of each other. None if all the inputs are."""
        if self.correlation is None:
            return None
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(self.correlation != 0)
        groups = ([self.names[j] for j in np.flatnonzero(labels == k)] for k in range(count))
        return {" & ".join(members): members for members in groups}

    @cached_property
    def varying(self) -> Array:
        """The positions of the inputs that are not fixed. Only these have reference coordinates."""
        return np.flatnonzero([law.shape != "fixed" for law in self.marginals])

    @cached_property
    def laws(self) -> tuple[Marginal, ...]:
        """The marginals of the varying inputs."""
        return tuple(self.marginals[j] for j in self.varying)

    def table(self, points: Any, name: str) -> Array:
        """`points` as a finite float64 (n, d) array. A data frame's columns are matched by name."""
        order = None
        if (columns := column_names(points)) is not None:
            if self.named or len(columns) != len(self) or {c.casefold() for c in columns} & set(self.names):
                order = match_names(self.names, columns, name)
            if order is not None and hasattr(points, "iloc"):  # its other columns may hold text
                points, order = points.iloc[:, order], None
        array = real_array(points, name).astype(float, copy=False)
        array = array if order is None else array[:, order]
        if array.ndim < 2 and (len(self) == 1 or array.size == len(self)):
            array = array.reshape(-1, len(self))
        if array.ndim != 2 or array.shape[1] != len(self):
            raise InputError(
                f"{name} has shape {array.shape}, but there are {len(self)} inputs ({listing(self.names)}). "
                "Give one row for each point and one column for each input."
            )
        if not np.isfinite(array).all():
            rows, places = np.nonzero(~np.isfinite(array))
            raise InputError(
                f"{name} has NaN or infinite entries in rows {listing(np.unique(rows))} (counted from 0), "
                f"for {listing(self.names[j] for j in np.unique(places))}."
            )
        return array

    def outside(self, points: Array) -> str:
        """A description of the inputs that leave their range in `points`. Empty if none does."""
        low, high = self._limits
        beyond = (points < low) | (points > high)
        if not beyond.any():
            return ""
        return listing(
            f"{self.names[j]} = {points[beyond[:, j].argmax(), j]:g} in row {beyond[:, j].argmax()} "
            f"(range {self.marginals[j].low:g} to {self.marginals[j].high:g})"
            for j in np.flatnonzero(beyond.any(axis=0))
        )

    def query(self, points: Any) -> Array:
        """Reference coordinates of a user's points, with a warning if they extrapolate."""
        array = self.table(points, "points")
        if beyond := self.outside(array):
            warn(f"Extrapolating outside the inputs' range: {beyond}. The model's error does not hold there.")
        return self.to_reference(array)

    def to_reference(self, points: Array) -> Array:
        centre, scale, curved = self._affine
        reference = ((points if len(centre) == len(self) else points[:, self.varying]) - centre) / scale
        for k in curved:
            law, x = self.laws[k], points[:, self.varying[k]]
            if law.link == "log" and (x <= law.shift).any():
                raise InputError(
                    f"{self.names[self.varying[k]]} is {x.min():g} in row {x.argmin()}, "
                    f"but its distribution has only values above {law.shift:g}."
                )
            reference[:, k] = law.to_reference(x)
        return reference

    def from_reference(self, reference: Array) -> Array:
        points = np.tile([law.low for law in self.marginals], (len(reference), 1))
        for j, law, t in zip(self.varying, self.laws, reference.T, strict=True):
            points[:, j] = law.from_reference(t)
        return points

    def from_unit(self, levels: Array) -> Array:
        """Reference points with the inputs' joint law, from points that are uniform in the unit cube."""
        if self.correlation is not None:
            factor = np.linalg.cholesky(self.correlation[np.ix_(self.varying, self.varying)])
            levels = special.ndtr(special.ndtri(np.clip(levels, 1e-12, 1 - 1e-12)) @ factor.T)
        return np.column_stack([law.quantile(column) for law, column in zip(self.laws, levels.T, strict=True)])

    def sample(self, n: int, seed: int = 0) -> Array:
        """(n, d) random points, in the user's units."""
        return self.from_reference(self.from_unit(np.random.default_rng(seed).random((n, len(self.laws)))))

    @cached_property
    def _affine(self) -> tuple[Array, Array, list[int]]:
        centre, scale = np.array([(law.centre, law.scale) for law in self.laws]).T
        return centre, scale, [k for k, law in enumerate(self.laws) if law.link != "linear"]

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        low, high = np.array([(law.low, law.high) for law in self.marginals]).T
        share = EDGE + (min(0.25, GAP / self.inferred_from) if self.inferred_from else 0.0)
        slack = np.where(low == high, 1e-6 * np.abs(low), share * np.nan_to_num(high - low, posinf=0.0))
        return low - slack, high + slack


def column_names(table: Any) -> tuple[str, ...] | None:
    """A data frame's names, unless they are just its positions."""
    columns = list(getattr(table, "columns", ()))
    return None if all(isinstance(column, int) for column in columns) else tuple(map(str, columns))


def match_names(wanted: Sequence[str], available: Sequence[str], where: str) -> list[int]:
    """The position in `available` of each wanted name. An exact match wins; otherwise case and padding are ignored."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    asked = set(wanted)
    for j, name in enumerate(available):
        exact.setdefault(name, []).append(j)
        if name not in asked:
            loose.setdefault(name.strip().casefold(), []).append(j)
    found = [exact.get(name) or loose.get(name.strip().casefold(), []) for name in wanted]
    if missing := [name for name, places in zip(wanted, found, strict=True) if not places]:
        raise InputError(f"{where} has no column for {listing(missing)}. Its columns are {listing(available)}.")
    if twice := [name for name, places in zip(wanted, found, strict=True) if len(places) > 1]:
        raise InputError(f"{where} has more than one column named {listing(twice)}. Rename or remove one.")
    return [places[0] for places in found]


def _checked_correlation(correlation: Any, size: int) -> Array | None:
    if correlation is None:
        return None
    matrix = real_array(correlation, "correlation").astype(float)
    if matrix.shape != (size, size):
        raise InputError(f"correlation has shape {matrix.shape}, but there are {size} inputs.")
    if not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1):
        raise InputError("correlation must be symmetric, with ones on its diagonal.")
    if np.linalg.eigvalsh(matrix)[0] <= 1e-12:
        raise InputError("correlation is not positive definite: no inputs can have all these correlations at once.")
    return None if np.array_equal(matrix, np.eye(size)) else matrix
