"""Problems whose features move: shocks, peaks, plumes, and shapes that each have their own mesh."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import skfem
from cases import generated
from skfem.helpers import sym_grad
from skfem.models.elasticity import linear_elasticity, linear_stress, plane_stress
from skfem.models.poisson import mass

import bochner

TEST_SHAPES, TESTED = 200, {}
example = SimpleNamespace(**runpy.run_path(Path(__file__).resolve().parents[1] / "examples" / "pin.py"))


def tube(seed):
    """The density in Sod's shock tube at t = 0.2, by first-order HLL on 400 cells."""
    cells, steps = 400, 300

    def simulate(p):
        left_density, left_pressure, right_density, right_pressure, gamma = p.T[..., None]
        left = np.arange(cells) < cells // 2
        density = np.where(left, left_density, right_density)
        state = np.array([density, 0 * density, np.where(left, left_pressure, right_pressure) / (gamma - 1)])
        for _ in range(steps):
            padded = np.pad(state, ((0, 0), (0, 0), (1, 1)), "edge")
            density, momentum, energy = padded
            speed = momentum / density
            pressure = (gamma - 1) * (energy - momentum * speed / 2)
            sound = np.sqrt(gamma * pressure / density)
            flux = np.array([momentum, momentum * speed + pressure, (energy + pressure) * speed])
            slow, fast = speed - sound, speed + sound
            low = np.minimum(np.minimum(slow[:, :-1], slow[:, 1:]), 0)
            high = np.maximum(np.maximum(fast[:, :-1], fast[:, 1:]), 0)
            across = (high * flux[..., :-1] - low * flux[..., 1:] + low * high * np.diff(padded)) / (high - low)
            state -= 0.2 / steps * cells * np.diff(across)
        return state[0]

    box = [(0.8, 1.3), (0.7, 1.3), (0.1, 0.2), (0.07, 0.15), (1.3, 1.67)]
    return generated(lambda p: np.vstack([simulate(p[k : k + 20]) for k in range(0, len(p), 20)]), box, 60, seed)


def pulses(seed):
    """Three peaks of a chromatogram."""
    x = np.linspace(0, 1, 500)

    def simulate(p):
        speed, first, second, dispersion = p.T[..., None]
        arrivals = 0.15 * np.array([1 + 0 * first, 1 + first, 1 + first + second]) / speed
        peaks = np.exp(-((x - arrivals) ** 2) / (2 * dispersion * arrivals)) / np.sqrt(dispersion * arrivals)
        return np.tensordot([1, 0.7, 0.5], peaks, 1)

    return generated(simulate, [(0.8, 1.25), (0.8, 1.4), (0.8, 1.6), (1.5e-4, 4e-4)], 60, seed)


def plume(seed):
    """Three dimensions: a buoyant plume from a stack, which the wind bends, on 32 × 24 × 20 nodes."""
    x, y, z = np.meshgrid(np.linspace(0.3, 3, 32), np.linspace(-1, 1, 24), np.linspace(0, 1.5, 20), indexing="ij")

    def simulate(p):
        direction, wind, height, buoyancy, spreading = p.T[..., None, None, None]
        along, across = x * np.cos(direction) + y * np.sin(direction), y * np.cos(direction) - x * np.sin(direction)
        along = np.maximum(along, 0.05)
        centre, width = height + buoyancy * along ** (2 / 3) / wind, 0.05 + spreading * along**0.8
        vertical = sum(np.exp(-((z - sign * centre) ** 2) / (2 * (0.7 * width) ** 2)) for sign in (1, -1))
        return np.exp(-(across**2) / (2 * width**2)) * vertical / (wind * width**2)

    return generated(simulate, [(-0.25, 0.25), (0.8, 1.5), (0.2, 0.5), (0.1, 0.35), (0.04, 0.08)], 80, seed, test=500)


def flood(seed):
    """Space × time: water that displaces oil (Buckley and Leverett), by upwinding, at 25 times in 160 cells."""
    cells = 160

    def simulate(p):
        mobility, rate, power, initial, contrast = p.T[..., None]
        porosity = 1 + contrast * np.sin(2 * np.pi * (np.arange(cells) + 0.5) / cells)
        saturation, kept = np.tile(initial, cells), []
        for step in range(1, 401):
            share = saturation**power / (saturation**power + mobility * (1 - saturation) ** 2)
            saturation = saturation - 0.5 / 400 * cells * rate * np.diff(share, prepend=1) / porosity
            if step % 16 == 0:
                kept.append(saturation)
        return np.stack(kept, axis=1)

    return generated(simulate, [(0.3, 1.0), (0.7, 1.2), (1.6, 2.4), (0.0, 0.1), (-0.25, 0.25)], 80, seed, test=500)


def echoes(seed):
    """1% noise: the echoes of a Ricker wavelet from two layers."""
    t = np.linspace(0, 1, 400)

    def simulate(p):
        depth, speed, thickness, contrast, frequency = p.T[..., None]
        first, second = 2 * depth / speed, 2 * depth / speed + 2 * thickness / (speed * contrast)
        phases = (np.pi * frequency * (t - np.array([first, second]))) ** 2
        upper, lower = (1 - 2 * phases) * np.exp(-phases)
        return (contrast - 1) / (contrast + 1) * upper / first - 0.2 * lower / second

    box = [(0.2, 0.35), (1.4, 1.8), (0.2, 0.4), (1.3, 1.8), (18, 26)]
    return generated(simulate, box, 80, seed, noise=0.01)


@dataclass
class Shapes:
    """Runs that each have their own mesh. Errors are taken on each test run's own."""

    params: np.ndarray
    values: list
    meshes: list
    test_params: np.ndarray
    test_values: list
    test_meshes: list
    inputs: list
    ellipse: object  # from a point to the centre, half-axes and angle of its hole, for the peer that morphs

    def error(self, predicted):
        truth = np.concatenate(self.test_values)
        return float(np.linalg.norm(np.concatenate(predicted) - truth) / np.linalg.norm(truth))


def shapes(solve, box, runs, seed, ellipse):
    def draw(count, rng):
        params = rng.uniform(*np.transpose(box), (count, len(box)))
        meshes, values = zip(*map(solve, params), strict=True)
        return params, list(values), [bochner.Mesh(mesh.p.T, mesh.t.T) for mesh in meshes]

    if solve.__qualname__ not in TESTED:
        TESTED[solve.__qualname__] = draw(TEST_SHAPES, np.random.default_rng(12345))
    return Shapes(*draw(runs, np.random.default_rng(seed)), *TESTED[solve.__qualname__], box, ellipse)


def pin(seed):
    return shapes(example.solve, list(example.INPUTS.values()), 60, seed, lambda p: (p[:2], p[2:4], p[4]))


def hole(seed):
    """The von Mises stress in a stretched plate with an elliptical hole, by quadratic elements."""

    def ellipse(p):
        return np.array([0.5, p[0]]), p[1:3], p[3]

    def solve(p):
        mesh, _ = example.square_with_hole(*ellipse(p), step=0.03)
        basis, material = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP2())), plane_stress(1.0, p[4])
        left, right = (basis.get_dofs(lambda x, at=at: x[0] == at).all("u^1") for at in (0, 1))
        corner, moved = basis.nodal_dofs[1, np.argmin(mesh.p.sum(axis=0))], basis.zeros()
        moved[right] = 1
        system = linear_elasticity(*material).assemble(basis)
        moved = skfem.solve(*skfem.condense(system, x=moved, D=np.r_[left, right, corner]))
        (xx, xy), (_, yy) = linear_stress(*material)(sym_grad(basis.interpolate(moved)))
        nodal = basis.with_element(skfem.ElementTriP2())
        load = skfem.LinearForm(lambda v, w: w.stress * v)
        xx, xy, yy = (skfem.solve(mass.assemble(nodal), load.assemble(nodal, stress=s)) for s in (xx, xy, yy))
        return mesh, np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)[: mesh.nvertices]

    return shapes(solve, [(0.42, 0.58), (0.1, 0.18), (0.08, 0.14), (-0.6, 0.6), (0.25, 0.35)], 60, seed, ellipse)
