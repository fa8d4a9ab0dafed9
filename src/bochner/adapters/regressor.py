"""`fit` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from bochner.arrays import Array
from bochner.errors import extra
from bochner.files.runs import Labelled
from bochner.surrogate.checks import FEWEST_RUNS
from bochner.surrogate.fitting import fit

extra("sklearn", "sklearn")
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The arguments are those of `bochner.fit`. After `fit`, `surrogate_` is the model and `error_` its error."""

    def __init__(
        self,
        inputs: Any = None,
        gram: Any = None,
        method: Any = "auto",
        effort: str = "normal",
        random_state: int | None = 0,
        transforms: bool = True,
    ) -> None:
        self.inputs, self.gram, self.method = inputs, gram, method
        self.effort, self.random_state, self.transforms = effort, random_state, transforms

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=FEWEST_RUNS)
        settings = self.inputs, self.gram, self.method, self.effort, self.random_state or 0
        self.surrogate_ = fit(self._named(X), y, *settings, transforms=self.transforms)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.surrogate_.predict(self._named(validate_data(self, X, reset=False)))

    @property
    def error_(self) -> float:
        return self.surrogate_.error

    def _named(self, X: Array) -> Labelled:
        return Labelled(np.asarray(X), tuple(getattr(self, "feature_names_in_", ())))
