"""The README's picture, from the files that its shape study writes."""

import numpy as np
import pyvista
from matplotlib.figure import Figure

import bochner

s, mesh = bochner.load("pin.npz"), bochner.read_mesh("new.vtu")
truth, predicted = (pyvista.read(name)["temperature"] for name in ("new.vtu", "predicted.vtu"))
largest = np.abs(predicted - truth).max()
panels = [
    ("A new shape, predicted", mesh, predicted, {"cmap": "inferno", "vmin": 0, "vmax": 1}),
    ("Prediction minus solver", mesh, predicted - truth, {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}),
    ("Mean over all shapes", s.mesh, s.mean(), {"cmap": "inferno", "vmin": 0, "vmax": 1}),
]
figure = Figure((11, 3.3), dpi=90, layout="constrained")
for axes, (title, own, values, style) in zip(figure.subplots(1, 3), panels, strict=True):
    figure.colorbar(axes.tripcolor(*own.points.T[:2], own.cells, values, shading="gouraud", **style))
    axes.set(title=title, aspect="equal", xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[])
figure.savefig("pin.png")
