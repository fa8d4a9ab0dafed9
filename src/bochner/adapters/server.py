"""A surrogate or data-to-QoI map as a UM-Bridge model, by protocol 1.0.

The `umbridge` package's own server listens on every interface and has no size limit, so this one is the standard
library's.
"""

import json
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

from bochner.arrays import Array, consecutive
from bochner.errors import InputError, checked_count, listing
from bochner.inverse.amortized.datamap import DataMap
from bochner.spaces.inputs.discrete import Choice
from bochner.spaces.inputs.joint import Inputs
from bochner.surrogate.surrogate import Surrogate

# A request may hold this many bytes, and BYTES_A_NUMBER more for each input and output of the model.
SMALL_REQUEST, BYTES_A_NUMBER = 65_536, 32
# Seconds for which a silent connection is kept.
PATIENCE = 30


class Refusal(Exception):
    def __init__(self, kind: str, message: str, status: int = 400) -> None:
        self.status, self.content = status, {"error": {"type": kind, "message": message}}


class Server(ThreadingHTTPServer):
    """A model as a UM-Bridge server. It listens from the moment that it is made, and answers during `serve_forever()`.

    A dict of quantities gives one output vector for each, and each is also served as a model under its own name.
    `GET /Names` gives the names, units and categories.

    Parameters
    ----------
    model : Surrogate or DataMap
    host : str
        There is no authentication, so any other address lets whoever can reach it use the model.
    port : int
        0 takes a free one.
    name : str
        The model's name for clients.

    Examples
    --------
    >>> with bochner.Server(s, port=0) as server:
    ...     server.url.startswith("http://127.0.0.1:")
    True
    """

    request_queue_size = 128

    def __init__(
        self, model: Surrogate[Any] | DataMap, host: str = "127.0.0.1", port: int = 4242, name: str = "forward"
    ) -> None:
        if not isinstance(model, Surrogate | DataMap):
            raise InputError(f"Only a surrogate or a data-to-QoI map can be served, not {model!r}.")
        self.model, self.models = model, {name: model}
        if isinstance(model, Surrogate) and model.outputs.as_dict:
            self.models |= {own: model[own] for own in model.outputs.names if own != name}
        super().__init__((host, checked_count(port, "port", 65_535, least=0)), Handler)

    @property
    def url(self) -> str:
        return "http://{}:{}".format(*self.server_address[:2])

    @property
    def names(self) -> dict[str, Any]:
        model = self.model
        return (
            model.model.names() if isinstance(model, Surrogate) else {"inputs": model.sensors, "outputs": model.names}
        )

    @cached_property
    def longest_request(self) -> int:
        inputs, outputs = _sizes(self.model)
        return SMALL_REQUEST + BYTES_A_NUMBER * (inputs + sum(outputs))

    def answer(self, route: str, request: Any) -> dict[str, Any]:
        if not isinstance(request, dict) or str(request.get("name")) not in self.models:
            raise Refusal("ModelNotFound", f"The models here are {listing(self.models, 30)}.")
        served = self.models[request["name"]]
        (inputs, outputs), smooth = _sizes(served), isinstance(served, Surrogate)
        if route == "/ModelInfo":
            return {"support": {"Evaluate": True, "Gradient": smooth, "ApplyJacobian": smooth, "ApplyHessian": False}}
        if route == "/InputSizes":
            return {"inputSizes": [inputs]}
        if route == "/OutputSizes":
            return {"outputSizes": outputs}
        if route not in (("/Evaluate", "/Gradient", "/ApplyJacobian") if smooth else ("/Evaluate",)):
            raise Refusal("UnsupportedFeature", f"This model does not support {route[:40]}.")
        point, vectors = _numbers(request, "input", (1, inputs)), consecutive(outputs)
        if isinstance(served, DataMap):
            return {"output": _finite(served.predict(point))}
        model, table = served.model, served.model.query(_decoded(served.inputs, point))
        if route == "/Evaluate":
            flat = model.at_reference(model.inputs.to_reference(table))[0]
            return {"output": [_finite(flat[vector]) for vector in vectors]}
        if request.get("inWrt") != 0 or request.get("outWrt") not in range(len(outputs)):
            raise Refusal("InvalidInput", f"inWrt must be 0, and outWrt below {len(outputs)}.")
        slopes, wanted = model.slopes(table)[0], int(request["outWrt"])
        free = model.is_free(model.inputs.to_reference(table))[0]
        if route == "/ApplyJacobian":
            changes = free * model.changes(_numbers(request, "vec", (inputs,)) @ slopes)
            return {"output": _finite(changes[vectors[wanted]])}
        weights = np.zeros((1, sum(outputs)))
        weights[0, vectors[wanted]] = _numbers(request, "sens", (outputs[wanted],))
        return {"output": _finite(slopes @ model.reading(free * weights).matrix[:, 0])}


def _sizes(model: Surrogate[Any] | DataMap) -> tuple[int, list[int]]:
    """Of the input vector, and of each output vector."""
    if isinstance(model, DataMap):
        return model.examples.shape[1], [len(model.names)]
    outputs = model.outputs
    return model.inputs.width, [quantity.size for quantity in outputs] if outputs.as_dict else [outputs.size]


def _decoded(inputs: Inputs, point: Array) -> Array:
    """The protocol has only numbers, so a text category comes as its position in the list."""
    for (name, variable), columns in zip(inputs.items(), inputs.columns, strict=True):
        if isinstance(variable, Choice) and variable.has_labels and variable.unexpected(point[:, columns]).any():
            codes = listing((f"{k} for {label}" for k, label in enumerate(variable.labels)), 30)
            raise Refusal("InvalidInput", f"{name} must be one of {codes}.")
    return inputs.decode(point)


def _numbers(request: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    try:
        array = np.array(request[key], dtype=float)
        if array.shape == shape and np.isfinite(array).all():
            return array
    except KeyError, TypeError, ValueError, OverflowError:
        pass
    raise Refusal("InvalidInput", f"{key} must hold finite numbers, in the shape {list(shape)}.")


def _finite(values: Array) -> Any:
    if not np.isfinite(values).all():
        cause = "the point is far outside its inputs' range, or some places are outside that shape"
        raise Refusal("InvalidOutput", f"The model has no finite value here: {cause}.", 500)
    return values.tolist()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", PATIENCE, True

    def do_GET(self) -> None:
        if self.path == "/Info":
            self._send(200, {"protocolVersion": 1.0, "models": list(self.server.models)})
        elif self.path == "/Names":
            self._send(200, self.server.names)
        else:
            self._send(404, Refusal("InvalidInput", "This is a UM-Bridge server. See /Info.").content)

    def do_POST(self) -> None:
        length, most = self.headers.get("Content-Length", ""), self.server.longest_request
        try:
            if not (length.isdecimal() and len(length) < 15 and int(length) <= most):
                self.close_connection = True
                raise Refusal("InvalidInput", f"A request needs a Content-Length of at most {most} bytes.", 413)
            try:
                content = self.server.answer(self.path, json.loads(self.rfile.read(int(length))))
            except (ValueError, RecursionError) as error:
                raise Refusal("InvalidInput", str(error)) from None
        except Refusal as refusal:
            self._send(refusal.status, refusal.content)
        else:
            self._send(200, content)

    def _send(self, status: int, content: dict[str, Any]) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """A sampler sends millions of requests."""
