"""Boxes of data, and Proposition 4.2's Lipschitz constant on a ball."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bochner.arrays import Array, real_array, squares
from bochner.errors import InputError
from bochner.inverse.samplers.solving import Solver
from bochner.maps.elementary import Affine
from bochner.maps.region import Region

# Simulated data leave the default box this often, by a union bound over its faces.
LEAVING = 2e-3


@dataclass(frozen=True)
class Box:
    """data = centre + t @ edges for t in [−1, 1]^K."""

    centre: Array
    edges: Array

    @staticmethod
    def of(radius: Any, centre: Any, sensors: int) -> Box:
        radius, centre = real_array(radius, "radius"), real_array(centre, "centre")
        if (
            {radius.shape, centre.shape} - {(), (sensors,)}
            or not np.isfinite(radius + centre).all()
            or radius.min() <= 0
        ):
            raise InputError(f"radius must be positive, and it and centre must each be one number or {sensors}.")
        return Box(centre + np.zeros(sensors), np.diag(radius + np.zeros(sensors)))

    @staticmethod
    def around(data: Array, whiten: Array) -> Box:
        """Along the principal axes of the whitened data, which wastes the least on corners that they never reach."""
        white = data @ whiten
        turn = whiten @ np.linalg.eigh(np.atleast_2d(np.cov(white.T)))[1]
        low, high = np.quantile(data @ turn, [LEAVING / 2 / len(turn), 1 - LEAVING / 2 / len(turn)], axis=0)
        back = np.linalg.inv(turn)
        return Box((low + high) / 2 @ back, (high - low)[:, None] / 2 * back)

    def data(self, t: Array) -> Array:
        return self.centre + t @ self.edges

    def points(self, count: int, rng: np.random.Generator) -> Array:
        """Data that fill the box. A third are on its faces and corners, where errors are largest."""
        t = rng.uniform(-1, 1, (count, len(self.centre)))
        t[::3] = np.clip(2 * t[::3], -1, 1)
        return self.data(t)

    @property
    def to_cube(self) -> Affine:
        inverse = np.linalg.inv(self.edges)
        return Affine(inverse, -self.centre @ inverse)

    @property
    def region(self) -> Region:
        """The cube, with no ellipsoid to cut it."""
        ones = np.ones(len(self.centre))
        return Region(0 * ones, np.zeros((len(ones), 1)), -ones, ones)


def lipschitz(solver: Solver, box: Box) -> Array:
    """C_Lip·(E|φ|/Z_min + Z′_max/Z_min²), with the extremes taken over 2,000 points of the ball and its surface."""
    steepest = solver.noise.steepest
    rng, weighing = np.random.default_rng(solver.seed), solver.weighing(min(1, len(solver.sizes) - 1))
    directions = rng.standard_normal((2_000, len(box.centre)))
    reach = np.minimum(2 * rng.random(len(directions)), 1) / np.sqrt(squares(directions))
    found = weighing.moments(box.data(directions * reach[:, None]), windowed=False)
    least, forward = found.log_evidence.min(), solver.forward
    typical = np.abs(forward.quantities(solver.quadrature(0).features)).mean(axis=0)
    with np.errstate(over="ignore", divide="ignore"):
        largest = (np.log(np.abs(forward.quantities(found.mean))) + found.log_evidence[:, None]).max(axis=0)
        terms = special.logsumexp([np.log(typical) - least, largest - 2 * least], axis=0)
        return np.exp(np.log(steepest) + solver.noise.log_peak + terms)
