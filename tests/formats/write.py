"""Write sample files in today's format, between them holding every kind of record.

Run this once for a new format version, or to add samples of new records. A sample that exists is never written again.
"""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from scipy import stats

import bochner
from bochner.container import FORMAT_VERSION
from bochner.fitting.reduced import sampled_runs
from bochner.fitting.transforms.logarithm import logarithm
from bochner.maps.continued import Continued
from bochner.maps.elementary import Affine, Concatenation, Sum, chain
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
    runs = sampled_runs(s.model, 0)
    features, logs = Features(runs.linear_warp), logarithm(View(runs), s.model.parts[0].basis, 0.1)
    kernel = fit_kernel(runs, Product(features, "Gaussian"))
    rational = fit_rational(runs, features, kernel)
    parts = [
        kernel,
        rational,
        fit_affine_system(runs, kernel),
        logs.restore(fit_kernel(logs.runs, Product(features, "Gaussian")), runs.targets),
        symmetric.fit_symmetric_system(runs, rational),
    ]
    return bochner.Surrogate(replace(s.model, map=Sum((s.model.map, *(part.map for part in parts if part)))))


def data_map(method):
    return bochner.invert(lambda y: y**2, INPUTS, noise=1.0, points=2**10).amortize(method, 1.0, degree=2)


def fidelities():
    params = INPUTS.sample(16)
    levels = [(params, 0.9 * field(params)), (params[:6], field(params[:6]))]
    return bochner.fit_fidelities(levels, INPUTS, effort="quick")


def quantities():
    """Every kind of input, and two quantities of which one is on cells."""
    inputs = {"kind": ["x", "y", "z"], "count": stats.randint(1, 9), "size": bochner.Choice([1, 2, 5]), "g": 9.8}
    inputs |= {"load": stats.norm(), "on": [False, True], "odd": stats.rv_discrete(values=([0, 1, 4], [0.2, 0.3, 0.5]))}
    params = dict(zip(inputs, bochner.Inputs(inputs).sample(32).T, strict=True))
    params["ramp"] = np.random.default_rng(0).normal(size=(32, 1)) * NODES
    total = sum(params[name].astype(float) for name in ("count", "size", "load", "on", "odd")) + (params["kind"] == "y")
    values = {"mass": total, "heat": np.sin(total[:, None] / 9 + params["ramp"][:, 1:3])}
    square = bochner.Mesh([[x, y] for y in (0, 1) for x in (0, 1, 2)], [[0, 1, 4, 3], [1, 2, 5, 4]])
    options = {"mesh": {"heat": square}, "units": {"mass": "kg"}, "method": "kernel", "effort": "quick"}
    return bochner.fit(params, values, inputs | {"ramp": bochner.Curve()}, **options)


def undeclared():
    """An input of three values, whose distribution is not given."""
    params = np.column_stack([np.resize([-1, 0.1, 1], 15), np.linspace(0, 1, 15)])
    return bochner.fit(params, field(params), method="polynomial", effort="quick")


def shapes(remeshed):
    """A bar of uncertain length, on a mesh that is stretched or made anew."""
    params = INPUTS.sample(12)
    grids = [
        np.meshgrid(np.linspace(0, 2 + a / 2, 5 + remeshed * k % 3), NODES[::2]) for k, (a, _) in enumerate(params)
    ]
    meshes = [np.reshape(grid, (2, -1)).T for grid in grids]
    values = [1 + b * mesh[:, 1] + mesh[:, 0] for (_, b), mesh in zip(params, meshes, strict=True)]
    return bochner.fit(params, values, INPUTS, effort="quick", mesh=meshes)


def tails():
    """A bound, rivals, a box, and one kernel for each part of the field."""
    inputs = bochner.Inputs({"a": stats.norm(), "b": stats.norm()})
    params = inputs.sample(24)
    s = bochner.fit(params, np.maximum(params[:, :1] + np.sin(params[:, 1:]) * NODES, 0), inputs, effort="quick")
    rank, corner = s.model.parts[0].rank, np.full(2, 0.4)
    halves = Concatenation(tuple(chain(s.model.map, Affine(half)) for half in np.array_split(np.eye(rank), 2, axis=1)))
    return bochner.Surrogate(replace(s.model, map=Continued(halves, -corner, corner)))


def store(path):
    """Run 2 fails, and run 4 is pending."""

    calls = count(1)

    def simulator(y):
        if next(calls) == 2:
            raise RuntimeError("diverged")
        return {"square": y**2, "sum": y.sum()}

    with ThreadPoolExecutor(1) as threads:
        bochner.run(simulator, INPUTS, 3, path, threads)
    bochner.write_design(path / "design.csv", INPUTS, 4, path)
    for entry in path.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif not entry.name.startswith("bochner-"):
            entry.unlink()


def relative_map():
    post = bochner.invert(np.exp, [(-3, 1)] * 2, noise=bochner.LogNormal(0.5), points=2**12)
    return post.amortize("polynomial", degree=4)


SAMPLES = {
    "relative": relative_map,
    "quotient": lambda: data_map("rational"),
    "relu": lambda: bochner.relu.product(2, 1e-2),
    "budget": fidelities,
    "polynomial": lambda: surrogate("polynomial"),
    "network": lambda: surrogate(bochner.Network(layers=1, width=4, epochs=100)),
    "members": members,
    "levels": undeclared,
    "quantities": quantities,
    "moved": lambda: shapes(False),
    "remeshed": lambda: shapes(True),
    "tails": tails,
}


def listed(values):
    return {name: own.tolist() for name, own in values.items()} if isinstance(values, dict) else values.tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    if not (FOLDER / "store").exists():
        store(FOLDER / "store")
    for name, make in SAMPLES.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            model = make()
            points = model.inputs.sample(2).tolist() if name == "quantities" else [[0.1, 0.2], [-0.5, 0.6]]
            points = np.abs(points).tolist() if name == "relative" else points
            model.save(path)
            expected = {"points": points, "values": listed(model.predict(points)), "error": model.error}
            if isinstance(model, bochner.Surrogate):
                expected["high"] = listed(model.band(points)[1])
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
