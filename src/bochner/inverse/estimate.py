"""The result for some data sets: moments for all of them at once, and the rest for each when it is asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.arrays import Array, real_array
from bochner.errors import InputError, checked_count, listing
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.reliability import Effect
from bochner.inverse.samplers.tempering import ISLANDS
from bochner.inverse.solution import NOTABLE, Solution

MOST_DRAWS = 10_000_000
# Data sets that are printed, and those whose residuals the notes go by.
SHOWN, NOTED = 3, 10


class Source(NamedTuple):
    """What an estimate came from."""

    forward: Forward
    data: Array  # as the user gave them
    solution: Callable[[int], Solution]  # of a row
    noise: Callable[[int], Likelihood]  # of a row, at every sensor


@dataclass(frozen=True, repr=False)
class Estimate:
    """The posterior for n data sets, with a row for each, and a column for each of q quantities of interest.

    Attributes
    ----------
    mean, std : array (n, q)
    error : array (n, q)
        Of `mean`: one standard error of the sampling, with the effect of a surrogate's error.
    log_evidence, evidence_error : array (n,)
    reliable : bool array (n,)
    reasons : tuple of str
        For each data set, why it is not reliable and what to do. Empty where it is.
    noise, noise_std, noise_error : array (n, groups)
        As `mean`, `std` and `error`, of the noise's unknown scales, which `noise_names` names.
    best : array (n, d)
        The inputs that fit best, and `fitted` (n, sensors) their readings.
    residuals : array (n, sensors)
        Of the best fit, in the noise's scale.
    chi_squared, degrees_of_freedom : array (n,)
        Of the best fit. The two are about equal if the noise is as stated.
    names, notes : tuple of str

    Examples
    --------
    >>> estimate = post.expect([2.0, 0.6])
    >>> estimate.names, estimate.reliable, estimate.best.round(1)
    (('rate', 'size'), array([ True]), array([[1.2, 2. ]]))
    """

    mean: Array
    std: Array
    error: Array
    log_evidence: Array
    evidence_error: Array
    reliable: Array
    reasons: tuple[str, ...]
    names: tuple[str, ...]
    noise: Array
    noise_std: Array
    noise_error: Array
    noise_names: tuple[str, ...]
    remarks: tuple[str, ...]  # the notes that do not rest on the residuals
    _source: Source | None = field(default=None, compare=False)

    def quantile(self, level: ArrayLike) -> Array:
        """The posterior's quantiles of the quantities of interest.

        Parameters
        ----------
        level : float or array (p,)

        Returns
        -------
        array (n, q), or (p, n, q)

        Examples
        --------
        >>> post.expect([2.0, 0.6]).quantile([0.05, 0.95])[:, 0, 1].round(1)
        array([1.8, 2.2])
        """
        levels = _levels(level)
        return np.moveaxis(self._each(lambda own: own.quantiles(levels)[..., : len(self.names)]), 0, -2)

    def band(self, level: float = 0.9) -> tuple[Array, Array]:
        """The predictive band: where new data would fall, noise included. With your own likelihood, it has no noise.

        Parameters
        ----------
        level : float

        Returns
        -------
        low, high : array (n, sensors)

        Examples
        --------
        >>> low, high = post.expect([2.0, 0.6]).band(0.9)
        >>> bool((low < [2.0, 0.6]).all() and (high > [2.0, 0.6]).all())
        True
        """
        level, bands = float(_levels(level)), []
        with _working():
            for row in range(len(self.mean)):
                bands.append(self.source.solution(row).band(level, self.source.noise(row)))
        low, high = np.stack(bands, axis=1)
        return low, high

    def sample(self, n: int = 1_000, row: int | None = None) -> Array:
        """Draws of the inputs.

        Parameters
        ----------
        n : int
        row : int, optional
            Which data set, if there are several.

        Returns
        -------
        array (n, d)
            As `Inputs.sample` gives them.

        Examples
        --------
        >>> post.expect([2.0, 0.6]).sample(500).shape
        (500, 2)
        """
        with _working():
            scores = self._only(row).scores(checked_count(n, "n", MOST_DRAWS))
        return self.source.forward.prior.decode(self.source.forward.params(scores))

    def draws(self, n: int = 1_000, chains: int = 4, row: int | None = None) -> dict[str, Array]:
        """Draws of the inputs and of the noise's unknowns, by name. `arviz.from_dict({"posterior": draws})` takes them.

        Parameters
        ----------
        n : int
            In each chain.
        chains : int
            They come from parts of the sampler that never met, so R-hat compares independent results.
        row : int, optional
            Which data set, if there are several.

        Returns
        -------
        dict of arrays (chains, n)
            A category is given by its position in the list, and a curve has a further axis.

        Examples
        --------
        >>> {name: own.shape for name, own in post.expect([2.0, 0.6]).draws(100).items()}
        {'rate': (4, 100), 'size': (4, 100)}
        """
        solution, forward = self._only(row), self.source.forward
        n, chains = checked_count(n, "n", MOST_DRAWS), checked_count(chains, "chains", ISLANDS)
        with _working():
            scores = np.vstack([solution.scores(n, chain, chains) for chain in range(chains)])
        table, prior = forward.params(scores).reshape(chains, n, -1), forward.prior
        found = {prior.names[j]: table[..., prior.columns[j]] for j in sorted(prior.varying)}
        found = {name: own[..., 0] if own.shape[-1] == 1 else own for name, own in found.items()}
        unknowns = forward.noise_at(scores).T.reshape(-1, chains, n)
        return found | dict(zip(self.noise_names, unknowns, strict=True))

    @cached_property
    def best(self) -> Array:
        forward = self.source.forward
        return forward.prior.decode(forward.params(self._each(lambda own: own.best.scores)))

    @cached_property
    def fitted(self) -> Array:
        return self._each(lambda own: own.as_data(own.best.reading))

    @cached_property
    def residuals(self) -> Array:
        return self._each(lambda own: own.residuals)

    @cached_property
    def chi_squared(self) -> Array:
        return self._each(lambda own: own.chi_squared)

    @cached_property
    def degrees_of_freedom(self) -> Array:
        return self._each(lambda own: own.degrees_of_freedom)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        with _working():
            rows = np.flatnonzero(self.reliable[:NOTED]).tolist()
            return (*self.remarks, *_notes_on_fit({row: self.source.solution(row) for row in rows}, len(self.mean)))

    @property
    def source(self) -> Source:
        if self._source is None:
            raise InputError("A pickled estimate keeps only its figures. Ask for this before you pickle it.")
        return self._source

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"notes": self.notes, "_source": None}

    def __repr__(self) -> str:
        lines, width = [], max(map(len, self.names[:10] + self.noise_names))
        for row in range(min(len(self.mean), SHOWN)):
            evidence = f"log evidence {self.log_evidence[row]:.2f} ± {self.evidence_error[row]:.1g}"
            lines.append(f"data set {row + 1}: {evidence}{'' if self.reliable[row] else ', NOT RELIABLE'}")
            lines += [f"  {self.reasons[row]}"] if self.reasons[row] else []
            for name, *figures in zip(self.names[:10], self.mean[row], self.std[row], self.error[row], strict=False):
                lines.append("  {:{}}  {:.5g} ± {:.3g}  (numerical error {:.1g})".format(name, width, *figures))
            if len(self.names) > 10:
                lines.append(f"  and {len(self.names) - 10} more")
            for name, *figures in zip(self.noise_names, self.noise[row], self.noise_std[row], strict=True):
                lines.append("  {:{}}  {:.5g} ± {:.3g}".format(name, width, *figures))
            lines += self._best_fit(row)
        if len(self.mean) > SHOWN:
            lines.append(f"and {len(self.mean) - SHOWN} more data sets")
        return "\n".join(lines + [f"note    {note}" for note in self.notes])

    def _best_fit(self, row: int) -> list[str]:
        if self._source is None:
            return []
        with _working():
            own, forward = self.source.solution(row), self.source.forward
            if not len(own.target.datum):
                return []
            values = forward.prior.rows(forward.params(own.best.scores[None]))[0]
            words = (
                f"{name} = {value:.5g}" if isinstance(value, float) else f"{name} = {value}"
                for name, value in zip(forward.prior.labels, values, strict=True)
            )
            fit = f"χ² {own.chi_squared:.3g} with {own.degrees_of_freedom:.3g} degrees of freedom, at "
            return [f"  best fit: {'' if np.isnan(own.chi_squared) else fit}{listing(words, 10)}"]

    def _each(self, figure: Callable[[Solution], Any]) -> Array:
        with _working():
            return np.array([figure(self.source.solution(row)) for row in range(len(self.mean))])

    def _only(self, row: int | None) -> Solution:
        if row is None and len(self.mean) != 1:
            raise InputError(f"Draws are for one data set, but there are {len(self.mean)}. Choose one with `row`.")
        return self.source.solution(checked_count(row or 0, "row", len(self.mean) - 1, least=0))


@dataclass(frozen=True)
class Figures:
    """An estimate as it is filled in. Its columns are the quantities, and then the noise's unknowns."""

    forward: Forward
    mean: Array
    std: Array
    error: Array
    log_evidence: Array
    evidence_error: Array
    reasons: list[str]

    @staticmethod
    def empty(forward: Forward, count: int) -> Figures:
        mean, std, error = np.empty((3, count, len(forward.names + forward.unknown_names)))
        return Figures(forward, mean, std, error, np.empty(count), np.empty(count), [""] * count)

    def put(
        self, rows: Any, mean: Array, variance: Array, size: Any, evidence: tuple[Any, Any], effect: Effect
    ) -> None:
        """`mean` is that of the features, and `evidence` the log evidence and its error by sampling."""
        self.mean[rows] = self.forward.quantities(mean)
        variance = np.where(variance > (1e-14 * self.mean[rows]) ** 2, variance, 0)  # the rest is round-off
        self.std[rows] = np.sqrt(variance + effect.own**2)
        self.error[rows] = np.sqrt(variance / np.asarray(size)[..., None] + effect.shift**2 + effect.own**2)
        self.log_evidence[rows], self.evidence_error[rows] = evidence[0], np.hypot(evidence[1], effect.evidence)

    def put_solution(self, row: int, solution: Solution, effect: Effect) -> None:
        own = solution.sample
        evidence = own.log_evidence, own.evidence_error
        self.put(row, own.weights @ own.features, own.variance(self.forward.vectors), own.size, evidence, effect)

    def fields(self, source: Source, remarks: tuple[str, ...]) -> dict[str, Any]:
        """Of an `Estimate`."""
        count, forward = len(self.forward.names), self.forward
        # The density of the data is that of their logarithms over the data.
        jacobian = np.nansum(np.log(source.data), axis=1) if forward.logarithmic else 0.0
        return {
            "mean": self.mean[:, :count],
            "std": self.std[:, :count],
            "error": self.error[:, :count],
            "log_evidence": self.log_evidence - jacobian,
            "evidence_error": self.evidence_error,
            "reliable": np.array([not reason for reason in self.reasons], dtype=bool),
            "reasons": tuple(self.reasons),
            "names": forward.names,
            "noise": self.mean[:, count:],
            "noise_std": self.std[:, count:],
            "noise_error": self.error[:, count:],
            "noise_names": forward.unknown_names,
            "remarks": remarks,
            "_source": source,
        }


@contextmanager
def _working() -> Iterator[None]:
    with progress.showing("Posterior"), threadpool_limits(1):
        yield


def _levels(level: ArrayLike) -> Array:
    levels = real_array(level, "level").astype(float)
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"level must lie between 0 and 1, such as 0.9, not {levels}.")
    return levels


def _notes_on_fit(solutions: dict[int, Solution], count: int) -> Iterator[str]:
    """What the residuals of some reliable rows say. χ² is summed over them."""
    total = sum(own.chi_squared for own in solutions.values())
    freedom = sum(own.degrees_of_freedom for own in solutions.values())
    target = next((own.target for own in solutions.values()), None)
    if target and target.noise.has_scale and not target.forward.unknown_names and freedom >= 1:
        tail, ratio = special.chdtrc(freedom, total), np.sqrt(total / freedom)
        figures = f"χ² is {total:.3g} with {freedom:.3g} degrees of freedom, so the residuals are {ratio:.2g} times"
        remedy = "Let the noise's scale be estimated."
        if tail < 10 * NOTABLE:
            yield f"{figures} the stated noise, and the posterior may be too narrow. {remedy}"
        elif tail > 1 - NOTABLE:
            yield f"{figures} the stated noise, and the posterior may be too wide. {remedy}"
    for row, own in solutions.items():
        where = f"Data set {row + 1}: " if count > 1 else ""
        if own.disagreeing:
            yield f"{where}These sensors disagree with the best fit: {own.disagreeing}."
        if own.has_pattern:
            yield f"{where}Neighbouring residuals are alike, as a systematic error makes them. Add a discrepancy."
        if own.at_bounds:
            yield f"{where}The fit is pressed against {own.at_bounds}. Widen that range, unless it is a true limit."
        if own.is_far_out:
            yield f"{where}The posterior lies far out in the prior's tails. Check the prior."
