"""`fit` as a scikit-learn estimator."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bochner.arrays import Array
from bochner.errors import extra
from bochner.fitting.checks import FEWEST_RUNS
from bochner.methods.settings import Lasso, Network
from bochner.names import column_names, with_names
from bochner.spaces.inputs.joint import InputsLike, as_inputs
from bochner.surrogate.fitting import EffortName, GramLike, fit

extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """`fit` as a scikit-learn estimator. This needs the `sklearn` extra.

    Parameters
    ----------
    inputs, gram, method, effort, transforms
        As in `fit`.
    random_state : int
        `fit`'s seed.

    Attributes
    ----------
    surrogate_ : Surrogate
    error_ : float

    Examples
    --------
    >>> bochner.Regressor(effort="quick").fit(params, params.sum(axis=1)).predict([[1.0, 2.0]]).round(6)
    array([3.])
    """

    def __init__(
        self,
        inputs: InputsLike | None = None,
        gram: GramLike | None = None,
        method: str | Lasso | Network = "auto",
        effort: EffortName = "normal",
        random_state: int | None = 0,
        transforms: bool = True,
    ) -> None:
        self.inputs, self.gram, self.method = inputs, gram, method
        self.effort, self.random_state, self.transforms = effort, random_state, transforms

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        labels = column_names(y)
        points, values = validate_data(
            self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=FEWEST_RUNS, dtype=self._dtype
        )
        settings = self.inputs, self.gram, self.method, self.effort, self.random_state or 0
        self.surrogate_ = fit(self._named(points), with_names(values, labels), *settings, transforms=self.transforms)
        return self

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return np.asarray(self.surrogate_.predict(self._named(validate_data(self, X, reset=False, dtype=self._dtype))))

    @property
    def error_(self) -> float:
        return self.surrogate_.error

    @property
    def _dtype(self) -> str | None:
        """None lets the labels of categories through."""
        return None if self.inputs is not None and as_inputs(self.inputs).has_labels else "numeric"

    def _named(self, X: Array) -> Array:
        return with_names(np.asarray(X), tuple(getattr(self, "feature_names_in_", ())))
