"""The rational model's kernel on pairs (y, c): k₀(y, y′) + k₁(y, y′)·s + k₂(y, y′)·s², with s = cᵀDc′."""

from dataclasses import dataclass

import numpy as np

from bochner.arrays import Array, squares
from bochner.maps.rational import Coupling, bracket
from bochner.methods.base import Runs
from bochner.methods.evidence import Hyperparameters, Pullback
from bochner.methods.kernel.covariances import Features, Radial, first_scales


@dataclass(frozen=True)
class Implicit:
    features: Features
    sizes: Array  # the root mean square of each of the system's coordinates
    quadratic: bool

    @property
    def base(self) -> Radial:
        return Radial(self.features, ("Gaussian",))

    def start(self, runs: Runs) -> Hyperparameters:
        own = {
            "scales": first_scales(runs)[None] - 1.0,
            "amplitudes": np.array([-2.0]),
            "coupling scales": first_scales(runs) - 0.3,
            "cubic": np.array([-1.5, -4.0, -7.0]),
            "local": np.array(-5.0),
            "decay": np.array(0.0),
            "noise": np.array(-11.0),
        }
        return self.base.start(runs) | own | ({"quadratic": np.array([-5.0, -5.0])} if self.quadratic else {})

    def metric(self, hyperparameters: Hyperparameters) -> Array:
        """The diagonal of D, a power of the coordinates' sizes."""
        return (self.sizes / self.sizes[0]) ** (2 * hyperparameters["decay"]) / self.sizes[0] ** 2

    def coupling(self, hyperparameters: Hyperparameters, x: Array) -> Coupling:
        scales, cubic, local = (np.exp(hyperparameters[name]) for name in ("coupling scales", "cubic", "local"))
        return Coupling(
            x, scales, cubic, float(local), np.exp(hyperparameters["quadratic"]) if self.quadratic else None
        )

    def matrix(self, hyperparameters: Hyperparameters, runs: Runs) -> tuple[Array, Pullback]:
        x, through_features = self.features.of(hyperparameters, runs.points)
        matrix, through_base = self.base.on_features(hyperparameters, x)
        coupling = self.coupling(hyperparameters, x)
        inner, bump, first, second = coupling.parts(np, x)
        z, states = x * coupling.scales, runs.targets[:, : len(self.sizes)] * np.sqrt(self.metric(hyperparameters))
        overlap = states @ states.T.copy()
        value, slope = bracket(first, second, overlap)
        matrix += value

        def pullback(upstream: Array) -> Hyperparameters:
            gradient, moved = through_base(upstream)
            by_mode = np.einsum("ir,ir->r", (upstream * slope) @ states, states)
            gradient["decay"] = 2 * np.log(self.sizes / self.sizes[0]) @ by_mode

            term, edge = upstream * overlap, np.exp(-squares(z))
            near = term * bump
            excess = near.sum(axis=1) - edge * (term @ edge)
            pull = 4 * coupling.local * (near @ z - excess[:, None] * z)
            gradient["local"] = coupling.local * excess.sum()
            if coupling.quadratic is not None:
                squared = term * overlap
                pushed = coupling.quadratic[1] * (squared @ z)
                pull += 2 * pushed
                gradient["quadratic"] = np.array([coupling.quadratic[0] * squared.sum(), np.vdot(pushed, z)])
            gradient["cubic"] = np.empty(3)
            for k, coefficient in enumerate(coupling.cubic):
                pushed = coefficient * (term @ z)
                pull += 2 * (k + 1) * pushed
                gradient["cubic"][k] = np.vdot(pushed, z)
                term *= inner
            gradient["coupling scales"] = (pull * z).sum(axis=0)
            return gradient | through_features(moved + pull * coupling.scales)

        return matrix, pullback
