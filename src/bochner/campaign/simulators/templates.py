"""Slots such as {name} and {name:.6e} in commands and templates."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bochner.errors import InputError
from bochner.spaces.inputs.continuous import Continuous
from bochner.spaces.inputs.discrete import as_text
from bochner.spaces.inputs.variables import Fixed, Variable

# Significant digits by default. With its sign and exponent a number then fits the 20 characters that Fortran codes
# read.
DIGITS = 13
_FORMAT = r"[<>]?[-+ ]?#?\d*(?:\.\d+)?[eEfFgGds]"


class Slot(NamedTuple):
    name: str
    format: str

    def text(self, value: Any) -> str:
        try:
            if not self.format:
                return repr(value) if isinstance(value, float) else as_text(value)
            return format(int(value) if self.format.endswith("d") and value == int(value) else value, self.format)
        except ValueError:
            raise InputError(f"{{{self.name}:{self.format}}} cannot write the value {value!r}.") from None


@dataclass(frozen=True)
class Slots:
    names: tuple[str, ...]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        known = "|".join(map(re.escape, self.names))
        return re.compile(rf"\{{\{{ *({known})(?::({_FORMAT}))? *\}}\}}|\{{({known})(?::({_FORMAT}))?\}}")

    def found(self, *texts: str) -> list[Slot]:
        return list(dict.fromkeys(_slot(match) for text in texts for match in self.pattern.finditer(text)))

    def filled(self, text: str, fill: Callable[[Slot], str]) -> str:
        return self.pattern.sub(lambda match: fill(_slot(match)), text)


def _slot(match: re.Match[str]) -> Slot:
    return Slot(match[1] or match[3], match[2] or match[4] or "")


def rounded_for(value: float, variable: Variable, slots: Sequence[Slot]) -> float:
    """The value, rounded so that each of its slots writes it exactly, and still within the variable's range."""
    low, high = variable.bounds
    if not isinstance(variable, Continuous):
        return float(f"{value:.{DIGITS}g}") if isinstance(variable, Fixed) else value
    middle = float(variable.from_reference(np.zeros(1))[0])
    for share in (0.0, *np.logspace(-13, 0, 40)):
        rounded = float(f"{value + share * (middle - value):.{DIGITS}g}")
        for slot in slots:
            rounded = float(round(rounded)) if slot.format.endswith("d") else float(slot.text(rounded))
        if low <= rounded <= high and (variable.link != "log" or rounded > variable.shift):
            return rounded
    raise InputError(
        f"{{{slots[0].name}:{slots[0].format}}} has too few digits for an input that is {variable.description}."
    )
