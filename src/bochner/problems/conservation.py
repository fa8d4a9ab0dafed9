"""∂ₜq + ∂ₓu(q) = 0 with an uncertain flux u: equation (20) of Herrmann et al., by finite volumes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from bochner import progress
from bochner.arrays import Array, blocks
from bochner.errors import InputError, checked_count
from bochner.problems.diffusion import checked_params, named_inputs
from bochner.problems.priors import Prior

# The CFL number. The scheme is monotone up to 1.
COURANT = 0.9
# The flux is interpolated linearly between this many values of q.
KNOTS = 257
MOST_STEPS = 200_000


def pulse(x: Array) -> Array:
    return 1.0 * ((x > -0.6) & (x < -0.1))


class ConservationLaw:
    """A simulator of ∂ₜq + ∂ₓu(q) = 0 with an uncertain flux u: equation (20) of Herrmann et al.

    Call it on one point (d,) for the cell means (cells,) of the entropy solution, or on rows (n, d) for (n, cells).
    The scheme is Engquist and Osher's. It is monotone, so it finds the entropy solution of a non-convex flux too.

    Parameters
    ----------
    flux : AffinePrior or LogBesovPrior
        The prior of u. Its modes and nominal value are given states q of shape (1, n).
    initial : callable
        From positions (n,) to q (n,) at time 0. By default 1 on (−0.6, −0.1), and 0 elsewhere.
    time : float
        The final time.
    cells : int
    domain : (left, right)
        Outside it the state is extended by its values at the ends.

    Attributes
    ----------
    inputs : dict
        The distributions of y1, y2, ….
    points : array (cells,)
        The centres of the cells.

    Examples
    --------
    Burgers' equation with a perturbed flux keeps the mass of the initial pulse:

    >>> flux = bochner.problems.AffinePrior(bochner.problems.sine_modes(2, 0.05), lambda q: q[0] ** 2 / 2)
    >>> law = bochner.problems.ConservationLaw(flux, cells=100)
    >>> print((law([0.5, -0.5]).sum() * law.width).round(6))
    0.5
    """

    def __init__(
        self,
        flux: Prior,
        initial: Callable[[Array], Array] = pulse,
        time: float = 0.5,
        cells: int = 200,
        domain: tuple[float, float] = (-1.0, 1.0),
    ) -> None:
        if not (0 <= time < np.inf and domain[0] < domain[1]):
            raise InputError("time must not be negative, and domain must be (left, right).")
        self.flux, self.time, self.width = flux, time, (domain[1] - domain[0]) / checked_count(cells, "cells")
        self.points = domain[0] + self.width * (np.arange(cells) + 0.5)
        self.initial = np.mean([initial(self.points + self.width * s) for s in np.arange(-7, 8, 2) / 16], axis=0)
        if not np.isfinite(self.initial).all():
            raise InputError("The initial state must be bounded (§3.1.2).")
        # By the maximum principle the state stays within the range of the initial state.
        self.states = np.linspace(self.initial.min(), self.initial.min() + (np.ptp(self.initial) or 1.0), KNOTS)
        flux.check_flux(self.states[None])
        self.dimension = len(flux.modes(self.states[None]))
        self.inputs, self._flux = named_inputs(flux.law, self.dimension), flux.at(self.states[None])

    def __call__(self, params: ArrayLike) -> Array:
        params = checked_params(params, self.dimension)
        rows = np.atleast_2d(params)
        values = np.empty((len(rows), len(self.points)))
        for part in blocks(len(rows), len(self.points) + KNOTS, 60_000):
            values[part] = self._solve(self._flux(rows[part]))
        return values if params.ndim == 2 else values[0]

    def _solve(self, flux: Array) -> Array:
        """Each row takes the steps that its own flux allows, so its result does not depend on the others."""
        low, spacing = self.states[0], self.states[1] - self.states[0]
        rises = np.diff(flux, axis=1)
        speeds = np.abs(rises).max(axis=1) / spacing + 1e-300
        steps = self.time * speeds / (COURANT * self.width)
        if not steps.max() <= MOST_STEPS:
            raise InputError(
                f"A flux has waves of speed {speeds.max():.2g}, which need over {MOST_STEPS:,} time steps."
            )
        # Flux splitting: the increasing part transports to the right, and the decreasing part to the left. They are
        # the real and imaginary parts of one table, so that one look-up reads both, and are scaled by Δt/Δx.
        slopes = (np.maximum(rises, 0) + 1j * np.minimum(rises, 0)) * (COURANT / speeds[:, None])
        order = np.argsort(-steps)
        steps, slopes = steps[order], np.pad(slopes[order], ((0, 0), (0, 1)))
        table, slopes = (np.cumsum(slopes, axis=1) - slopes).ravel(), slopes.ravel()
        offsets = KNOTS * np.arange(len(flux))[:, None]
        state = np.tile((self.initial - low) / spacing, (len(flux), 1))
        for step in range(int(np.ceil(steps[0]))):
            progress.checkpoint()
            going = np.count_nonzero(steps > step)
            now = state[:going]
            knots = now.astype(np.intp)
            places = knots + offsets[:going]
            jumps = np.diff(table[places] + slopes[places] * (now - knots), axis=1)
            jumps *= np.minimum(steps[:going, None] - step, 1) / spacing
            now[:, 1:] -= jumps.real
            now[:, :-1] -= jumps.imag
        return low + spacing * state[np.argsort(order)]
