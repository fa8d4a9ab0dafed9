"""`bochner run`."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bochner
from bochner.cli.common import Effort, Json, check_model_destination, show
from bochner.errors import InputError
from bochner.files.arrays import read_gram


def run(
    study: Annotated[Path, Argument(help="A .toml file with [inputs], [simulator] and [run].")],
    n: Annotated[
        int | None, Option("-n", help="The number of runs, or with --tol the most. [default: the file's]")
    ] = None,
    tol: Annotated[float | None, Option(help="Choose runs until a model has this relative error, and save it.")] = None,
    output: Annotated[Path, Option("--output", "-o", help="Where that model goes.")] = Path("model.npz"),
    workers: Annotated[int | None, Option(help="Runs at a time. [default: one for each core]")] = None,
    retry: Annotated[bool, Option("--retry", help="Run the failed ones again.")] = False,
    reuse: Annotated[bool, Option("--reuse", help="Keep the runs although the simulator has changed.")] = False,
    design: Annotated[Path | None, Option("--write-design", help="Only write the points still to run, as CSV.")] = None,
    results: Annotated[
        str | None, Option("--read-results", metavar="PATH", help="Only record results: a table, or numbered files.")
    ] = None,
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
    options: dict[str, Any] = {"workers": table.get("workers") if workers is None else workers}
    options |= {"timeout": simulator.get("timeout"), "retry": retry, "reuse": reuse}
    if results:
        runs = bochner.add_results(results, plan.store, field=simulator.get("field"))
    else:
        if tol is not None:
            check_model_destination(output)
        gram = read_gram(study.parent / table["gram"]) if "gram" in table else None
        # A batch system ends a job with this signal. It should stop the runs as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with plan.executor() as executor:
            shared = plan.store, executor, seed
            if tol is not None:
                s = bochner.learn(
                    plan.simulator(), plan.inputs, tol, n or 1000, gram, *shared, effort=effort, **options
                )
                s.save(output)
                return show(asdict(s.report) | {"model": str(output)}, f"{s.report}\nsaved   {output}", as_json)
            runs = bochner.run(plan.simulator(), plan.inputs, count, *shared, design=kind, **options)
    failed = {failure.id: failure.cause for failure in runs.failed}
    figures = {"finished": len(runs.ids), "failed": failed, "pending": runs.pending, "store": str(plan.store)}
    show(figures, f"{runs}\nstore   {plan.store}", as_json)
    if failed and not len(runs.ids):
        raise InputError("No run has succeeded. Each run's folder has its log.")
    return None
