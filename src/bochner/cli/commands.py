"""fit, predict, stats and report."""

import json
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

import bochner
from bochner.errors import InputError
from bochner.files.arrays import located, read_gram
from bochner.files.atomic import check_writable
from bochner.files.container import holds_model
from bochner.files.runs import read_points
from bochner.surrogate import results
from bochner.surrogate.model import Surrogate

Model = Annotated[Path, Argument(help="A model from `bochner fit`.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
MeshFile = Annotated[
    str | None, Option(metavar="FILE", help="The outputs' mesh: .vtu, or points and cells in .npz or .mat.")
]
Effort = Annotated[Literal["quick", "normal", "thorough"], Option(help="The amount of work.")]
Seed = Annotated[int, Option(help="One seed gives one result.")]


def fit(
    runs: Annotated[str, Argument(help="An .npz or .mat file with `params` and `values`, or a table, or .npy points.")],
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
    """
    check_destination(output, runs, values, inputs, gram, mesh)
    if output.is_file() and output.stat().st_size and not holds_model(output):
        raise InputError(
            f"{output} exists and is not a bochner model, so it is left alone. Choose another name with -o."
        )
    if gram and norm:
        raise InputError("Give --gram or --norm, not both.")
    laws = bochner.read_inputs(inputs) if inputs else None
    found = bochner.read_runs(runs, values, outputs=outputs, params=params, inputs=laws, field=field)
    geometry = bochner.read_mesh(mesh) if mesh else found.mesh
    if norm and geometry is None:
        raise InputError(f"--norm {norm} needs a mesh. Give one with --mesh.")
    matrix = geometry.gram(norm, found.values.shape[1:]) if norm else read_gram(gram) if gram else None
    model = bochner.fit(
        found.params, found.values, laws, matrix, method, effort, seed, drop_failed=drop_failed, mesh=geometry
    )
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
    """Predict the field at new points, and print it as CSV.

    \b
    Example:
      bochner predict model.npz points.csv -o fields.vtu
    """
    s = _loaded(model, mesh, output, points)
    results.write_predictions(s, read_points(points, s.inputs), output or sys.stdout)  # type: ignore[arg-type]


def stats(
    model: Model,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv, .npy or .vtu file for the fields.")] = None,
    quantile: Annotated[list[float] | None, Option(help="A level. Repeat it for more. [default: 0.05, 0.95]")] = None,
    above: Annotated[list[float] | None, Option(help="A threshold, for the probability of exceeding it.")] = None,
    mesh: MeshFile = None,
    as_json: Json = False,
) -> None:
    """Print Sobol indices, and write the mean, spread, quantiles and pointwise indices with their error bars.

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
    """Write one self-contained page: accuracy, mean and spread, and sensitivities.

    \b
    Example:
      bochner report model.npz -o report.html
    """
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {output}: the report's name must end in .html.")
    s = _loaded(model, mesh, output)
    bochner.write_report(s, output, title or f"Surrogate model: {model.stem}")
    print(f"{s.report.verdict}\nsaved   {output}")


def check_destination(output: Path, *sources: Any) -> None:
    """Fail before the work, and never write over a file that is being read."""
    target = check_writable(output)
    for source in (located(source)[0] for source in sources if source):
        if target.exists() and source.exists() and target.samefile(source):
            raise InputError(f"{output} is one of the files being read. Choose another name with -o.")


def show(figures: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(_plain(figures), indent=2) if as_json else text)


def _plain(item: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple | np.ndarray):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def _loaded(model: Path, mesh: str | None, output: Path | None, *sources: str) -> Surrogate:
    if output:
        check_destination(output, model, mesh, *sources)
    s = bochner.load(model)
    if mesh:
        s = replace(s, mesh=bochner.read_mesh(mesh))
    return s
