"""fit, check, predict, stats and report."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import bochner
from bochner.cli.common import (
    Derived,
    Effort,
    Field,
    Given,
    Json,
    MeshFile,
    Model,
    Seed,
    check_destination,
    check_model_destination,
    loaded,
    save_model,
    show,
)
from bochner.data.readers.observations import read_gram, read_observations
from bochner.data.readers.runs import read_points
from bochner.errors import InputError
from bochner.methods.registry import NAMES
from bochner.surrogate import writing

# Statistics of up to this many outputs are printed.
MOST_PRINTED = 20


def fit(
    runs: Annotated[
        list[str], Argument(help="A run store or its study file, .npz or .mat, a table, or points. Several are joined.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="Where the model goes.")] = Path("model.npz"),
    outputs: Annotated[str | None, Option(metavar="COLUMNS", help="A table's outputs: names, 'u*' or 4-9.")] = None,
    params: Annotated[str | None, Option(metavar="COLUMNS", help="A table's inputs. By default, all the rest.")] = None,
    values: Annotated[
        str | None, Option(metavar="PATH", help="The fields: a file, or a folder with one a run.")
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The array or column in each result file. Repeat it for several quantities."),
    ] = None,
    axis: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Their column of times or positions, or 'none'. [default: by its name]"),
    ] = None,
    ignore: Annotated[str | None, Option(metavar="COLUMNS", help="A table's columns to leave out.")] = None,
    unit: Annotated[
        list[str] | None, Option(metavar="NAME=UNIT", help="A quantity's unit. Repeat it for more.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="RUNS", help="Runs to leave out, by their ids: 7,31.")] = None,
    inputs: Annotated[Path | None, Option(metavar="FILE", help="Distributions: .toml or a SALib file.")] = None,
    gram: Annotated[str | None, Option(metavar="FILE", help="The norm's Gram matrix: .mtx, .npz or weights.")] = None,
    norm: Annotated[Literal["l2", "h1"] | None, Option(help="Build the Gram matrix from the mesh.")] = None,
    mesh: MeshFile = None,
    coarse: Annotated[
        list[str] | None, Option(metavar="RUNS", help="Runs of a cheaper simulator. Repeat it, the coarsest first.")
    ] = None,
    method: Annotated[str, Option(help=f"The kind of model: {', '.join(NAMES)}.")] = "auto",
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
      bochner fit design.csv --values results/ --field temperature --field velocity --norm l2
      bochner fit fine.npz --coarse coarse.npz --norm h1
    """
    check_model_destination(output, *runs, values, inputs, gram, mesh, *coarse or ())
    if gram and norm:
        raise InputError("Give --gram or --norm, not both.")
    if values and len(runs) > 1:
        raise InputError("--values goes with one file of points. Quote a pattern, as in --values 'runs/*/u.vtu'.")
    laws = bochner.read_inputs(inputs) if inputs else None
    fields = field[0] if field and len(field) == 1 else field or None
    read = partial(
        bochner.read_runs, outputs=outputs, params=params, inputs=laws, field=fields, axis=axis, ignore=ignore
    )
    found = [read(_store_of(source), values) for source in runs]
    geometry, matrix = bochner.read_mesh(mesh) if mesh else None, read_gram(gram) if gram else norm
    if coarse:
        if method != "auto" or exclude or unit or len(found) > 1:
            raise InputError("--coarse goes with one source of fine runs, and not with --method, --exclude or --unit.")
        levels, meshes = [*(read(_store_of(level)) for level in coarse), found[0]], [*[None] * len(coarse), geometry]
        model = bochner.fit_fidelities(levels, laws, matrix, effort, seed, meshes, drop_failed=drop_failed)
    else:
        excluded = [run.strip() for entry in exclude or () for run in entry.split(",")]
        model = bochner.fit(
            found,
            None,
            laws,
            matrix,
            method,
            effort,
            seed,
            drop_failed=drop_failed,
            mesh=geometry,
            units=_units(unit),
            exclude=excluded,
        )
    save_model(model, output, as_json)


def _store_of(source: str) -> str | Path:
    from bochner.campaign.study import read_study

    return read_study(source).store if source.lower().endswith(".toml") else source


def _units(entries: list[str] | None) -> str | dict[str, str] | None:
    if not entries or (len(entries) == 1 and "=" not in entries[0]):
        return entries[0] if entries else None
    return {name: unit for name, _, unit in (entry.rpartition("=") for entry in entries)}


def check(
    model: Model,
    runs: Annotated[str, Argument(help="Later runs, in any form that `fit` takes.")],
    outputs: Annotated[
        str | None, Option(metavar="COLUMNS", help="A table's outputs, if not all but the inputs.")
    ] = None,
    values: Annotated[
        str | None, Option(metavar="PATH", help="The fields: a file, or a folder with one a run.")
    ] = None,
    field: Annotated[list[str] | None, Option(metavar="NAME", help="The array or column in each result file.")] = None,
    as_json: Json = False,
) -> None:
    """Compare a model with runs that it has not seen.

    \b
    Example:
      bochner check model.npz later.csv
    """
    s, fields = loaded(model, None), field[0] if field and len(field) == 1 else field or None
    found = s.assess(bochner.read_runs(_store_of(runs), values, outputs=outputs, inputs=s.model.inputs, field=fields))
    show(asdict(found), repr(found), as_json)


def predict(
    model: Model,
    points: Annotated[str, Argument(help="A table or array with one point a row. Columns are matched by name.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .npy, .npz, .vtu or .pvd file, in place of printing.")
    ] = None,
    mesh: Annotated[
        str | None, Option(metavar="FILE", help="Predict on this mesh. If the model has none, it is the outputs' own.")
    ] = None,
    field: Field = None,
    derived: Derived = None,
    band: Annotated[
        float | None, Option(metavar="LEVEL", help="Also give the band that holds a new run, such as 0.9.")
    ] = None,
) -> None:
    """Predict the field at new points, and print it as CSV. A map from `invert --amortize` takes data.

    \b
    Example:
      bochner predict model.npz points.csv -o fields.vtu
    """
    s = _loaded(model, None, field, output, points, mesh, maps=True)
    if isinstance(s, bochner.DataMap):
        if band is not None or derived:
            raise InputError(f"{model} is a map from data, which takes neither --band nor --derived.")
        data = read_observations(points, sensors=s.sensors)
        parts = {"": s.predict(data.rows), "_std": s.std(data.rows)}
        writing.write_estimates({"inside": s.inside(data.rows)}, s.names, parts, data.labels, output)
    else:
        s = _narrowed(s, None, derived)
        fitted, elsewhere = s.model, bochner.read_mesh(mesh) if mesh else None
        if elsewhere is not None and (s.mesh is None or (s.mesh.extent == 1 and elsewhere.extent > 1)):
            fitted, elsewhere = fitted.on(elsewhere), None
        table = read_points(points, s.inputs, s.outputs)
        if band is None:
            writing.write_predictions(fitted, table, output or sys.stdout, elsewhere)
        else:
            writing.write_bands(bochner.Surrogate(fitted), table, band, output or sys.stdout, elsewhere)


def stats(
    model: Model,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .npy, .npz, .vtu or .pvd file for the fields.")
    ] = None,
    quantile: Annotated[list[float] | None, Option(help="A level. Repeat it for more. [default: 0.05, 0.95]")] = None,
    above: Annotated[list[float] | None, Option(help="A threshold, for the probability of exceeding it.")] = None,
    mesh: MeshFile = None,
    field: Field = None,
    derived: Derived = None,
    given: Given = None,
    as_json: Json = False,
) -> None:
    """Give moments, quantiles and Sobol indices, with error bars.

    If runs failed other than by chance, moments, quantiles and probabilities are given success.

    \b
    Example:
      bochner stats model.npz --above 350 -o statistics.vtu
      bochner stats model.npz --field stress --derived max --given plies=4 --above 350
    """
    s = _narrowed(_loaded(model, mesh, field, output), given, derived)
    few = s.outputs.size <= MOST_PRINTED
    if output:
        writing.file_kind(s.outputs, output)
    elif (quantile or above) and not few:
        raise InputError("Quantiles and probabilities are whole fields. Name a file for them with -o.")
    fields = writing.statistic_fields(s, quantile or [0.05, 0.95], above or [], bool(output)) if output or few else {}
    figures: dict[str, Any] = {"given_success": s.given_success}
    lines = []
    if (failures := s.failures) is not None:
        figures["failures"] = {"share": failures.share, "share_limit": failures.limit, "note": failures.note}
        lines += [failures.note, ""]
    if few:
        shown = [name for name in fields if not name.startswith(("first_", "total_", "presence", "given_success"))]
        figures["outputs"] = {label: {n: fields[n][k] for n in shown} for k, label in enumerate(s.outputs.labels())}
        for label, row in figures["outputs"].items():
            heading = f"{label}, given success" if s.given_success else label
            lines += [heading, *(f"  {n:14}{row[n]:.6g} ± {row[n + '_error']:.2g}" for n in shown[::2]), ""]
    if not s.outputs.as_dict:
        figures |= _indices(s, lines if len(s.outputs) == 1 else [])
    if s.outputs.as_dict or len(s.outputs) > 1:
        figures["quantities"] = {}
        for quantity in s.outputs:
            lines.append(f"Sobol indices of {quantity.label}")
            figures["quantities"][quantity.name] = _indices(s[quantity.name], lines)
    if output:
        writing.write_statistics(s.outputs, fields, output)
        lines.append(f"saved   {output}")
    show(figures, "\n".join(lines).rstrip(), as_json)


def _indices(s: Any, lines: list[str]) -> dict[str, Any]:
    """The Sobol indices of the inputs, and of their declared groups. Their tables are added to `lines`."""
    choices, figures = {"sobol": s.inputs.independent_groups()}, {}
    if s.inputs.groups and not choices["sobol"]:
        choices["groups"] = dict(s.inputs.groups)
    for key, groups in choices.items():
        sobol = s.sobol(groups)
        figures[key] = {
            name: getattr(sobol, name) for name in ("names", "first", "first_error", "total", "total_error")
        }
        if sobol.note:
            figures[key]["note"] = sobol.note
        lines += [repr(sobol), ""]
    return figures


def report(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="Where the page goes.")] = Path("report.html"),
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    mesh: MeshFile = None,
    field: Field = None,
) -> None:
    """Write one page on accuracy, spread and sensitivities.

    \b
    Example:
      bochner report model.npz -o report.html
    """
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {output}: the report's name must end in .html.")
    s = _loaded(model, mesh, field, output)
    bochner.write_report(s, output, title or f"Surrogate model: {model.stem}")
    print(f"{s.report.verdict}\nsaved   {output}")


def _narrowed(s: Any, given: list[str] | None, derived: str | None) -> Any:
    def value(text: str) -> Any:
        try:
            numbers = [float(part) for part in text.split(":")]
        except ValueError:
            return text.split(",")
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    if odd := [entry for entry in given or () if "=" not in entry]:
        raise InputError(f"--given takes NAME=VALUE or NAME=LOW:HIGH, and not {odd[0]!r}.")
    if given:
        s = s.given({name.strip(): value(text) for name, _, text in (entry.partition("=") for entry in given)})
    return s.derived(derived) if derived else s


def _loaded(
    model: Path, mesh: str | None, field: str | None, output: Path | None, *sources: str | None, maps: bool = False
) -> Any:
    if output:
        check_destination(output, model, mesh, *sources)
    s = loaded(model, mesh, maps)
    return s if field is None or isinstance(s, bochner.DataMap) else s[field]
