"""`invert`: from a surrogate, a solver or stored runs to the posterior for any data."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner import progress
from bochner.analysis.sampling import check_distribution
from bochner.arrays import Array
from bochner.data.runs import RunTable
from bochner.errors import InputError, checked_count, warn
from bochner.files import PathLike
from bochner.inverse.posterior import Posterior
from bochner.inverse.problem.distilling import SLOW, distilled
from bochner.inverse.problem.experiments import ConditionsLike, Experiments, with_conditions
from bochner.inverse.problem.forward import of_model, of_solver
from bochner.inverse.problem.noise import LogNormal, Noise, NoiseLike, check_given
from bochner.inverse.problem.sensors import Sensors
from bochner.inverse.samplers.solving import Solver
from bochner.inverse.samplers.stored import better_of_runs_and_fit
from bochner.model.model import Model
from bochner.names import find_names, named_columns
from bochner.spaces.inputs.joint import Inputs, InputsLike, PointsLike, as_inputs
from bochner.spaces.inputs.scores import from_scores
from bochner.spaces.outputs.weights import as_weights
from bochner.surrogate.fitting import EffortName, fit, gathered
from bochner.surrogate.surrogate import Surrogate

# A matrix on the flat outputs, names of outputs, or a dict of matrices by quantity.
type ReadingLike = ArrayLike | sparse.sparray | sparse.spmatrix | Sequence[str] | Mapping[str, Any]


def invert(
    forward: Surrogate[Any] | Callable[[Array], Any] | RunTable | PathLike | tuple[PointsLike, Any],
    prior: InputsLike | None = None,
    observe: ReadingLike | Callable[[Any], Any] | None = None,
    noise: NoiseLike | None = None,
    qoi: ReadingLike | Callable[[Array, Any], Any] | None = None,
    seed: int = 0,
    *,
    conditions: ConditionsLike | None = None,
    points: int | None = None,
    names: Sequence[str] | None = None,
    sensors: Sequence[str] | None = None,
    effort: EffortName = "normal",
) -> Posterior:
    """The posterior for data = observe(forward(y)) + noise, where y has the distribution `prior`.

    Parameters
    ----------
    forward : Surrogate, callable or stored runs
        A callable takes (n, d) points to n fields. Stored runs are a run table, a path or a pair (params, values).
        Where runs fail the prior is cut off, and the result says so.
    prior : optional
        As `inputs` in `fit`. By default the inputs of the surrogate or the store.
    observe : matrix (sensors, K), names of outputs, dict of matrices by quantity, or callable, optional
        A callable takes a batch of fields. By default every output is a sensor.
    noise : float, array (sensors,), covariance (sensors, sensors), dict by sensor, or a kind of noise
        A number is a standard deviation, and a SciPy distribution the prior of an unknown one. The kinds are
        `Gaussian`, `LogNormal`, `StudentT`, `Laplace`, `Poisson`, and a function (data, readings) → (n,) that gives
        log-likelihoods.
    qoi : "field", any form of `observe`, or callable (params, fields) → (n, q), optional
        What to estimate. By default the inputs, with a probability for each value of a category.
    seed : int
    conditions : dict of columns, list of dicts, or data frame, optional
        The inputs that are known, with their value in each of several experiments. The experiments share the other
        inputs, and a data set has a row for each.
    points : int, optional
        How many points of the prior to evaluate, a power of 2. By default 16,384 at first, and more as needed.
    names, sensors : list of str, optional
        Of the quantities of interest, and of the sensors. Labelled data and noise are matched to the sensors by name.
    effort : {"quick", "normal", "thorough"}
        Of the fit to stored runs, which serves unless the runs themselves are many and the fit is poor.

    Returns
    -------
    Posterior

    Examples
    --------
    The examples of `Posterior` and `DataMap` use this posterior.

    >>> post = bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=0.1, sensors=["start", "end"], points=2**14)
    >>> post.expect({"end": 0.6, "start": 2.0}).mean.round(1)
    array([[1.2, 2. ]])
    """
    check_given(noise)
    seed, runs = checked_count(seed, "seed", least=0), None
    if points is not None and not (
        isinstance(points, Integral) and 2**10 <= points <= 2**24 and points.bit_count() == 1
    ):
        raise InputError(f"points must be a power of 2 from 1,024 to 16,777,216, not {points!r}.")
    laws = None if prior is None else as_inputs(prior)
    if isinstance(forward, str | os.PathLike | tuple | RunTable):
        if isinstance(forward, tuple) and len(forward) != 2:
            raise InputError("Stored runs must be a pair (params, values).")
        params, values = forward if isinstance(forward, tuple) else (forward, None)
        # A prior may leave out the conditions, and then it does not describe the runs.
        described = laws if conditions is None else None
        runs = gathered(params, values, described)
        forward = _fitted(runs, described, observe, noise if conditions is None else None, effort, seed)
    if isinstance(forward, Surrogate):
        if laws is not None:
            laws = _prior_for(forward.model, with_conditions(laws, conditions))
        else:
            check_distribution(forward.model.inputs, forward.model.sample.points)
            laws = forward.model.distribution
        model = of_model(forward.model, laws, observe, qoi, isinstance(noise, LogNormal))
    elif not callable(forward):
        raise InputError(f"forward must be a surrogate, a function or stored runs, not {type(forward).__name__}.")
    elif (own := laws or getattr(forward, "inputs", None)) is None:
        raise InputError("A solver needs a prior: a list, or a dict by name, of (low, high) or distributions.")
    else:
        model = of_solver(forward, with_conditions(as_inputs(own), conditions), observe, qoi)
    model = replace(model, readings=model.readings.with_sensor_names(sensors))
    if conditions is not None:
        experiments = Experiments.of(model.prior, conditions)
        if isinstance(forward, Surrogate):
            _check_covered(forward.model, experiments)
        model = experiments.joined(model)
    if not model.prior.laws:
        raise InputError("Every input of the prior is fixed, so there is nothing to infer.")
    if names is not None:
        if len(names) != len(model.names):
            raise InputError(f"names has {len(names)} entries, but there are {len(model.names)} quantities.")
        model = replace(model, names=tuple(map(str, names)))
    bound = Noise.of(noise, model.sensors)
    model = replace(model, unknowns=bound.unknowns, logarithmic=bound.logarithmic)
    if isinstance(forward, Surrogate) and forward.model.cost > SLOW and points is None:
        with progress.showing("Speeding up the surrogate"):
            model = distilled(model, bound.likelihood, seed)
    solver = Solver(model, bound.likelihood, seed, points)
    posterior = Posterior(solver if runs is None or conditions is not None else better_of_runs_and_fit(runs, solver))
    if model.failures:
        warn(posterior.notes[0])
    return posterior


def _fitted(
    runs: RunTable, prior: Inputs | None, observe: Any, noise: Any, effort: EffortName, seed: int
) -> Surrogate[Any]:
    """A fit takes a while, so a noise of plain numbers is checked first."""
    if not callable(observe) and isinstance(noise, Real | list | np.ndarray) and named_columns(noise) is None:
        count = runs.outputs.size if observe is None else as_weights(observe, runs.outputs, "observe").matrix.shape[0]
        Noise.of(noise, Sensors(count))
    inputs = runs.inputs
    if inputs is None and prior is not None and not prior.outside(prior.table(runs.params, "params")):
        inputs = prior
    return fit(runs, None, inputs, effort=effort, seed=seed, drop_failed=True)


def _check_covered(model: Model, experiments: Experiments) -> None:
    table = experiments.tables(from_scores(experiments.unknown, np.zeros((1, len(experiments.unknown.laws)))))
    if beyond := model.inputs.outside(model.inputs.recoded(table, experiments.inputs)):
        warn(f"The conditions lie outside the surrogate's inputs, where it extrapolates: {beyond}.")


def _prior_for(model: Model, prior: Inputs) -> Inputs:
    """The prior with its inputs in the model's order. A `Curve()` in it stands for the model's own."""
    inputs = model.inputs
    if len(prior) != len(inputs):
        raise InputError(f"prior has {len(prior)} inputs, but the surrogate has {len(inputs)}.")
    if prior.named and (inputs.named or all(find_names(inputs.names, prior.names))):
        prior = prior.reordered(inputs.names, "prior")
    marginals = [given if given.width else own for given, own in zip(prior.marginals, inputs.marginals, strict=True)]
    prior = replace(prior, marginals=marginals, names=prior.names if prior.named else inputs.names, groups=None)
    if beyond := inputs.outside(inputs.recoded(prior.from_reference(prior.sample_reference(1_000)), prior)):
        warn(f"The prior reaches outside the surrogate's inputs, where it extrapolates: {beyond}.")
    return prior
