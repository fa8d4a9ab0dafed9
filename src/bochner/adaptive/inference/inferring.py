"""`infer`: the posterior for one data set, from runs that are chosen for it."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import errors, progress
from bochner.adaptive.inference.answer import Answer, on_basins
from bochner.adaptive.inference.emulator import Warps
from bochner.adaptive.inference.refining import refine
from bochner.adaptive.inference.search import Exploration
from bochner.adaptive.inference.stored import Memory, Observation, StoredProblem
from bochner.adaptive.inference.trials import BudgetSpent, Trials
from bochner.arrays import Array, squares
from bochner.campaign.designs import checked_inputs
from bochner.campaign.running import SimulatorLike, campaign
from bochner.data.runs import RunTable
from bochner.errors import InputError, checked_count, counted, warn
from bochner.files import PathLike
from bochner.fitting.checks import MOST_RUNS
from bochner.inverse.estimate import Estimate, Figures, Source
from bochner.inverse.inverting import ReadingLike
from bochner.inverse.problem.experiments import ConditionsLike, Experiments, with_conditions
from bochner.inverse.problem.noise import NoiseLike, check_given
from bochner.inverse.problem.sensors import DataLike
from bochner.inverse.problem.series import Observed, as_quantities, check_no_inputs, conditions_in, interpolation_doubt
from bochner.inverse.reliability import reason_for_misfit
from bochner.inverse.samplers.solving import FEWEST, has_slopes
from bochner.inverse.solution import Solution
from bochner.names import named_columns
from bochner.spaces.inputs.joint import InputsLike
from bochner.spaces.inputs.scores import to_scores
from bochner.spaces.outputs.outputs import Outputs

MAX_RUNS, MOST_INPUTS = 500, 256
# A network takes over from the local models with so many inputs, or after so many points, if so many more are left.
MANY_INPUTS, MOST_LOCAL, FEWEST_FOR_NETWORK = 40, 1_000, 2_500
# The search for modes may take this share of the budget. The rest is kept for the posterior.
EXPLORING_SHARE = 0.75


@dataclass(frozen=True, repr=False)
class Inference(Estimate):
    """What `infer` gives: an `Estimate` of one row, and the runs behind it.

    Attributes
    ----------
    runs : RunTable
        All those in the store.
    converged : bool
        Whether it stopped by itself, and not at the budget. The first of `notes` says which.

    Examples
    --------
    >>> found = bochner.infer(lambda y: [y[0], y[0] ** 2], {"a": (0, 2)}, [1.0, 1.0], 0.01, store="squares", workers=1)
    >>> found.converged, len(found.runs) < 50, found.sample(100).shape
    (True, True, (100, 1))
    """

    runs: RunTable = field(kw_only=True)
    converged: bool = field(kw_only=True)


def infer(
    simulator: SimulatorLike,
    prior: InputsLike,
    data: DataLike,
    noise: NoiseLike,
    observe: ReadingLike | Callable[[Any], Any] | None = None,
    qoi: ReadingLike | Callable[[Array, Any], Any] | None = None,
    max_runs: int = MAX_RUNS,
    store: PathLike = "runs",
    executor: Any = None,
    seed: int = 0,
    *,
    conditions: ConditionsLike | Sequence[str] | None = None,
    sensors: Sequence[str] | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    retry: bool = False,
    reuse: bool = False,
    version: str | int | None = None,
) -> Inference:
    """Calibrate an expensive simulator to one data set, with runs that are chosen for it.

    It finds the best fit, looks for other modes, adds runs where the posterior is, and checks the answer with true
    runs. It starts from the runs that the store has. Call it again to resume, or with a larger budget.

    Parameters
    ----------
    prior : list, dict by name, or Inputs
        As `inputs` in `run`.
    data : array (sensors,), data frame, or dict
        NaN marks a missing value. A table may also have a column for the outputs' time or position, and one for each
        quantity that was measured there.
    noise, observe, qoi, sensors
        As in `invert`. A function gets a batch of results.
    max_runs : int
        The most runs to make for this data set, failed ones included. Those that the store had before do not count.
    conditions : dict of columns, data frame, or list of names, optional
        As in `invert`, or the names of those columns of `data`. Each point then takes one run for each experiment.
    simulator, store, executor, seed, workers, timeout, retry, reuse, version
        As in `run`.

    Returns
    -------
    Inference

    Examples
    --------
    >>> def decay(y):
    ...     return y[1] * np.exp(-y[0] * np.arange(4))
    >>> found = bochner.infer(decay, {"rate": (0, 2), "size": (1, 3)}, [2.0, 1.2, 0.74, 0.45], 0.01, workers=1)
    >>> found.mean.round(1), found.reliable
    (array([[0.5, 2. ]]), array([ True]))
    """
    check_given(noise)
    conditions = [conditions] if isinstance(conditions, str) else conditions
    columns: list[Any] = [] if conditions is None or named_columns(conditions) else list(conditions)
    known: Any = conditions_in(data, columns) if columns else conditions

    def observation(outputs: Outputs) -> tuple[Observed, Any, Any]:
        named = (
            as_quantities(data, outputs, [name for name, _ in named_columns(known) or []])
            if observe is None and sensors is None
            else None
        )
        if named is not None:
            check_no_inputs(
                data, checked_inputs(prior).names, outputs, [name for name, _ in named_columns(known) or []]
            )
        return named or Observed(data, observe, sensors), noise, qoi

    options = {"workers": workers, "timeout": timeout, "retry": retry, "reuse": reuse, "version": version}
    return inferred(simulator, prior, observation, known, max_runs, store, executor, seed, **options)


def inferred(
    simulator: SimulatorLike,
    prior: InputsLike,
    observation: Observation,
    conditions: ConditionsLike | None,
    max_runs: int,
    store: PathLike,
    executor: Any,
    seed: int,
    **options: Any,
) -> Inference:
    """`infer`, for a caller that says what was observed only when it sees the outputs."""
    inputs, retry = with_conditions(checked_inputs(prior), conditions), options.pop("retry")
    experiments = None if conditions is None else Experiments.of(inputs, conditions)
    max_runs, seed = checked_count(max_runs, "max_runs", MOST_RUNS), checked_count(seed, "seed", least=0)
    d = checked_count(
        len((inputs if experiments is None else experiments.unknown).laws), "The number of unknowns", MOST_INPUTS
    )
    with progress.showing("Calibrating"), campaign(simulator, inputs, store, executor, **options) as going:
        done = going.store.count() - len(going.store.pending())
        problem = StoredProblem(going, experiments, observation, retry or going.mended, done + max_runs)
        if max_runs < (fewest := (d + 3) * problem.runs_a_point) and not done:
            raise InputError(f"max_runs is {max_runs}, but {counted(d, 'unknown')} take at least {fewest} runs.")
        at_once = options["workers"] or getattr(executor, "_max_workers", going.at_once)
        # A batch is chosen without its own results, so one much larger than a simplex mostly wastes runs.
        batch = int(np.clip(at_once // problem.runs_a_point, 1, max(d + 2, max_runs // 50)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", errors.Warning)
            trials = _begun(problem, done, max_runs, batch, seed)
            answer, explored = _answered(problem, trials, seed)
        made = going.store.count() - len(going.store.pending()) - problem.made_before
    for message in dict.fromkeys(str(own.message) for own in caught if own.category is errors.Warning):
        warn(message)
    return _result(problem, answer, explored, made, max_runs)


def _begun(problem: StoredProblem, done: int, max_runs: int, batch: int, seed: int) -> Trials:
    """With enough draws of the prior to start from. The data are checked against the first result that comes."""
    store, d, each = problem.going.store, len(problem.prior.laws), problem.runs_a_point
    problem.finish()
    while not len(problem.runs):
        if (left := (problem.most - store.count()) // each) < 1 or len(problem.runs.failed) >= 25:
            first = problem.runs.failed[0]
            raise InputError(f"No run has succeeded. Run {first.id}, in {store.folder(first.id)}: {first.cause}")
        problem.draw(min(batch, left), seed)
    problem.read_data()
    memory = Memory(problem, problem.data)
    if memory.get("runs before") is None:
        memory.set(**{"runs before": done})
    problem.most = max(memory.get("runs before") + max_runs, store.count() - len(store.pending()))
    problem.made_before = memory.get("runs before")
    while (lacking := 2 * d + 4 - np.isfinite((points := problem.points(as_given=True)).readings[:, 0]).sum()) > 0:
        if (count := min(-(-lacking // batch) * batch, (problem.most - store.count()) // each)) < 1:
            break
        problem.draw(int(count), seed)
    budget = len(points.scores) + max(problem.most - store.count(), 0) // each
    trials = Trials(problem.target(), problem.simulate, problem.points(), budget, batch)
    if np.isfinite(trials.costs).sum() < 3:
        cause = "Their readings are NaN, or not positive under relative noise, or the likelihood rules them out. "
        cause += "A likelihood of your own must stay finite far from the best fit, as heavy tails make it."
        cause = next((f"Run {failure.id}: {failure.cause}" for failure in problem.runs.failed), cause)
        raise InputError(f"Fewer than three of {len(trials)} points can be compared with the data. {cause}")
    return trials


def _answered(problem: StoredProblem, trials: Trials, seed: int) -> tuple[Answer, bool]:
    """The answer, and whether the search for modes ended by itself."""
    # The costs of the first points stand for the prior, the sensors and the noise.
    memory = Memory(
        problem, problem.data, trials.costs[np.isfinite(trials.costs)][:3], np.array([trials.wanted.shape[1]])
    )
    rng, budget, answer, explored = np.random.default_rng([seed, len(trials)]), trials.budget, None, True
    suits_network = has_slopes(trials.target) and budget - len(trials) >= FEWEST_FOR_NETWORK
    if memory.get("rounds from") is None and not (suits_network and trials.dimension >= MANY_INPUTS):
        if has_slopes(trials.target) and budget - len(trials) >= MOST_LOCAL + FEWEST_FOR_NETWORK:
            trials.budget = len(trials) + MOST_LOCAL
        is_capped = trials.budget < budget
        with threadpool_limits(1):
            answer, explored = _locally(trials, memory, rng, seed)
        trials.budget, answer = budget, None if is_capped and not answer.is_checked else answer
    if answer is None:
        from bochner.adaptive.inference.many_inputs import on_network

        answer, explored = on_network(trials, memory, rng, seed), True
    if answer.is_checked and explored:
        memory.set(**{"finished at": len(trials)})
    return answer, explored


def _locally(trials: Trials, memory: Memory, rng: np.random.Generator, seed: int) -> tuple[Answer, bool]:
    warps, budget = Warps(trials.target.forward.prior), trials.budget
    exploration = Exploration(trials, warps, rng)
    if memory.get("modes") is not None:
        exploration.resume(memory.get("modes"))
    else:
        trials.budget = len(trials) + int(EXPLORING_SHARE * (budget - len(trials)))
        with suppress(BudgetSpent):
            exploration.run()
            memory.set(modes=[mode.run for mode in exploration.modes])
    is_finished = memory.get("finished at") == len(trials)
    trials.budget = len(trials) if is_finished else budget
    answer = on_basins(trials, refine(trials, warps, exploration.modes, rng), seed)
    return replace(answer, is_checked=answer.is_checked or is_finished), memory.get("modes") is not None


def _result(problem: StoredProblem, answer: Answer, explored: bool, made: int, max_runs: int) -> Inference:
    solution, runs, target = answer.solution, problem.runs, answer.solution.target
    converged, more = answer.is_checked and explored, "Call it again with a larger budget; the runs so far are kept."
    if converged:
        remarks = [f"Stopped by itself after {counted(made, 'run')}: true runs confirm the posterior."]
    else:
        remarks = [f"Stopped at the budget of {counted(max_runs, 'run')}."]
    remarks += answer.remarks
    if runs.failed:
        first = runs.failed[0]
        remarks.append(f"{counted(len(runs.failed), 'run')} failed. {answer.of_failures} Run {first.id}: {first.cause}")
    figures = Figures.empty(target.forward, 1)
    figures.put_solution(0, solution, answer.effect)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=errors.Warning):
        if not explored:
            figures.reasons[0] = f"The budget ended before the search for other modes did. {more}"
        elif unexplained := reason_for_misfit(solution):
            figures.reasons[0] = unexplained
        elif doubt := answer.doubt or _interpolation_doubt(problem, solution):
            figures.reasons[0] = doubt
        elif not converged and answer.error > answer.acceptable:
            figures.reasons[0] = f"The budget ended while the means may be {answer.error:.2g} deviations off. {more}"
        elif not solution.sample.converged or solution.sample.size < FEWEST:
            figures.reasons[0] = "The sampler did not settle on the model of the runs. Try another seed."
    source = Source(target.forward, problem.data, lambda _: solution, lambda _: problem.noise.likelihood)
    for message in [
        *remarks[1 + len(answer.remarks) :],
        *(f"The result is not reliable. {reason}" for reason in figures.reasons if reason),
    ]:
        warn(message)
    return Inference(**figures.fields(source, tuple(remarks)), runs=runs, converged=converged)


def _interpolation_doubt(problem: StoredProblem, solution: Solution) -> str:
    """Judged on the run nearest to the best fit."""
    runs, unknown = problem.runs, problem.runs.table
    if problem.experiments is not None:
        unknown = np.delete(unknown, problem.experiments.columns, axis=1)
    scores = to_scores(problem.prior, unknown)
    nearest = runs.select(np.argsort(squares(scores - solution.best.scores[: scores.shape[1]]))[:1])
    return interpolation_doubt(
        problem.observation(runs.outputs)[0], runs.outputs, runs.outputs.flatten(nearest.values)[0], solution
    )
