"""The first paper's methods, by name. Pass one as `method` to `fit`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.spaces.indices import Term, hyperbolic_cross, lower_set, total_degree

Activation = Literal["tanh", "relu", "leaky_relu"]
Loss = Literal["mse", "v_norm"]

INDEX_SETS = {"hyperbolic_cross": hyperbolic_cross, "total_degree": total_degree}


@dataclass(frozen=True)
class Lasso:
    """Simultaneous compressed sensing: minimise λ Σ_ν w_ν‖z_ν‖_V + ‖Az − b‖², equation (25) of Adcock et al.

    A holds the orthonormal polynomials at the m runs and b the fields, both over √m. Pass it as `method` to `fit`.

    Parameters
    ----------
    order : int
        The order of a named index set.
    penalty : float, optional
        λ. By default the one at which the solution is that of `SquareRootLasso` with its default.
    weighted : bool
        Set w_ν to the polynomial's maximum, and not to 1.
    indices : "hyperbolic_cross", "total_degree", or integer array (N, d)
        ∏(ν + 1) ≤ order + 1; Σν ≤ order; or the smallest lower set that holds the array's rows.
    tolerance : float
        The solver stops at a duality gap of this times the objective.

    Examples
    --------
    >>> fitted = bochner.fit(params, params.prod(axis=1), inputs, method=bochner.Lasso(order=3))
    >>> fitted.predict([1.5, 2.0]).round(3)
    array([3.])
    """

    order: int = 6
    penalty: float | None = None
    weighted: bool = False
    indices: Literal["hyperbolic_cross", "total_degree"] | ArrayLike = "hyperbolic_cross"
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        _check_positive(self, "order", Integral, allow_zero=True)
        _check_positive(self, "tolerance", Real)
        if self.penalty is not None:
            _check_positive(self, "penalty", Real)
        if isinstance(self.indices, str):
            _check_choice(self, "indices", INDEX_SETS)
        else:
            lower_set(self.indices)
            object.__setattr__(self, "indices", tuple(map(tuple, np.asarray(self.indices).tolist())))

    def terms(self, varying: Sequence[int] | Array, dimension: int) -> list[Term]:
        """The index set, restricted to the inputs at the positions `varying` among all `dimension` inputs."""
        if isinstance(self.indices, str):
            return INDEX_SETS[self.indices](len(varying), self.order)
        indices = np.array(self.indices)
        if indices.shape[1] != dimension:
            raise InputError(f"indices has {indices.shape[1]} columns, but there are {dimension} inputs.")
        return lower_set(indices[:, varying])


@dataclass(frozen=True)
class SquareRootLasso(Lasso):
    """Minimise λ Σ_ν w_ν‖z_ν‖_V + ‖Az − b‖, equation (30) of Adcock et al., in the notation of `Lasso`.

    Parameters
    ----------
    order, weighted, indices, tolerance
        As for `Lasso`.
    penalty : float, optional
        λ, by default 1/√(25m). A good value does not depend on the noise or on the fields' size.

    Examples
    --------
    >>> fitted = bochner.fit(params, params.prod(axis=1), inputs, method=bochner.SquareRootLasso(order=3))
    >>> fitted.predict([1.5, 2.0]).round(3)
    array([3.])
    """


@dataclass(frozen=True)
class ReluLasso(SquareRootLasso):
    """The network of Theorem 5 of Adcock et al. The inputs must be uniform.

    Fixed hidden layers emulate the Legendre polynomials to within `emulation`, and the last layer is trained by
    square-root LASSO on their values. `relu.theory` has the theorem's own order, penalty and tolerance.
    `relu.emulate` gives the whole fitted network.

    Parameters
    ----------
    order, penalty, weighted, indices, tolerance
        As for `SquareRootLasso`.
    emulation : float
        The largest absolute error of each emulated polynomial.

    Examples
    --------
    >>> fitted = bochner.fit(params, params.prod(axis=1), inputs, method=bochner.ReluLasso(order=3))
    >>> fitted.predict([1.5, 2.0]).round(3)
    array([3.])
    """

    emulation: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positive(self, "emulation", Real)


@dataclass(frozen=True)
class Network:
    """A fully connected network on the nodal values, trained by Adam as in appendix A.3 of Adcock et al.

    Pass it as `method` to `fit`. Nothing is rescaled, so the defaults suit fields of size about 1.

    Parameters
    ----------
    activation : "tanh", "relu" or "leaky_relu"
    layers, width : int
        The number of hidden layers, and of units in each.
    loss : "mse" or "v_norm"
        Equation (21), as a mean over the nodes; or equation (22).
    epochs : int
        The most passes over the runs.
    batch : int
        The most runs in one step.
    rate : float
        The first learning rate. It decays exponentially to `tolerance` over the epochs.
    tolerance : float
        Training stops when the loss reaches it.

    Examples
    --------
    >>> bochner.Network("relu", epochs=200)
    Network(activation='relu', layers=5, width=50, loss='mse', epochs=200, batch=256, rate=0.001, tolerance=5e-07)
    """

    activation: Activation = "tanh"
    layers: int = 5
    width: int = 50
    loss: Loss = "mse"
    epochs: int = 50_000
    batch: int = 256
    rate: float = 1e-3
    tolerance: float = 5e-7

    def __post_init__(self) -> None:
        _check_choice(self, "activation", ["tanh", "relu", "leaky_relu"])
        _check_choice(self, "loss", ["mse", "v_norm"])
        for name in ("layers", "width", "epochs", "batch"):
            _check_positive(self, name, Integral)
        _check_positive(self, "rate", Real)
        _check_positive(self, "tolerance", Real, allow_zero=True)


def _check_positive(settings: object, name: str, kind: type, allow_zero: bool = False) -> None:
    value: Any = getattr(settings, name)
    if not (issubclass(type(value), kind) and (value > 0 or (allow_zero and value == 0)) and np.isfinite(value)):
        wanted = f"a {'non-negative' if allow_zero else 'positive'} {'integer' if kind is Integral else 'number'}"
        raise InputError(f"{type(settings).__name__}: {name} must be {wanted}, not {value!r}.")


def _check_choice(settings: object, name: str, options: Collection[str]) -> None:
    if (value := getattr(settings, name)) not in list(options):
        raise InputError(f"{type(settings).__name__}: {name} must be one of {listing(options)}, not {value!r}.")
