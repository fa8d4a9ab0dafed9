"""A surrogate or data-to-QoI map as a UM-Bridge model, by protocol 1.0.

The `umbridge` package's own server listens on every interface and has no size limit, so this one is the standard
library's.
"""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.errors import InputError, checked_count
from bochner.inverse.datamap import DataMap
from bochner.surrogate.model import Surrogate

# A request may hold this many bytes, and BYTES_A_NUMBER more for each input and output of the model.
SMALL_REQUEST, BYTES_A_NUMBER = 65_536, 32
# Seconds for which a silent connection is kept.
PATIENCE = 30


class Refusal(Exception):
    def __init__(self, kind: str, message: str, status: int = 400) -> None:
        self.status, self.content = status, {"error": {"type": kind, "message": message}}


class Server(ThreadingHTTPServer):
    """Listens from the moment that it is made, and answers during `serve_forever()`. Port 0 takes a free one."""

    request_queue_size = 128

    def __init__(self, model: Any, host: str = "127.0.0.1", port: int = 4242, name: str = "forward") -> None:
        if isinstance(model, Surrogate):
            self.sizes = len(model.inputs), len(model.basis.offset)
        elif isinstance(model, DataMap):
            self.sizes = model.examples.shape[1], len(model.names)
        else:
            raise InputError(f"Only a surrogate or a data-to-QoI map can be served, not {model!r}.")
        self.model, self.name = model, name
        super().__init__((host, checked_count(port, "port", 65_535, least=0)), Handler)

    @property
    def url(self) -> str:
        return "http://{}:{}".format(*self.server_address[:2])

    def answer(self, route: str, request: Any) -> dict[str, Any]:
        if not isinstance(request, dict) or request.get("name") != self.name:
            raise Refusal("ModelNotFound", f"The one model here is {self.name!r}.")
        (inputs, outputs), smooth = self.sizes, isinstance(self.model, Surrogate)
        if route == "/ModelInfo":
            return {"support": {"Evaluate": True, "Gradient": smooth, "ApplyJacobian": smooth, "ApplyHessian": False}}
        if route in ("/InputSizes", "/OutputSizes"):
            return {"inputSizes": [inputs], "outputSizes": [outputs]}
        if route == "/Evaluate":
            return {"output": _finite(self.model.predict(_numbers(request, "input", (1, inputs))).reshape(1, -1))}
        if not smooth or route not in ("/Gradient", "/ApplyJacobian"):
            raise Refusal("UnsupportedFeature", f"This model does not support {route[:40]}.")
        if request.get("inWrt") != 0 or request.get("outWrt") != 0:
            raise Refusal("InvalidInput", "There is one input vector and one output vector, so inWrt and outWrt are 0.")
        slopes = self.model.slopes(_numbers(request, "input", (1, inputs)))[0]
        if route == "/Gradient":
            return {"output": _finite(slopes @ (self.model.basis.vectors @ _numbers(request, "sens", (outputs,))))}
        return {"output": _finite(_numbers(request, "vec", (inputs,)) @ slopes @ self.model.basis.vectors)}


def _numbers(request: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    try:
        array = np.array(request[key], dtype=float)
        if array.shape == shape and np.isfinite(array).all():
            return array
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise Refusal("InvalidInput", f"{key} must hold finite numbers, in the shape {list(shape)}.")


def _finite(values: Array) -> Any:
    if not np.isfinite(values).all():
        raise Refusal("InvalidOutput", "The model has no finite value this far outside its inputs' range.", 500)
    return values.tolist()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", PATIENCE, True

    def do_GET(self) -> None:
        if self.path == "/Info":
            self._send(200, {"protocolVersion": 1.0, "models": [self.server.name]})
        else:
            self._send(404, Refusal("InvalidInput", "This is a UM-Bridge server. See /Info.").content)

    def do_POST(self) -> None:
        length, most = self.headers.get("Content-Length", ""), SMALL_REQUEST + BYTES_A_NUMBER * sum(self.server.sizes)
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
