"""Built-in simulators: the papers' diffusion equation and conservation law, with their coefficients and priors.

Examples
--------
>>> problem = bochner.problems.affine2(bochner.problems.unit_square(5))
>>> params, values = problem.sample(10)
>>> params.shape, values.shape, problem.stiffness.shape
((10, 2), (10, 25), (25, 25))
"""

from bochner.problems.coefficients import affine2, checker9, decay100, layered30
from bochner.problems.conservation import ConservationLaw
from bochner.problems.diffusion import Diffusion, Expansion, unit_square
from bochner.problems.priors import AffinePrior, LevelSetPrior, LogBesovPrior, sine_modes

__all__ = [
    "AffinePrior",
    "ConservationLaw",
    "Diffusion",
    "Expansion",
    "LevelSetPrior",
    "LogBesovPrior",
    "affine2",
    "checker9",
    "decay100",
    "layered30",
    "sine_modes",
    "unit_square",
]
