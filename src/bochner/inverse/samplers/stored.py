"""Inversion from stored runs: on the runs themselves where they resolve a posterior, and on a fit to them elsewhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bochner.arrays import Array, blocks
from bochner.data.runs import RunTable
from bochner.errors import InputError
from bochner.inverse.problem.forward import Forward
from bochner.inverse.problem.likelihoods import Likelihood
from bochner.inverse.samplers.quadrature import Quadrature, Weighing
from bochner.inverse.samplers.solving import FEWEST, patterns
from bochner.inverse.samplers.weighted import Moments
from bochner.spaces import designs


@dataclass(frozen=True)
class Direct:
    """Runs that were drawn from the prior, as a quadrature. It has no surrogate's error, however rough the field."""

    runs: Quadrature
    noise: Likelihood

    @staticmethod
    def of(runs: RunTable, forward: Forward, noise: Likelihood) -> Direct | None:
        """None unless the runs, with those that failed, look like draws of the prior."""
        prior, readings = forward.prior, forward.readings
        try:
            table = prior.table(runs.params, "params")
            failed = [prior.table(failure.params, "params") for failure in runs.failed]
            prior.check_domain(everything := np.vstack([table, *failed]))
        except InputError:  # a run lies where the prior has no values
            return None
        if runs.chosen.any() or runs.remeshed or len(everything) < FEWEST:
            return None
        if not designs.same_distribution(prior.to_reference(everything), prior.sample_reference(20_000)):
            return None
        flat = runs.outputs.flatten(runs.values)
        both = np.vstack([readings(table[rows], flat[rows]) for rows in blocks(len(table), flat.shape[1])])
        succeeded = np.isfinite(both).all(axis=1)
        predicted, features = np.hsplit(both[succeeded], [readings.sensors.count])
        return Direct(Quadrature(prior.to_reference(table[succeeded]), predicted, features), noise)

    def moments(self, data: Array) -> Moments:
        result = Moments.empty(len(data), self.runs.features.shape[1], None)
        for sensors, rows in patterns(data):
            if sensors.any():
                weighing = (
                    self.complete if sensors.all() else Weighing.of(self.runs, self.noise.among(sensors), sensors)
                )
                result.put(rows, weighing.moments(data[rows][:, sensors]))
        return result

    @cached_property
    def complete(self) -> Weighing:
        return Weighing.of(self.runs, self.noise, np.ones(self.runs.predicted.shape[1], bool))
