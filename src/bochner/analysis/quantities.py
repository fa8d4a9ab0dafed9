"""The statistics of all of a model's quantities, from one set of draws, in the form of the user's values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bochner.analysis.failures import Failures
from bochner.analysis.sampling import GivenSuccess, Sampler
from bochner.analysis.sensitivity import Decomposition, Pairs, Sobol, Variances, variances
from bochner.analysis.statistics import Statistics, checked_levels
from bochner.arrays import Array, real_array
from bochner.errors import InputError
from bochner.names import match_names, named_columns
from bochner.spaces.outputs.outputs import Outputs, Values

# Without a choice of inputs, pairs are formed among this many of the most influential.
MOST_PAIRED = 10
NOT_GIVEN_SUCCESS = (
    "Sobol indices need independent inputs, so they are not given success. They are the model's over the inputs' whole "
    "distribution. It extrapolates where runs fail, and their bars leave that out."
)


@dataclass(frozen=True)
class Analysis:
    """Of some of the quantities of the sampler's model, which make up `outputs`."""

    sampler: Sampler  # of the inputs' whole distribution, which Sobol indices need
    outputs: Outputs
    statistics: Sequence[Statistics]
    given_success: bool = False
    # The variances of every quantity for each choice of sets of inputs. Analyses of one model share them.
    decompositions: dict[bytes, list[Variances]] = field(default_factory=dict)

    @staticmethod
    def of(sampler: Sampler, failures: Failures | None = None) -> Analysis:
        model = sampler.model
        if failures is not None and failures.by_chance:
            failures = None
        drawn = GivenSuccess(model, failures.classifier) if failures and failures.classifier else sampler
        statistics = [Statistics(drawn, k, failures) for k in range(len(model.outputs))]
        return Analysis(sampler, model.outputs, statistics, given_success=failures is not None)

    def quantity(self, k: int) -> Analysis:
        return replace(self, outputs=Outputs.single(self.outputs.quantities[k]), statistics=[self.statistics[k]])

    def each(self, statistic: Callable[[Statistics], Array]) -> Values:
        return self._assembled([statistic(statistics) for statistics in self.statistics])

    def at_levels(self, statistic: Callable[[Statistics, Array], Array], levels: ArrayLike) -> Values:
        levels = checked_levels(levels)
        return self.each(lambda statistics: statistic(statistics, levels).reshape(*levels.shape, -1))

    def at_threshold(self, statistic: Callable[[Statistics, Array], Array], threshold: Any) -> Values:
        """A dict of thresholds gives a dict of only those quantities."""
        outputs = self.outputs
        if (entries := named_columns(threshold)) is not None and all(
            outputs.find(name) is not None for name, _ in entries
        ):
            if outputs.as_dict or len(entries) < len(outputs):
                found = {}
                for name, entry in entries:
                    own = self.quantity(outputs.index(name))
                    found[own.outputs.names[0]] = np.asarray(own.at_threshold(statistic, entry))
                return found
            given = outputs.by_quantity(dict(entries))
            flat = outputs.join([_threshold(entry, Outputs.single(q)) for entry, q in zip(given, outputs, strict=True)])
        else:
            flat = _threshold(threshold, outputs)
        return self._assembled(
            [statistic(s, flat[own]) for s, own in zip(self.statistics, outputs.columns, strict=True)]
        )

    def sobol(self, groups: Any) -> Sobol | dict[str, Sobol]:
        inputs = self.sampler.model.inputs
        sets = np.eye(len(inputs), dtype=bool) if groups is None else inputs.membership(groups)
        return self._indices(partial(Sobol.of, inputs.names if groups is None else tuple(map(str, groups))), sets)

    def pairs(self, among: Any) -> Pairs | dict[str, Pairs]:
        inputs = self.sampler.model.inputs
        if among is None:
            found = self.sobol(None)
            totals = np.nan_to_num([own.total for own in (found.values() if isinstance(found, dict) else [found])])
            among = np.sort(np.argsort(-totals.max(axis=0), kind="stable")[:MOST_PAIRED]).tolist()
        singles = np.unique(inputs.membership(dict(enumerate(among))), axis=0)[::-1]
        if len(singles) < 2:
            raise InputError("Pairs need at least two inputs.")
        return self._indices(partial(Pairs.of, [inputs.names[j] for j in singles.argmax(axis=1)]), Pairs.sets(singles))

    def _indices(self, build: Callable[[Decomposition, str], Any], sets: Array) -> Any:
        if (key := sets.tobytes()) not in self.decompositions:
            self.decompositions[key] = variances(self.sampler, sets[:, self.sampler.model.inputs.owners])
        own = [self.decompositions[key][statistics.index] for statistics in self.statistics]
        note = NOT_GIVEN_SUCCESS if self.given_success else ""
        if not self.outputs.as_dict:
            return build(Decomposition(own, self.outputs), note)
        return {
            q.name: build(Decomposition([part], Outputs.single(q)), note)
            for q, part in zip(self.outputs, own, strict=True)
        }

    def _assembled(self, parts: Sequence[Array]) -> Values:
        return self.outputs.split(self.outputs.join(parts))


def _threshold(threshold: Any, outputs: Outputs) -> Array:
    """Flat over the outputs."""
    if (entries := named_columns(threshold)) is not None:
        names = [name for name, _ in entries]
        for name, found in zip(names, outputs.find_labels(names), strict=True):
            if not found and outputs.find(name) is None:
                raise outputs.no_such_quantity(name)
        threshold = [entries[k][1] for k in match_names(outputs.labels(), names, "threshold", "entry")]
    array = real_array(threshold, "threshold").astype(float)
    if array.shape not in ((), outputs.shape) or np.isnan(array).any():
        form = "a dict by quantity" if outputs.shape is None else f"a field of shape {outputs.shape}"
        raise InputError(f"threshold must be one number or {form}, without NaN.")
    return np.broadcast_to(array.ravel(), outputs.size)


@dataclass(frozen=True, repr=False)
class ErrorBars:
    """For each statistic of a surrogate, the half-width of a roughly 90% interval, in the same shape.

    A bar adds the sampling error to the effect of the surrogate's own. The methods take the statistic's arguments.

    Where `Surrogate.given_success`, the bars of the mean and variance are for those given success. The bars of
    probabilities and quantiles also reach the values over all the inputs, whatever the failed runs would have given.
    A quantile's is infinite if its level is within the failed share of 0 or 1.

    Examples
    --------
    >>> s.error_bars.mean().shape, s.error_bars.quantile([0.05, 0.95]).shape
    ((50,), (2, 50))
    """

    analysis: Analysis

    def mean(self) -> Any:
        """Of `Surrogate.mean`."""
        return self.analysis.each(Statistics.mean_bar)

    def variance(self) -> Any:
        """Of `Surrogate.variance`."""
        return self.analysis.each(Statistics.variance_bar)

    def quantile(self, levels: ArrayLike) -> Any:
        """Of `Surrogate.quantile`."""
        return self.analysis.at_levels(Statistics.quantile_bar, levels)

    def exceedance(self, threshold: ArrayLike | Mapping[str, ArrayLike]) -> Any:
        """Of `Surrogate.exceedance`."""
        return self.analysis.at_threshold(Statistics.exceedance_bar, threshold)
