"""`bochner invert`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import bochner
from bochner.cli.common import (
    Json,
    MeshFile,
    Retry,
    Reuse,
    Workers,
    check_destination,
    check_model_destination,
    loaded,
    show,
    stop_when_terminated,
)
from bochner.data.readers.observations import read_observations, read_positions, select_outputs
from bochner.data.writing import write_table
from bochner.errors import InputError, listing, warn
from bochner.spaces.outputs.outputs import Outputs
from bochner.surrogate.writing import write_estimates

# JSON has the best fit, residuals and quantiles of up to so many data sets. Each takes a search.
MOST_DETAILED = 100
LEVELS = (0.05, 0.5, 0.95)


def invert(
    model: Annotated[Path, Argument(help="A model from `bochner fit`, a run store, or a study file to run.")],
    data: Annotated[
        str,
        Argument(help="A table with one data set a row and one sensor a column, or one time a row. Empty is missing."),
    ],
    noise: Annotated[
        str | None,
        Option(
            help="The noise's standard deviation: 0.02, or 0.02,0.05,…, a file of those or a covariance, or `unknown`."
        ),
    ] = None,
    likelihood: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="gaussian, lognormal, student, laplace, poisson, or file.py:function. [default: gaussian]",
        ),
    ] = None,
    laplace: Annotated[bool, Option("--laplace", help="Short for --likelihood laplace.")] = False,
    df: Annotated[float | None, Option(help="Student's degrees of freedom. [default: 4]")] = None,
    groups: Annotated[
        str | None, Option(metavar="LABELS", help="Sensors that share an unknown noise: `quantity`, or a,a,b,…")
    ] = None,
    discrepancy: Annotated[
        str | None, Option(metavar="SIZE", help="Allow for a smooth error of the simulator: its size, or `unknown`.")
    ] = None,
    conditions: Annotated[
        str | None, Option(metavar="COLUMNS", help="Inputs that the data give. Their rows are then one data set.")
    ] = None,
    sensors: Annotated[
        str | None, Option(metavar="FILE", help="The sensors' positions on the mesh, one a row.")
    ] = None,
    outputs: Annotated[
        str | None, Option(metavar="COLUMNS", help="Or the outputs that they read: names, 'u*', or 3,7,12 from 1.")
    ] = None,
    field: Annotated[str | None, Option(metavar="NAME", help="The quantity that --sensors read.")] = None,
    qoi: Annotated[
        str | None, Option(metavar="COLUMNS", help="Estimate these outputs, or the whole 'field', and not the inputs.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv or .npy file for the estimates.")] = None,
    page: Annotated[Path | None, Option(help="An .html page with the fit, its residuals and the posterior.")] = None,
    draws: Annotated[Path | None, Option(metavar="FILE", help="A .csv file for four chains of 1,000 draws.")] = None,
    prior: Annotated[Path | None, Option(metavar="FILE", help="Distributions, if not the model's own.")] = None,
    calibrate: Annotated[int, Option(min=0, metavar="N", help="Check the intervals on N simulated data sets.")] = 0,
    amortize: Annotated[Path | None, Option(metavar="FILE", help="Also save the fast map, for `predict`.")] = None,
    mesh: MeshFile = None,
    max_runs: Annotated[int | None, Option("--max-runs", "-n", help="A study's budget. [default: 500]")] = None,
    workers: Workers = None,
    retry: Retry = False,
    reuse: Reuse = False,
    seed: Annotated[int | None, Option(help="One seed gives one result. [default: 0]")] = None,
    as_json: Json = False,
) -> None:
    """Estimate the inputs, or the field, from noisy data.

    Given a study file, it runs the simulator where these data need it. Without --sensors or --outputs, the data's
    header names the outputs that were read.

    \b
    Examples:
      bochner invert study.toml data.csv --noise unknown --page posterior.html
      bochner invert model.npz data.csv --sensors positions.csv --noise 0.02 -o estimates.csv
      bochner invert model.npz data.csv --outputs 3,7,12 --noise 0.02 --qoi field --calibrate 100
    """
    from bochner.campaign.study import read_study
    from bochner.cli.noise import described_noise
    from bochner.cli.sensors import observed
    from bochner.inverse.problem.series import check_no_inputs, conditions_in, interpolation_doubt

    sources = model, data, sensors, prior, mesh, noise if noise and Path(noise[:255]).is_file() else None
    for path, suffixes in [(output, (".csv", ".npy")), (page, (".html", ".htm")), (draws, (".csv",))]:
        if path:
            check_destination(path, *sources, suffixes=suffixes)
    if amortize:
        check_model_destination(amortize, *sources)
    if sensors and outputs:
        raise InputError("Give --sensors or --outputs, not both.")
    if draws and draws == output:
        raise InputError("Give -o and --draws different files.")
    study = read_study(model) if model.suffix.lower() == ".toml" else None
    of_models = {"--prior": prior, "--calibrate": calibrate, "--amortize": amortize}
    of_studies = {"--max-runs": max_runs, "--workers": workers, "--retry": retry, "--reuse": reuse}
    if stray := [name for name, given in (of_models if study else of_studies).items() if given]:
        raise InputError(
            f"{listing(stray)} needs a {'model from `bochner fit`' if study else 'study file'}, not {model}."
        )

    options = {"scale": noise, "likelihood": "laplace" if laplace else likelihood, "df": df, "groups": groups}
    options = {key: value for key, value in (options | {"discrepancy": discrepancy}).items() if value is not None}
    # Options name files from here, and a study from its own folder.
    own = {key: _from(model.parent, value) for key, value in study.tables["noise"].items()} if study else {}
    names = [name.strip() for name in conditions.split(",")] if conditions else []
    positions, geometry = read_positions(sensors) if sensors else None, bochner.read_mesh(mesh) if mesh else None
    table = read_observations(data, sensors=(positions and positions.labels) or (), conditions=names)
    known = conditions_in(table.rows, names) if names else None

    def observation(given: Outputs) -> tuple[Any, Any]:
        read = observed(given.on(geometry) if study and geometry else given, table, names, positions, outputs, field)
        if positions is None and not outputs:
            check_no_inputs(table.rows, (study or s).inputs.names, given, names)
        return read, described_noise(own | options, Path(), read)

    remarks, checked = list[str](), None
    if study:
        post, estimate = (
            None,
            _inferred(study, observation, qoi, known, max_runs, seed, study.options(workers, retry, reuse)),
        )
    else:
        s = bochner.fit(model, seed=seed or 0, mesh=geometry) if model.is_dir() else loaded(model, mesh)
        read, level = observation(s.outputs)
        laws, wanted = bochner.read_inputs(prior) if prior else None, _wanted(s.outputs, qoi)
        post = bochner.invert(s, laws, read.observe, level, wanted, seed or 0, conditions=known, sensors=read.sensors)
        estimate, checked = post.expect(read.data), post.calibrate(calibrate) if calibrate else None
        remarks += [repr(checked)] if checked else []
        if read.rougher is not None:
            point = (
                estimate.best
                if known is None
                else {**dict(zip(estimate.source.forward.prior.labels, estimate.best.T, strict=True)), **known}
            )
            flat = s.outputs.flatten(s.predict(point))[0]
            if doubt := interpolation_doubt(read, s.outputs, flat, estimate.source.solution(0)):
                warn(f"The result is not reliable. {doubt}")
                estimate = replace(estimate, reliable=np.array([False]), reasons=(doubt,))
        if amortize:
            (fast := post.amortize()).save(amortize)
            remarks += [repr(fast), f"saved   {amortize}"]
    labels = table.labels if len(table.rows) == len(estimate.mean) else None
    if output or not (as_json or study):
        _write(estimate, labels, output)
    if page:
        bochner.write_posterior(post or estimate, None, page, f"Posterior: {Path(data).stem}", checked, estimate)
    if draws:
        _write_draws(estimate, draws)
    remarks += [f"saved   {path}" for path in (page, draws, output) if path]
    if as_json:
        show(_figures(estimate) | {"coverage": checked and checked.coverage, "labels": labels}, "", as_json)
    elif output or study:
        print(estimate, *remarks, sep="\n")
    elif len(estimate.mean) == 1:
        print(estimate, *remarks, sep="\n", file=sys.stderr)
    elif remarks := [f"note    {note}" for note in estimate.notes if note not in estimate.remarks] + remarks:
        print(*remarks, sep="\n", file=sys.stderr)


def _from(folder: Path, value: Any) -> Any:
    is_file = isinstance(value, str) and (folder / value.partition(":")[0][:255]).is_file()
    return str(folder / value) if is_file else value


def _wanted(outputs: Outputs, qoi: str | None) -> Any:
    """`qoi` as `invert` takes it."""
    if qoi is None or qoi == "field":
        return qoi
    labels = outputs.labels()
    return [labels[k] for k in select_outputs(outputs, qoi, "--qoi")]


def _inferred(
    study: Any,
    observation: Callable[..., Any],
    qoi: str | None,
    known: Any,
    most: int | None,
    seed: int | None,
    options: Any,
) -> Any:
    from bochner.adaptive.inference.inferring import MAX_RUNS, inferred

    table = study.tables["run"]
    most, seed = (
        table.get("max_runs", MAX_RUNS) if most is None else most,
        table.get("seed", 0) if seed is None else seed,
    )
    stop_when_terminated()
    with study.executor() as executor:
        shared = known, most, study.store, executor, seed
        return inferred(
            study.simulator(), study.inputs, lambda own: (*observation(own), _wanted(own, qoi)), *shared, **options
        )


def _write(estimate: Any, labels: Any, path: Path | None) -> None:
    """The noise's unknowns follow the quantities."""
    parts = {
        "": np.hstack([estimate.mean, estimate.noise]),
        "_std": np.hstack([estimate.std, estimate.noise_std]),
        "_error": np.hstack([estimate.error, estimate.noise_error]),
    }
    figures = {"reliable": estimate.reliable, "log_evidence": estimate.log_evidence}
    write_estimates(figures, estimate.names + estimate.noise_names, parts, labels, path)


def _write_draws(estimate: Any, path: Path) -> None:
    """With the columns `chain` and `draw`, and `data_set` first if there are several."""
    rows, names = list[list[Any]](), list[str]()
    for row in range(count := len(estimate.mean)):
        found = estimate.draws(row=row)
        names = [name if own.ndim == 2 else f"{name}_{k}" for name, own in found.items() for k in range(own[0, 0].size)]
        values = np.concatenate([np.atleast_3d(own) for own in found.values()], axis=2)
        rows += [[row + 1, *place, *values[place].tolist()][count == 1 :] for place in np.ndindex(values.shape[:2])]
    write_table(path, ["data_set", "chain", "draw", *names][count == 1 :], rows)


def _figures(estimate: Any) -> dict[str, Any]:
    names = [
        "mean",
        "std",
        "error",
        "log_evidence",
        "evidence_error",
        "reliable",
        "reasons",
        "names",
        "notes",
        "noise",
        "noise_std",
        "noise_names",
    ]
    figures = {name: getattr(estimate, name) for name in names}
    if len(estimate.mean) <= MOST_DETAILED:
        figures |= {
            name: getattr(estimate, name)
            for name in ("best", "fitted", "residuals", "chi_squared", "degrees_of_freedom")
        }
        figures["quantiles"] = dict(zip(map(str, LEVELS), estimate.quantile(LEVELS), strict=True))
        figures["sensors"] = estimate.source.forward.sensors.labels
    if isinstance(estimate, bochner.Inference):
        figures |= {"runs": len(estimate.runs) + len(estimate.runs.failed), "converged": estimate.converged}
    return figures
