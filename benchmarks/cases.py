"""Training runs and test runs of one problem."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

TEST_RUNS = 2000


@dataclass
class Case:
    params: np.ndarray
    values: np.ndarray
    test_params: np.ndarray
    test_values: np.ndarray
    inputs: object = None
    gram: object = None
    observed: np.ndarray | None = None  # the test values with noise, where the runs have it
    shape: tuple = (-1,)  # of one run's values, as the simulator gave them

    @property
    def fields(self):
        return self.values.reshape(len(self.values), *self.shape)

    def squared_norms(self, fields):
        return np.einsum("ij,ij->i", fields, fields if self.gram is None else (self.gram @ fields.T).T)

    def error(self, predicted, noisy=False):
        """Accuracy is judged against clean values. An estimate from held-out runs is judged against noisy ones."""
        truth = self.observed if noisy and self.observed is not None else self.test_values
        missed = predicted.reshape(truth.shape) - truth
        return float(np.sqrt(self.squared_norms(missed).sum() / self.squared_norms(self.test_values).sum()))


def generated(simulator, inputs, runs, seed, gram=None, noise=0.0, test=TEST_RUNS):
    """Noise is a share of the fields' root mean square."""
    laws = [stats.uniform(law[0], law[1] - law[0]) if isinstance(law, tuple) else law for law in inputs]

    def draw(count, rng):
        params = np.column_stack([law.ppf(u) for law, u in zip(laws, rng.random((count, len(laws))).T, strict=True)])
        fields = simulator(params)
        values = fields.reshape(count, -1)
        observed = values + noise * np.sqrt(np.mean(values**2)) * rng.standard_normal(values.shape)
        return params, values, observed, fields.shape[1:]

    params, _, values, shape = draw(runs, np.random.default_rng(seed))
    test_params, clean, observed, _ = draw(test, np.random.default_rng(12345))
    return Case(params, values, test_params, clean, inputs, gram, observed, shape)
