"""The report on a surrogate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from bochner import progress
from bochner.analysis.quantities import NOT_GIVEN_SUCCESS, Analysis
from bochner.analysis.sampling import OfRuns
from bochner.analysis.sensitivity import Sobol
from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.files import PathLike, check_writable
from bochner.report import plots
from bochner.report.rendering import embedded, write_page
from bochner.report.scalars import Number, held_out_panels, histograms, index_grid
from bochner.surrogate.surrogate import Surrogate

# Components of a vector field that get their own pictures. A symmetric tensor has six.
MOST_PICTURED_COMPONENTS = 6
# Fields that get a section, and single numbers that get a panel. The table of quantities has all of them.
MOST_SECTIONS, MOST_NUMBERS = 8, 24

type Picture = dict[str, Any]


@dataclass
class Section:
    """What the page shows of one field, or of all the single numbers."""

    title: str
    held_out: Picture
    spread: list[Picture]
    left_out: str = ""
    has_shapes: bool = False
    figures: list[tuple[Any, ...]] = field(default_factory=list)
    sobol: list[tuple[Any, ...]] = field(default_factory=list)
    bars: list[Picture] = field(default_factory=list)
    maps: list[Picture] = field(default_factory=list)


def write_report(s: Surrogate[Any], path: PathLike, title: str = "Surrogate model") -> None:
    """Write one self-contained page on a surrogate.

    It has a verdict on accuracy and the learning curve. For each quantity it has held-out predictions, the mean and
    spread, and the sensitivities.

    Parameters
    ----------
    s : Surrogate
    path : str or path
    title : str

    Examples
    --------
    >>> bochner.write_report(s, "report.html")
    >>> "40 runs, 2 inputs, 50 outputs" in Path("report.html").read_text(encoding="utf-8")
    True
    """
    check_writable(path)
    with progress.showing("Writing the report"):
        write_page("report.html", path, title=title, **_Contents(s).all())


class _Contents:
    def __init__(self, s: Surrogate[Any]) -> None:
        self.s, self.no_distribution = s, ""
        try:
            self.analysis = s.analysis
        except InputError as error:
            self.analysis, self.no_distribution = Analysis.of(OfRuns(s.model)), str(error)
        self.groups = s.inputs.independent_groups()
        self.has_indices = not self.no_distribution and len(self.groups or s.inputs.varying) > 1

    def all(self) -> dict[str, Any]:
        s, report = self.s, self.s.report
        varying = [k for k, part in enumerate(s.model.parts) if part.validation.variation]
        numbers = [k for k in varying if s.outputs.quantities[k].size == 1] if len(varying) > 1 else []
        fields = [k for k in varying if k not in numbers]
        sections = [self._field(k) for k in fields[:MOST_SECTIONS]]
        if numbers:
            sections.append(self._field(numbers[0]) if len(numbers) == 1 else self._numbers(numbers))
        has_curve = bool(varying) and len(s.learning_curve.runs) > 1
        return {
            "report": report,
            "quantities": list(zip(s.outputs, report.quantities or [report], strict=True)),
            "sections": sections,
            "unshown": [s.outputs.names[k] for k in fields[MOST_SECTIONS:]],
            "curve": embedded(plots.learning_curve(s)) if has_curve else None,
            "to_halve": s.learning_curve.runs_needed(s.error / 2) if has_curve else None,
            "no_distribution": self.no_distribution,
            "given_success": self.analysis.given_success,
            "sobol_note": NOT_GIVEN_SUCCESS if self.analysis.given_success else "",
            "all_correlated": self.groups is not None and not self.has_indices and not self.no_distribution,
            "joined": self.groups is not None,
            "inputs": list(s.inputs.items()),
        }

    def _field(self, k: int) -> Section:
        s: Surrogate[Array] = Surrogate(self.s.model.quantity(k), (self.s, k))
        view = plots.canvas(s)
        if s.model.parts[0].geometry.placeless:
            return Section(view.quantity.label, embedded(plots.held_out(s)), [])
        components = range(min(view.components, MOST_PICTURED_COMPONENTS))
        spread = [embedded(plots.mean_and_spread(s, c, of_runs=bool(self.no_distribution))) for c in components]
        section = Section(view.quantity.label, embedded(plots.held_out(s)), spread)
        section.has_shapes = s.model.parts[0].geometry.domain is not None
        if len(components) < view.components:
            section.left_out = f"The first {len(components)} of {view.components} components are drawn."
        if view.kind == "few":
            section.figures = self._figures(k, view.labels())
        if self.has_indices:
            sobol = s.sobol(self.groups)
            indices = sobol.first, sobol.first_error, sobol.total, sobol.total_error
            order = plots.most_influential(sobol.total, plots.MOST_BARS)
            section.sobol = [(sobol.names[j], *(index[j] for index in indices)) for j in order]
            section.bars = [embedded(plots.sensitivity_bars(s, self.groups))]
            if s.inputs.groups and self.groups is None:
                section.bars.append(embedded(plots.sensitivity_bars(s, dict(s.inputs.groups))))
            if view.quantity.size > 1:
                section.maps = [embedded(plots.sensitivity_maps(s, c, self.groups)) for c in components]
        return section

    def _numbers(self, positions: Sequence[int]) -> Section:
        numbers = [Number(self.s.outputs.quantities[k].label, k, 0) for k in positions[:MOST_NUMBERS]]
        section = Section(
            listing(number.label for number in numbers) if len(numbers) <= 4 else "Single numbers",
            embedded(held_out_panels(self.s.model, numbers)),
            [embedded(histograms(self.analysis, numbers))],
            figures=[row for k in positions for row in self._figures(k, [self.s.outputs.quantities[k].label])],
        )
        if len(numbers) < len(positions):
            section.left_out = f"The first {len(numbers)} of {len(positions)} are drawn."
        if self.has_indices:
            each = [cast(Sobol, self.analysis.quantity(number.position).sobol(self.groups)) for number in numbers]
            totals = np.column_stack([sobol.total for sobol in each])
            order = plots.most_influential(np.nan_to_num(totals).max(axis=1), plots.MOST_BARS)
            labels = [number.label for number in numbers]
            section.maps = [embedded(index_grid(totals[order], [each[0].names[j] for j in order], labels))]
        return section

    def _figures(self, k: int, labels: Sequence[str]) -> list[tuple[Any, ...]]:
        if self.no_distribution:
            return []
        own = self.analysis.statistics[k]
        columns = own.mean(), own.mean_bar(), np.sqrt(own.variance()), *own.quantile(np.array([0.05, 0.95]))
        return list(zip(labels, *columns, strict=True))
