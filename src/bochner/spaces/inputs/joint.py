"""The uncertain inputs: their names and joint distribution, and the way from a user's points to reference ones."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bochner.arrays import Array, consecutive, real_array
from bochner.errors import InputError, checked_count, listing, warn
from bochner.names import match_names, named_columns, share_names, split_index, square_by_name, with_stem
from bochner.records import record
from bochner.spaces.inputs.continuous import from_continuous_distribution, uniform
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.discrete import Choice, from_discrete_distribution, is_discrete_distribution
from bochner.spaces.inputs.variables import LINKS, Fixed, Scalar, Variable

# A point this share of the range past a bound is on it: bounds such as π are often typed to five digits.
EDGE = 1e-4
# The true box of m random points reaches more than GAP/m of the range past them once in 20,000 edges.
GAP = 10.0

# One point a row: an array, a data frame, a dict of columns or a list of dicts.
type PointsLike = ArrayLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Sequence[Sequence[Any]]


@record("inputs")
class Inputs:
    """Named inputs, independent or joined by a Gaussian copula.

    Parameters
    ----------
    marginals : list, or dict by name
        For each input a pair (low, high), a number if it is fixed, a continuous or discrete SciPy distribution, a
        `Choice` or a `Curve`. A list of words is a `Choice`, and so is `[False, True]`.
    correlation : array (d, d) or data frame, optional
        The correlation matrix of the inputs' normal scores.
    names : sequence of str, optional
        For a list of marginals. By default x1, x2, …
    groups : dict of lists of names, optional
        Groups of inputs whose joint Sobol indices the report shows.

    Examples
    --------
    >>> inputs = bochner.Inputs({"length": (1, 2), "load": stats.norm(10, 1), "plies": stats.randint(2, 7)})
    >>> inputs.sample(5).shape
    (5, 3)
    """

    marginals: Any
    correlation: Any = None
    names: Any = None
    groups: Any = None
    inferred_from: int = 0  # the number of runs that these were taken from, or 0 if the user gave them
    by_name: bool = False  # whether reference coordinates are in alphabetical order, whatever the columns' order

    def __post_init__(self) -> None:
        laws, names = self.marginals, self.names
        if isinstance(laws, Mapping):
            laws, names = list(laws.values()), list(laws)
        if isinstance(laws, str) or not isinstance(laws, Sequence | np.ndarray) or not len(laws):
            raise InputError(
                "inputs must be a list, or a dict by name, with one (low, high) or distribution an input. "
                "For a file, pass bochner.read_inputs(path). For correlated inputs, bochner.Inputs(…, correlation=…)."
            )
        names = _default_names(len(laws)) if names is None else tuple(map(str, names))
        if len(names) != len(laws):
            raise InputError(f"There are {len(laws)} inputs, but {len(names)} names.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Input names must differ, but these are repeated: {listing(repeated)}.")
        laws = list(laws)
        # One distribution often stands for many inputs, and converting it is slow.
        distinct = {id(law): (law, name) for law, name in zip(laws[::-1], names[::-1], strict=True)}
        converted = {key: as_variable(law, name) for key, (law, name) in distinct.items()}
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "marginals", tuple(converted[id(law)] for law in laws))
        object.__setattr__(self, "correlation", self._checked_correlation())
        if self.groups is not None:
            groups = dict(self.groups) if isinstance(self.groups, tuple) else self.groups
            members = [tuple(names[j] for j in np.flatnonzero(row)) for row in self.membership(groups)]
            object.__setattr__(self, "groups", tuple(zip(map(str, groups), members, strict=True)))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Inputs({listing(self.names)})"

    def sample(self, n: int, seed: int = 0) -> Array:
        """Draw random points.

        Parameters
        ----------
        n : int
        seed : int

        Returns
        -------
        array (n, d)
            In your units. If an input has text categories, it is an array of objects that holds their labels.

        Examples
        --------
        >>> bochner.Inputs({"plies": stats.randint(4, 5), "material": ["steel"]}).sample(1)
        array([[4, 'steel']], dtype=object)
        """
        return self.decode(self.from_reference(self.sample_reference(checked_count(n, "n", least=0), seed)))

    def items(self) -> Iterator[tuple[str, Variable]]:
        return zip(self.names, self.marginals, strict=True)

    @property
    def named(self) -> bool:
        """Whether the names are the user's, and not x1, x2, …"""
        return self.names != _default_names(len(self))

    def differences(self, other: Inputs) -> list[str]:
        """What `other` has changed: its names or their order, some inputs' distributions, or the correlation."""
        if self.names != other.names:
            return [f"they were {listing(self.names)}"]
        pairs = zip(self.names, self.marginals, other.marginals, strict=True)
        changed = [f"{name} was {old.description}" for name, old, new in pairs if not old.matches(new)]
        if not np.array_equal(self.correlation, other.correlation):
            changed.append("the correlation")
        return changed

    def reordered(self, names: Sequence[str], where: str) -> Inputs:
        """The same inputs under these names, and in their order."""
        order = match_names(names, self.names, where, "input")
        correlation = None if self.correlation is None else self.correlation[np.ix_(order, order)]
        renamed = {self.names[j]: name for j, name in zip(order, names, strict=True)}
        groups = self.groups and {group: [renamed[name] for name in members] for group, members in self.groups}
        return replace(
            self, marginals=[self.marginals[j] for j in order], correlation=correlation, names=names, groups=groups
        )

    def membership(self, groups: Any) -> Array:
        """(groups, d): who belongs to each group, from a dict of lists of names or of positions counted from 0."""
        if not isinstance(groups, Mapping) or not groups:
            raise InputError("groups must be a dict from each group's name to a list of its inputs.")
        rows = np.zeros((len(groups), len(self)), dtype=bool)
        for row, (group, members) in zip(rows, groups.items(), strict=True):
            members = np.atleast_1d(np.array(members, dtype=object))
            known = [self.names[j] if not isinstance(j, str) and j in range(len(self)) else str(j) for j in members]
            if missing := [name for name in known if not share_names([name], self.names)]:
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
    def columns(self) -> list[slice]:
        """Each input's columns in a table."""
        return consecutive(variable.width for variable in self.marginals)

    @property
    def width(self) -> int:
        """The number of columns in a table. It exceeds the number of inputs only if one is a curve."""
        return self.columns[-1].stop

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of a table's columns."""
        labels: list[str] = []
        for name, variable in self.items():
            if isinstance(variable, Curve):
                labels += variable.labels or [f"{name}_{k}" for k in range(variable.width)]
            else:
                labels.append(name)
        return tuple(labels)

    @cached_property
    def varying(self) -> list[int]:
        """The positions of the inputs that are not fixed, in the order of their reference coordinates. Curves are
        last."""
        positions = [j for j, variable in enumerate(self.marginals) if variable.laws]
        return sorted(positions, key=lambda j: (isinstance(self.marginals[j], Curve), self.by_name and self.names[j]))

    @cached_property
    def laws(self) -> tuple[Scalar, ...]:
        """The distribution of each reference coordinate."""
        return tuple(law for j in self.varying for law in self.marginals[j].laws)

    @cached_property
    def owners(self) -> Array:
        """For each reference coordinate, the position of its input."""
        return np.array([j for j in self.varying for _ in self.marginals[j].laws], dtype=int)

    def owner_names(self, coordinates: Any) -> list[str]:
        return list(dict.fromkeys(self.names[j] for j in self.owners[coordinates]))

    @cached_property
    def _coordinates(self) -> dict[int, slice]:
        """The reference coordinates of each input that varies."""
        return dict(zip(self.varying, consecutive(len(self.marginals[j].laws) for j in self.varying), strict=True))

    @cached_property
    def has_labels(self) -> bool:
        return any(variable.has_labels for variable in self.marginals)

    @cached_property
    def _has_choices(self) -> bool:
        return any(isinstance(variable, Choice) for variable in self.marginals)

    def table(self, points: Any, name: str) -> Array:
        """A user's points as a finite float64 table, (n, width). Named columns are matched by name."""
        columns = None if type(points) is np.ndarray and points.dtype.names is None else named_columns(points)
        if columns is None:
            table = self._by_position(points, name)
        elif self.named or len(columns) != len(self) or share_names(self.names, [label for label, _ in columns]):
            table = self._encoded(self.select(columns, name)[0], name)
        else:
            table = self._encoded([column for _, column in columns], name)
        if not np.isfinite(table).all():
            rows, places = np.nonzero(~np.isfinite(table))
            raise InputError(
                f"{name} has NaN or infinite entries in rows {listing(np.unique(rows))} (counted from 0), "
                f"for {listing(self.labels[j] for j in np.unique(places))}."
            )
        return table

    def with_fixed(self, points: Any) -> Any:
        """A user's points, with the values of any fixed inputs that they leave out."""
        values = self.rows(self.from_reference(np.zeros((1, len(self.laws)))))[0]
        fixed = {self.names[j]: values[self.columns[j].start] for j in range(len(self)) if j not in self.varying}
        if (columns := named_columns(points)) is not None:
            named = [label for label, _ in columns]
            return dict(columns) | {name: value for name, value in fixed.items() if not share_names([name], named)}
        array, free = np.asarray(points, dtype=object), [k for k, name in enumerate(self.labels) if name not in fixed]
        if (
            not fixed
            or not free
            or not (
                array.shape[-1:] == (len(free),) or (len(free) == 1 and array.ndim < 2 and array.size != self.width)
            )
        ):
            return points
        full = np.tile(np.array(values, dtype=object), (array.size // len(free), 1))
        full[:, free] = array.reshape(-1, len(free))
        return full

    def select(self, columns: Sequence[tuple[str, Any]], where: str) -> tuple[list[Any], list[int]]:
        """Each input's values among named columns, and the positions of the columns that were used."""
        available = [label for label, _ in columns]
        wanted = []
        for (name, variable), span in zip(self.items(), self.columns, strict=True):
            split_up = isinstance(variable, Curve) and not share_names([name], available)
            wanted.append((self.labels[span] or with_stem(name, available) or [name]) if split_up else [name])
        used = match_names([label for labels in wanted for label in labels], available, where)
        values = []
        for span in consecutive(map(len, wanted)):
            parts = [columns[k][1] for k in used[span]]
            values.append(parts[0] if len(parts) == 1 else np.column_stack(parts))
        return values, used

    def _by_position(self, points: Any, name: str) -> Array:
        array = np.asarray(points, dtype=object) if self._has_choices else real_array(points, name)
        if array.ndim < 2 and (self.width == 1 or array.size == self.width):
            array = array.reshape(-1, self.width)
        if array.ndim != 2 or array.shape[1] != self.width:
            in_all = f" in {self.width} columns" if self.width != len(self) else ""
            raise InputError(
                f"{name} has shape {array.shape}, but there are {len(self)} inputs ({listing(self.names)}){in_all}. "
                "Give one row for each point and one column for each input."
            )
        if self._has_choices:
            return self._encoded([array[:, span] for span in self.columns], name)
        return array.astype(float, copy=False)

    def _encoded(self, values: Sequence[Any], name: str) -> Array:
        """One value stands for the same in every row."""
        parts = [
            variable.encode(column, f"{label} in {name}")
            for (label, variable), column in zip(self.items(), values, strict=True)
        ]
        lengths = {len(part) for part in parts}
        if len(lengths - {1}) > 1:
            sizes = (f"{len(part)} for {label}" for label, part in zip(self.names, parts, strict=True))
            raise InputError(f"The columns of {name} differ in length: {listing(sizes)}.")
        count = min(lengths - {1}, default=1)
        return np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in parts])

    def decode(self, table: Array) -> Array:
        """A table as users' points: itself, unless there are text categories."""
        return np.array(self.rows(table), dtype=object).reshape(table.shape) if self.has_labels else table

    def rows(self, table: Array) -> list[tuple[Any, ...]]:
        """A table's rows as Python values: floats, integers, switches and labels."""
        spans = zip(self.marginals, self.columns, strict=True)
        return list(
            zip(*(variable.decode(column) for variable, span in spans for column in table.T[span]), strict=True)
        )

    def recoded(self, table: Array, source: Inputs) -> Array:
        """A table of `source`, which has the same inputs but may list other categories, as a table of these."""
        for (name, own), other, columns in zip(self.items(), source.marginals, self.columns, strict=True):
            if isinstance(other, Choice) and own is not other:
                codes, table = own.encode(np.array(other.categories, dtype=object), name), table.copy()
                table[:, columns] = codes[other.nearest(table[:, columns.start])]
            elif own.has_labels and own is not other:
                raise InputError(f"{name} is a category here ({own.description}), and was a number.")
        return table

    def outside(self, table: Array) -> str:
        """A description of the inputs that leave their range in a table. Empty if none does."""
        low, high = self._limits
        beyond = (table < low) | (table > high)
        for j in self._restricted:
            beyond[:, self.columns[j].start] |= self.marginals[j].unexpected(table[:, self.columns[j]])
        if not beyond.any():
            return ""
        found = []
        for (name, variable), span in zip(self.items(), self.columns, strict=True):
            if beyond[:, span.start].any():
                row = beyond[:, span.start].argmax()
                value = "" if isinstance(variable, Curve) else f" = {table[row, span.start]:g}"
                found.append(f"{name}{value} in row {row} (it is {variable.description})")
        return listing(found)

    def query(self, points: Any) -> Array:
        """A user's points as a table, with a warning if they extrapolate."""
        table = self.table(points, "points")
        if beyond := self.outside(table):
            warn(f"Extrapolating outside the inputs' range: {beyond}. The model's error does not hold there.")
        self.check_domain(table)
        return table

    def check_domain(self, table: Array) -> None:
        """Refuse values that have no reference coordinate."""
        for j in self._logarithmic:
            x, shift = table[:, self.columns[j].start], self.marginals[j].shift
            if (x <= shift).any():
                raise InputError(
                    f"{self.names[j]} is {x.min():g} in row {x.argmin()}, "
                    f"but its distribution has only values above {shift:g}."
                )

    def to_reference(self, table: Any) -> Any:
        """(n, width) to (n, len(laws)). As a map's formula does, this also takes dual numbers and ONNX values."""
        xp, parts = table.__array_namespace__(), []
        columns, (shift, unit, centre, scale), links = self._scalars
        if len(columns):
            t = table if self._in_order else table[:, columns]
            if links:
                t = (t - shift) / unit
            for link, mask in links.items():
                t = xp.where(mask, getattr(xp, LINKS[link][0].__name__)(xp.where(mask, t, 1.0)), t)
            parts.append((t - centre) / scale)
        for j in self.varying[len(columns) :]:
            parts.append((table[:, self.columns[j]] - self.marginals[j].mean) @ self.marginals[j].projection)
        return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)

    def from_reference(self, reference: Array) -> Array:
        table = np.empty((len(reference), self.width))
        for j, variable in enumerate(self.marginals):
            table[:, self.columns[j]] = variable.from_reference(reference[:, self._coordinates.get(j, slice(0))])
        return table

    def from_unit(self, levels: Array) -> Array:
        """Reference points with the inputs' joint law, from points that are uniform in the unit cube."""
        if self.correlation is not None:
            levels = special.ndtr(special.ndtri(np.clip(levels, 1e-12, 1 - 1e-12)) @ self.copula_factor.T)
        parts = [self.marginals[j].from_unit(levels[:, span]) for j, span in self._coordinates.items()]
        return np.hstack(parts) if parts else levels

    def sample_reference(self, n: int, seed: int = 0) -> Array:
        return self.from_unit(np.random.default_rng(seed).random((n, len(self.laws))))

    @cached_property
    def copula_factor(self) -> Array:
        matrix = self.correlation[np.ix_(self.owners, self.owners)]
        return np.linalg.cholesky(np.where(self.owners[:, None] == self.owners, np.eye(len(matrix)), matrix))

    @cached_property
    def _scalars(self) -> tuple[Array, Array, dict[str, Array]]:
        """For the inputs of one reference coordinate: their columns, their constants, and who has each link."""
        chosen = [j for j in self.varying if isinstance(self.marginals[j], Scalar)]
        laws = self.laws[: len(chosen)]
        constants = np.array([(law.shift, law.unit, law.centre, law.scale) for law in laws]).reshape(-1, 4).T.copy()
        links = {link: np.array([law.link == link for law in laws]) for link in LINKS if link != "linear"}
        columns = np.array([self.columns[j].start for j in chosen], dtype=int)
        return columns, constants, {link: mask for link, mask in links.items() if mask.any()}

    @cached_property
    def _in_order(self) -> bool:
        return np.array_equal(self._scalars[0], np.arange(self.width))

    @cached_property
    def _logarithmic(self) -> list[int]:
        return [
            j for j, variable in enumerate(self.marginals) if isinstance(variable, Scalar) and variable.link == "log"
        ]

    @cached_property
    def _restricted(self) -> list[int]:
        """The inputs that cannot take every value within their bounds."""
        return [j for j, v in enumerate(self.marginals) if v.unexpected(np.zeros((0, v.width))) is not None]

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        low, high = np.repeat([variable.bounds for variable in self.marginals], [v.width for v in self.marginals], 0).T
        share = EDGE + (min(0.25, GAP / self.inferred_from) if self.inferred_from else 0.0)
        slack = np.where(low == high, 1e-6 * np.abs(low), share * np.nan_to_num(high - low, posinf=0.0))
        return low - slack, high + slack

    def _checked_correlation(self) -> Array | None:
        if self.correlation is None:
            return None
        matrix, size = real_array(self.correlation, "correlation").astype(float), len(self)
        if matrix.shape != (size, size):
            raise InputError(f"correlation has shape {matrix.shape}, but there are {size} inputs.")
        matrix = square_by_name(self.correlation, self.names if self.named else None, "correlation")
        if not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1):
            raise InputError("correlation must be symmetric, with ones on its diagonal.")
        if np.linalg.eigvalsh(matrix)[0] <= 1e-12:
            raise InputError("correlation is not positive definite: no inputs can have all these correlations at once.")
        for (name, variable), row in zip(self.items(), matrix, strict=True):
            if isinstance(variable, Curve) and np.count_nonzero(row) > 1:
                raise InputError(f"{name} is a curve, and cannot be correlated with another input.")
        return None if np.array_equal(matrix, np.eye(size)) else matrix


# A list, or a dict by name, with one distribution for each input; or `Inputs`.
type InputsLike = Inputs | Mapping[str, Any] | Sequence[Any] | Array


def as_inputs(inputs: InputsLike) -> Inputs:
    return inputs if isinstance(inputs, Inputs) else Inputs(inputs)


def as_variable(law: Any, name: str) -> Variable:
    if isinstance(law, Variable):
        return law
    if hasattr(law, "icdf") or hasattr(law, "ppf"):
        convert = from_discrete_distribution if is_discrete_distribution(law) else from_continuous_distribution
        return convert(law, name)
    if isinstance(law, list | tuple) and law and all(isinstance(entry, str | bool) for entry in law):
        if all(isinstance(entry, str) and split_index(entry)[0] == "" for entry in law):
            raise InputError(f"Input {name!r} is {law!r}. Give bounds without quotes, or declare it as a choice.")
        return Choice(law)
    try:
        low, high = np.array([law, law] if np.ndim(law) == 0 else law, dtype=float).reshape(2)
    except TypeError, ValueError:
        raise InputError(f"Input {name!r} is {law!r}. Give (low, high), a SciPy distribution or a Choice.") from None
    if not np.isfinite([low, high]).all():
        raise InputError(f"Input {name!r} has bounds ({low}, {high}). Give finite bounds, or a distribution.")
    if low > high:
        raise InputError(f"Input {name!r} has bounds ({low:g}, {high:g}): the lower bound must come first.")
    return uniform(low, high) if low < high else Fixed(float(low))


def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(count))
