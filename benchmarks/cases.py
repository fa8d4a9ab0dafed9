"""Training runs and test runs of one problem."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import integrate, stats

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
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
    simulator: object = None
    about_mean: bool = False  # whether `error` is relative to the distance from the runs' mean, and not to the size

    @property
    def fields(self):
        return self.values.reshape(len(self.values), *self.shape)

    def squared_norms(self, fields):
        return np.einsum("ij,ij->i", fields, fields if self.gram is None else (self.gram @ fields.T).T)

    def error(self, predicted):
        """Against clean values."""
        return self._distance(predicted, self.test_values, self.values.mean(axis=0) if self.about_mean else 0)

    def observed_error(self, predicted):
        """What an estimate from held-out runs is judged against: noise included, and relative to the fields' size."""
        return self._distance(predicted, self.test_values if self.observed is None else self.observed, 0)

    def _distance(self, predicted, truth, origin):
        missed = predicted.reshape(truth.shape) - truth
        return float(np.sqrt(self.squared_norms(missed).sum() / self.squared_norms(self.test_values - origin).sum()))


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
    return Case(params, values, test_params, clean, inputs, gram, observed, shape, simulator)


def trajectories(slope, start, times):
    """All runs of an ODE as one system. `start` is (states, runs); the result is (runs, states, times)."""
    solution = integrate.solve_ivp(
        lambda t, state: np.ravel(slope(t, state.reshape(start.shape))),
        (0, times[-1]),
        start.ravel(),
        "DOP853",
        times,
        rtol=1e-10,
        atol=1e-12,
    )
    return solution.y.reshape(*start.shape, -1).transpose(1, 0, 2)
