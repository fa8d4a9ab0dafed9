"""What a local model expects near one run, with its own error added to the noise.

Sensors that it predicts well therefore lead the way, and its variance keeps a step within what it knows.
"""

import numpy as np
from scipy.spatial import KDTree

from bochner.adaptive.inference.emulator import Emulator
from bochner.adaptive.inference.trials import Trials
from bochner.arrays import Array, squares

# The share of the model's error that is taken to be independent between sensors. Few runs show only part of its span.
INDEPENDENT = 0.5
STEP = 1e-4


class Outlook:
    def __init__(
        self, trials: Trials, run: int, whiten: Array, model: Emulator, avoided: Array, rng: np.random.Generator
    ) -> None:
        """Points that are nearer to one of the scores `avoided` than to the run are ruled out."""
        self.trials, self.start, self.model, self.avoided, self.rng = trials, trials.scores[run], model, avoided, rng
        self.data, errors = trials.gaussian(run)[0], model.errors @ whiten
        sizes, axes = np.linalg.eigh((1 - INDEPENDENT) * errors.T @ errors + INDEPENDENT * np.diag(squares(errors.T)))
        # With this whitening the noise has the covariance I, and the model's error variance · diag(sizes).
        self.sizes, self.whiten = np.maximum(sizes, 0), whiten @ axes

    def costs(self, scores: Array) -> tuple[Array, Array]:
        """−log density, and the model's variance."""
        x = self.model.placed(scores)
        residuals, variance = (self.data - self.model.mean(x)) @ self.whiten, self.model.variance(x)
        totals = 1 + variance[:, None] * self.sizes
        costs = (
            np.sum(np.minimum(np.abs(residuals), 1e100) ** 2 / totals + np.log(totals), axis=1) + squares(scores)
        ) / 2
        barred = np.zeros(len(scores), bool)
        if not (succeeded := self.trials.succeeded).all():
            barred = ~succeeded[KDTree(self.trials.scores).query(scores)[1]]
        for mode in self.avoided:
            barred |= squares(scores - mode) < squares(scores - self.start)
        return np.where(barred | np.isnan(costs), np.inf, costs), variance

    def slopes(self, point: Array) -> tuple[Array, Array]:
        """The readings (K,), and their derivatives (d, K)."""
        means = self.model.mean(self.model.placed(point + STEP * np.eye(len(point) + 1, len(point), -1)))
        return means[0], (means[1:] - means[0]) / STEP

    def gaussian(self, point: Array, reading: Array, slopes: Array, variance: float) -> tuple[Array, Array]:
        """The posterior of the linearised model, if its error had this variance everywhere: the mean, and F with the
        covariance FᵀF."""
        weighted = (white := slopes @ self.whiten) / (1 + variance * self.sizes)
        gains, axes = np.linalg.eigh(weighted @ white.T)
        factor = (axes / np.sqrt(1 + np.maximum(gains, 0))).T
        return point + (weighted @ ((self.data - reading) @ self.whiten) - point) @ factor.T @ factor, factor

    def best(self) -> tuple[Array, float, float]:
        """The point of least cost, that cost, and the variance there: by Gauss-Newton steps for a range of variances,
        and draws about each."""
        point, least, variance = self.start, np.inf, 0.0
        for _ in range(5):
            reading, slopes = self.slopes(point)
            misfit = squares((self.data - reading)[None] @ self.whiten)[0]
            candidates = [point[None]]
            for level in np.geomspace(0.3, 10 * misfit + 100, 6) / (self.sizes.mean() + 1e-100):
                mean, factor = self.gaussian(point, reading, slopes, level)
                candidates.append(point + np.outer([1, 0.5, 0.25, 0.1], mean - point))
                candidates.append(mean + self.rng.standard_normal((24, len(point))) @ factor)
            costs, variances = self.costs(scores := np.clip(np.vstack(candidates), -7, 7))
            if not costs[k := int(np.argmin(costs))] < least:
                break
            gain, point, least, variance = least - costs[k], scores[k], float(costs[k]), float(variances[k])
            if gain < 0.1:
                break
        return point, least, variance
