"""Normal scores: coordinates in which any inputs are independent and standard normal."""

import numpy as np
from scipy import special

from bochner.arrays import Array
from bochner.spaces.inputs.continuous import SCORES
from bochner.spaces.inputs.discrete import Discrete
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.variables import Scalar


def from_scores(inputs: Inputs, scores: Array) -> Array:
    """The inputs' table."""
    return inputs.from_reference(inputs.from_unit(special.ndtr(scores)))


def to_scores(inputs: Inputs, table: Array) -> Array:
    """The inverse of `from_scores`. A discrete value gets the score of the middle of its probability."""
    columns = zip(inputs.laws, inputs.to_reference(table).T, strict=True)
    scores = np.column_stack([_marginal_scores(law, t) for law, t in columns])
    return scores if inputs.correlation is None else np.linalg.solve(inputs.copula_factor, scores.T).T


def are_discrete(inputs: Inputs) -> Array:
    """For each score."""
    return np.array([isinstance(law, Discrete) for law in inputs.laws])


def _marginal_scores(law: Scalar, t: Array) -> Array:
    if isinstance(law, Discrete):
        return special.ndtri((np.cumsum(law.p) - law.p / 2)[law.nearest(law.centre + law.scale * t)])
    nodes = law.from_unit(special.ndtr(SCORES))
    scores = guess = np.interp(t, nodes, SCORES)
    for _ in range(3):  # each round gains two digits on the interpolation
        scores = scores + guess - np.interp(law.from_unit(special.ndtr(scores)), nodes, SCORES)
    return scores
