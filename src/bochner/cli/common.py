"""Options and steps that several commands share."""

import json
import math
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option

import bochner
from bochner.container import holds_model
from bochner.data.readers.arrays import located
from bochner.errors import InputError
from bochner.files import check_writable

Model = Annotated[Path, Argument(help="A model from `bochner fit`.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
MeshFile = Annotated[
    str | None, Option(metavar="FILE", help="The outputs' mesh: .vtu, or points and cells in .npz or .mat.")
]
Effort = Annotated[Literal["quick", "normal", "thorough"], Option(help="The amount of work.")]
Field = Annotated[str | None, Option(metavar="NAME", help="Only this quantity.")]
Derived = Annotated[
    str | None,
    Option(metavar="NAME", help="In place of the field: max, min, mean, integral, argmax, argmin or crossing=VALUE."),
]
Given = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="Fix an input, or narrow it as in load=1:1.5. Repeat it for more."),
]
Seed = Annotated[int, Option(help="One seed gives one result.")]
Workers = Annotated[int | None, Option(help="Runs at a time. [default: one for each core]")]
Retry = Annotated[bool, Option("--retry", help="Run the failed ones again.")]
Reuse = Annotated[bool, Option("--reuse", help="Keep the runs although the simulator has changed.")]


def stop_when_terminated() -> None:
    """A batch system ends a job with this signal. It should stop the runs as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def check_destination(output: Path, *sources: Any, suffixes: tuple[str, ...] = ()) -> None:
    """Fail before the work, and never write over a file that is being read."""
    target = check_writable(output)
    for source in (located(source)[0] for source in sources if source):
        if target.exists() and source.exists() and target.samefile(source):
            raise InputError(f"{output} is one of the files being read. Choose another name with -o.")
    if suffixes and output.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {output}: the name must end in {' or '.join(suffixes)}.")


def check_model_destination(output: Path, *sources: Any) -> None:
    """Runs and models share the suffix .npz, so only a model is ever replaced."""
    check_destination(output, *sources)
    if output.is_file() and output.stat().st_size and not holds_model(output):
        raise InputError(
            f"{output} exists and is not a bochner model, so it is left alone. Choose another name with -o."
        )


def show(figures: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(_plain(figures), indent=2) if as_json else text)


def save_model(s: Any, output: Path, as_json: bool) -> None:
    s.save(output)
    text = f"{s.report}\nsaved   {output}. It holds the runs' inputs and outputs, so share it only as you would those"
    show(asdict(s.report) | {"model": str(output)}, text, as_json)


def _plain(item: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple | np.ndarray):
        return [_plain(value) for value in item]
    item = item.item() if isinstance(item, np.generic) else item
    return None if isinstance(item, float) and not math.isfinite(item) else item


def loaded(model: Path, mesh: str | None, maps: bool = False) -> Any:
    """A surrogate, or with `maps` also a data-to-QoI map."""
    s = bochner.load(model)
    if isinstance(s, bochner.Surrogate):
        return bochner.Surrogate(s.model.on(bochner.read_mesh(mesh))) if mesh else s
    if not (maps and isinstance(s, bochner.DataMap)):
        raise InputError(f"{model} holds a {type(s).__name__}, and this command needs a model from `bochner fit`.")
    return s
