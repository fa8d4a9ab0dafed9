"""Enriching the basis for a model of the field's logarithm.

Few runs span too little: exp(model of log u) leaves their span, by as much as the model's whole error. So the
reduction also sees some synthetic runs, whose logarithms have the runs' own mean and covariance.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.fitting.transforms.logarithm import LOG_MODES
from bochner.spaces.outputs.reduction import ColumnBlocks, Reduction, reduce

# The synthetic runs count this little, so that the runs' own modes come first and keep their shape.
WEIGHT = 1e-3
# They stay within the runs' range of logarithms, widened by this share.
MARGIN = 0.25


@dataclass(frozen=True)
class WithSyntheticRuns:
    values: ColumnBlocks
    mixes: Array  # (synthetic runs, m)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[0] + len(self.mixes), self.values.shape[1]

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        part = self.values[key]
        mean = part[0] + (part - part[0]).mean(axis=0)
        signed = ((part.min(axis=0) > 0) | (part.max(axis=0) < 0)) & (np.ptp(part, axis=0) > 0)
        logs = np.log(np.abs(part[:, signed]))
        centre, margin = logs.mean(axis=0), MARGIN * np.minimum(np.ptp(logs, axis=0), 10)
        drawn = np.clip(centre + self.mixes @ (logs - centre), logs.min(axis=0) - margin, logs.max(axis=0) + margin)
        fields, synthetic = np.sign(part[0, signed]) * np.exp(drawn), np.tile(mean, (len(self.mixes), 1))
        synthetic[:, signed] += WEIGHT * (fields - fields.mean(axis=0))
        return np.vstack([part, synthetic])


def reduce_enriched(values: ColumnBlocks, gram: Any) -> Reduction:
    """`reduce`, with further vectors where the runs are few and each adds a direction of its own."""
    plain, (runs, outputs) = reduce(values, gram), values.shape
    if not len(plain.basis.vectors) == runs - 1 < min(outputs, LOG_MODES - 10):
        return plain
    mixes = np.random.default_rng(0).normal(0, 0.7 / np.sqrt(runs), (min(3 * runs, LOG_MODES - runs), runs))
    size = plain.size
    del plain
    wide = reduce(WithSyntheticRuns(values, mixes), gram)
    return replace(wide, coordinates=wide.coordinates[:runs], size=size)
