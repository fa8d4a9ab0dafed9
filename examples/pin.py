"""A stand-in for a simulator that meshes each shape anew: the temperature round a hot elliptical pin in a flow.

python examples/pin.py [RUNS]

It writes design.csv and results/run_1.vtu, run_2.vtu and so on, and one further shape as new.csv and new.vtu.
"""

import sys
from pathlib import Path

import numpy as np
import skfem
from scipy.spatial import Delaunay
from skfem.helpers import dot, grad
from skfem.models.poisson import laplace

INPUTS = {
    "centre_x": (0.3, 0.45),
    "centre_y": (0.4, 0.6),
    "length": (0.08, 0.16),
    "width": (0.05, 0.1),
    "angle": (-0.8, 0.8),
    "peclet": (10, 30),
}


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


@skfem.BilinearForm
def transport(u, v, w):
    return dot(grad(w.potential), grad(u)) * v


def solve(p, step=0.023):
    """The mesh and the temperature. The pin is at 1, and a potential flow enters the unit square at 0."""
    mesh, on_pin = square_with_hole(p[:2], p[2:4], p[4], step)
    basis, x = skfem.Basis(mesh, skfem.ElementTriP1()), mesh.p[0]
    stiffness, hot = laplace.assemble(basis), np.arange(len(x)) < on_pin
    potential = skfem.solve(*skfem.condense(stiffness, x=x.copy(), D=np.flatnonzero(np.isin(x, [0, 1]))))
    system = stiffness + p[5] * transport.assemble(basis, potential=basis.interpolate(potential))
    return mesh, skfem.solve(*skfem.condense(system, x=1.0 * hot, D=np.flatnonzero(hot | (x == 0))))


def write_run(path, p, step):
    import pyvista

    mesh, temperature = solve(p, step)
    grid = pyvista.UnstructuredGrid({pyvista.CellType.TRIANGLE: mesh.t.T}, np.pad(mesh.p.T, ((0, 0), (0, 1))))
    grid.point_data["temperature"] = temperature
    grid.save(path)


def write_study(count, step=0.023):
    *design, new = np.random.default_rng(0).uniform(*np.transpose(list(INPUTS.values())), (count + 1, len(INPUTS)))
    Path("results").mkdir(exist_ok=True)
    for number, p in enumerate(design, 1):
        write_run(f"results/run_{number}.vtu", p, step)
    write_run("new.vtu", new, step)
    for name, rows in [("design.csv", design), ("new.csv", [new])]:
        np.savetxt(name, rows, "%.12g", ",", header=",".join(INPUTS), comments="")


if __name__ == "__main__":
    write_study(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
