"""The sensors' names, and matching data and noise levels to them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bochner.arrays import Array, real_array
from bochner.data.runs import is_run_label
from bochner.errors import InputError, listing, warn
from bochner.names import find_names, loose, match_names, named_columns, row_names, share_names, split_index, split_unit
from bochner.spaces.outputs.outputs import Outputs


@dataclass(frozen=True)
class Sensors:
    count: int
    names: tuple[str, ...] | None = None
    # Whether the names are the user's own for these sensors. If they are only those of the outputs that the sensors
    # read, data whose names mean nothing to the model are taken in order.
    strict: bool = False
    outputs: Outputs | None = None

    @property
    def experiments(self) -> int:
        return 1

    @property
    def condition_shares(self) -> Array:
        """(count, conditions): where each sensor's experiment lies in the range of each condition, from 0 to 1."""
        return np.zeros((self.count, 0))

    @property
    def labels(self) -> tuple[str, ...]:
        """For messages and plots."""
        return self.names or tuple(f"sensor {k + 1}" for k in range(self.count))

    @property
    def own_labels(self) -> tuple[str, ...]:
        """Of the sensors of one experiment."""
        return self.labels

    def repeated(self, vector: Array) -> Array:
        """A vector for the sensors of one experiment, as one for those of all."""
        return np.tile(vector, self.experiments) if len(vector) * self.experiments == self.count else vector

    def rows(self, data: Any) -> Array:
        """(n, sensors) from arrays, data frames or dicts. One data set may be a vector, and NaN marks a missing
        sensor."""
        columns = None if type(data) is np.ndarray and data.dtype.names is None else named_columns(data)
        if columns is not None:
            columns = self._expanded(columns)
            vectors = [real_array(columns[k][1], f"data[{columns[k][0]!r}]") for k in self.order(columns, "data")]
            if len({vector.size for vector in vectors}) > 1:
                raise InputError("The columns of data differ in length.")
            data = np.column_stack([vector.ravel() for vector in vectors])
        array = real_array(data, "data").astype(float, copy=False)
        if array.ndim < 2 and self.count in (1, array.size):
            array = array.reshape(-1, self.count)
        if array.ndim < 2 or np.prod(array.shape[1:]) != self.count:
            raise InputError(
                f"data has shape {array.shape}, but there are {self.count} sensors. Give one data set a row."
            )
        if np.isinf(array := array.reshape(len(array), self.count)).any():
            rows = np.flatnonzero(np.isinf(array).any(axis=1))
            raise InputError(
                f"data is infinite in rows {listing(rows)} (counted from 0). Mark a missing sensor with NaN."
            )
        return array

    def in_order(self, given: Any, where: str) -> Array:
        """A number, a vector or a square matrix. A labelled one is put in the sensors' order."""
        if (columns := named_columns(given)) is None:
            return real_array(given, where).astype(float)
        if self.outputs is not None and all(np.size(value) == 1 for _, value in columns):
            columns = self._expanded(columns, repeat=True)
        order = self.order(columns, where)
        array = real_array([np.ravel(columns[k][1]) for k in order], where).astype(float)
        if array.shape[1] == 1:
            return array[:, 0]
        rows = row_names(given)
        return array[:, order if rows is None else match_names([columns[k][0] for k in order], rows, where, "row")].T

    def order(self, columns: Sequence[tuple[str, Any]], where: str) -> Sequence[int]:
        """The position among named columns of each sensor's."""
        labels = [label for label, _ in columns]
        if self.names is None:
            return range(len(labels))
        known = False
        if self.outputs is not None and not self.strict:
            spelled, found = self.outputs.labels(), self.outputs.find_labels(labels)
            labels = [spelled[places[0]] if places else label for label, places in zip(labels, found, strict=True)]
            known = any(found)
        stems = {split_index(name)[0] for name in self.names} & {split_index(label)[0] for label in labels}
        resembles = share_names(self.names, labels) or (stems and self.outputs is None) or self._contradicts(labels)
        if not (self.strict or known or resembles or self._are_named_outputs):
            return range(len(labels))
        if not all(find_names(self.names, labels)):
            raise InputError(
                f"The sensors read {listing(self.names)}, but {where} has {listing(label for label, _ in columns)}. "
                "Name them alike, and mark a missing sensor with an empty cell or NaN."
            )
        order = match_names(self.names, labels, where)
        if spare := [
            columns[k][0] for k in sorted(set(range(len(labels))) - set(order)) if not is_run_label(labels[k])
        ]:
            warn(f"{where} has columns that no sensor reads, which are left out: {listing(spare)}.")
        return order

    @property
    def _are_named_outputs(self) -> bool:
        """Whether the sensors are all the columns of a table, so that only their names can tell them apart."""
        outputs = self.outputs
        return outputs is not None and outputs.size == self.count > 1 and all(q.labels or q.name for q in outputs)

    def _contradicts(self, labels: Sequence[str]) -> bool:
        """Whether a label mentions a sensor in another place, as `v_measured` does, or its own in another unit."""
        own = [split_unit(loose(name)) for name in self.names or ()]
        for position, (label, unit) in enumerate(split_unit(loose(label)) for label in labels):
            words = {label, *re.split(r"[\W_]+", label)}
            mentioned = {k: known for k, (name, known) in enumerate(own) if name in words}
            if mentioned and (position not in mentioned or len({unit, mentioned[position]} - {""}) > 1):
                return True
        return False

    def _expanded(self, columns: Sequence[tuple[str, Any]], repeat: bool = False) -> list[tuple[str, Any]]:
        """With each entry that is a whole quantity as one column for each of its values."""
        expanded: list[tuple[str, Any]] = []
        for label, values in columns:
            position = None if self.outputs is None else self.outputs.find(label)
            quantity = None if self.outputs is None or position is None else self.outputs.quantities[position]
            if quantity is not None and quantity.size > 1 and repeat:
                expanded += [(own, values) for own in quantity.value_labels() if own in (self.names or ())]
            elif quantity is not None and quantity.size > 1 and np.size(values) % quantity.size == 0:
                expanded += zip(quantity.value_labels(), np.reshape(values, (-1, quantity.size)).T, strict=True)
            else:
                expanded.append((label, values))
        return expanded


# One data set a row: an array, a data frame, or a dict by sensor.
type DataLike = ArrayLike | Mapping[str, ArrayLike]
