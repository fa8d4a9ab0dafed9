"""Problems whose features move: shocks, peaks, plumes, and shapes that each have their own mesh."""

from dataclasses import dataclass

import numpy as np
import skfem
from cases import generated
from scipy.spatial import Delaunay
from skfem.helpers import dot, grad, sym_grad
from skfem.models.elasticity import linear_elasticity, linear_stress, plane_stress
from skfem.models.poisson import laplace, mass

import bochner

TEST_SHAPES = 200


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

    def error(self, predicted):
        truth = np.concatenate(self.test_values)
        return float(np.linalg.norm(np.concatenate(predicted) - truth) / np.linalg.norm(truth))


def shapes(solve, box, runs, seed):
    def draw(count, rng):
        params = rng.uniform(*np.transpose(box), (count, len(box)))
        meshes, values = zip(*map(solve, params), strict=True)
        return params, list(values), [bochner.Mesh(mesh.p.T, mesh.t.T) for mesh in meshes]

    return Shapes(*draw(runs, np.random.default_rng(seed)), *draw(TEST_SHAPES, np.random.default_rng(12345)), box)


def square_with_hole(centre, axes, angle, step=0.023):
    """A new mesh of the unit square without an ellipse, with finer rings round that. The ellipse's nodes are first."""
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    rings, offset, spacing = [], 0.0, step / 4
    while spacing < step:
        fine = np.linspace(0, 2 * np.pi, 2000)
        curve = (axes + offset) * np.column_stack([np.cos(fine), np.sin(fine)])
        length = np.r_[0, np.cumsum(np.linalg.norm(np.diff(curve, axis=0), axis=1))]
        count = round(length[-1] / spacing)
        phase = np.interp((np.arange(count) + len(rings) % 2 / 2) / count, length / length[-1], fine)
        rings.append(centre + (axes + offset) * np.column_stack([np.cos(phase), np.sin(phase)]) @ turn)
        outermost, offset, spacing = axes + offset + 0.7 * step, offset + spacing, 1.25 * spacing
    side = np.linspace(0, 1, round(1 / step) + 1)
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    edge = np.isin(grid, [0, 1]).any(axis=1)
    grid[~edge] += np.random.default_rng(round(1e9 * sum(centre))).uniform(-0.2, 0.2, (np.sum(~edge), 2)) * step
    points = np.vstack([*rings, grid[np.linalg.norm((grid - centre) @ turn.T / outermost, axis=1) > 1]])
    cells = Delaunay(points).simplices
    return skfem.MeshTri(points.T.copy(), cells[cells.max(axis=1) >= len(rings[0])].T.copy()), len(rings[0])


def pin(seed):
    """The temperature round a hot elliptical pin in a potential flow."""

    @skfem.BilinearForm
    def transport(u, v, w):
        return dot(grad(w.potential), grad(u)) * v

    def solve(p):
        mesh, on_pin = square_with_hole(p[:2], p[2:4], p[4])
        basis, x = skfem.Basis(mesh, skfem.ElementTriP1()), mesh.p[0]
        stiffness, hot = laplace.assemble(basis), np.arange(len(x)) < on_pin
        potential = skfem.solve(*skfem.condense(stiffness, x=x.copy(), D=np.flatnonzero(np.isin(x, [0, 1]))))
        system = stiffness + p[5] * transport.assemble(basis, potential=basis.interpolate(potential))
        return mesh, skfem.solve(*skfem.condense(system, x=1.0 * hot, D=np.flatnonzero(hot | (x == 0))))

    return shapes(solve, [(0.3, 0.45), (0.4, 0.6), (0.08, 0.16), (0.05, 0.1), (-0.8, 0.8), (10, 30)], 60, seed)


def hole(seed):
    """The von Mises stress in a stretched plate with an elliptical hole, by quadratic elements."""

    def solve(p):
        mesh, _ = square_with_hole(np.array([0.5, p[0]]), p[1:3], p[3], step=0.03)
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

    return shapes(solve, [(0.42, 0.58), (0.1, 0.18), (0.08, 0.14), (-0.6, 0.6), (0.25, 0.35)], 60, seed)
