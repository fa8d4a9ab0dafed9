"""Learn a simulator's whole output field from a few hundred runs, with an honest error.

>>> s = bochner.fit(params, values)
>>> s.predict(points), s.error
"""

from importlib import import_module
from typing import Any

from bochner.errors import InputError, Warning
from bochner.methods.settings import Lasso, Network, SquareRootLasso
from bochner.spaces.inputs import Inputs
from bochner.spaces.mesh import Mesh
from bochner.surrogate.fitting import fit
from bochner.surrogate.model import Surrogate
from bochner.surrogate.model import read_surrogate as load

__version__ = "0.1.0"
__all__ = ["InputError", "Inputs", "Lasso", "Mesh", "Network", "SquareRootLasso", "Surrogate", "Warning", "fit", "load"]


# These need scikit-fem, Matplotlib, scikit-learn or scipy.stats, which are loaded only when a name is used.
_LATER = {
    "problems": "problems",
    "plots": "report.plots",
    "write_report": "report.page",
    "read_runs": "files.runs",
    "read_inputs": "files.distributions",
    "read_mesh": "files.meshes",
    "Regressor": "adapters.regressor",
}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'bochner' has no attribute {name!r}")
    module = import_module(f"bochner.{_LATER[name]}")
    return getattr(module, name, module)
