"""Inversion from stored runs: on the runs themselves where they resolve a posterior, and on a fit to them elsewhere."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bochner.arrays import Array, blocks
from bochner.inverse import readings
from bochner.inverse.cloud import Moments
from bochner.inverse.forward import read
from bochner.inverse.noise import Noise
from bochner.inverse.quadrature import Quadrature, Weighing
from bochner.inverse.solving import FEWEST, patterns
from bochner.spaces import designs
from bochner.spaces.inputs import Inputs


@dataclass(frozen=True)
class Direct:
    """Runs that were drawn from the prior, as a quadrature. It has no surrogate's error, however rough the field."""

    runs: Quadrature
    noise: Noise

    @staticmethod
    def of(runs: Any, prior: Inputs, observe: Any, qoi: Any, noise: Noise) -> "Direct | None":
        """None unless the runs, with those that failed, look like draws of the prior."""
        params, values = prior.table(runs[0], "params"), np.asarray(runs[1])
        reference = prior.to_reference(params)
        if len(params) < FEWEST or not designs.alike(reference, prior.to_reference(prior.sample(20_000))):
            return None
        first = np.flatnonzero([np.isfinite(row).all() for row in values[:256]])[:8]
        if not len(first):
            return None
        sensors = readings.sensors(observe, params[first], values[first])
        quantity = readings.quantities(qoi, params[first], values[first])
        both = np.vstack([read(params[r], values[r], sensors, quantity) for r in blocks(len(params), values[0].size)])
        both = both[sound := np.isfinite(both).all(axis=1)]
        return Direct(Quadrature(reference[sound], both[:, : sensors.count], both[:, sensors.count :]), noise)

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
