"""The experiments of Adcock, Brugiapaglia, Dexter and Moraga, and their Theorem 5."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np

from bochner import problems
from bochner.arrays import Array
from bochner.maps.perceptron import hidden
from bochner.methods.settings import Activation, Lasso, Loss, Network, ReluLasso
from bochner.report.canvas import Canvas
from bochner.report.style import panels, plain_ticks, styled
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.quantity import Quantity
from bochner.studies.notebook import Finding, Notebook, Result, Row, column, curves, slope, where
from bochner.studies.quadrature import sparse_grid
from bochner.surrogate.fitting import fit

ACTIVATIONS = ("tanh", "relu", "leaky_relu")
# The inputs at which the paper's Figure 2 shows the solution.
FIGURE2_POINT = np.array([[0.995184, 0.0]])
TEST_RUNS, TEST_SEED = 2_000, 1_000


@cache
def _problem(name: str) -> tuple[Any, dict[str, tuple[Array, Array, Array]]]:
    """The problem, and its test sets as points, fields and weights."""
    problem = getattr(problems, name)()
    tests = {"random points": (*problem.sample(TEST_RUNS, TEST_SEED), np.full(TEST_RUNS, 1 / TEST_RUNS))}
    if name == "layered30":
        points, weights = sparse_grid(problem.dimension)
        tests["sparse grid"] = points, problem(points), weights
    return problem, tests


def _norm(fields: Array, gram: Any, weights: Any = 1.0) -> float:
    return float(np.sqrt(abs(np.sum(weights * np.einsum("ik,ik->i", fields @ gram, fields)))))


def _errors(name: str, predict: Callable[[Array], Array]) -> Row:
    """The L² and H¹₀ errors on each test set. They are absolute, as in the paper."""
    problem, tests = _problem(name)
    return {
        f"{norm} error, {rule}": _norm(predict(points) - truth, gram, weights)
        for rule, (points, truth, weights) in tests.items()
        for norm, gram in [("L²", problem.mass), ("H¹₀", problem.stiffness)]
    }


def _train(settings: Network, name: str, runs: int, trial: int) -> tuple[Callable[[Array], Array], Array, float]:
    from bochner.methods.network import paper

    problem = _problem(name)[0]
    (params, values), started = problem.sample(runs, trial), time.perf_counter()
    trained = paper.train(settings, params, values, problem.stiffness, trial)
    *layers, last = trained.layers

    def predict(x: Array) -> Array:
        return hidden(np, layers, x, settings.activation, False) @ last[:-1] + last[-1]

    return predict, trained.losses, time.perf_counter() - started


def affine_network(activation: Activation, loss: Loss, epochs: int) -> Row:
    predict, losses, seconds = _train(Network(activation, loss=loss, epochs=epochs), "affine2", 400, 0)
    shown = np.unique(np.geomspace(1, len(losses), 200).astype(int))
    figures = {"epochs run": len(losses), "seconds": seconds, "final loss": losses[-1]}
    return (
        figures
        | _errors("affine2", predict)
        | {"history": [shown, losses[shown - 1]], "field": predict(FIGURE2_POINT)[0]}
    )


@styled()
def affine(notebook: Notebook) -> Result:
    epochs, problem = notebook.size.epochs, _problem("affine2")[0]
    rows = [
        notebook.row(affine_network, activation=a, loss=loss, epochs=epochs)
        for loss in ("mse", "v_norm")
        for a in ACTIVATIONS
    ]
    first, (training, *bars) = panels(1, 3, 3.2, 10.5)
    names = [f"{row['activation']}, {row['loss']}" for row in rows]
    for k, (row, name) in enumerate(zip(rows, names, strict=True)):
        training.loglog(*row["history"], "-" if row["loss"] == "mse" else "--", color=f"C{k % 3}", label=name)
    training.set(xlabel="epoch", ylabel="training loss")
    for axis in (training.xaxis, training.yaxis):
        plain_ticks(axis)
    training.legend(fontsize=7.5)
    for axes, norm in zip(bars, ("L²", "H¹₀"), strict=True):
        axes.barh(names[::-1], column(rows, f"{norm} error, random points")[::-1], color=["C2", "C1", "C0"])
        axes.set(xlabel=f"{norm} error")

    truth, early = problem(FIGURE2_POINT)[0], notebook.row(affine_network, activation="tanh", loss="mse", epochs=2)
    canvas = Canvas(Quantity("", truth.shape).on(Mesh(problem.points, problem.cells)))
    second, grid = panels(1, 3, 3.0, 10.5)
    fields = {
        "Early, after 2 epochs": early["field"],
        f"After {rows[0]['epochs run']} epochs": rows[0]["field"],
        "Solver": truth,
    }
    for axes, (title, values) in zip(grid, fields.items(), strict=True):
        second.colorbar(canvas.paint(axes, np.array(values), title), ax=axes, shrink=0.8)

    difference = np.array([rows[0]["field"]]) - truth
    findings = []
    for norm in ("L²", "H¹₀"):
        with_mse, with_v_norm = np.split(column(rows, f"{norm} error, random points"), 2)
        findings.append(
            Finding(
                f"The V-norm loss against the MSE: ratio of {norm} errors for tanh, ReLU and leaky ReLU",
                "above 1",
                ", ".join(f"{ratio:.2g}" for ratio in with_v_norm / with_mse),
            )
        )
    tanh_epochs = f"{rows[0]['epochs run']:,}"
    if rows[0]["final loss"] > 5e-7:
        tanh_epochs += " (not reached)"
    epoch_seconds = column(rows, "seconds") / column(rows, "epochs run")
    ratios = epoch_seconds[3:] / epoch_seconds[:3]
    slowdown = np.median(ratios)
    findings += [
        Finding(
            "Time of an epoch, V-norm loss over MSE",
            "above 1",
            f"{slowdown:.2g}",
        ),
        Finding(
            "Least L² error with the MSE", "of order 1e-3", f"{column(rows[:3], 'L² error, random points').min():.1e}"
        ),
        Finding("Epochs until tanh reaches the tolerance", "2,045", tanh_epochs),
        Finding(
            "Figure 2's errors in L² and H¹",
            "8.4e-4, 2.3e-2",
            f"{_norm(difference, problem.mass):.1e}, {_norm(difference, problem.mass + problem.stiffness):.1e}",
        ),
    ]
    table = [{name: value for name, value in row.items() if name not in ("history", "field")} for row in rows]
    setting = (
        f"5×50 networks on 400 runs, for at most {epochs:,} epochs (the paper: 50,000, and other sizes too). Errors "
        f"are absolute, on {TEST_RUNS:,} random points. The paper does not give its source term, which is 10 here."
    )
    return Result(
        "Figures 1 and 2: an affine coefficient",
        setting,
        findings,
        {"networks": table},
        {"figure1": first, "figure2": second},
    )


def layered_fit(method: str, runs: int, trial: int, epochs: int | None) -> Row:
    if epochs is not None:
        settings = Network(cast(Activation, method), epochs=epochs)
        predict, _, seconds = _train(settings, "layered30", runs, trial)
        return {"seconds": seconds} | _errors("layered30", predict)
    problem = _problem("layered30")[0]
    (params, values), started = problem.sample(runs, trial), time.perf_counter()
    s = fit(
        params, values, problem.inputs, problem.stiffness, Lasso(order=6) if method == "SCS" else "auto", seed=trial
    )
    return {"seconds": time.perf_counter() - started} | _errors("layered30", s.predict)


@styled()
def layered(notebook: Notebook) -> Result:
    size = notebook.size
    counts = (75, 675) if size.quick else (75, 225, 675)
    rows = [
        notebook.row(
            layered_fit, method=method, runs=runs, trial=trial, epochs=size.epochs if method in ACTIVATIONS else None
        )
        for trial in range(size.trials)
        for runs in counts
        for method in ("SCS", *ACTIVATIONS, "default")
    ]
    figure, grid = panels(2, 3, 3.0, 10.5)
    measures = [f"{norm} error, {rule}" for rule in ("sparse grid", "random points") for norm in ("L²", "H¹₀")]
    for axes, measure in zip(grid, [*measures[:2], "seconds", *measures[2:]], strict=False):
        curves(axes, rows, "runs", measure, "method")
    grid[-1].set_axis_off()
    grid[-1].legend(*grid[0].get_legend_handles_labels(), loc="center")

    def gain(method: str, measure: str) -> float:
        error, scs_error = (column(where(rows, method=name, runs=675), measure).mean() for name in (method, "SCS"))
        return float(scs_error / error)

    findings = []
    for measure, claimed in zip(measures, (3.2, 2.15) * 2, strict=True):
        verdict = "holds" if gain("tanh", measure) >= 0.9 * claimed else "does not hold"
        ours = f"{gain('tanh', measure):.2f}: {verdict}. The default fit: {gain('default', measure):.1f}"
        findings.append(
            Finding(f"SCS over the tanh network at 675 runs: {measure}", f"{claimed}, on the sparse grid", ours)
        )
    setting = (
        f"{size.trials} of the paper's 10 trials at {', '.join(map(str, counts))} runs, with 5×50 networks trained "
        f"for at most {size.epochs:,} of its 50,000 epochs. SCS is the LASSO of order 6 with our default penalty. The "
        "sparse grid has 1,861 points, and weights whose sizes add to 190, so its sum of squared errors can cancel to "
        "almost nothing."
    )
    return Result(
        "Figure 3: a layered coefficient in 30 inputs", setting, findings, {"fits": rows}, {"figure3": figure}
    )


def theorem_fit(runs: int = 400, noise: float = 0.0, nodes: int = 33, true_nodes: int = 33) -> Row:
    problem, exact = (problems.affine2(problems.unit_square(count)) for count in (nodes, true_nodes))
    (params, values), (points, truth) = problem.sample(runs), exact.sample(100, TEST_SEED)
    errors = np.random.default_rng(0).standard_normal(values.shape) * (np.ptp(values, axis=0) > 0)
    errors *= noise * _norm(values, problem.stiffness) / _norm(errors, problem.stiffness)
    s = fit(params, values + errors, problem.inputs, problem.stiffness, ReluLasso(order=24))
    predicted = s.predict(points) @ Mesh(problem.points, problem.cells).interpolation(exact.points).T
    return {"error": _norm(predicted - truth, exact.stiffness) / _norm(truth, exact.stiffness)}


def shuffled_fit(shuffle: int) -> Row:
    problem = problems.Diffusion(problems.AffinePrior(problems.sine_modes(8, 0.5)), mesh=problems.unit_square(17))
    (params, values), (points, truth) = problem.sample(150), problem.sample(300, TEST_SEED)
    order = np.random.default_rng(shuffle).permutation(8) if shuffle else np.arange(8)
    s = fit(params[:, order], values, [(-1, 1)] * 8, problem.stiffness, ReluLasso(order=8))
    return {"error": _norm(s.predict(points[:, order]) - truth, problem.stiffness) / _norm(truth, problem.stiffness)}


@styled()
def theorem5(notebook: Notebook) -> Result:
    finest = 65 if notebook.size.quick else 257
    tables = {
        "runs": [notebook.row(theorem_fit, runs=runs) for runs in (6, 12, 25, 50, 100, 200)],
        "noise": [notebook.row(theorem_fit, noise=noise) for noise in (1e-4, 1e-3, 1e-2, 1e-1)],
        "nodes": [
            notebook.row(theorem_fit, nodes=n, true_nodes=finest) for n in (5, 9, 17, 33, 65) if 4 * n < finest + 4
        ],
        "shuffle": [notebook.row(shuffled_fit, shuffle=shuffle) for shuffle in range(4)],
    }
    figure, grid = panels(1, 3, 3.0, 10.5)
    for axes, name in zip(grid, tables, strict=False):
        curves(axes, tables[name], name, "error")
    runs, shuffled = tables["runs"], column(tables["shuffle"], "error")
    widths = [{"width": 1 / (row["nodes"] - 1), "error": row["error"]} for row in tables["nodes"]]
    rates = f"{slope(runs[:3], 'runs', 'error'):.1f} at first, then {slope(runs[3:], 'runs', 'error'):.1f}"
    findings = [
        Finding("Approximation error: its exponent in the runs", "ever steeper", rates),
        Finding(
            "Measurement error: its exponent in the noise",
            "at most linear",
            f"{slope(tables['noise'], 'noise', 'error'):.2f}",
        ),
        Finding(
            "Discretisation error: its exponent in the mesh width",
            "1, the mesh's own",
            f"{slope(widths, 'width', 'error'):.2f}",
        ),
        Finding(
            "Change of the error when 8 unequal inputs are shuffled",
            "none",
            f"{np.ptp(shuffled) / shuffled.mean():.0e} of it",
        ),
    ]
    setting = (
        "The theorem's network, of order 24, on the affine coefficient, with relative H¹₀ errors. The paper has no "
        "such experiment. One thing varies at a time from 400 runs without noise. Meshes are judged against "
        f"{finest} nodes a side."
    )
    return Result("Theorem 5: the three errors", setting, findings, tables, {"errors": figure})
