"""`bochner demo`: the whole job on a built-in problem."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import bochner
from bochner import progress
from bochner.cli.common import Effort, Json, Seed, check_destination, show
from bochner.errors import InputError
from bochner.files import replacing

TEST_RUNS = 2_000


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where the picture goes.")] = Path("demo.png"),
    runs: Annotated[int, Option(min=5, max=100_000, help="Simulator runs to learn from.")] = 675,
    effort: Effort = "normal",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Solve, fit and check a diffusion problem with 30 inputs.

    \b
    Example:
      bochner demo --runs 200 --effort quick
    """
    check_destination(output)
    if output.suffix.lower() not in (".png", ".pdf", ".svg") or seed < 0:
        raise InputError("The picture's name must end in .png, .pdf or .svg, and the seed must not be negative.")
    problem = bochner.problems.layered30()
    with progress.showing("Solving"):
        params, values = problem.sample(runs, seed)
        points, truth = problem.sample(TEST_RUNS, seed + 1)
    started = time.perf_counter()
    mesh = bochner.Mesh(problem.points, problem.cells)
    s = bochner.fit(params, values, problem.inputs, problem.stiffness, effort=effort, seed=seed, mesh=mesh)
    seconds = time.perf_counter() - started

    missed, sizes = (np.einsum("ik,ik->i", u @ problem.stiffness, u) for u in (s.predict(points) - truth, truth))
    error, typical = float(np.sqrt(missed.sum() / sizes.sum())), np.argsort(missed)[len(missed) // 2]
    with replacing(output) as scratch:
        bochner.plots.comparison(s, points[typical], truth[typical]).savefig(scratch, dpi=130)
    figures = {"true_error": error, "error": s.error, "error_interval": s.error_interval, "seconds": seconds}
    text = (
        f"Diffusion through a layered medium, fitted in {seconds:.0f} s. Errors are in the H¹₀ norm.\n\n{s.report}\n\n"
        f"estimated error  {s.error:.2e}  from the {runs} runs alone\n"
        f"true error       {error:.2e}  on {TEST_RUNS} new solves\n"
        f"saved            {output}, a typical new solve beside its prediction"
    )
    show(figures | {"picture": str(output)}, text, as_json)
