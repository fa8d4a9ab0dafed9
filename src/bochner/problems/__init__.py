"""Built-in simulators."""

from bochner.problems.coefficients import affine2, checker9, decay100, layered30
from bochner.problems.diffusion import Diffusion, Expansion, unit_square

__all__ = ["Diffusion", "Expansion", "affine2", "checker9", "decay100", "layered30", "unit_square"]
