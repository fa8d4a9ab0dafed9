"""Designs that can be extended."""

import warnings

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, listing
from bochner.spaces.inputs import Inputs

DESIGNS = ("sobol", "lhs", "random")


def check_design(design: str) -> None:
    if design not in DESIGNS:
        raise InputError(f"design must be one of {listing(DESIGNS)}, not {design!r}.")


def design_points(inputs: Inputs, design: str, seed: int, start: int, stop: int) -> Array:
    """Rows `start` to `stop`. A Latin hypercube is extended by another one; the others simply go on."""
    from scipy.stats import qmc

    dimension = len(inputs.laws)
    if design == "lhs":
        levels = qmc.LatinHypercube(dimension, rng=np.random.default_rng([seed, start])).random(stop - start)
    elif design == "random":
        levels = np.random.default_rng(seed).random((stop, dimension))[start:]
    else:
        with warnings.catch_warnings(action="ignore"):  # a power of 2 is best, but any count beats random points
            levels = qmc.Sobol(dimension, rng=seed).random(stop)[start:] + 2.0**-31
    return inputs.from_reference(inputs.from_unit(levels))
