"""`load`, which must know every layer that defines a record."""

from typing import Any

from bochner import relu
from bochner.files import container
from bochner.files.atomic import PathLike
from bochner.inverse.datamap import DataMap
from bochner.surrogate.model import Surrogate


def load(path: PathLike) -> Any:
    """The surrogate, data-to-QoI map or constructed ReLU network that was saved at `path`."""
    model = container.read(path)
    with container.reading(path, "a bochner model"):
        if not isinstance(model, Surrogate | DataMap | relu.Network):
            raise TypeError("it holds no model")
        model.check()
    return model
