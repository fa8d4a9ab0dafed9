"""The few lines that say what was fitted, how well, and why."""

import math
from dataclasses import dataclass

from bochner.records import record

# A fit whose error is above this share of the variation about the mean has learned next to nothing.
NO_BETTER = 0.9


@record("candidate")
class Candidate:
    method: str
    label: str
    error: float  # held-out, relative
    weight: float  # in the blend
    cost: float  # multiplications for one prediction, roughly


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
    """Print it. Errors are relative, in L²(inputs; V), on points not trained on."""

    runs: int
    inputs: int
    field_shape: tuple[int, ...]
    modes: int
    error: float
    error_interval: tuple[float, float]
    error_about_mean: float  # the error over the variation about the mean: 1 is no better than the mean
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]

    @property
    def extent(self) -> str:
        outputs = "×".join(map(str, self.field_shape or (1,)))
        return (
            f"{self.runs} runs, {self.inputs} input{'s' * (self.inputs > 1)}, {outputs} output{'s' * (outputs != '1')}"
        )

    @property
    def verdict(self) -> str:
        share = self.error_about_mean
        if math.isnan(share):
            return "The output is the same in every run, and the model returns it."
        grades = [(1e-9, "Exact to round-off"), (0.01, "Very accurate"), (0.05, "Accurate"), (0.3, "Rough")]
        grade = next((word for limit, word in grades if share < limit), "Poor")
        if share >= NO_BETTER:
            return "No better than the mean. Do not rely on this model: it needs more runs, or an input is missing."
        if share < grades[0][0]:
            return f"{grade}."
        return f"{grade}: on new points it misses {100 * share:.2g}% of the output's variation."

    def __repr__(self) -> str:
        low, high = self.error_interval
        lines = [
            self.verdict,
            f"data    {self.extent} ({self.modes} mode{'s' * (self.modes != 1)} kept)",
            f"error   {self.error:.2e} of the field's size (90% interval {low:.1e} to {high:.1e})",
        ]
        chosen = sorted((c for c in self.candidates if c.weight), key=lambda c: -c.weight)
        for k, c in enumerate(chosen):
            alone = f", {c.error:.1e} alone" * (len(chosen) > 1)
            lines.append(f"{'' if k else 'model':8}{f'{c.weight:.0%} ' * (len(chosen) > 1)}{c.label}{alone}")
        others: dict[str, float] = {}
        for c in sorted(self.candidates, key=lambda c: c.error):
            if all(c.method != used.method for used in chosen):
                others.setdefault(c.method, c.error)
        if others:
            lines.append("unused  " + ", ".join(f"{method} {error:.1e}" for method, error in others.items()))
        return "\n".join(lines + [f"note    {note}" for note in self.notes])
