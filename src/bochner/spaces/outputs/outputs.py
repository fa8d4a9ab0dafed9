"""All the quantities of a run, and the way between one flat row of numbers and what the user gives and gets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from bochner.arrays import Array, consecutive
from bochner.errors import InputError, listing
from bochner.names import find_names, loose, split_index, split_unit
from bochner.records import record
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.quantity import Quantity

# One array, or a dict of them by quantity.
type Values = Array | dict[str, Array]
# Up to this many values without positions are separate numbers, and not a series.
FEW = 8


@record("outputs")
class Outputs:
    """Named quantities, as `s.outputs` and `runs.outputs` hold them. A run is one flat row, in which each has its
    columns.

    Attributes
    ----------
    quantities : tuple of Quantity
        Each has a `name`, `unit`, `shape`, `norm`, `mesh`, and `axes` with the mesh or times of each axis.
    names : tuple of str
    shape : tuple of int or None
        Of the one array that holds them all. None if they are given, and returned, as a dict.

    Examples
    --------
    >>> values = {"decay": np.exp(-params[:, :1] * t), "mass [kg]": params[:, 1]}
    >>> outputs = bochner.fit(params, values, inputs, method="polynomial", mesh={"decay": t}).outputs
    >>> outputs["mass"].unit, outputs["decay"].shape, outputs["decay"].mesh
    ('kg', (50,), Mesh(50 points, 49 cells))
    """

    quantities: tuple[Quantity, ...]
    shape: tuple[int, ...] | None = None
    positions: tuple[Array, ...] | None = None  # each quantity's columns, unless they simply follow each other

    @staticmethod
    def single(quantity: Quantity) -> Outputs:
        return Outputs((quantity,), quantity.shape)

    @staticmethod
    def of_table(labels: Sequence[str], leading: tuple[int, ...] = ()) -> Outputs:
        """For an array whose last axis has these names. Columns that share a stem and a unit are one quantity."""
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(f"Output names must differ, but these are repeated: {listing(repeated)}.")
        names, units = zip(*map(split_unit, labels), strict=True)
        stems, indices = zip(*map(split_index, names), strict=True)
        groups = defaultdict(list)
        for k, label in enumerate(labels):
            groups[(loose(stems[k]), units[k]) if indices[k] else label].append(k)
        quantities, positions, rows = [], [], np.arange(prod(leading))[:, None] * len(labels)
        for members in groups.values():
            members.sort(key=lambda k: indices[k])
            first, own = members[0], tuple(labels[k] for k in members)
            if len(members) == 1:
                quantities.append(Quantity(names[first], leading, units[first], labels=None if leading else own))
            else:
                stem = min(stems[k] for k in members) or "u"
                quantity = Quantity(stem, (*leading, len(members)), units[first], labels=None if leading else own)
                axis = _axis_in_names([indices[k] for k in members])
                quantities.append(quantity.on((*[None] * len(leading), axis)))
            positions.append((rows + members).ravel())
        counts = Counter(quantity.name for quantity in quantities)
        for k, quantity in enumerate(quantities):
            if counts[quantity.name] > 1:  # such as "u" beside u_1 and u_2, or one name in two units
                name = labels[int(positions[k][0])] + ("…" if quantity.size > prod(leading) else "")
                quantities[k] = replace(quantity, name=name)
        return Outputs(tuple(quantities), (*leading, len(labels)), tuple(positions))

    def __len__(self) -> int:
        return len(self.quantities)

    def __iter__(self) -> Iterator[Quantity]:
        return iter(self.quantities)

    def __getitem__(self, name: str) -> Quantity:
        return self.quantities[self.index(name)]

    def __repr__(self) -> str:
        return f"Outputs({listing(self.quantities)})"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(quantity.name for quantity in self)

    @property
    def mesh(self) -> Mesh | None:
        return next((quantity.mesh for quantity in self if quantity.mesh is not None), None)

    @property
    def as_dict(self) -> bool:
        return self.shape is None

    @cached_property
    def size(self) -> int:
        return sum(quantity.size for quantity in self)

    @cached_property
    def columns(self) -> Sequence[slice | Array]:
        """Each quantity's columns in the flat row."""
        if self.positions is None:
            return consecutive(quantity.size for quantity in self)
        return [slice(p[0], p[-1] + 1) if (np.diff(p) == 1).all() else p for p in self.positions]

    @cached_property
    def is_plain(self) -> bool:
        """Whether there is one quantity, which is the flat row as it stands."""
        return len(self) == 1 and isinstance(self.columns[0], slice)

    @property
    def has_labels(self) -> bool:
        """Whether the flat row's columns have names of the user's."""
        return any(quantity.name or quantity.labels for quantity in self)

    def labels(self) -> list[str]:
        """A name for each column of the flat row."""
        return self._flat_labels(quantity.value_labels() for quantity in self)

    def find_labels(self, wanted: Sequence[str]) -> list[list[int]]:
        """As `find_names`, among the labels. A value that has no column name also answers to its index, as in u_3."""
        spellings = [self.labels()]
        if not any(quantity.labels for quantity in self):
            spellings.append(self._flat_labels(quantity.index_labels(quantity.name or "u") for quantity in self))
            if self.shape is not None:
                spellings.append(Quantity("", self.shape).index_labels("u"))
        found = zip(*(find_names(wanted, labels) for labels in spellings), strict=True)
        return [next((places for places in options if places), []) for options in found]

    def _flat_labels(self, by_quantity: Iterable[Sequence[str]]) -> list[str]:
        labels = np.empty(self.size, dtype=object)
        for columns, own in zip(self.columns, by_quantity, strict=True):
            labels[columns] = own
        return list(labels)

    def find(self, name: str) -> int | None:
        """The position of the quantity of this name, in any letter case and with or without its unit."""
        found = find_names([name], self.names)[0] or find_names([name], [quantity.label for quantity in self])[0]
        return found[0] if len(found) == 1 else None

    def index(self, name: str) -> int:
        if (position := self.find(str(name))) is None:
            raise self.no_such_quantity(name)
        return position

    def no_such_quantity(self, name: str) -> InputError:
        if not any(self.names):
            return InputError(f"There is no quantity {name!r}: the outputs are {listing(self.labels())}.")
        return InputError(f"There is no quantity {name!r}. The quantities are {listing(self.names, 30)}.")

    def by_quantity(self, given: Mapping[str, Any]) -> list[Any]:
        """The entries of a dict by name in the order of the quantities, with None for those that it lacks."""
        entries: list[Any] = [None] * len(self)
        for name, entry in given.items():
            entries[self.index(name)] = entry
        return entries

    def split(self, flat: Array) -> Values:
        """Flat rows (…, size) in the user's form."""
        if self.shape is not None:
            return flat.reshape(flat.shape[:-1] + self.shape)
        return {quantity.name: self.part(flat, k) for k, quantity in enumerate(self)}

    def part(self, flat: Array, k: int) -> Array:
        """Quantity k of flat rows, in its own shape."""
        return flat[..., self.columns[k]].reshape(flat.shape[:-1] + self.quantities[k].shape)

    def join(self, parts: Sequence[Array]) -> Array:
        """Flat rows (…, size) from each quantity's flat rows."""
        if self.is_plain:
            return parts[0]
        flat = np.empty((*parts[0].shape[:-1], self.size))
        for columns, part in zip(self.columns, parts, strict=True):
            flat[..., columns] = part
        return flat

    def flatten(self, values: Values) -> Array:
        """The inverse of `split`, for (n, …) values."""
        if not isinstance(values, dict):
            return np.asarray(values).reshape(len(values), self.size)
        return self.join([np.reshape(values[quantity.name], (-1, quantity.size)) for quantity in self])

    def merged(self) -> Outputs:
        """One quantity for the whole array, as when one norm or one mesh is given for it."""
        if self.shape is None or (self.is_plain and self.quantities[0].shape == self.shape):
            return self
        name = self.quantities[0].name if len(self) == 1 else ""
        return Outputs.single(Quantity(name, self.shape, labels=tuple(self.labels())))

    def on(self, mesh: Any) -> Outputs:
        """These outputs on a mesh, as `fit` takes it. One mesh for a dict goes to every quantity that it fits."""
        if mesh is None:
            return self
        if isinstance(mesh, Mapping):
            return self.with_quantities(q.on(entry) for q, entry in zip(self, self.by_quantity(mesh), strict=True))
        if len(self) == 1 and (self.is_plain or self.as_dict):
            return self.with_quantities([self.quantities[0].on(mesh)])
        placed, refusals = [], []
        for quantity in self:
            try:
                placed.append(quantity.on(mesh))
            except InputError as error:
                placed.append(quantity)
                refusals.append(error)
        if len(refusals) < len(self):
            return self.with_quantities(placed)
        if self.as_dict:
            raise InputError(f"mesh fits none of {listing(self.names)}. {refusals[0]}")
        return self.merged().on(mesh)

    def in_units(self, units: str | Mapping[str, str] | None) -> Outputs:
        """A dict may also name an axis, such as the time."""
        if units is None:
            return self
        of_axes: dict[str, str] = {}
        if isinstance(units, Mapping):
            axes = {loose(mesh.name) for quantity in self for mesh in quantity.axes if mesh and mesh.name}
            of_axes = {loose(name): unit for name, unit in units.items() if loose(name) in axes}
            units = {
                name: unit for name, unit in units.items() if loose(name) not in axes or self.find(name) is not None
            }
        entries = self.by_quantity(units) if isinstance(units, Mapping) else [units] * len(self)

        def converted(quantity: Quantity, unit: str | None) -> Quantity:
            axes = (
                replace(m, unit=of_axes[loose(m.name)]) if m and loose(m.name) in of_axes else m for m in quantity.axes
            )
            return replace(quantity, unit=str(unit or quantity.unit), axes=tuple(axes))

        return self.with_quantities(map(converted, self, entries, strict=True))

    def with_quantities(self, quantities: Iterable[Quantity]) -> Outputs:
        """They may have other shapes, if they are a dict's or if a table only changes its number of rows."""
        quantities = tuple(quantities)
        if self.shape is None or all(new.shape == old.shape for new, old in zip(quantities, self, strict=True)):
            return replace(self, quantities=quantities)
        if self.positions is None:
            return Outputs.single(quantities[0])
        count, width = quantities[0].shape[0], self.shape[-1]
        positions = tuple((np.arange(count)[:, None] * width + own[own < width]).ravel() for own in self.positions)
        return Outputs(quantities, (count, width), positions)


def _axis_in_names(indices: Sequence[tuple[float, ...]]) -> Mesh | None:
    """The positions that names such as u(0.25) give. Whole numbers that count up, or only a few, are just indices."""
    if any(len(index) != 1 for index in indices):
        return None
    numbers = np.ravel(indices)
    whole = (numbers == np.round(numbers)).all()
    if not np.diff(numbers).all() or (whole and (len(numbers) <= FEW or (np.diff(numbers) == 1).all())):
        return None
    return Mesh(numbers)
