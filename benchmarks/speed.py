"""Times beside the peers', in one run on the same cores. Our times go through the public interface.

python benchmarks/speed.py [JOB ...]
"""

import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import peers
import skfem
import suite
from skfem.helpers import dot, grad
from timing import timed

import bochner
from bochner.data.readers.tables import read_table
from bochner.maps.polynomials import Polynomials
from bochner.spaces.indices import hyperbolic_cross
from bochner.spaces.outputs.reduction import reduce


def line(job, ours, theirs, peer, remark=""):
    print(f"| {job} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.3g} | {remark} |", flush=True)


def fitted(case, **options):
    import jax

    jax.clear_caches()  # so that each time includes compilation
    seconds, s = timed(lambda: bochner.fit(case.params, case.values, case.inputs, case.gram, **options))
    return seconds, s, case.error(s.predict(case.test_params))


@cache
def default_fit():
    return fitted(suite.case("layered30"))


@cache
def best_peer():
    case = suite.case("layered30")
    peers.gpytorch_process(suite.case("scarce"))  # its import is not counted
    seconds, predict = timed(lambda: peers.gpytorch_process(case, log_field=True))
    return seconds, predict, case.error(predict(case.test_params))


def lasso():
    from sklearn.linear_model import MultiTaskLasso

    case = suite.case("layered30")
    count = len(case.params)
    design = Polynomials.of(hyperbolic_cross(30, 6), bochner.Inputs(case.inputs).laws)(case.params)
    # scikit-learn has no Gram matrix, so it gets the fields times a square root of ours.
    energies, axes = np.linalg.eigh(case.gram.toarray())
    root = axes * np.sqrt(np.maximum(energies, 0))
    fields = case.values @ root
    penalty = 2 * np.linalg.norm(design.T @ fields, axis=1).max() / count / 1000
    settings = bochner.Lasso(order=6, penalty=penalty)
    ours, s = timed(lambda: bochner.fit(case.params, case.values, case.inputs, case.gram, settings), 5)
    mine = s.predict(case.params) @ root
    modes = reduce(fields, centre=False).basis.vectors[:150]
    for name, back in [("MultiTaskLasso", np.eye(len(root))), ("the same on 150 SVD columns", modes)]:
        targets = fields @ back.T
        # Its objective is half of ours, and it stops at a gap of tol·‖targets‖² in units of m times that.
        objective = np.sum((mine - fields) ** 2) / count
        objective += penalty * np.linalg.norm(s.model.changes(s.model.map.steps[1].matrix) @ root, axis=1).sum()
        tol = 1e-6 * count * objective / 2 / np.sum(targets**2)
        peer = MultiTaskLasso(penalty / 2, fit_intercept=False, tol=tol, max_iter=100_000)
        theirs, _ = timed(lambda: peer.fit(design, targets))  # noqa: B023
        apart = np.linalg.norm(peer.predict(design) @ back - mine) / np.linalg.norm(mine)
        line("Group LASSO, 675×1486", ours, theirs, name, f"fits differ by {apart:.0e}")


def network():
    case = suite.case("layered30")
    ours, _, error = fitted(case, method="network")
    theirs, _, paper = fitted(case, method=bochner.Network())
    line('`method="network"`', ours, theirs, "the paper's recipe", f"errors {error:.1e} and {paper:.1e}")


def quick():
    ours, _, error = fitted(suite.case("layered30"), effort="quick")
    theirs, _, peer = best_peer()
    line('`effort="quick"`', ours, theirs, "GPyTorch on log u", f"errors {error:.1e} and {peer:.1e}")


def default():
    case = suite.case("layered30")
    ours, _, error = default_fit()
    theirs, predict = timed(lambda: peers.openturns_lars(case, modes=30, terms=1486))
    line(
        "The default fit",
        ours,
        theirs,
        "OpenTURNS LARS",
        f"errors {error:.1e} and {case.error(predict(case.test_params)):.1e}",
    )


def predict():
    s, peer, rng = default_fit()[1], best_peer()[1], np.random.default_rng(0)
    points = rng.uniform(-1, 1, (10_000, 30))
    line(
        "Predict one point",
        timed(lambda: s.predict(points[:1]), 2000)[0],
        timed(lambda: peer(points[:1]), 2000)[0],
        "GPyTorch",
    )
    left, right = rng.random((10_000, 169)), rng.random((169, 1089))
    line(
        "Predict 10,000 points",
        timed(lambda: s.predict(points), 15)[0],
        timed(lambda: left @ right, 15)[0],
        "one bare product",
    )


def solve():
    problem, y = bochner.problems.layered30(), np.random.default_rng(0).uniform(-1, 1, 30)
    basis = skfem.Basis(problem.mesh, skfem.ElementTriP1(), intorder=1)
    coefficient = problem.coefficient.at(problem.mesh.p[:, problem.mesh.t].mean(axis=1))
    form = skfem.BilinearForm(lambda u, v, w: w.a * dot(grad(u), grad(v)))
    load, boundary = skfem.LinearForm(lambda v, _: 10 * v).assemble(basis), basis.get_dofs()

    def assembling():
        matrix = form.assemble(basis, a=np.broadcast_to(coefficient(y)[:, None], basis.dx.shape))
        return skfem.solve(*skfem.condense(matrix, load, D=boundary))

    (ours, mine), (theirs, other) = timed(lambda: problem(y), 500), timed(assembling, 200)
    line("One diffusion solve", ours, theirs, "scikit-fem, assembling", f"differ by {np.abs(mine - other).max():.0e}")


def imports():
    def seconds(statement):
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    statements = ["import scipy.linalg", "import bochner", "from bochner import fit"]
    theirs, *ours = np.median([list(map(seconds, statements)) for _ in range(9)], axis=0)
    for statement, own in zip(statements[1:], ours, strict=True):
        line(f"`{statement}`", own, theirs, "`import scipy.linalg`")


def statistics():
    """The truth is Jansen's estimate on the solver itself, from 4,096 × 32 solves."""
    import chaospy
    import openturns as ot
    from scipy.stats import qmc

    case, problem = suite.case("layered30"), bochner.problems.layered30()
    inside = np.ptp(case.values, axis=0) > 0
    first, second = np.split(2 * qmc.Sobol(60, rng=99).random(4096) - 1, 2, axis=1)
    base = problem(first)[:, inside]
    changes = (problem(np.where(np.arange(30) == j, second, first))[:, inside] - base for j in range(30))
    truth = np.array([np.mean(change**2, axis=0) / 2 for change in changes]) / base.var(axis=0)

    def missed(totals):
        return np.sqrt(np.mean((totals - truth) ** 2))

    result = peers.openturns_chaos(case.params, case.values[:, inside][:, :1], 496)
    indices = result.getOrthogonalBasis()
    law = result.getDistribution()
    fit = ot.LeastSquaresExpansion(ot.Sample(case.params), ot.Sample(case.values[:, inside]), law, indices, 300)
    fit.run()

    def by_openturns():
        vector, sobol = ot.FunctionalChaosRandomVector(fit.getResult()), ot.FunctionalChaosSobolIndices(fit.getResult())
        vector.getMean(), vector.getCovariance()
        return np.array([[sobol.getSobolTotalIndex(j, k) for k in range(inside.sum())] for j in range(30)])

    expansion = chaospy.generate_expansion(2, chaospy.Iid(chaospy.Uniform(-1, 1), 30), normed=True)
    coefficients = np.linalg.lstsq(expansion(*case.params.T).T, case.values[:, inside])[0]

    def by_chaospy():
        return chaospy.TotalOrderSobol(expansion, coefficients)

    theirs, totals, peer = min(
        (*timed(job), name) for job, name in [(by_openturns, "OpenTURNS"), (by_chaospy, "chaospy")]
    )
    for name, s in [("polynomial", fitted(case, method="polynomial")[1]), ("default", default_fit()[1])]:
        ours, (*_, mine) = timed(lambda: (s.mean(), s.variance(), s.sobol().total_field))  # noqa: B023
        remark = f"index errors {missed(mine[:, inside]):.1e} and {missed(totals):.1e}"
        line(f"Mean, variance, pointwise indices ({name})", ours, theirs, peer, remark)


def table():
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in [(4_000, 1_000), (400_000, 10)]:
            path = Path(folder) / "runs.csv"
            header = ",".join(f"u{k}" for k in range(columns))
            np.savetxt(
                path, np.random.default_rng(0).random((rows, columns)), delimiter=",", header=header, comments=""
            )
            theirs = timed(lambda: np.loadtxt(path, delimiter=",", skiprows=1), 3)[0]  # noqa: B023
            line(f"Read 100 MB, {columns} columns", timed(lambda: read_table(path), 3)[0], theirs, "`numpy.loadtxt`")  # noqa: B023


def theorem5():
    import tracemalloc

    case = suite.case("layered30")
    ours, s, error = min((fitted(case, method=bochner.ReluLasso(order=6)) for _ in range(3)), key=lambda run: run[0])
    theirs, _, exact = min((fitted(case, method=bochner.SquareRootLasso(6)) for _ in range(3)), key=lambda run: run[0])
    tracemalloc.start()
    fitted(case, method=bochner.ReluLasso(order=6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    remark = f"errors {error:.4e} and {exact:.4e}; {peak / 1e9:.2f} GB; {s.report.candidates[0].label}"
    line("Theorem 5's network", ours, theirs, "our `SquareRootLasso`", remark)


JOBS = {
    job.__name__: job for job in (lasso, network, quick, default, predict, solve, imports, statistics, table, theorem5)
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Job | bochner | Peer | Its time | Peer / bochner | |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        JOBS[name]()
