"""The surrogate that users hold. Each method is a thin call of the model, its analysis or its fitting."""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from bochner import relu
from bochner.analysis.emulation import emulated
from bochner.analysis.failures import Failures
from bochner.analysis.quantities import Analysis, ErrorBars
from bochner.analysis.sampling import Sampler, check_distribution
from bochner.analysis.sensitivity import Pairs, Sobol
from bochner.analysis.statistics import Statistics
from bochner.arrays import Array
from bochner.data.runs import RunTable
from bochner.errors import InputError, counted, listing
from bochner.files import PathLike
from bochner.model.assessment import Assessment, assess
from bochner.model.derived import derived
from bochner.model.elsewhere import Elsewhere
from bochner.model.functionals import functional, named_columns_model
from bochner.model.given import given
from bochner.model.model import Model
from bochner.model.summary import ErrorBudget, Report
from bochner.model.usual_derived import summarised
from bochner.spaces.inputs.joint import Inputs, PointsLike
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.weights import as_weights

if TYPE_CHECKING:
    from bochner.fitting.learning_curve import LearningCurve


class Surrogate[V: (Array, dict[str, Array])]:
    """A fast model of a simulator, with its error. `fit` and `load` return one.

    Samples are rows. Results are float64, in your units. They are arrays in the field's shape, written *shape below;
    or dicts of such arrays by quantity, if the values were given as a dict.

    Examples
    --------
    The examples of the methods use this model.

    >>> inputs, t = bochner.Inputs({"rate": (0.5, 2), "size": (1, 3)}), np.linspace(0, 1, 50)
    >>> params = inputs.sample(40)
    >>> s = bochner.fit(params, params[:, 1:] * np.exp(-params[:, :1] * t), inputs, method="polynomial", mesh=t)
    >>> s
    Surrogate(2 inputs → (50,), from 40 runs)
    """

    def __init__(self, model: Model, whole: tuple[Surrogate[Any], int] | None = None) -> None:
        self.model = model
        self._whole = whole  # the surrogate that this is one quantity of, whose draws it shares, and its position

    @property
    def inputs(self) -> Inputs:
        """The inputs and their distributions."""
        return self.model.distribution

    @property
    def outputs(self) -> Outputs:
        """The quantities. `s.outputs.names` lists them, and `s.outputs[name]` has one's unit, shape and mesh."""
        return self.model.outputs

    @property
    def mesh(self) -> Mesh | None:
        """The mesh that the outputs lie on. Of several quantities, the first that has one."""
        return self.outputs.mesh

    def __getitem__(self, name: str) -> Surrogate[Array]:
        """The surrogate of one quantity, with its own error.

        Parameters
        ----------
        name : str
            A quantity; or in a table, one column or the stem that several share.

        Returns
        -------
        Surrogate

        Examples
        --------
        >>> both = bochner.fit(params, {"sum": params.sum(axis=1), "product": params.prod(axis=1)}, inputs)
        >>> both["sum"].predict([1, 2]).round(6)
        array([3.])
        """
        if (position := self.outputs.find(str(name))) is not None:
            return Surrogate(self.model.quantity(position), (self, position))
        return Surrogate(named_columns_model(self.model, str(name)))

    def __contains__(self, name: object) -> bool:
        return self.outputs.find(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs.names)

    def predict(self, points: PointsLike, mesh: Any = None) -> V:
        """The outputs at new points.

        Parameters
        ----------
        points : array (n, d), data frame, or dict of columns
            Named columns are matched by name. One point of shape (d,) counts as n = 1.
        mesh : Mesh or positions, optional
            Where to predict, in place of `s.mesh`. A tuple has one or None for each axis, and a dict one for each
            quantity. If the runs were meshed anew, a mesh of the point's own shape gives the least error.

        Returns
        -------
        array (n, *shape), or dict of those
            It is NaN at a place that lies outside the point's shape.

        Examples
        --------
        >>> s.predict({"size": [2, 3], "rate": 1.0})[:, -1].round(3)
        array([0.736, 1.104])
        >>> s.predict([1.0, 2.0], mesh=[0.25, 0.5]).round(3)
        array([[1.558, 1.213]])
        """
        model = self.model if mesh is None else Elsewhere.of(self.model, mesh)
        return cast(V, model.outputs.split(model.at_reference(self._reference(points))))

    def meshes(self, points: PointsLike) -> list[Mesh]:
        """The mesh that `predict` gives its values on, with the nodes moved if they moved from run to run.

        Parameters
        ----------
        points : array (n, d), data frame, or dict of columns

        Returns
        -------
        list of n Mesh

        Examples
        --------
        >>> s.meshes([1.0, 2.0])
        [Mesh(50 points, 49 cells)]
        """
        return self.model.meshes(self._reference(points))

    def presence(self) -> V:
        """The probability that each place lies in the shape. Statistics there count only the shapes that contain it.

        Returns
        -------
        array (*shape), or dict of those

        Examples
        --------
        >>> print(s.presence().min())
        1.0
        """
        return self._split(self.model.presence())

    def band(self, points: PointsLike, level: float = 0.9, mesh: Any = None) -> tuple[V, V]:
        """Bounds that hold a new run's value at a node with a given probability.

        Parameters
        ----------
        points : array (n, d), data frame, or dict of columns
        level : float
            The probability.
        mesh : Mesh or positions, optional
            As in `predict`.

        Returns
        -------
        low, high : array (n, *shape), or dict of those

        Examples
        --------
        >>> low, high = s.band([1.0, 2.0], level=0.95)
        >>> bool((low <= high).all())
        True
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.9, not {level}.")
        model, reference, outputs = self.model, self._reference(points), self.outputs
        if mesh is None:
            model.check_places()
            coordinates = model.coordinates(reference)
            fields = model.masked(model.fields(coordinates), reference)
            half, clipped = model.half_widths(reference, level, coordinates), model.clipped
        else:
            moved = Elsewhere.of(model, mesh)
            fields, half, outputs = moved.at_reference(reference), moved.half_widths(reference, level), moved.outputs
            clipped = moved.clipped
        low, high = clipped(fields - half), clipped(np.add(fields, half, out=fields))
        return cast(V, outputs.split(low)), cast(V, outputs.split(high))

    def gradient(self, points: PointsLike) -> V:
        """The model's exact derivative in each input, in your units.

        Parameters
        ----------
        points : array (n, d), data frame, or dict of columns

        Returns
        -------
        array (n, d, *shape), or dict of those
            It is 0 for a fixed input and for a category. A curve has one row for each of its values.

        Examples
        --------
        >>> s.gradient([1.0, 2.0])[0, :, -1].round(3)
        array([-0.736,  0.368])
        """
        model, table = self.model, self.model.query(points)
        model.check_places()
        slopes, reference = model.changes(model.slopes(table)), model.inputs.to_reference(table)
        if not (free := model.is_free(reference)).all():
            slopes *= free[:, None]
        return self._split(model.masked(slopes, reference))

    def functional(self, weights: Any) -> Surrogate[Array]:
        """The surrogate of linear functionals of the field, such as sensors or integrals. It never forms the field.

        Parameters
        ----------
        weights : array or sparse array (q, K) or (q, *shape); one field; names of outputs; or a dict by quantity
            One field gives a scalar. A data frame's columns are matched to the outputs by name.

        Returns
        -------
        Surrogate
            Its outputs have shape (q,), and it has its own error.

        Examples
        --------
        >>> s.functional(np.eye(50)[[0, -1]]).predict([1.0, 2.0]).round(3)
        array([[2.   , 0.736]])
        """
        matrix, names, scalar = as_weights(weights, self.outputs, "weights")
        return Surrogate(functional(self.model, matrix, Quantity("", () if scalar else matrix.shape[:1], labels=names)))

    def derived(self, function: Callable[[V], Any] | str) -> Surrogate[Array]:
        """The surrogate of any function of the fields, such as the peak stress, with its own error and statistics.

        Parameters
        ----------
        function : callable or str
            It takes a batch of fields, as `predict` gives them, and returns (n,), (n, q) or a dict of (n,). The usual
            ones have names: "max", "min", "mean", "integral", "argmax", "argmin" and "crossing=0.5".

        Returns
        -------
        Surrogate
            It holds the function, so it has no `gradient` and cannot be saved.

        Examples
        --------
        >>> peak = s.derived(lambda fields: fields.max(axis=1))
        >>> print(peak.exceedance(2.5).round(2), s.derived("min").predict([1.0, 2.0]).round(3))
        0.25 [0.736]
        """
        if isinstance(function, str):
            return Surrogate(summarised(self.model, function))
        if not callable(function):
            raise InputError(
                f"derived takes a function of a batch of fields, or a name such as 'max', not {function!r}."
            )
        return Surrogate(derived(self.model, function))

    def given(self, inputs: Mapping[str, Any]) -> Surrogate[V]:
        """The same model with some inputs fixed or narrowed. Its statistics and its error are those that hold there.

        Parameters
        ----------
        inputs : dict by name
            A value, a pair (low, high), a distribution, or some of an input's categories. Inputs that are correlated
            with a fixed one get their conditional distribution.

        Returns
        -------
        Surrogate
            Its points may leave out the inputs that are fixed.

        Examples
        --------
        >>> print(s.given({"size": 2.5, "rate": (1, 1.2)}).mean()[0].round(3))
        2.5
        """
        return Surrogate(given(self.model, inputs))

    def assess(self, params: PointsLike | RunTable | PathLike, values: Any = None) -> Assessment:
        """Compare the model with runs that it has not seen.

        Parameters
        ----------
        params, values
            As in `fit`: points and their results, or stored runs. Their times or meshes may be their own.

        Returns
        -------
        Assessment
            With `error`, `coverage`, each run's error as `errors`, and whether the model `agrees`. Print it.

        Examples
        --------
        >>> later = inputs.sample(20, seed=1)
        >>> s.assess(later, later[:, 1:] * np.exp(-later[:, :1] * t)).errors.shape
        (20,)
        """
        from bochner.surrogate.fitting import gathered

        return assess(self.model, gathered(params, values, None if values is not None else self.model.inputs))

    def mean(self) -> V:
        """The mean over the inputs' distribution. `error_bars` has the accuracy of this and the other statistics.

        If runs failed, it is the mean given success: see `given_success`.

        Returns
        -------
        array (*shape), or dict of those

        Examples
        --------
        >>> print(s.mean()[0].round(3))
        2.0
        """
        return cast(V, self.analysis.each(Statistics.mean))

    def variance(self) -> V:
        """The variance over the inputs' distribution. If runs failed, it is given success: see `given_success`.

        Returns
        -------
        array (*shape), or dict of those

        Examples
        --------
        >>> print(s.variance()[0].round(3))
        0.333
        """
        return cast(V, self.analysis.each(Statistics.variance))

    def quantile(self, levels: ArrayLike) -> V:
        """Quantiles at each node. If runs failed, they are given success: see `given_success`.

        Parameters
        ----------
        levels : float or array (q,)
            Between 0 and 1.

        Returns
        -------
        array (*shape) or (q, *shape), or dict of those

        Examples
        --------
        >>> s.quantile([0.05, 0.95])[:, 0].round(2)
        array([1.1, 2.9])
        """
        return cast(V, self.analysis.at_levels(Statistics.quantile, levels))

    def exceedance(self, threshold: ArrayLike | Mapping[str, ArrayLike]) -> V:
        """The probability at each node of a value above a threshold. Rare events get a tail method.

        If runs failed, it is given success, and its error bar allows for the failed share: see `given_success`.

        Parameters
        ----------
        threshold : float, array (*shape), or dict of those by quantity
            A dict may name only some of the quantities, and the result is then a dict of those.

        Returns
        -------
        array (*shape), or dict of those

        Examples
        --------
        >>> print(s.exceedance(2.5)[0].round(2))
        0.25
        """
        return cast(V, self.analysis.at_threshold(Statistics.exceedance, threshold))

    @property
    def given_success(self) -> bool:
        """Whether `mean`, `variance`, `quantile` and `exceedance` are conditional on the simulator's success.

        They are if runs failed, unless the runs show that those failed by chance. `report` says which.
        """
        return self.failures is not None and not self.failures.by_chance

    @property
    def error_bars(self) -> ErrorBars:
        """The accuracy of `mean`, `variance`, `quantile` and `exceedance`, as methods of the same names."""
        return ErrorBars(self.analysis)

    @overload
    def sobol(self: Surrogate[Array], groups: Mapping[str, Sequence[str | int]] | None = None) -> Sobol: ...

    @overload
    def sobol(
        self: Surrogate[dict[str, Array]], groups: Mapping[str, Sequence[str | int]] | None = None
    ) -> dict[str, Sobol]: ...

    def sobol(self, groups: Mapping[str, Sequence[str | int]] | None = None) -> Sobol | dict[str, Sobol]:
        """First-order and total Sobol indices.

        They need independent inputs, so they are never given success. Where runs fail, the model extrapolates.

        Parameters
        ----------
        groups : dict of lists of inputs, optional
            Indices of these groups, and not of single inputs. Correlated inputs must share a group.

        Returns
        -------
        Sobol, or dict of those
            With `first` and `total` (d,), `first_field` and `total_field` (d, *shape), and an `_error` for each.

        Examples
        --------
        >>> s.sobol().total_field[:, 0].round(3)
        array([0., 1.])
        """
        return self.analysis.sobol(groups)

    @overload
    def sobol_pairs(self: Surrogate[Array], among: Sequence[str | int] | None = None) -> Pairs: ...

    @overload
    def sobol_pairs(
        self: Surrogate[dict[str, Array]], among: Sequence[str | int] | None = None
    ) -> dict[str, Pairs]: ...

    def sobol_pairs(self, among: Sequence[str | int] | None = None) -> Pairs | dict[str, Pairs]:
        """Second-order Sobol indices. Like those of `sobol`, they are never given success.

        Parameters
        ----------
        among : list of inputs, optional
            By default the ten most influential.

        Returns
        -------
        Pairs, or dict of those
            With `pairs`, `second` (pairs,), `second_field` (pairs, *shape), and an `_error` for each.

        Examples
        --------
        >>> s.sobol_pairs().pairs
        (('rate', 'size'),)
        """
        return self.analysis.pairs(among)

    @property
    def error(self) -> float:
        """An estimate of ‖f − s‖/‖f‖ in L²(inputs; V), from held-out runs. Of several quantities, the largest."""
        return max(part.validation.error for part in self.model.parts)

    @property
    def error_interval(self) -> tuple[float, float]:
        """A 90% interval for `error`."""
        low, high = np.max([part.validation.interval for part in self.model.parts], axis=0).tolist()
        return low, high

    @property
    def suspects(self) -> list[Any]:
        """The ids of the runs that the others contradict. `fit(…, exclude=s.suspects)` leaves them out."""
        return list(self.model.suspects)

    @property
    def report(self) -> Report:
        """What was fitted and how well. Print it."""
        report: Report = self.model.report()
        return report if self.failures is None else replace(report, notes=(*report.notes, self.failures.note))

    @property
    def budget(self) -> ErrorBudget | None:
        """The approximation, measurement and discretisation errors apart, for a model from `fit_fidelities`."""
        return self.model.budget

    @cached_property
    def learning_curve(self) -> LearningCurve:
        """How the error has fallen with the runs. It takes a few quick fits when first asked for.

        Of several quantities, it is that of the one with the largest error.
        """
        from bochner.fitting.learning_curve import learning_curve

        return learning_curve(self.model, int(np.argmax([part.validation.error for part in self.model.parts])))

    def save(self, path: PathLike) -> None:
        """Write the model to a file that `load` reads. The file holds up to 4,000 of the runs.

        Parameters
        ----------
        path : str or path
            Used exactly as it is. An existing file is replaced whole or not at all.

        Examples
        --------
        >>> s.save("model.npz")
        >>> bochner.load("model.npz").error == s.error
        True
        """
        self.model.save(path)

    def as_relu(self, tol: float) -> relu.Network:
        """What `relu.emulate` returns."""
        return emulated(self.model, tol)

    @cached_property
    def analysis(self) -> Analysis:
        if self._whole is not None and not any(part.geometry.placeless for part in self._whole[0].model.parts):
            return self._whole[0].analysis.quantity(self._whole[1])
        self.model.check_places()
        check_distribution(self.model.inputs, self.model.sample.points, self.model.sample.failed)
        return Analysis.of(Sampler(self.model), self.failures)

    @cached_property
    def failures(self) -> Failures | None:
        return Failures.of(self.model) if self._whole is None else self._whole[0].failures

    def _reference(self, points: PointsLike) -> Array:
        return np.asarray(self.model.inputs.to_reference(self.model.query(points)))

    def _split(self, flat: Array) -> V:
        return cast(V, self.outputs.split(flat))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self.report))}</pre>"

    def __repr__(self) -> str:
        outputs = listing(self.outputs.names) if self.outputs.shape is None else self.outputs.shape
        return f"Surrogate({counted(len(self.inputs), 'input')} → {outputs}, from {self.model.sample.count} runs)"
