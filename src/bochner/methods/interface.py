"""How a method joins the default fit: it is shown what the search knows, and answers with variants to fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.base import Map
from bochner.maps.elementary import chain
from bochner.methods.base import Fitted, Runs
from bochner.model.held_out import HeldOut

# The scout's verdict on a view holds for every method when its errors differ by this factor.
CLEAR = 1.5
# Past this many inputs each variant takes half a minute, so methods offer fewer.
MANY_INPUTS = 300
# A rotation of the inputs has d² hyperparameters, and some variants cost d times more, so they stop at these
# dimensions.
MOST_ROTATED, MOST_WARPED, MOST_MULTIPLIED = 50, 24, 12


@dataclass(frozen=True)
class View:
    """The runs after a transform of their inputs or their targets."""

    runs: Runs
    note: str = ""
    before: Map | None = None  # from the reference coordinates to this view's points
    after: Map | None = None  # from this view's targets to the plain ones
    loadings: Array | None = None  # (r, n) how the targets move some of the outputs

    def restore(self, fitted: Fitted, targets: Array) -> Fitted:
        """A model that was fitted in this view, as one of the plain runs, whose `targets` are given."""
        steps, held_out = [step for step in (self.before, fitted.map, self.after) if step is not None], fitted.held_out
        if self.after is not None:
            predicted = self.after(self.runs.targets[held_out.rows] + held_out.residuals)
            held_out = HeldOut(held_out.rows, predicted - targets[held_out.rows])
        return replace(fitted, map=chain(*steps), held_out=held_out, label=fitted.label + self.note)


class Variant(NamedTuple):
    view: View
    fit: Callable[[], Fitted | None]  # None if it turns out not to apply


@dataclass(frozen=True)
class Member:
    """A variant that has been fitted."""

    method: str
    view: View
    in_view: Fitted
    fitted: Fitted  # as a model of the plain runs

    @cached_property
    def error(self) -> float:
        return self.fitted.held_out.error

    @cached_property
    def typical_error(self) -> float:
        """The mean norm of its held-out residuals, which one run cannot dominate."""
        return float(np.sqrt(squares(self.fitted.held_out.residuals)).mean()) + 1e-300


@dataclass
class Findings:
    """What the search knows so far."""

    runs: Runs
    methods: tuple[str, ...]  # the names of all that take part
    transforms: bool  # whether input warps may be tried
    members: list[Member] = field(default_factory=list)
    scouts: list[Member] = field(default_factory=list)  # one kernel for each view, the best first

    @property
    def sparing(self) -> bool:
        """Whether variants are so slow that only the likeliest should be offered."""
        return self.runs.points.shape[1] > MANY_INPUTS and self.runs.effort.breadth < 2

    def of(self, *methods: str) -> list[Member]:
        return [member for member in self.members if member.method in methods]

    def best(self, *methods: str) -> Member | None:
        return min(self.of(*methods), key=lambda member: member.error, default=None)

    def promising(self) -> list[Member]:
        """The scouts of the views that are worth trying."""
        close = CLEAR**self.runs.effort.breadth * self.scouts[0].error
        return [scout for scout in self.scouts if scout.error <= close]


class Method(ABC):
    """One kind of model. The search makes an instance for each fit, so it may keep what its variants share."""

    name: ClassVar[str]
    # `further_variants` is asked only while its best error is within this factor of the best of all.
    reach: ClassVar[float] = 0.0
    # Whether it wants transformed views and their scouts even when it is the only method.
    scouted: ClassVar[bool] = True
    # Whether it leaves out interactions between inputs when `runs.additive` says that the runs cannot show any.
    additive: ClassVar[bool] = False

    @abstractmethod
    def first_variants(self, findings: Findings) -> Iterable[Variant]:
        """The likeliest ones. It is empty where the method does not apply."""

    def further_variants(self, findings: Findings) -> Iterable[Variant]:
        return ()

    def last_variants(self, findings: Findings) -> Iterable[Variant]:
        """Slow refinements of the best members."""
        return ()

    def combined(self, findings: Findings) -> Variant | None:
        """One variant that replaces all of this method's members at the end, such as their ensemble."""
        return None
