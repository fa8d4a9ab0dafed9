"""Learn a simulator's whole output field from a few hundred runs, with an honest error.

>>> s = bochner.fit(params, values)
>>> s.predict(points), s.error
"""

from importlib import import_module
from typing import Any

from bochner.errors import InputError, Warning
from bochner.methods.settings import Lasso, Network, SquareRootLasso
from bochner.spaces.inputs import Inputs
from bochner.surrogate.fitting import fit
from bochner.surrogate.model import Surrogate
from bochner.surrogate.model import read_surrogate as load

__version__ = "0.1.0"
__all__ = ["InputError", "Inputs", "Lasso", "Network", "SquareRootLasso", "Surrogate", "Warning", "fit", "load"]


def __getattr__(name: str) -> Any:
    """`bochner.problems` works without its own import, but scikit-fem is loaded only then."""
    if name == "problems":
        return import_module(f"bochner.{name}")
    raise AttributeError(f"module 'bochner' has no attribute {name!r}")
