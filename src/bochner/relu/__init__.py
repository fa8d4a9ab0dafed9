"""The papers' ReLU networks, built as sparse weight matrices. `tol` is always the largest absolute error."""

from bochner.relu import theory
from bochner.relu.arithmetic import product, square
from bochner.relu.calculus import Network, affine, compose, pad, side_by_side
from bochner.relu.polynomials import emulate, expansion, legendre, polynomial
from bochner.relu.quotients import quotient, reciprocal
from bochner.relu.taylor import entire

__all__ = [
    "Network",
    "affine",
    "compose",
    "emulate",
    "entire",
    "expansion",
    "legendre",
    "pad",
    "polynomial",
    "product",
    "quotient",
    "reciprocal",
    "side_by_side",
    "square",
    "theory",
]
