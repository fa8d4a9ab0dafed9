"""`learn`: run, fit and choose again, until the error is small enough or the budget is spent."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from bochner import errors, progress
from bochner.campaign.choosing import MOST_CHOSEN, most_helpful
from bochner.campaign.running import campaign, plan
from bochner.errors import InputError, checked_count, warn
from bochner.files.atomic import PathLike
from bochner.surrogate.checks import FEWEST_RUNS, MOST_RUNS
from bochner.surrogate.fitting import check_effort, fit
from bochner.surrogate.model import Surrogate

FIRST_RUNS = 32
# A batch multiplies the runs by a factor in this range: by as much as the tolerance seems to need.
GROWTH = (1.15, 1.6)
# This share of each batch follows the design. Only such runs are draws of the inputs, so only they judge the error.
DRAWN = 0.3
# The fit must miss less than this share of the variation, so that a large constant cannot pass for accuracy.
CLEARLY_BETTER = 0.1


def learn(
    simulator: Any,
    inputs: Any,
    tol: float = 1e-3,
    max_runs: int = 1000,
    gram: Any = None,
    store: PathLike = "runs",
    executor: Any = None,
    seed: int = 0,
    *,
    effort: str = "normal",
    workers: int | None = None,
    timeout: float | None = None,
    retry: bool = False,
    reuse: bool = False,
) -> Surrogate:
    """A surrogate from as few runs as its accuracy needs. The arguments are those of `run` and `fit`.

    It stops once the upper end of `error_interval` is below `tol` and the fit clearly beats the mean, or at `max_runs`
    runs, failed ones included. The report says which. Call it again to resume, or to ask for more.
    """
    if not (isinstance(tol, Real) and 0 < float(tol) < np.inf):
        raise InputError(f"tol must be a positive relative error, such as 1e-3, not {tol!r}.")
    if checked_count(max_runs, "max_runs", MOST_RUNS) < FEWEST_RUNS:
        raise InputError(f"max_runs must be at least {FEWEST_RUNS}.")
    check_effort(effort)
    with progress.showing("Learning"), campaign(simulator, inputs, store, executor, workers, timeout, reuse) as going:
        kept, history, retry = going.store, [], retry or going.mended
        design = kept.facts.get("design", "sobol"), kept.facts.get("seed", seed)
        plan(kept, *design, min(max_runs, FIRST_RUNS + min(len(kept.inputs), 64)) - kept.count())
        while True:
            # Only the last round's doubts concern the model that is returned.
            with warnings.catch_warnings(record=True) as doubts:
                warnings.simplefilter("always", errors.Warning)
                runs = going.finish(max(max_runs, kept.count() - len(kept.pending())), retry and not history)
                s = fit(runs, gram=gram, effort=effort, seed=seed)
            count = len(runs.ids) + len(runs.failed)
            history.append((count, shortfall := _shortfall(s, tol)))
            if shortfall < 1 or count >= max_runs:
                break
            more = min(max_runs - count, _batch(history, workers or (1 if executor else going.at_once)))
            drawn = max(int(np.ceil(DRAWN * more)), more - MOST_CHOSEN)
            chosen = most_helpful(s, more - drawn, seed)
            plan(kept, *design, drawn)
            kept.add(chosen, chosen=True)
    for doubt in doubts:
        warnings.warn_explicit(doubt.message, doubt.category, doubt.filename, doubt.lineno)
    if shortfall < 1:
        return replace(s, notes=(f"Stopped at {count} runs: the error is below the tolerance of {tol:g}.", *s.notes))
    reason = f"the error may be {s.error_interval[1]:.1e}" if s.error_interval[1] >= tol else "it barely beats the mean"
    warn(note := f"Stopped at the budget of {max_runs} runs, short of the tolerance of {tol:g}: {reason}.")
    return replace(s, notes=(note, *s.notes))


def _shortfall(s: Surrogate, tol: float) -> float:
    """The factor by which the error must still fall."""
    high, variation = s.error_interval[1], s.validation.variation
    return max(high / tol, s.error / variation / CLEARLY_BETTER if variation else 0.0)


def _batch(history: list[tuple[int, float]], workers: int) -> int:
    """By the power law through the last few rounds, in whole turns of the workers."""
    counts, shortfalls = np.log(history[-4:]).T
    rate = np.clip(-np.polyfit(counts, shortfalls, 1)[0], 0.5, 6) if len(counts) > 1 else 2.0
    growth = np.exp(np.clip(shortfalls[-1] / rate, *np.log(GROWTH)))
    return int(np.ceil((growth - 1) * history[-1][0] / workers)) * workers
