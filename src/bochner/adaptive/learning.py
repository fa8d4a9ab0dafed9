"""`learn`: run, fit and choose again, until the error is small enough or the budget is spent."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from bochner import errors, progress
from bochner.adaptive.choosing import MOST_CHOSEN, most_helpful
from bochner.campaign.designs import plan
from bochner.campaign.running import DesignName, SimulatorLike, campaign
from bochner.data.store import CHOSEN, Store
from bochner.errors import InputError, checked_count, warn
from bochner.files import PathLike
from bochner.fitting.checks import FEWEST_RUNS, MOST_RUNS
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import InputsLike
from bochner.surrogate.fitting import EffortName, GramLike, check_effort, fit
from bochner.surrogate.surrogate import Surrogate

FIRST_RUNS = 32
FEWEST_A_CATEGORY = 3
# A batch multiplies the runs by a factor in this range: by as much as the tolerance seems to need.
GROWTH = (1.15, 1.6)
# This share of each batch follows the design. Only such runs are draws of the inputs, so only they judge the error.
DRAWN_SHARE = 0.3
# The fit must miss less than this share of the variation, so that a large constant cannot pass for accuracy.
CLEARLY_BETTER = 0.1


def learn(
    simulator: SimulatorLike,
    inputs: InputsLike,
    tol: float = 1e-3,
    max_runs: int = 1000,
    gram: GramLike | None = None,
    store: PathLike = "runs",
    executor: Any = None,
    seed: int = 0,
    *,
    effort: EffortName = "normal",
    design: DesignName | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    retry: bool = False,
    reuse: bool = False,
    version: str | int | None = None,
) -> Surrogate[Any]:
    """Make runs until a surrogate is accurate enough, choosing them where they help most.

    It stops once the upper end of `error_interval` is below `tol` and the fit clearly beats the mean, or at the
    budget. The report says which. Call it again to resume, or to ask for more.

    Parameters
    ----------
    tol : float
        The relative error to reach, in every quantity.
    max_runs : int
        The budget, failed runs included.
    design : {"sobol", "lhs", "random"}, optional
        Of the runs that are not chosen. By default the store's, or else "sobol".
    simulator, inputs, store, executor, seed, workers, timeout, retry, reuse, version
        As in `run`.
    gram, effort
        As in `fit`.

    Returns
    -------
    Surrogate

    Examples
    --------
    >>> learned = bochner.learn(lambda y: y[0] * y[1], [(1, 2)] * 2, tol=1e-6, store="products", workers=1)
    >>> learned.predict([1.5, 2.0]).round(6)
    array([3.])
    """
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise InputError(f"tol must be a positive relative error, such as 1e-3, not {tol!r}.")
    if checked_count(max_runs, "max_runs", MOST_RUNS) < FEWEST_RUNS:
        raise InputError(f"max_runs must be at least {FEWEST_RUNS}.")
    check_effort(effort)
    with (
        progress.showing("Learning"),
        campaign(simulator, inputs, store, executor, workers, timeout, reuse, version) as going,
    ):
        kept, history, retry = going.store, [], retry or going.mended
        sequence = design or kept.facts.get("design", "sobol"), kept.facts.get("seed", seed)
        plan(kept, *sequence, min(max_runs, FIRST_RUNS + min(len(kept.inputs), 64)) - kept.count())
        _cover_categories(kept, seed)
        while True:
            # Only the last round's warnings concern the model that is returned.
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", errors.Warning)
                runs = going.finish(max(max_runs, kept.count() - len(kept.pending())), retry and not history)
                s = fit(runs, gram=gram, effort=effort, seed=seed)
            count = len(runs.ids) + len(runs.failed)
            history.append((count, shortfall := _shortfall(s, tol)))
            if shortfall < 1 or count >= max_runs:
                break
            more = min(max_runs - count, _batch(history, workers or (1 if executor else going.at_once)))
            drawn = max(int(np.ceil(DRAWN_SHARE * more)), more - MOST_CHOSEN)
            chosen = most_helpful(s.model, more - drawn, seed)
            plan(kept, *sequence, drawn)
            kept.add(chosen, CHOSEN)
    for warning in caught:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
    if shortfall < 1:
        return _noted(s, f"Stopped at {count} runs: the error is below the tolerance of {tol:g}.")
    reason = f"the error may be {s.error_interval[1]:.1e}" if s.error_interval[1] >= tol else "it barely beats the mean"
    warn(note := f"Stopped at the budget of {max_runs} runs, short of the tolerance of {tol:g}: {reason}.")
    return _noted(s, note)


def _noted(s: Surrogate[Any], note: str) -> Surrogate[Any]:
    return Surrogate(replace(s.model, notes=(note, *s.model.notes)))


def _cover_categories(store: Store, seed: int) -> None:
    """Add runs of each category that the design has met too seldom, since a fit needs all of them."""
    inputs = store.inputs
    for variable, columns in zip(inputs.marginals, inputs.columns, strict=True):
        if isinstance(variable, Choice):
            column = np.array([point[columns.start] for point in store.points().values()])
            lacking = np.maximum(FEWEST_A_CATEGORY - (column[:, None] == variable.values).sum(axis=0), 0)
            points = inputs.from_reference(inputs.sample_reference(lacking.sum(), seed + len(column)))
            points[:, columns.start] = np.repeat(variable.values, lacking)
            store.add(points, CHOSEN)


def _shortfall(s: Surrogate[Any], tol: float) -> float:
    """The factor by which the error must still fall."""
    return max(s.error_interval[1] / tol, np.nan_to_num(s.report.error_about_mean) / CLEARLY_BETTER)


def _batch(history: list[tuple[int, float]], workers: int) -> int:
    """By the power law through the last few rounds, in whole turns of the workers."""
    counts, shortfalls = np.log(history[-4:]).T
    rate = np.clip(-np.polyfit(counts, shortfalls, 1)[0], 0.5, 6) if len(counts) > 1 else 2.0
    growth = np.exp(np.clip(shortfalls[-1] / rate, *np.log(GROWTH)))
    return int(np.ceil((growth - 1) * history[-1][0] / workers)) * workers
