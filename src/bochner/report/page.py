"""The report on a surrogate."""

from typing import Any

import numpy as np

from bochner import progress
from bochner.errors import InputError
from bochner.files.atomic import PathLike, check_writable
from bochner.report import plots
from bochner.report.rendering import embedded, write_page
from bochner.surrogate.model import Surrogate

# Components of a vector field that get their own maps.
MOST_COMPONENTS = 3


def write_report(s: Surrogate, path: PathLike, title: str = "Surrogate model") -> None:
    """A verdict on accuracy, held-out predictions, the learning curve, mean and spread, and sensitivities."""
    check_writable(path)
    with progress.showing("Writing the report"):
        write_page("report.html", path, title=title, **_contents(s))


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
    contents |= {"held_out": embedded(plots.held_out(s)), "curve": None, "lawless": "", "refusal": "", "sobol": None}
    if len(s.learning_curve.runs) > 1:
        contents["curve"] = embedded(plots.learning_curve(s))
        contents["to_halve"] = s.learning_curve.runs_needed(s.error / 2)
    try:
        s.statistics  # noqa: B018
    except InputError as error:
        contents["lawless"] = str(error)
    lawless = bool(contents["lawless"])
    contents["spread"] = [embedded(plots.mean_and_spread(s, k, of_runs=lawless)) for k in components]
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
        contents["bars"] = [embedded(plots.sensitivity_bars(s, groups))]
        if s.inputs.groups and groups is None:
            contents["bars"].append(embedded(plots.sensitivity_bars(s, dict(s.inputs.groups))))
        several = np.prod(s.field_shape) > 1
        contents["maps"] = [embedded(plots.sensitivity_maps(s, k, groups)) for k in components if several]
    elif groups:
        contents["refusal"] = "The inputs are all correlated, and classical Sobol indices need independent ones."
    return contents
