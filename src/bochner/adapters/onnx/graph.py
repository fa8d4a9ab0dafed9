"""A stand-in for a NumPy array that records what is done to it as an ONNX graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bochner.errors import InputError, extra

onnx = extra("onnx", "onnx")

# An ONNX file is one protobuf message, which ends at 2 GB.
LARGEST_FILE = 1_900_000_000
OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "matmul": "MatMul",
    "negative": "Neg",
    "absolute": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "tanh": "Tanh",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
}


@dataclass
class Graph:
    nodes: list[Any] = field(default_factory=list)
    constants: dict[int, tuple[Any, Any]] = field(
        default_factory=dict
    )  # the source is held so that its id stays its own
    size: int = 0

    def apply(self, operator: str, *arguments: Any, **attributes: Any) -> "Value":
        names = [part.name if isinstance(part, Value) else self._constant(part) for part in arguments]
        result = Value(self, f"v{len(self.nodes)}")
        self.nodes.append(onnx.helper.make_node(operator, names, [result.name], **attributes))
        return result

    def _constant(self, source: Any) -> str:
        """A list holds indices. Other numbers are float64."""
        if id(source) not in self.constants:
            array = np.asarray(source)
            array = array.astype(np.int64 if isinstance(source, list) else bool if array.dtype == bool else float)
            self.size += array.nbytes
            if self.size > LARGEST_FILE:
                raise InputError("The model is past ONNX's limit of 2 GB. Export `s.functional(weights)` instead.")
            self.constants[id(source)] = source, onnx.numpy_helper.from_array(array, f"c{len(self.constants)}")
        return str(self.constants[id(source)][1].name)

    def model(self, inputs: int, outputs: dict[str, tuple["Value", tuple[int, ...]]]) -> Any:
        def declared(name: str, shape: tuple[int, ...]) -> Any:
            return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["n", *map(int, shape)])

        ends = [onnx.helper.make_node("Identity", [value.name], [name]) for name, (value, _) in outputs.items()]
        graph = onnx.helper.make_graph(
            self.nodes + ends,
            "bochner",
            [declared("x", (inputs,))],
            [declared(name, shape) for name, (_, shape) in outputs.items()],
            [tensor for _, tensor in self.constants.values()],
        )
        opsets = [onnx.helper.make_opsetid("", 17)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="bochner")


class Value(NDArrayOperatorsMixin):
    """In-place operations give a new value, so code that goes on to use the name that it assigned works unchanged."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **_: Any) -> Any:
        if ufunc.__name__ in COMPOSED:
            return COMPOSED[ufunc.__name__](*arguments)
        return self.graph.apply(OPERATORS[ufunc.__name__], *arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        match function.__name__, arguments:
            case "where", (condition, first, second):
                return self.graph.apply("Where", condition, first, second)
            case "clip", (x, low, high):
                return np.minimum(np.maximum(x, low), high)
            case "outer", (first, second):
                return first.reshape(-1, 1) * second
            case "einsum", ("ij,ij->i", first, second):
                return (first * second).sum(1)
            case "hstack", (parts,):
                return self.graph.apply("Concat", *parts, axis=1)
        return NotImplemented

    def __getitem__(self, key: tuple[Any, ...]) -> "Value":
        """Slices, None, and at most one array of indices."""
        value = self
        for axis, part in enumerate(key):
            if part is None:
                value = self.graph.apply("Unsqueeze", value, [axis])
            elif not isinstance(part, slice):
                value = self.graph.apply("Gather", value, np.asarray(part).tolist(), axis=axis)
            elif part != slice(None):
                stop = 2**62 if part.stop is None else part.stop
                value = self.graph.apply("Slice", value, [part.start or 0], [stop], [axis])
        return value

    def reshape(self, *shape: int) -> "Value":
        return self.graph.apply("Reshape", self, list(shape))

    def transpose(self, *axes: int) -> "Value":
        return self.graph.apply("Transpose", self, perm=list(axes))

    def sum(self, axis: int) -> "Value":
        return self.graph.apply("ReduceSum", self, [axis], keepdims=0)


def _log1p(x: Any) -> Any:
    """The second term restores what rounding 1 + x lost."""
    u = 1 + x
    return np.log(u) + (x - (u - 1)) / u


def _expm1(x: Any) -> Any:
    return np.where(np.abs(x) > 1e-3, np.exp(x) - 1, x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5)))))


def _arcsinh(x: Any) -> Any:
    size = _log1p(np.abs(x) + x * x / (1 + np.sqrt(1 + x * x)))
    return np.where(x > 0, size, -size)


# ONNX lacks these, or onnxruntime lacks them in float64.
COMPOSED: dict[str, Callable[[Any], Any]] = {"log1p": _log1p, "expm1": _expm1, "arcsinh": _arcsinh}
