"""`bochner run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bochner
from bochner.cli.common import (
    Effort,
    Json,
    Retry,
    Reuse,
    Workers,
    check_model_destination,
    save_model,
    show,
    stop_when_terminated,
)
from bochner.data.readers.observations import read_gram
from bochner.data.readers.runs import read_points
from bochner.errors import InputError


def run(
    study: Annotated[Path, Argument(help="A .toml file with [inputs], [simulator] and [run].")],
    n: Annotated[
        int | None, Option("-n", help="The number of runs, or with --tol the most. [default: the file's]")
    ] = None,
    tol: Annotated[float | None, Option(help="Choose runs until a model has this relative error, and save it.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="Where that model goes.")] = Path("model.npz"),
    workers: Workers = None,
    retry: Retry = False,
    reuse: Reuse = False,
    design: Annotated[Path | None, Option("--write-design", help="Only write the points still to run, as CSV.")] = None,
    results: Annotated[
        str | None, Option("--read-results", metavar="PATH", help="Only record results: a table, or numbered files.")
    ] = None,
    points: Annotated[Path | None, Option(metavar="FILE", help="Also run your own points, from a table.")] = None,
    effort: Effort = "normal",
    as_json: Json = False,
) -> None:
    """Run a simulator, and keep each result. Run it again to resume, or with a larger -n to add runs.

    \b
    Examples:
      bochner run study.toml -n 200
      bochner run study.toml --tol 1e-3 -o model.npz
      bochner run study.toml --write-design design.csv
    """
    from bochner.campaign.study import read_study

    plan = read_study(study)
    table, simulator = plan.tables["run"], plan.tables["simulator"]
    n, tol, seed = table.get("n") if n is None else n, table.get("tol") if tol is None else tol, table.get("seed", 0)
    count, kind = 200 if n is None else n, table.get("design", "sobol")
    if design and results:
        raise InputError("Give --write-design or --read-results, not both.")
    if design:
        written = bochner.write_design(design, plan.inputs, count, plan.store, seed, design=kind)
        return show({"points": written, "design": str(design)}, f"saved   {design}, with {written} points", as_json)
    options = plan.options(workers, retry, reuse)
    if results:
        axis = simulator.get("axis")
        runs = bochner.add_results(results, plan.store, field=simulator.get("field"), axis=axis and str(axis))
    else:
        if tol is not None:
            check_model_destination(output)
        gram = table.get("gram")
        gram = gram if gram in (None, "l2", "h1") else read_gram(study.parent / table["gram"])
        source = points or ("points" in table and study.parent / table["points"])
        own = read_points(source, plan.inputs) if source else None
        stop_when_terminated()
        with plan.executor() as executor:
            shared = plan.store, executor, seed
            if tol is None or own is not None:
                wanted = n if tol is None else None
                runs = bochner.run(plan.simulator(), plan.inputs, wanted, *shared, design=kind, points=own, **options)
            if tol is not None:
                options |= {"effort": effort, "design": table.get("design")}
                s = bochner.learn(plan.simulator(), plan.inputs, tol, n or 1000, gram, *shared, **options)
                return save_model(s, output, as_json)
    failed = {failure.id: failure.cause for failure in runs.failed}
    figures = {"finished": len(runs.ids), "failed": failed, "pending": runs.pending, "store": str(plan.store)}
    show(figures, f"{runs}\nstore   {plan.store}", as_json)
    if failed and not len(runs.ids):
        raise InputError("No run has succeeded. Each run's folder has its log.")
    return None
