"""`bochner invert`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from scipy import sparse
from typer import Argument, Option

import bochner
from bochner.cli.common import Json, MeshFile, Seed, check_destination, check_model_destination, loaded, show
from bochner.errors import InputError
from bochner.files.observations import read_noise, read_observations, read_positions, select_outputs
from bochner.surrogate.results import output_labels, write_estimates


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
    observed, level = read_observations(data), read_noise(noise)
    s = bochner.fit(model, seed=seed, mesh=mesh and bochner.read_mesh(mesh)) if model.is_dir() else loaded(model, mesh)
    labels, identity = list(output_labels(s)), sparse.eye_array(len(s.basis.offset), format="csr")
    if sensors:
        if s.mesh is None:
            raise InputError("--sensors needs the model's mesh. Give one with --mesh, or use --outputs.")
        observe, rows, read = (
            s.mesh.interpolation(read_positions(sensors), s.field_shape),
            observed.rows,
            observed.names,
        )
    else:
        chosen = select_outputs(labels, outputs, observed)
        read = tuple(labels[k] for k in chosen)
        observe, rows = identity[chosen], observed.in_order(read)
    wanted = list(range(len(labels))) if qoi == "field" else qoi and select_outputs(labels, qoi, observed, "--qoi")
    post = bochner.invert(
        s,
        prior and bochner.read_inputs(prior),
        observe,
        bochner.Laplace(level) if laplace else level,
        identity[wanted] if wanted else None,
        seed,
        names=[labels[k] for k in wanted] if wanted else None,
    )
    estimate = post.expect(rows)
    checked = post.calibrate(calibrate) if calibrate else None
    remarks = [repr(checked)] * bool(checked)
    figures: dict[str, Any] = vars(estimate) | {"coverage": checked and checked.coverage}
    if amortize:
        (fast := replace(post.amortize(), sensors=read)).save(amortize)
        remarks += [repr(fast), f"saved   {amortize}"]
    if page:
        bochner.write_posterior(post, rows, page, f"Posterior: {Path(data).stem}", checked, estimate)
        remarks.append(f"saved   {page}")

    if output or not as_json:
        parts = {"": estimate.mean, "_std": estimate.std, "_error": estimate.error}
        write_estimates(
            {"reliable": estimate.reliable, "log_evidence": estimate.log_evidence}, post.names, parts, output
        )
    if output or as_json:
        show(figures, "\n".join([repr(estimate), *remarks, f"saved   {output}"]), as_json)
    elif remarks:
        print(*remarks, sep="\n", file=sys.stderr)
