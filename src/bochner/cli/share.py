"""export and serve: a model for other programs."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bochner
from bochner.cli.common import Json, Model, check_destination, show


def export(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="Where the graph goes.")] = Path("model.onnx"),
    as_json: Json = False,
) -> None:
    """Write a model as an ONNX graph, and check it under onnxruntime.

    \b
    Example:
      bochner export model.npz -o model.onnx
    """
    check_destination(output, model, suffixes=(".onnx",))
    deviation = bochner.export_onnx(bochner.load(model), output)
    text = f"saved   {output}, which deviates from the model by {deviation:.1e} of its largest value"
    show({"deviation": deviation, "graph": str(output)}, text, as_json)


def serve(
    model: Model,
    port: Annotated[int, Option(help="0 takes a free one.")] = 4242,
    host: Annotated[str, Option(help="Any other address lets whoever can reach it use the model.")] = "127.0.0.1",
    name: Annotated[str, Option(help="The model's name for clients.")] = "forward",
) -> None:
    """Serve a model over UM-Bridge, with gradients, until Ctrl-C.

    \b
    Example:
      bochner serve model.npz --port 4242
    """
    with bochner.Server(bochner.load(model), host, port, name) as server:
        print(f"Serving {name!r} at {server.url}", flush=True)
        server.serve_forever()
