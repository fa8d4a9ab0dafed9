"""Write sample files in today's format, between them holding every kind of record.

Run this once for a new format version, or to add samples of new records. A sample that exists is never written again.
"""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

import bochner
from bochner.campaign.designs import plan
from bochner.container import FORMAT_VERSION
from bochner.data.store import writing
from bochner.fitting.transforms.logarithm import logarithm
from bochner.maps.elementary import Sum
from bochner.maps.warp import Warp
from bochner.methods.base import EFFORTS
from bochner.methods.interface import View
from bochner.methods.kernel.covariances import Features, Product
from bochner.methods.kernel.regression import fit_kernel
from bochner.methods.rational import symmetric
from bochner.methods.rational.affine import fit_affine_system
from bochner.methods.rational.regression import fit_rational

FOLDER = Path(__file__).parent / str(FORMAT_VERSION)
INPUTS = bochner.Inputs({"a": (-1, 1), "b": stats.beta(2, 3)})
NODES = np.linspace(0, 1, 6)


def field(x):
    return 1 / (2 + x[:, :1] * NODES + x[:, 1:] * NODES**2)


def surrogate(method):
    params = INPUTS.sample(16)
    return bochner.fit(params, field(params), INPUTS, method=method, effort="quick", mesh=bochner.Mesh(NODES))


def members():
    """Not a useful model: the sum of one member of each kind."""
    s = surrogate("kernel")
    runs = s.sample.runs(INPUTS.laws, EFFORTS["quick"])
    features, logs = Features(Warp.flat(runs)), logarithm(View(runs), s.basis, 0.1)
    kernel = fit_kernel(runs, Product(features, "Gaussian"))
    rational = fit_rational(runs, features, kernel)
    parts = [
        kernel,
        rational,
        fit_affine_system(runs, kernel),
        logs.restore(fit_kernel(logs.runs, Product(features, "Gaussian"))),
    ]
    return replace(
        s, map=Sum((s.map, *(p.map for p in parts), symmetric._fit(runs, features.flat, rational.constants, 3)))
    )


def data_map(method):
    return bochner.invert(lambda y: y**2, INPUTS, noise=1.0, points=2**10).amortize(method, 1.0, degree=2)


def fidelities():
    params = INPUTS.sample(16)
    levels = [(params, 0.9 * field(params)), (params[:6], field(params[:6]))]
    return replace(surrogate("polynomial"), budget=bochner.fit_fidelities(levels, INPUTS, effort="quick").budget)


def store(path):
    with writing(path, INPUTS) as opened:
        plan(opened, "sobol", 0, 4)
        for run, point in opened.pending(3).items():
            opened.record(run, "diverged" if run == 2 else point**2, 1.0)
    (path / ".bochner-writer").unlink()


SAMPLES = {
    "quotient": lambda: data_map("rational"),
    "relu": lambda: bochner.relu.product(2, 1e-2),
    "budget": fidelities,
    "polynomial": lambda: surrogate("polynomial"),
    "network": lambda: surrogate(bochner.Network(layers=1, width=4, epochs=100)),
    "members": members,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "store").exists():
        store(FOLDER / "store")
    for name, make in SAMPLES.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            model, points = make(), [[0.1, 0.2], [-0.5, 0.6]]
            model.save(path)
            expected = {"points": points, "values": model.predict(points).tolist(), "error": model.error}
            if isinstance(model, bochner.Surrogate):
                expected["high"] = model.band(points)[1].tolist()
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
