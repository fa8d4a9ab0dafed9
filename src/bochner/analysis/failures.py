"""What the failed runs mean for statistics.

The model knows nothing of a region where the simulator fails. So statistics are given success, and their bars allow
for that region, unless the runs show that the failures are chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.errors import percent
from bochner.model.classifier import Classifier, Dependence
from bochner.model.model import Model

# Below this Bayes factor of "failure depends on the inputs", the failures are chance.
CHANCE = 0.1
# Of the upper limit of the failed share. Only too low a limit makes a bar miss, so it is one-sided.
CONFIDENCE = 0.9
# Draws that measure the classifier's failed share, to within 1% of the inputs.
SHARE_DRAWS = 4_000


@dataclass(frozen=True)
class Failures:
    """Of a model's sample. Without a classifier, success is taken to be equally likely everywhere."""

    points: Array  # (n, d) the reference points of all the runs
    succeeded: Array  # (n,)
    left_out: Array  # (n,) each run's probability of success, judged from the other runs
    classifier: Classifier | None
    by_chance: bool
    limit: float  # the upper confidence limit of the share of the inputs' distribution that fails

    @staticmethod
    def of(model: Model) -> Failures | None:
        """None if no run failed."""
        sound, failed = model.sample.points, model.sample.failed
        if failed is None or not len(failed):
            return None
        points = np.vstack([sound, failed])
        succeeded = np.arange(len(points)) < len(sound)
        found = Dependence.of(points, succeeded)
        # Clopper and Pearson's limit.
        limit = float(special.betaincinv(len(failed) + 1, len(sound), CONFIDENCE))
        if (best := found.classifier) is None:
            return Failures(points, succeeded, found.left_out, None, bool(found.log_factor < np.log(CHANCE)), limit)
        # A design that avoids the failing region, as an adaptive one does, understates its share.
        understated = best(points).mean() - best(model.draws(SHARE_DRAWS)).mean()
        return Failures(points, succeeded, found.left_out, best, False, min(limit + max(understated, 0), 1))

    @property
    def share(self) -> float:
        """Of the runs."""
        return float(np.mean(~self.succeeded))

    @property
    def note(self) -> str:
        failed = f"{percent(self.share)} of the runs failed"
        if self.by_chance:
            return f"{failed}, with no pattern in the inputs, so statistics are over the inputs' whole distribution."
        cause = "in a region of the inputs" if self.classifier else "and the runs cannot show whether by chance"
        return (
            f"Statistics are given success: {failed}, {cause}. The bars of probabilities and quantiles allow for any "
            f"output on up to {percent(self.limit)} of the inputs' distribution, so a quantile that near to an end "
            "has an infinite bar."
        )

    def moment_bar(self, influence: Array, presence: Array | float) -> Array:
        """How far a moment given success can be off because the probability of success p is estimated.

        `influence` ψ is (n, nodes) at `points`. The moment errs by E[ψ·(success − p)]/P(success), which the
        leave-one-out residuals estimate whether or not the classifier has the right form. The bar is the size of
        that estimate plus its own 90% half-width. `presence` is the share of the runs whose shape has the node.
        """
        residuals = self.succeeded - self.left_out
        # Few runs lie near a sharp edge, and their residuals can all be small by luck.
        variances = np.maximum(residuals**2, self.left_out * (1 - self.left_out))
        bias, deviation = np.abs(residuals @ influence), np.sqrt(variances @ influence**2)
        return np.asarray((bias + special.ndtri(0.95) * deviation) / np.maximum(self.succeeded.sum() * presence, 1))
