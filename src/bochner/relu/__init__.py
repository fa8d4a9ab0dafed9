"""The papers' ReLU networks, built as sparse weight matrices. `tol` is always the largest absolute error.

Examples
--------
x²y, as the product of a square and the identity:

>>> from bochner import relu
>>> factors = relu.side_by_side(relu.square(1e-6), relu.affine([[1.0]], 0.0, (-1, 1)))
>>> net = relu.compose(relu.product(2, 1e-6), factors)
>>> net.predict([0.3, -0.5]).round(4), net.error < 3e-6
(array([[-0.045]]), True)
"""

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
