"""A stand-in for a NumPy array that records what is done to it as an ONNX graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError, extra
from bochner.maps.operations import replace_rows, sparse_product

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
    # By the id of the source array, which is held so that its id stays its own.
    constants: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    size: int = 0

    def apply(self, operator: str, arguments: Sequence[Any], example: Array, **attributes: Any) -> Value:
        names = [part.name if isinstance(part, Value) else self._constant(part) for part in arguments]
        result = Value(self, f"bochner/{len(self.nodes)}", example)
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
            name = f"bochner/constant {len(self.constants)}"
            self.constants[id(source)] = source, onnx.numpy_helper.from_array(array, name)
        return str(self.constants[id(source)][1].name)

    def model(self, source: Value, outputs: Mapping[str, Value]) -> Any:
        def declared(name: str, value: Value) -> Any:
            return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["n", *value.shape[1:]])

        ends = [onnx.helper.make_node("Identity", [value.name], [name]) for name, value in outputs.items()]
        graph = onnx.helper.make_graph(
            self.nodes + ends,
            "bochner",
            [declared(source.name, source)],
            [declared(name, value) for name, value in outputs.items()],
            [tensor for _, tensor in self.constants.values()],
        )
        opsets = [onnx.helper.make_opsetid("", 17)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="bochner")


class Value(NDArrayOperatorsMixin):
    """A node of a graph. `example` is what it holds for one point, which gives its shape.

    In-place operations give a new value, so code that goes on to use the name that it assigned works unchanged.
    """

    def __init__(self, graph: Graph, name: str, example: Array) -> None:
        self.graph, self.name, self.example = graph, name, example

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **_: Any) -> Any:
        if ufunc.__name__ in COMPOSED:
            return COMPOSED[ufunc.__name__](*arguments)
        with np.errstate(all="ignore"):
            example = ufunc(*map(_example, arguments))
        return self.graph.apply(OPERATORS[ufunc.__name__], arguments, example)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        match function.__name__, arguments:
            case "where", _:
                return self.graph.apply("Where", arguments, np.where(*map(_example, arguments)))
            case "concatenate", (parts,):
                parts = [part for part in parts if _example(part).size] or parts[:1]
                return self.graph.apply("Concat", parts, function(list(map(_example, parts)), **options), **options)
            case "solve", (matrices, right):
                return _solve(matrices, right)
        return NotImplemented

    def __getitem__(self, key: Any) -> Value:
        """Slices, None, and at most one index or array of indices."""
        value = self
        for axis, part in enumerate(np.index_exp[key]):
            example = value.example[(*[slice(None)] * axis, part)]
            if part is None:
                value = self.graph.apply("Unsqueeze", [value, [axis]], example)
            elif isinstance(part, int):
                value = self.graph.apply("Squeeze", [value._sliced(axis, part, part + 1, example), [axis]], example)
            elif not isinstance(part, slice):
                value = self.graph.apply("Gather", [value, np.asarray(part).tolist()], example, axis=axis)
            elif part != slice(None):
                value = value._sliced(axis, part.start or 0, 2**62 if part.stop is None else part.stop, example)
        return value

    def _sliced(self, axis: int, start: int, stop: int, example: Array) -> Value:
        return self.graph.apply("Slice", [self, [start], [stop], [axis]], example)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def mT(self) -> Value:
        *leading, rows, columns = range(self.example.ndim)
        return self.graph.apply("Transpose", [self], self.example.mT, perm=[*leading, columns, rows])

    def reshape(self, *shape: int) -> Value:
        return self.graph.apply("Reshape", [self, list(shape)], self.example.reshape(shape))

    def sum(self, axis: int) -> Value:
        return self.graph.apply("ReduceSum", [self, [axis]], self.example.sum(axis), keepdims=0)


def _example(x: Any) -> Any:
    return x.example if isinstance(x, Value) else x


def _solve(matrices: Any, right: Any) -> Any:
    """Gaussian elimination without pivoting, which is stable for positive definite matrices."""
    rest, rows = np.concatenate([matrices, right], axis=2), []
    for remaining in range(matrices.shape[1], 0, -1):
        rows.append(rest[:, :1, 1:] / rest[:, :1, :1])
        if remaining > 1:
            rest = rest[:, 1:, 1:] - rest[:, 1:, :1] @ rows[-1]
    solution = rows[-1]
    for row in rows[-2::-1]:
        solution = np.concatenate([row[:, :, -1:] - row[:, :, :-1] @ solution, solution], axis=1)
    return solution


@sparse_product.register
def _sparse_product(x: Value, weights: sparse.csr_array) -> Any:
    """ONNX has no sparse product, so each row gathers its few inputs. Full rows use a dense one."""
    counts = np.diff(weights.indptr)
    longest = int(counts.max(initial=0))
    if 8 * longest >= weights.shape[1] or not longest:
        return x @ weights.toarray().T
    places = np.minimum(weights.indptr[:-1] + np.arange(longest)[:, None], weights.nnz - 1)
    entries = weights.data[places] * (np.arange(longest)[:, None] < counts)
    return (x[:, weights.indices[places]] * entries).sum(1)


@replace_rows.register
def _replace_rows(rows: Value, mask: Value, function: Callable[..., Value], *arguments: Value) -> Value:
    """The function runs on the rows in the mask alone, which are usually none."""
    graph = rows.graph
    chosen = graph.apply("NonZero", [mask], np.zeros((1, 1))).mT
    replacement = function(*(graph.apply("Compress", [part, mask], part.example, axis=0) for part in arguments))
    return graph.apply("ScatterND", [rows, chosen, replacement], rows.example)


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
