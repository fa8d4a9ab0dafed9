"""Experiments for Herrmann, Schwab and Zech, whose paper has none."""

import warnings
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np

from bochner import problems
from bochner.inverse.amortized.boxes import Box
from bochner.inverse.amortized.constructed import Construction
from bochner.inverse.inverting import invert
from bochner.inverse.posterior import Posterior
from bochner.inverse.problem.noise import Laplace
from bochner.report.style import panels, styled
from bochner.spaces.inputs.joint import Inputs
from bochner.studies.notebook import Finding, Notebook, Result, Row, column, curves, slope, where

MODELS = (
    "diffusion, affine",
    "diffusion, log-Besov",
    "diffusion, level set",
    "conservation law, affine",
    "conservation law, log-Besov",
)
# The half-width of a box of data, in standard deviations of the noiseless data.
BOX_DEVIATIONS = 2.0


@cache
def _model(name: str) -> tuple[Any, Any, Any]:
    """The solver, three sensors, and the QoI: the solution at a fourth place."""
    modes = problems.sine_modes
    if name.startswith("diffusion"):
        priors = (
            problems.AffinePrior(modes(6, 0.6)),
            problems.LogBesovPrior(modes(6, 0.5), 1.5),
            problems.LevelSetPrior(modes(6, 1, 1)),
        )
        solver = problems.Diffusion(priors[MODELS.index(name)], mesh=problems.unit_square(13))
        rows = solver.sensors([[0.3, 0.3], [0.7, 0.4], [0.4, 0.75], [0.5, 0.5]])
        return solver, rows[:3], rows[3:]
    fluxes = problems.AffinePrior(modes(6, 0.15), lambda q: q[0] ** 2 / 2), problems.LogBesovPrior(modes(6, 0.1), 1.0)
    law = problems.ConservationLaw(fluxes[MODELS.index(name) - 3], time=0.4, cells=80)
    windows = np.exp(-(((law.points - np.array([[-0.45], [0.0], [-0.7], [-0.2]])) / 0.08) ** 2))
    windows /= windows.sum(axis=1, keepdims=True)
    return law, windows[:3], windows[3:]


@cache
def _posterior(name: str, sensors: int, level: float, points: int, laplace: bool = False) -> tuple[Posterior, Box]:
    """The noise is `level` times the standard deviation of the noiseless data."""
    solver, observe, qoi = _model(name)
    observed = solver(Inputs(solver.inputs).sample(500)) @ observe[:sensors].T
    sigma = level * observed.std(axis=0)
    post = invert(
        solver, None, observe[:sensors], Laplace(sigma / np.sqrt(2)) if laplace else sigma, qoi, points=points
    )
    return post, Box.of(BOX_DEVIATIONS * observed.std(axis=0), observed.mean(axis=0), sensors)


def map_error(model: str, sensors: int, method: str, degree: int, points: int) -> Row:
    post, box = _posterior(model, sensors, 1.0, points)
    with warnings.catch_warnings(action="ignore"):
        fast = post.amortize(method, box.edges.diagonal(), box.centre, degree=degree)
    if method == "relu":
        size, depth = fast.network.size, fast.network.depth
    else:
        size, depth = (degree + 1) ** sensors, 0
    return {"largest error": fast.max_error, "size": size, "depth": depth}


def _decay_rate(rows: list[Row]) -> float:
    """κ of error ∝ exp(−κ·degree), fitted to the rows before the error reaches round-off, and to at least two."""
    above_round_off = list(takewhile(lambda row: row["largest error"] > 1e-11, rows))
    rows = rows[: max(2, len(above_round_off))]
    return float(-np.polyfit(column(rows, "degree"), np.log(column(rows, "largest error")), 1)[0])


@styled()
def maps(notebook: Notebook) -> Result:
    points, degrees = (2**11, (4, 8, 12)) if notebook.size.quick else (2**14, (4, 6, 8, 12, 16, 20))
    rows = [
        notebook.row(map_error, model=MODELS[0], sensors=sensors, method=method, degree=degree, points=points)
        for sensors in (1, 2, 3)
        for method in ("polynomial", "rational", "relu")
        for degree in degrees
    ]
    figure, grid = panels(2, 3, 2.8, 10.5)
    findings = []
    for sensors in (1, 2, 3):
        results, networks = where(rows, sensors=sensors), where(rows, sensors=sensors, method="relu")
        curves(grid[sensors - 1], results, "degree", "largest error", "method", log_x=False)
        curves(grid[sensors + 2], networks, "size", "largest error")
        grid[sensors - 1].set_title(f"K = {sensors}")
        grid[sensors + 2].set_title("The ReLU network")
        rates = ", ".join(
            f"{_decay_rate(where(results, method=name)):.2f}" for name in ("polynomial", "rational", "relu")
        )
        growth = f"{slope(networks, 'degree', 'size'):.1f} and {slope(networks, 'degree', 'depth'):.1f}"
        findings += [
            Finding(
                f"K = {sensors}: κ in exp(−κn) for the polynomial, the quotient and the network",
                "positive; for the quotient, any κ in the end",
                rates,
            ),
            Finding(
                f"K = {sensors}: exponents of the network's size and depth in n",
                f"at most {sensors + 1} and {1 if sensors == 1 else 1.5}, but for logarithms",
                growth,
            ),
        ]
    grid[0].legend()
    setting = (
        f"Diffusion with an affine prior in six inputs, held as {points:,} Sobol points. The noise is as large as the "
        f"signal, and the box reaches {BOX_DEVIATIONS:g} deviations. Errors are against the exact map of that same "
        "discrete prior."
    )
    return Result("Propositions 5.2 and 5.3, and Theorem 5.5", setting, findings, {"maps": rows}, {"errors": figure})


def coverage(model: str, points: int, count: int) -> Row:
    return {"coverage": _posterior(model, 2, 1.0, points)[0].calibrate(count).coverage[0]}


@styled()
def models(notebook: Notebook) -> Result:
    points, count = (2**11, 50) if notebook.size.quick else (2**15, 300)
    rows = [
        notebook.row(map_error, model=model, sensors=2, method="polynomial", degree=degree, points=points)
        for model in MODELS
        for degree in (2, 4, 8, 16)
    ]
    checks = [notebook.row(coverage, model=model, points=points, count=count) for model in MODELS]
    figure, (axes,) = panels(1, 1, 3.4, 7.5)
    curves(axes, rows, "degree", "largest error", "model", log_x=False)
    figure.legend(loc="outside right upper")
    findings = [
        Finding(
            check["model"],
            "exponential, however rough the forward map",
            f"κ = {_decay_rate(where(rows, model=check['model'])):.2f}; 90% intervals cover {check['coverage']:.0%}",
        )
        for check in checks
    ]
    setting = f"Polynomial maps of two sensors, from {points:,} solves. Coverage is over {count} simulated data sets."
    return Result(
        "Each equation with each prior", setting, findings, {"maps": rows, "coverage": checks}, {"errors": figure}
    )


def smoothness(noise: str, level: float, points: int) -> Row:
    """Polynomial interpolation of the exact map of one sensor, which `amortize` offers only for Gaussian noise."""
    post, box = _posterior(MODELS[0], 1, level, points, noise == "Laplace")
    weighing, data = post.solver.weighing(0), box.data(np.linspace(-1, 1, 1001)[:, None])
    exact = weighing.moments(data, windowed=False)
    built = {degree: Construction(weighing, box).polynomial(degree) for degree in (2, 4, 8, 16, 32, 64, 128)}
    return {
        "errors": [[degree, np.abs(fitted(data) - exact.mean).max()] for degree, fitted in built.items()],
        "steepest slope": np.abs(np.diff(exact.mean[:, 0]) / np.diff(data[:, 0])).max(),
        "Lipschitz bound": min(post.lipschitz(box.edges[0, 0], box.centre)[0], 1e300),
        "effective points": np.median(exact.size),
    }


@styled()
def noise(notebook: Notebook) -> Result:
    points = 2**11 if notebook.size.quick else 2**15
    cases = [("Laplace", 1.0), *(("Gaussian", level) for level in (1.0, 0.3, 0.1, 0.03))]
    found = [notebook.row(smoothness, noise=kind, level=level, points=points) for kind, level in cases]
    rows = [
        {"noise": f"{row['noise']}, {row['level']:g}", "degree": degree, "largest error": error}
        for row in found
        for degree, error in row.pop("errors")
    ]
    figure, (axes,) = panels(1, 1, 3.4, 7.5)
    curves(axes, rows, "degree", "largest error", "noise")
    figure.legend(loc="outside right upper", title="noise over signal")
    gaussian = [where(rows, noise=f"Gaussian, {level:g}") for _, level in cases[1:]]
    excess = ", ".join(f"{row['Lipschitz bound'] / row['steepest slope']:.0e}" for row in found[1:])
    findings = [
        Finding(
            "Laplace noise: the error's exponent in the degree",
            "Lipschitz, not holomorphic",
            f"{slope(rows[:7], 'degree', 'largest error'):.1f}: algebraic",
        ),
        Finding(
            "Gaussian noise of 1, 0.3, 0.1 and 0.03 times the signal: κ",
            "left open",
            ", ".join(f"{_decay_rate(part):.2g}" for part in gaussian),
        ),
        Finding("The same: Proposition 4.2's constant over the true slope", "at least 1", excess),
        Finding(
            "The same: effective points of the quadrature",
            "left open",
            ", ".join(f"{row['effective points']:,.0f}" for row in found[1:]),
        ),
    ]
    setting = f"Diffusion with an affine prior of {points:,} points, and one sensor. The two noises have one variance."
    return Result(
        "The kind and size of the noise", setting, findings, {"errors": rows, "maps": found}, {"errors": figure}
    )
