"""Built-in simulators."""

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
