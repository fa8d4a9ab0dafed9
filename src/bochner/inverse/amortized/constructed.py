"""The data-to-QoI maps that Herrmann et al. construct on a box: Propositions 5.2 and 5.3, and Theorem 5.5."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from bochner import progress, relu
from bochner.arrays import Array, blocks, squares
from bochner.errors import InputError
from bochner.inverse.amortized.boxes import Box
from bochner.inverse.samplers.quadrature import Weighing
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, Quotient, chain
from bochner.maps.polynomials import Polynomials
from bochner.relu.polynomials import legendre_from_powers
from bochner.spaces.indices import terms_of
from bochner.spaces.inputs.continuous import uniform

# By the number of sensors. Each gives some tens of thousands of terms at most.
HIGHEST_DEGREE = {1: 256, 2: 96, 3: 32}
# Z may span this factor over the box. Its Taylor series cancels as many digits.
WIDEST_EVIDENCE = 1e11


def _expansion(box: Box, indices: Array, coefficients: Array) -> Map:
    basis = Polynomials.of(terms_of(indices), [uniform(-1, 1)] * len(box.centre))
    return chain(box.to_cube, basis, Affine(coefficients))


@dataclass(frozen=True)
class Construction:
    """Each method gives the features' posterior mean, by a tensor polynomial of `degree` in each sensor."""

    weighing: Weighing
    box: Box

    def polynomial(self, degree: int) -> Map:
        return self.interpolant(self.weighing.moments(self.nodes(degree), windowed=False).mean, degree)

    def nodes(self, degree: int) -> Array:
        return self._tensor(legendre.leggauss(degree + 1)[0])

    def interpolant(self, values: Array, degree: int) -> Map:
        """Through `values` at the Gauss-Legendre `nodes`."""
        (nodes, weights), shape = legendre.leggauss(degree + 1), (degree + 1,) * len(self.box.centre)
        project = (legendre.legvander(nodes, degree) * np.sqrt(2 * np.arange(degree + 1) + 1)).T * weights / 2
        tensor = values.reshape(*shape, -1)
        for axis in range(len(shape)):
            tensor = np.moveaxis(np.tensordot(project, tensor, (1, axis)), 0, axis)
        return _expansion(self.box, np.indices(shape).reshape(len(shape), -1).T, tensor.reshape(len(values), -1))

    def rational(self, degree: int) -> Map:
        middle = self.weighing.middle
        return chain(_expansion(self.box, *self._taylor(degree)), Quotient(), Affine(np.eye(len(middle)), middle))

    def network(self, degree: int, tol: float, output: Affine) -> relu.Network:
        """Within `tol` of `output` after the Taylor quotient."""
        indices, coefficients = self._taylor(degree)
        grid = _expansion(self.box, indices, coefficients)(self._grid)
        if (low := grid[:, 0].min()) <= 0:
            raise InputError(f"At degree {degree} the Taylor polynomial of Z has a zero in the box. Raise the degree.")
        # The extremes are those on a grid, with room for what lies between its points.
        largest = 1.25 * np.abs(grid[:, 1:] / grid[:, :1]).max(axis=0) + 1e-300
        scaled = coefficients / np.r_[1, largest]
        matrix = (largest[:, None] * output.matrix).T
        gain = np.abs(matrix).sum(axis=1).max()
        inner = relu.quotient(indices, scaled, low / 1.25, 1.25 * grid[:, 0].max(), 1.0, tol / gain)
        last = relu.affine(matrix, output(self.weighing.middle[None])[0], inner.image)
        corners = self.box.centre + np.abs(self.box.edges).sum(axis=0) * np.array([[-1], [1]])
        first = relu.affine(self.box.to_cube.matrix.T, self.box.to_cube.shift, corners)
        return relu.compose(last, inner, replace(first, image=inner.domain))

    def check_quotient(self) -> None:
        white = self.weighing.whitened(self._grid) - self.weighing.whitened(self.box.centre)
        logs = self.weighing.moments(self._grid, windowed=False).log_evidence + squares(white) / 2
        if np.ptp(logs) > np.log(WIDEST_EVIDENCE):
            raise InputError(
                f"The Taylor quotient of Proposition 5.3 and Theorem 5.5 cancels in float64 here: Z spans a factor of "
                f"1e{np.ptp(logs) / np.log(10):.0f} over a box {np.abs(white).max():.0f} noise deviations in radius. "
                "Give a smaller radius, or use method='polynomial' or 'network'."
            )

    @cached_property
    def _grid(self) -> Array:
        return self._tensor(np.linspace(-1, 1, {1: 401, 2: 41, 3: 13}[len(self.box.centre)]))

    def _tensor(self, nodes: Array) -> Array:
        count = len(self.box.centre)
        return self.box.data(np.stack(np.meshgrid(*[nodes] * count, indexing="ij"), axis=-1).reshape(-1, count))

    def _taylor(self, degree: int) -> tuple[Array, Array]:
        """Z and Z′ about the box's centre, without the factor exp(−|δ|²/2) that drops out of their quotient.

        Then Z(t) = Σᵢ wᵢ exp(t·aᵢ), whose coefficient of t^ν is Σᵢ wᵢ aᵢ^ν/ν!.
        """
        weighing, count = self.weighing, len(self.box.centre)
        white = weighing.white - weighing.whitened(self.box.centre)
        slopes, logs = white @ (self.box.edges @ weighing.whiten).T, -squares(white) / 2
        logs -= logs.max()
        felt = logs + np.abs(slopes).sum(axis=1) > -45
        slopes, values = slopes[felt], np.column_stack([np.ones(len(logs)), weighing.centred])[felt]
        values *= np.exp(logs[felt, None])
        total = np.zeros(((degree + 1) ** (count - 1), (degree + 1) * values.shape[1]))
        for rows in blocks(len(slopes), sum(total.shape), 1_000_000):
            progress.checkpoint()
            steps = slopes[rows, :, None] / np.arange(1, degree + 1)
            powers = np.cumprod(np.pad(steps, ((0, 0), (0, 0), (1, 0)), constant_values=1), axis=2).swapaxes(0, 1)
            left = np.ones((len(steps), 1))
            for factor in powers[:-1]:
                left = (left[:, :, None] * factor[:, None]).reshape(len(steps), -1)
            total += left.T @ (powers[-1][:, :, None] * values[rows, None]).reshape(len(steps), -1)
        return legendre_from_powers(total.reshape(*(degree + 1,) * count, -1) / total[0, 0])
