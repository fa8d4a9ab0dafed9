"""The report as one HTML file that needs nothing else."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bochner import progress
from bochner.errors import InputError
from bochner.files.atomic import PathLike, check_writable, replacing
from bochner.report import plots
from bochner.report.canvas import styled
from bochner.surrogate.model import Surrogate

# Components of a vector field that get their own maps.
MOST_COMPONENTS = 3


def write_report(s: Surrogate, path: PathLike, title: str = "Surrogate model") -> None:
    """A verdict on accuracy, held-out predictions, the learning curve, mean and spread, and sensitivities."""
    check_writable(path)
    with progress.showing("Writing the report"):
        pages = Environment(loader=PackageLoader("bochner.report", "."), autoescape=True, undefined=StrictUndefined)
        pages.filters["percent"] = lambda share: f"{100 * share:.{3 if share >= 0.995 else 2}g}%"
        page = pages.get_template("page.html").render(title=title, **_contents(s))
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _contents(s: Surrogate) -> dict[str, Any]:
    report, view = s.report, plots.canvas(s)
    contents: dict[str, Any] = {
        "report": report,
        "varies": bool(s.validation.variation),
        "inputs": list(zip(s.inputs.names, s.inputs.marginals, strict=True)),
        "candidates": sorted(
            (c for c in s.candidates if np.isfinite(c.error) or c.weight), key=lambda c: (-c.weight, c.error)
        ),
    }
    if not contents["varies"]:
        return contents
    components = range(min(view.components, MOST_COMPONENTS))
    contents |= {"held_out": _embedded(plots.held_out(s)), "curve": None, "lawless": "", "refusal": "", "sobol": None}
    if len(s.learning_curve.runs) > 1:
        contents["curve"] = _embedded(plots.learning_curve(s))
        contents["to_halve"] = s.learning_curve.runs_needed(s.error / 2)
    try:
        s.statistics  # noqa: B018
    except InputError as error:
        contents["lawless"] = str(error)
    lawless = bool(contents["lawless"])
    contents["spread"] = [_embedded(plots.mean_and_spread(s, k, of_runs=lawless)) for k in components]
    contents["outputs"] = []
    if lawless:
        return contents
    if view.kind == "few":
        columns = s.mean(), s.error_bars.mean(), np.sqrt(s.variance()), s.quantile(0.05), s.quantile(0.95)
        contents["outputs"] = list(zip(view.labels(), *map(np.ravel, columns), strict=True))

    groups = None if s.inputs.correlation is None else s.inputs.independent_groups()
    if len(groups or s.inputs.varying) > 1:
        sobol = s.sobol(groups)
        order = np.argsort(-np.nan_to_num(sobol.total), kind="stable")[: plots.MOST_BARS]
        indices = sobol.first, sobol.first_error, sobol.total, sobol.total_error
        contents["sobol"] = [(sobol.names[j], *(index[j] for index in indices)) for j in order]
        contents["joined"] = groups is not None
        contents["bars"] = [_embedded(plots.sensitivity_bars(s, groups))]
        if s.inputs.groups and groups is None:
            contents["bars"].append(_embedded(plots.sensitivity_bars(s, dict(s.inputs.groups))))
        several = np.prod(s.field_shape) > 1
        contents["maps"] = [_embedded(plots.sensitivity_maps(s, k, groups)) for k in components if several]
    elif groups:
        contents["refusal"] = "The inputs are all correlated, and classical Sobol indices need independent ones."
    return contents


def _embedded(figure: Figure) -> dict[str, Any]:
    image = io.BytesIO()
    with styled():
        figure.savefig(image, format="png", dpi=150, bbox_inches="tight")
    return {"data": base64.b64encode(image.getvalue()).decode(), "width": int(96 * figure.get_figwidth())}
