"""`bochner reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bochner
from bochner.cli.common import Json, show


def reproduce(
    name: Annotated[str, Argument(help="all; or affine, layered, theorem5 (first paper); or maps, models, noise.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")] = Path("reproduced"),
    quick: Annotated[bool, Option("--quick", help="Minutes, where the papers' size takes hours.")] = False,
    epochs: Annotated[int | None, Option(help="For each network. [default: 50000]")] = None,
    trials: Annotated[int | None, Option(help="For Figure 3. [default: 10]")] = None,
    as_json: Json = False,
) -> None:
    """Run the papers' experiments, and set the results beside theirs. Run it again to resume.

    \b
    Example:
      bochner reproduce all --quick
    """
    results, lines = bochner.reproduce(name, output, quick, epochs, trials), []
    for result in results.values():
        lines += [
            result.title,
            *(f"  {f.subject}\n    paper: {f.paper}\n    here:  {f.ours}" for f in result.findings),
            "",
        ]
    figures = {key: [vars(finding) for finding in result.findings] for key, result in results.items()}
    show(figures, "\n".join([*lines, f"saved   {output / name}.html, with figures and CSV files beside it"]), as_json)
