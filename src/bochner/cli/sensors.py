"""What the columns of a data file read, from the options of `bochner invert`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bochner.data.readers.observations import Observations, select_outputs
from bochner.errors import InputError, listing
from bochner.inverse.problem.sensors import Sensors
from bochner.inverse.problem.series import Observed, as_quantities
from bochner.names import share_names, with_names
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.weights import selection_matrix


def observed(
    outputs: Outputs,
    data: Observations,
    conditions: Sequence[str],
    positions: Observations | None,
    patterns: str | None,
    field: str | None,
) -> Observed:
    if positions is None and not patterns and (named := as_quantities(data.rows, outputs, conditions)) is not None:
        return named
    if conditions:
        kept = [k for k, name in enumerate(data.names) if not share_names([name], conditions)]
        rows = with_names(np.asarray(data.rows)[:, kept].astype(float), [data.names[k] for k in kept])
        data = Observations(data.source, rows)
    return Observed(data.rows, *_sensors(outputs, field, positions, patterns, data))


def _sensors(
    outputs: Outputs, field: str | None, positions: Observations | None, patterns: str | None, data: Observations
) -> tuple[Any, Sequence[str] | None]:
    """`observe`, and the sensors' names unless they are those of the outputs that they read."""
    if positions is not None:
        placed = [outputs[field]] if field else [quantity for quantity in outputs if quantity.mesh is not None]
        if len(placed) > 1:
            raise InputError(f"Say with --field which quantity the sensors read: {listing(q.name for q in placed)}.")
        if not placed or placed[0].mesh is None:
            raise InputError("--sensors needs the model's mesh. Give one with --mesh, or use --outputs.")
        matrix = placed[0].interpolation(positions.rows)
        if len(positions.rows) < matrix.shape[0] != data.rows.shape[1]:
            raise InputError(
                f"{placed[0].name or 'The field'} has shape {placed[0].shape}, so {len(positions.rows)} positions give "
                f"{matrix.shape[0]} readings, but {data.source} has {data.rows.shape[1]} columns. They go by "
                "time, then "
                "by position, then by component. Leave empty those that were not measured."
            )
        names = positions.labels if matrix.shape[0] == len(positions.rows) else None
        names = names or (data.names if len(set(data.names)) == matrix.shape[0] else None)
        return matrix if len(outputs) == 1 else {placed[0].name: matrix}, names
    found = outputs.find_labels(data.names)
    if patterns:
        chosen = select_outputs(outputs, patterns, "--outputs")
    elif any(found):
        chosen = [places[0] for places in found if places]
        if unknown := [name for name, places in zip(data.names, found, strict=True) if not places]:
            raise InputError(f"{data.source} has {listing(unknown)}, but the outputs are {listing(outputs.labels())}.")
    elif data.rows.shape[1] == outputs.size:
        chosen = list(range(outputs.size))
    else:
        raise InputError(
            f"{data.source} has {data.rows.shape[1]} columns, and the model has {outputs.size} outputs. Say where the "
            "sensors are with --sensors or --outputs, or name the columns after the outputs: "
            f"{listing(outputs.labels(), 4)}."
        )
    if own_names := not any(found) and len(set(data.names)) == len(chosen):
        # Names that mean nothing to the model are taken in order, if nothing speaks against that.
        read = Sensors(
            len(chosen), tuple(np.take(outputs.labels(), chosen).tolist()), outputs=None if patterns else outputs
        )
        read.order([(name, None) for name in data.names], data.source)
    return selection_matrix(chosen, outputs.size), data.names if own_names else None
