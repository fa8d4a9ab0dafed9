"""`bochner invert`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import bochner
from bochner.cli.common import Json, MeshFile, Seed, check_destination, check_model_destination, loaded, show
from bochner.data.readers.observations import (
    Observations,
    read_noise,
    read_observations,
    read_positions,
    select_outputs,
)
from bochner.errors import InputError, listing
from bochner.inverse.problem.sensors import Sensors
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.weights import selection_matrix
from bochner.surrogate.writing import write_estimates


def invert(
    model: Annotated[Path, Argument(help="A model from `bochner fit`, or a run store.")],
    data: Annotated[str, Argument(help="A table with one data set a row and one sensor a column. Empty is missing.")],
    noise: Annotated[str, Option(help="The noise's standard deviation: 0.02, or 0.02,0.05,…, or a covariance file.")],
    sensors: Annotated[
        str | None, Option(metavar="FILE", help="The sensors' positions on the mesh, one a row.")
    ] = None,
    outputs: Annotated[
        str | None, Option(metavar="COLUMNS", help="Or the outputs that they read: names, 'u*', or 3,7,12 from 1.")
    ] = None,
    qoi: Annotated[
        str | None, Option(metavar="COLUMNS", help="Estimate these outputs, or the whole 'field', and not the inputs.")
    ] = None,
    prior: Annotated[Path | None, Option(metavar="FILE", help="Distributions, if not the model's own.")] = None,
    laplace: Annotated[bool, Option("--laplace", help="The noise is Laplace, and --noise is its scale.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv or .npy file, in place of printing.")] = None,
    page: Annotated[Path | None, Option(help="An .html page with the prior against the posterior.")] = None,
    calibrate: Annotated[int, Option(min=0, metavar="N", help="Check the intervals on N simulated data sets.")] = 0,
    amortize: Annotated[Path | None, Option(metavar="FILE", help="Also save the fast map, for `predict`.")] = None,
    mesh: MeshFile = None,
    field: Annotated[str | None, Option(metavar="NAME", help="The quantity that --sensors read.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate the inputs, or the field, from noisy sensor data.

    Without --sensors or --outputs, the data's header names the outputs that were read.

    \b
    Examples:
      bochner invert model.npz data.csv --sensors positions.csv --noise 0.02 -o estimates.csv --page posterior.html
      bochner invert model.npz data.csv --outputs 3,7,12 --noise 0.02 --qoi field --calibrate 100
    """
    sources = model, data, sensors, prior, mesh, noise if Path(noise[:255]).is_file() else None
    for path, suffixes in [(output, (".csv", ".npy")), (page, (".html", ".htm"))]:
        if path:
            check_destination(path, *sources, suffixes=suffixes)
    if amortize:
        check_model_destination(amortize, *sources)
    if sensors and outputs:
        raise InputError("Give --sensors or --outputs, not both.")
    positions, level = read_positions(sensors) if sensors else None, read_noise(noise)
    observed = read_observations(data, sensors=(positions and positions.labels) or ())
    geometry = bochner.read_mesh(mesh) if mesh and model.is_dir() else None
    s = bochner.fit(model, seed=seed, mesh=geometry) if model.is_dir() else loaded(model, mesh)
    labels, wanted = s.outputs.labels(), None
    if qoi:
        wanted = list(range(len(labels))) if qoi == "field" else select_outputs(s.outputs, qoi, "--qoi")
    observe, names = _sensors(s.outputs, field, positions, outputs, observed)
    post = bochner.invert(
        s,
        bochner.read_inputs(prior) if prior else None,
        observe,
        bochner.Laplace(level) if laplace else level,
        selection_matrix(wanted, len(labels)) if wanted else None,
        seed,
        names=[labels[k] for k in wanted] if wanted else None,
        sensors=names,
    )
    rows = post.solver.forward.sensors.rows(observed.rows)
    estimate = post.expect(rows)
    checked = post.calibrate(calibrate) if calibrate else None
    remarks = [repr(checked)] if checked else []
    figures: dict[str, Any] = vars(estimate) | {"coverage": checked and checked.coverage, "labels": observed.labels}
    if amortize:
        (fast := post.amortize()).save(amortize)
        remarks += [repr(fast), f"saved   {amortize}"]
    if page:
        bochner.write_posterior(post, rows, page, f"Posterior: {Path(data).stem}", checked, estimate)
        remarks.append(f"saved   {page}")

    if output or not as_json:
        parts = {"": estimate.mean, "_std": estimate.std, "_error": estimate.error}
        write_estimates(
            {"reliable": estimate.reliable, "log_evidence": estimate.log_evidence},
            post.names,
            parts,
            observed.labels,
            output,
        )
    if output or as_json:
        show(figures, "\n".join([repr(estimate), *remarks, f"saved   {output}"]), as_json)
    elif remarks:
        print(*remarks, sep="\n", file=sys.stderr)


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
