"""`export_onnx`."""

import json
from typing import Any

import numpy as np

from bochner import relu
from bochner.adapters.onnx.graph import Graph, Value, onnx
from bochner.adapters.onnx.members import to_reference, traced
from bochner.arrays import blocks
from bochner.errors import InputError, extra, warn
from bochner.files.atomic import PathLike, check_writable, replacing
from bochner.inverse.datamap import DataMap
from bochner.surrogate.model import Surrogate

CHECKED_POINTS = 256


def export_onnx(model: Surrogate | DataMap | relu.Network, path: PathLike) -> float:
    """Write a graph from "x" (n, inputs) to "y", which is `model.predict(x)`. Both are float64, in the user's units.

    A data-to-QoI map has a second output, "std". Returns the largest deviation of "y" from `predict` that onnxruntime
    gives on random points, relative to the largest value predicted.
    """
    check_writable(path)
    runtime, graph, rng = extra("onnxruntime", "onnx"), Graph(), np.random.default_rng(0)
    x: Any = Value(graph, "x")
    notes: dict[str, str] = {}
    if isinstance(model, Surrogate):
        points, reference = model.inputs.sample(CHECKED_POINTS), to_reference(model.inputs, x)
        if len(model.basis.vectors):
            fields = traced(model.map, reference) @ model.basis.vectors + model.basis.offset
        else:
            fields = 0 * x[:, :1] + model.basis.offset
        outputs = {"y": (fields.reshape(-1, *model.field_shape), model.field_shape)}
        notes = {"inputs": json.dumps(model.inputs.names), "outputs": json.dumps(model.output_names)}
    elif isinstance(model, DataMap):
        points, parts = model.examples, {"y": model.mean, "std": model.spread}
        outputs = {name: (traced(part, x), (len(model.names),)) for name, part in parts.items()}
        notes = {"outputs": json.dumps(model.names)}
    elif isinstance(model, relu.Network):
        points = rng.uniform(model.domain[0], model.domain[1], (CHECKED_POINTS, model.domain.shape[1]))
        outputs = {"y": (traced(model, x), model.image.shape[1:])}
    else:
        raise InputError(f"export_onnx takes a surrogate, a data-to-QoI map or a ReLU network, not {model!r}.")
    written = graph.model(points.shape[1], outputs)
    onnx.helper.set_model_props(written, notes)
    content = written.SerializeToString()
    del written, graph

    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    apart = largest = 0.0
    for rows in blocks(len(points), int(np.prod(outputs["y"][1])) + 100_000):
        expected = model.predict(points[rows])
        apart = np.maximum(apart, np.abs(session.run(["y"], {"x": points[rows]})[0] - expected).max())
        largest = max(largest, np.abs(expected).max())
    deviation = float(apart / (largest or 1.0))
    if not deviation <= max(0.05 * model.error, 1e-9):
        warn(f"The exported graph deviates from the model by {deviation:.1e}, beside an error of {model.error:.1e}.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return deviation
