"""The few lines that say what was fitted, how well, and why."""

import math
from dataclasses import dataclass
from typing import Any

from bochner.errors import counted, listing, percent
from bochner.names import split_unit, with_unit
from bochner.records import record

# A fit whose error is above this share of the variation about the mean has learned next to nothing.
NO_BETTER = 0.9
# The word for an error below each share of the variation.
GRADES = (
    (1e-9, "Exact to round-off"),
    (0.01, "Very accurate"),
    (0.05, "Accurate"),
    (0.3, "Rough"),
    (NO_BETTER, "Poor"),
    (math.inf, "No better than the mean"),
)
MOST_LISTED = 20
# The verdict gives the upper end of an interval that reaches this many times the error.
WIDE = 2.0


@record("member")
class Candidate:
    """One model that was tried."""

    method: str
    label: str
    error: float  # held-out, relative
    weight: float  # in the blend


@record("error budget")
class ErrorBudget:
    """The three terms of Theorem 5 of Adcock et al., each relative to the fields' size. NaN where the runs cannot tell.

    `approximation` is the model's error against the finest simulator. `transfer` is the part of it that comes from
    having few fine runs. `measurement` is the noise in one run, and `discretisation` the finest mesh's own error.
    """

    approximation: float
    transfer: float
    measurement: float
    discretisation: float

    @property
    def advice(self) -> str:
        coarse = math.sqrt(max(self.approximation**2 - self.transfer**2, 0))
        remedies = {
            "more coarse runs" if self.transfer else "more runs": coarse,
            "more fine runs": self.transfer,
            "a quieter simulator, such as by tighter solver tolerances": self.measurement,
            "a finer mesh": self.discretisation,
        }
        return max(remedies, key=lambda remedy: 0 if math.isnan(remedies[remedy]) else remedies[remedy])

    def __repr__(self) -> str:
        sizes = {name: getattr(self, name) for name in ("approximation", "measurement", "discretisation")}
        parts = ", ".join(f"{name} {'unknown' if math.isnan(size) else f'{size:.1e}'}" for name, size in sizes.items())
        return f"Errors: {parts}. Spend on {self.advice}."


@dataclass(frozen=True, repr=False)
class Report:
    """What was fitted and how well. Print it.

    Errors are relative, in L²(inputs; V), on points not trained on. With several quantities the figures here are the
    worst of those in `quantities`.
    """

    runs: int
    inputs: int
    field_shape: tuple[int, ...]
    modes: int
    error: float
    error_interval: tuple[float, float]
    error_about_mean: float  # the error over the variation about the mean: 1 is no better than the mean
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...] = ()
    name: str = ""
    unit: str = ""
    quantities: tuple[Report, ...] = ()
    suspects: tuple[Any, ...] = ()

    @property
    def label(self) -> str:
        return with_unit(split_unit(self.name)[0] if self.unit else self.name, self.unit)

    @property
    def extent(self) -> str:
        outputs = "×".join(map(str, self.field_shape or (1,)))
        outputs += " output" if outputs == "1" else " outputs"
        return f"{self.runs} runs, {counted(self.inputs, 'input')}, {outputs}"

    @property
    def grade(self) -> str:
        if math.isnan(self.error_about_mean):
            return "Constant"
        return next(word for limit, word in GRADES if self.error_about_mean < limit)

    @property
    def verdict(self) -> str:
        share, subject = self.error_about_mean, "the output's variation"
        if math.isnan(share):
            return "The output is the same in every run, and the model returns it."
        if share < GRADES[0][0]:
            return f"{self.grade}."
        if self.quantities:
            subject = f"the variation of {self.worst_first[0].name}, the worst of {len(self.quantities)} quantities"
            if share >= NO_BETTER:
                useless = listing(part.name for part in self.worst_first if part.error_about_mean >= NO_BETTER)
                return f"No better than the mean for {useless}. That needs more runs, or an input is missing."
        if share >= NO_BETTER:
            return "No better than the mean. Do not rely on this model: it needs more runs, or an input is missing."
        worst = self.worst_first[0] if self.quantities else self
        reach = worst.error_interval[1] / worst.error
        doubt = f", and may miss {percent(share * reach)}" if reach > WIDE else ""
        return f"{self.grade}: on new points it misses {percent(share)} of {subject}{doubt}."

    @property
    def worst_first(self) -> list[Report]:
        return sorted(
            self.quantities, key=lambda part: 1 if math.isnan(part.error_about_mean) else -part.error_about_mean
        )

    @property
    def advice_on_suspects(self) -> str:
        return (
            f"The other runs contradict {'run' if len(self.suspects) == 1 else 'runs'} {listing(self.suspects, 20)}. "
            "Check them. They are in this fit; to leave them out, fit again with `exclude` (--exclude)."
        )

    def __repr__(self) -> str:
        low, high = self.error_interval
        size = (
            "each quantity's size at most"
            if self.quantities
            else f"the size of {self.label}"
            if self.name
            else "the field's size"
        )
        lines = [
            self.verdict,
            f"data    {self.extent} ({counted(self.modes, 'mode')} kept)",
            f"error   {self.error:.2e} of {size} (90% interval {low:.1e} to {high:.1e})",
            *(self._quantity_lines() if self.quantities else self._model_lines()),
        ]
        if self.suspects:
            lines.append(f"suspect {self.advice_on_suspects}")
        return "\n".join(lines + [f"note    {note}" for note in self.notes])

    def _quantity_lines(self) -> list[str]:
        shown = self.quantities if len(self.quantities) <= MOST_LISTED else self.worst_first[:MOST_LISTED]
        width, lines = max(len(part.label) for part in shown), []
        for part in shown:
            figures = f"{part.error:.1e} of its size, {percent(part.error_about_mean)} of its variation"
            lines.append(f"        {part.label:{width}}  {'constant' if part.grade == 'Constant' else figures}")
        if len(shown) < len(self.quantities):
            lines.append(f"        and {len(self.quantities) - len(shown)} that are more accurate")
        return lines

    def _model_lines(self) -> list[str]:
        chosen, lines = sorted((c for c in self.candidates if c.weight), key=lambda c: -c.weight), list[str]()
        for candidate in chosen:
            text = candidate.label
            if len(chosen) > 1:
                text = f"{candidate.weight:.0%} {text}, {candidate.error:.1e} alone"
            lines.append(f"{'' if lines else 'model':8}{text}")
        unused: dict[str, float] = {}
        for candidate in sorted(self.candidates, key=lambda c: c.error):
            if all(candidate.method != used.method for used in chosen):
                unused.setdefault(candidate.method, candidate.error)
        if unused:
            lines.append("unused  " + ", ".join(f"{method} {error:.1e}" for method, error in unused.items()))
        return lines
