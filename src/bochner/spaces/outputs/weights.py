"""Linear readings of a run, such as sensors and integrals, from the forms in which users give them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bochner.arrays import real_array
from bochner.errors import InputError, listing
from bochner.names import column_names, row_names
from bochner.spaces.outputs.outputs import Outputs


class Weights(NamedTuple):
    matrix: Any  # sparse or dense, (q, outputs.size)
    names: tuple[str, ...] | None  # of the q readings
    scalar: bool = False  # whether it was given as a single field


def as_weights(given: Any, outputs: Outputs, argument: str) -> Weights:
    """From a matrix, a stack of fields, one field, a data frame, names of outputs, or a dict by quantity of matrices.

    A data frame's columns are matched to the outputs by name, and its index names the readings.
    """
    if isinstance(given, str):
        given = [given]
    if isinstance(given, list | tuple) and given and all(isinstance(entry, str) for entry in given):
        return _selection(given, outputs, argument)
    if isinstance(given, Mapping):
        return _stacked(given, outputs, argument)
    matrix = sparse.csr_array(given) if sparse.issparse(given) else real_array(given, argument).astype(float)
    labels = row_names(given) if matrix.ndim == 1 else column_names(given)
    if labels is not None and (outputs.has_labels or any(outputs.find_labels(labels))):
        matrix = matrix @ _selection(labels, outputs, argument, whole_quantities=False).matrix
    shapes = ((outputs.size,), outputs.shape)
    scalar = matrix.shape in shapes
    if not scalar and matrix.shape[1:] not in shapes:
        raise InputError(
            f"{argument} has shape {matrix.shape}, but a run has {outputs.size} outputs. "
            f"Give one field, rows of {outputs.size}, or names."
        )
    if not np.isfinite(abs(matrix).sum()):
        raise InputError(f"{argument} holds NaN or infinite entries.")
    return Weights(matrix.reshape(-1, outputs.size), None if scalar else row_names(given), scalar)


def selection_matrix(columns: Any, size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")[columns]


def _selection(names: Sequence[str], outputs: Outputs, argument: str, whole_quantities: bool = True) -> Weights:
    """Each name is that of one value, or of a whole quantity."""
    columns, labels, all_labels = [], [], outputs.labels()
    for name, places in zip(names, outputs.find_labels(names), strict=True):
        if len(places) == 1:
            columns.append(places[0])
            labels.append(all_labels[places[0]])
        elif whole_quantities and (position := outputs.find(name)) is not None:
            own = np.arange(outputs.size)[outputs.columns[position]].tolist()
            columns += own
            labels += [all_labels[k] for k in own]
        else:
            quantities = f" The quantities are {listing(outputs.names, 30)}." if any(outputs.names) else ""
            raise InputError(f"{argument} names {name!r}, but the outputs are {listing(all_labels)}.{quantities}")
    return Weights(selection_matrix(columns, outputs.size), tuple(labels))


def _stacked(given: Mapping[str, Any], outputs: Outputs, argument: str) -> Weights:
    """The readings of each quantity in turn."""
    matrices, names = [], list[str]()
    for name, entry in given.items():
        position = outputs.index(name)
        quantity = outputs.quantities[position]
        own = as_weights(entry, Outputs.single(quantity), f"{argument}[{name!r}]")
        matrices.append(sparse.csr_array(own.matrix) @ selection_matrix(outputs.columns[position], outputs.size))
        names += own.names or [""] * own.matrix.shape[0]
    if not matrices:
        raise InputError(f"{argument} is an empty dict.")
    return Weights(sparse.vstack(matrices, format="csr"), tuple(names) if all(names) else None)
