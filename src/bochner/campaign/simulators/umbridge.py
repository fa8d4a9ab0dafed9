"""Simulators that are UM-Bridge models."""

import http.client
import json
import urllib.error
import urllib.request
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bochner.arrays import Array
from bochner.campaign.attempts import Attempt, Outage, RunFailed, Simulator
from bochner.campaign.simulators.functions import Function
from bochner.errors import InputError, listing
from bochner.spaces.inputs.joint import Inputs

# Seconds to wait for a server to describe its model.
PATIENCE = 30
# Answers that say that the server, or a proxy before it, is not there just now.
UNAVAILABLE = (408, 429, 502, 503, 504)


@dataclass(frozen=True)
class UMBridge:
    """A model on a UM-Bridge server, as a simulator for `run` and `learn`.

    Parameters
    ----------
    url : str
    name : str, optional
        It may be left out if the server has only one model.
    config : dict, optional
        Sent with every request.

    Examples
    --------
    >>> with bochner.Server(s, port=0) as server:
    ...     threading.Thread(target=server.serve_forever).start()
    ...     runs = bochner.run(bochner.UMBridge(server.url, "forward"), inputs, n=3, store="served")
    ...     server.shutdown()
    >>> runs.values.shape
    (3, 50)
    """

    url: str
    name: str | None = None
    config: dict[str, Any] = field(default_factory=dict)

    def prepared(self, inputs: Inputs) -> RemoteModel:
        try:
            offered = _ask(self.url, "Info", None, PATIENCE)["models"]
            if self.name not in offered and (self.name or len(offered) != 1):
                raise InputError(f"Name one of the models at {self.url}: {listing(offered)}.")
            model = replace(self, name=self.name or offered[0])
            sizes = _ask(self.url, "InputSizes", {"name": model.name, "config": self.config}, PATIENCE)["inputSizes"]
        except (RunFailed, Outage, KeyError, TypeError) as error:
            raise InputError(f"{self.url} does not answer as a UM-Bridge server: {error}") from None
        return RemoteModel(model, inputs, _checked_sizes(sizes, inputs))


@dataclass(frozen=True)
class RemoteModel(Simulator):
    model: UMBridge
    inputs: Inputs
    sizes: list[int]  # of its input vectors

    may_queue = True

    def identity(self) -> dict[str, str]:
        """Not the address, which changes from one cluster job to the next."""
        return {"model": str(self.model.name), "config": json.dumps(self.model.config, sort_keys=True)}

    def __call__(self, attempt: Attempt) -> Array:
        vectors = _vectors(attempt.point, self.inputs, self.sizes)
        request = {"name": self.model.name, "input": vectors, "config": self.model.config}
        return np.concatenate(_ask(self.model.url, "Evaluate", request, attempt.timeout)["output"])


def of_local_model(model: Any, inputs: Inputs) -> Function:
    """A `umbridge.Model` that lives in this process."""
    sizes = _checked_sizes(model.get_input_sizes({}), inputs)
    return Function(lambda point: np.concatenate(model(_vectors(point, inputs, sizes), {})))


def _vectors(point: Array, inputs: Inputs, sizes: list[int]) -> list[list[float]]:
    """The protocol has only numbers, so a text category goes as its position in the list."""
    return [part.tolist() for part in np.split(inputs.table(point, "the point")[0], np.cumsum(sizes)[:-1])]


def _checked_sizes(sizes: list[int], inputs: Inputs) -> list[int]:
    if sum(sizes) != inputs.width:
        raise InputError(f"The UM-Bridge model takes {sum(sizes)} inputs, but {inputs.width} were given.")
    return sizes


def _ask(url: str, route: str, content: Any, timeout: float | None) -> Any:
    """Directly, since the `umbridge` client has no time-out."""
    if not url.startswith(("http://", "https://")):
        raise InputError(f"A UM-Bridge address starts with http:// or https://, and {url!r} does not.")
    body = None if content is None else json.dumps(content).encode()
    request = urllib.request.Request(f"{url.rstrip('/')}/{route}", body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        cause = f"HTTP {error.code}: {error.read(300).decode(errors='replace')}"
        raise (Outage if error.code in UNAVAILABLE else RunFailed)(cause) from None
    except TimeoutError:  # a time-out while connecting is a URLError
        raise RunFailed(f"timed out after {timeout:g} s") from None
    except (OSError, http.client.HTTPException) as error:
        raise Outage(f"{url}: {error}") from None
    except ValueError as error:
        raise RunFailed(str(error)) from None
