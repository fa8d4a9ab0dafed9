"""The first paper's methods, by name. Pass one as `method` to `fit`."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from bochner.errors import InputError, listing
from bochner.spaces.indices import Term, hyperbolic_cross, lower_set, total_degree

INDEX_SETS = {"hyperbolic_cross": hyperbolic_cross, "total_degree": total_degree}


@dataclass(frozen=True)
class Lasso:
    """Simultaneous compressed sensing: minimise λ Σ_ν w_ν‖z_ν‖_V + ‖Az − b‖², equation (25) of Adcock et al.

    A holds the orthonormal polynomials at the m runs and b the fields, both over √m. `indices` is
    "hyperbolic_cross" (∏(ν + 1) ≤ order + 1), "total_degree" (Σν ≤ order), or an (N, d) integer array whose lower
    set is taken. `weighted` sets w_ν to the polynomial's maximum and not to 1. The default `penalty` is the one at
    which the solution is that of `SquareRootLasso` with its default. The solver stops at a duality gap of
    `tolerance` times the objective.
    """

    order: int = 6
    penalty: float | None = None
    weighted: bool = False
    indices: Any = "hyperbolic_cross"
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        _require(self, "order", Integral, zero=True)
        _require(self, "tolerance", Real)
        if self.penalty is not None:
            _require(self, "penalty", Real)
        if isinstance(self.indices, str):
            _choose(self, "indices", INDEX_SETS)
        else:
            lower_set(self.indices)
            object.__setattr__(self, "indices", tuple(map(tuple, np.asarray(self.indices).tolist())))

    def terms(self, varying: Any, dimension: int) -> list[Term]:
        """The index set in the `varying` ones of `dimension` inputs."""
        if isinstance(self.indices, str):
            return INDEX_SETS[self.indices](len(varying), self.order)
        if len(self.indices[0]) != dimension:
            raise InputError(f"indices has {len(self.indices[0])} columns, but there are {dimension} inputs.")
        return lower_set(np.array(self.indices)[:, varying])


@dataclass(frozen=True)
class SquareRootLasso(Lasso):
    """Minimise λ Σ_ν w_ν‖z_ν‖_V + ‖Az − b‖, equation (30) of Adcock et al. The settings are those of `Lasso`.

    A good penalty does not depend on the noise or on the fields' size. The default is 1/√(25m).
    """


@dataclass(frozen=True)
class ReluLasso(SquareRootLasso):
    """The network of Theorem 5 of Adcock et al. The inputs must be uniform.

    Fixed hidden layers emulate the Legendre polynomials to within `emulation`, and the last layer is trained by
    square-root LASSO on their values. `relu.theory` has the theorem's own order, penalty and tolerance.
    `relu.emulate` gives the whole fitted network.
    """

    emulation: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "emulation", Real)


@dataclass(frozen=True)
class Network:
    """A `layers` × `width` network on the nodal values, trained as in appendix A.3 of Adcock et al.

    `activation` is "tanh", "relu" or "leaky_relu". `loss` is "mse" (equation 21, as a mean over the nodes) or
    "v_norm" (equation 22). Nothing is rescaled, so the defaults suit fields of size about 1.
    """

    activation: str = "tanh"
    layers: int = 5
    width: int = 50
    loss: str = "mse"
    epochs: int = 50_000
    batch: int = 256
    rate: float = 1e-3
    tolerance: float = 5e-7

    def __post_init__(self) -> None:
        _choose(self, "activation", ["tanh", "relu", "leaky_relu"])
        _choose(self, "loss", ["mse", "v_norm"])
        for name in ("layers", "width", "epochs", "batch"):
            _require(self, name, Integral)
        _require(self, "rate", Real)
        _require(self, "tolerance", Real, zero=True)


def _require(settings: Any, name: str, kind: type, zero: bool = False) -> None:
    value: Any = getattr(settings, name)
    if not (issubclass(type(value), kind) and (value > 0 or (zero and value == 0)) and np.isfinite(value)):
        wanted = f"a {'non-negative' if zero else 'positive'} {'integer' if kind is Integral else 'number'}"
        raise InputError(f"{type(settings).__name__}: {name} must be {wanted}, not {value!r}.")


def _choose(settings: Any, name: str, options: Any) -> None:
    if (value := getattr(settings, name)) not in list(options):
        raise InputError(f"{type(settings).__name__}: {name} must be one of {listing(options)}, not {value!r}.")
