"""`export_onnx`."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bochner import relu
from bochner.adapters.onnx.graph import Graph, Value, onnx
from bochner.arrays import Array, blocks
from bochner.errors import InputError, extra, warn
from bochner.files import PathLike, check_writable, replacing
from bochner.inverse.amortized.datamap import DataMap
from bochner.maps.base import Tensor
from bochner.model.model import Model
from bochner.surrogate.surrogate import Surrogate

CHECKED_POINTS = 256


def export_onnx(model: Surrogate[Any] | DataMap | relu.Network, path: PathLike) -> float:
    """Write a model as an ONNX graph, and check it under onnxruntime. This needs the `onnx` extra.

    The input "x" is float64, (n, inputs), in your units. A text category is its position in the list, counted from 0.
    The output "y" is what `predict` gives. A dict of quantities gives one output for each, under its name, and a
    data-to-QoI map has a second output "std". The graph's metadata hold the names, units and categories as JSON.

    Parameters
    ----------
    model : Surrogate, DataMap or relu.Network
    path : str or path

    Returns
    -------
    float
        The largest deviation from `predict` on random points, relative to the largest value of that output.

    Examples
    --------
    >>> bochner.export_onnx(s, "model.onnx") < 1e-9
    True
    """
    check_writable(path)
    runtime, (points, formula, notes) = extra("onnxruntime", "onnx"), _described(model)
    source = Value(Graph(), "x", points[:1])
    written = source.graph.model(source, formula(source))
    onnx.helper.set_model_props(written, {key: json.dumps(note) for key, note in notes.items()})
    content, sizes = written.SerializeToString(), sum(np.size(value) for value in formula(points[:1]).values())
    del written, source
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    apart = largest = np.zeros(1)
    for rows in blocks(len(points), sizes + 100_000):
        pairs = list(zip(session.run(None, {"x": points[rows]}), formula(points[rows]).values(), strict=True))
        # Places outside a shape are NaN in both.
        pairs = [(np.where(np.isnan(own) & np.isnan(found), 0, found), np.nan_to_num(own)) for found, own in pairs]
        apart = np.maximum(apart, [np.abs(found - expected).max() for found, expected in pairs])
        largest = np.maximum(largest, [np.abs(expected).max() for _, expected in pairs])
    deviation = float((apart / np.where(largest > 0, largest, 1.0)).max())
    if not deviation <= max(0.05 * model.error, 1e-9):
        warn(f"The exported graph deviates from the model by {deviation:.1e}, beside an error of {model.error:.1e}.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return deviation


def _described(model: Any) -> tuple[Array, Callable[[Tensor], dict[str, Tensor]], dict[str, Any]]:
    """Points to check on, the outputs by name as a function of the input, and the metadata."""
    if isinstance(model, Surrogate):
        model.model.check_formula("exported")
        points = model.inputs.from_reference(model.inputs.sample_reference(CHECKED_POINTS))
        return points, partial(_outputs, model.model), model.model.names()
    if isinstance(model, DataMap):
        notes = {"inputs": model.sensors, "outputs": model.names}
        return model.examples, lambda x: {"y": model.mean(x), "std": model.spread(x)}, notes
    if isinstance(model, relu.Network):
        low, high = model.domain
        return np.random.default_rng(0).uniform(low, high, (CHECKED_POINTS, len(low))), lambda x: {"y": model(x)}, {}
    raise InputError(f"export_onnx takes a surrogate, a data-to-QoI map or a ReLU network, not {model!r}.")


def _outputs(model: Model, x: Tensor) -> dict[str, Tensor]:
    model.check_places()
    outputs, reference = model.outputs, model.inputs.to_reference(x)
    coordinates = model.map(reference) if model.rank else None
    parts = [
        part.basis.fields(coordinates[:, modes])
        if coordinates is not None and part.rank
        else 0 * x[:, :1] + part.basis.offset
        for part, modes in zip(model.parts, model.modes, strict=True)
    ]
    for k, part in enumerate(model.parts):
        if part.bounds is not None:
            parts[k] = part.bounds.clip(parts[k])
        if (domain := part.geometry.domain) is not None:
            parts[k] = np.where(domain.absent(reference), np.nan, parts[k])
    if outputs.shape is None:
        # The name x is the input's.
        return {
            "x_" if q.name == "x" else q.name: part.reshape(-1, *q.shape)
            for q, part in zip(outputs, parts, strict=True)
        }
    flat = parts[0]
    if outputs.positions is not None:
        flat = np.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(outputs.positions))]
    return {"y": flat.reshape(-1, *outputs.shape)}
