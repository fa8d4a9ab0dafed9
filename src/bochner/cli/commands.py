"""fit, predict, stats and report."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

import bochner
from bochner.cli.common import (
    Effort,
    Json,
    MeshFile,
    Model,
    Seed,
    check_destination,
    check_model_destination,
    loaded,
    show,
)
from bochner.errors import InputError
from bochner.files.arrays import read_gram
from bochner.files.observations import read_observations
from bochner.files.runs import read_points
from bochner.surrogate import results


def fit(
    runs: Annotated[str, Argument(help="A run store, .npz or .mat with `params` and `values`, a table, or points.")],
    output: Annotated[Path, Option("--output", "-o", help="Where the model goes.")] = Path("model.npz"),
    outputs: Annotated[str | None, Option(metavar="COLUMNS", help="A table's outputs: names, 'u*' or 4-9.")] = None,
    params: Annotated[str | None, Option(metavar="COLUMNS", help="A table's inputs. By default, all the rest.")] = None,
    values: Annotated[
        str | None, Option(metavar="PATH", help="The fields: a file, or a folder with one a run.")
    ] = None,
    field: Annotated[str | None, Option(metavar="NAME", help="The array or column in each file of a folder.")] = None,
    inputs: Annotated[Path | None, Option(metavar="FILE", help="Distributions: .toml or a SALib file.")] = None,
    gram: Annotated[str | None, Option(metavar="FILE", help="The norm's Gram matrix: .mtx, .npz or weights.")] = None,
    norm: Annotated[Literal["l2", "h1"] | None, Option(help="Build the Gram matrix from the mesh.")] = None,
    mesh: MeshFile = None,
    coarse: Annotated[
        list[str] | None, Option(metavar="RUNS", help="Runs of a cheaper simulator. Repeat it, the coarsest first.")
    ] = None,
    method: Annotated[
        Literal["auto", "polynomial", "network", "rational", "kernel"], Option(help="The kind of model.")
    ] = "auto",
    effort: Effort = "normal",
    seed: Seed = 0,
    drop_failed: Annotated[bool, Option("--drop-failed", help="Leave out runs with NaN or infinite values.")] = False,
    as_json: Json = False,
) -> None:
    """Fit a model to runs, say how accurate it is, and save it.

    \b
    Examples:
      bochner fit runs.npz -o model.npz
      bochner fit runs.csv --outputs 'u*' --inputs inputs.toml -o model.npz
      bochner fit design.csv --values results/ --field temperature --norm l2
      bochner fit fine.npz --coarse coarse.npz --norm h1
    """
    check_model_destination(output, runs, values, inputs, gram, mesh, *coarse or ())
    if gram and norm:
        raise InputError("Give --gram or --norm, not both.")
    laws = bochner.read_inputs(inputs) if inputs else None
    found = bochner.read_runs(runs, values, outputs=outputs, params=params, inputs=laws, field=field)
    geometry = bochner.read_mesh(mesh) if mesh else found.mesh
    if norm and geometry is None:
        raise InputError(f"--norm {norm} needs a mesh. Give one with --mesh.")
    matrix = geometry.gram(norm, found.values.shape[1:]) if norm else read_gram(gram) if gram else None
    if coarse:
        if method != "auto" or drop_failed:
            raise InputError("--coarse does not go with --method or --drop-failed.")
        levels = [bochner.read_runs(level, outputs=outputs, params=params, inputs=laws) for level in coarse]
        meshes = [*(level.mesh for level in levels), geometry]
        model = bochner.fit_fidelities([*levels, found], laws, matrix, effort, seed, meshes)
    else:
        model = bochner.fit(found, None, laws, matrix, method, effort, seed, drop_failed=drop_failed, mesh=geometry)
    model.save(output)
    show(asdict(model.report) | {"model": str(output)}, f"{model.report}\nsaved   {output}", as_json)


def predict(
    model: Model,
    points: Annotated[str, Argument(help="A table or array with one point a row. Columns are matched by name.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .npy or .vtu file, in place of printing.")
    ] = None,
    mesh: MeshFile = None,
) -> None:
    """Predict the field at new points, and print it as CSV. A map from `invert --amortize` takes data.

    \b
    Example:
      bochner predict model.npz points.csv -o fields.vtu
    """
    s = _loaded(model, mesh, output, points, maps=True)
    if isinstance(s, bochner.DataMap):
        rows = read_observations(points).in_order(s.sensors)
        figures = {"inside": s.inside(rows)}
        return results.write_estimates(figures, s.names, {"": s.predict(rows), "_std": s.std(rows)}, output)
    results.write_predictions(s, read_points(points, s.inputs), output or sys.stdout)  # type: ignore[arg-type]
    return None


def stats(
    model: Model,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv, .npy or .vtu file for the fields.")] = None,
    quantile: Annotated[list[float] | None, Option(help="A level. Repeat it for more. [default: 0.05, 0.95]")] = None,
    above: Annotated[list[float] | None, Option(help="A threshold, for the probability of exceeding it.")] = None,
    mesh: MeshFile = None,
    as_json: Json = False,
) -> None:
    """Give moments, quantiles and Sobol indices, with error bars.

    \b
    Example:
      bochner stats model.npz --above 350 -o statistics.vtu
    """
    s = _loaded(model, mesh, output)
    few = len(s.basis.offset) <= 20
    if output:
        results.file_kind(s, output)
    elif (quantile or above) and not few:
        raise InputError("Quantiles and probabilities are whole fields. Name a file for them with -o.")
    groups = s.inputs.independent_groups()
    fields = results.statistic_fields(s, quantile or [0.05, 0.95], above or [], bool(output)) if output or few else {}
    figures: dict[str, Any] = {}
    lines = []
    if few:
        shown = [name for name in fields if not name.startswith(("first_", "total_"))]
        labels = results.output_labels(s)
        figures["outputs"] = {label: {n: np.ravel(fields[n])[k] for n in shown} for k, label in enumerate(labels)}
        for label, row in figures["outputs"].items():
            lines += [label, *(f"  {n:14}{row[n]:.6g} ± {row[n + '_error']:.2g}" for n in shown[::2]), ""]
    for key, chosen in [("sobol", groups)] + [("groups", dict(s.inputs.groups or ()))] * bool(
        s.inputs.groups and not groups
    ):
        sobol = s.sobol(chosen)
        figures[key] = {
            name: getattr(sobol, name) for name in ("names", "first", "first_error", "total", "total_error")
        }
        lines += [repr(sobol), ""]
    if output:
        results.write_statistics(s, fields, output)
        lines.append(f"saved   {output}")
    show(figures, "\n".join(lines).rstrip(), as_json)


def report(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="Where the page goes.")] = Path("report.html"),
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    mesh: MeshFile = None,
) -> None:
    """Write one page on accuracy, spread and sensitivities.

    \b
    Example:
      bochner report model.npz -o report.html
    """
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {output}: the report's name must end in .html.")
    s = _loaded(model, mesh, output)
    bochner.write_report(s, output, title or f"Surrogate model: {model.stem}")
    print(f"{s.report.verdict}\nsaved   {output}")


def _loaded(model: Path, mesh: str | None, output: Path | None, *sources: str, maps: bool = False) -> Any:
    if output:
        check_destination(output, model, mesh, *sources)
    return loaded(model, mesh, maps)
