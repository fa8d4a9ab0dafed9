"""Learn a simulator's whole output field from a few hundred runs, with an honest error.

>>> s = bochner.fit(params, values)
>>> s.predict(points), s.error

Each name is imported when it is first used, so a program pays only for the parts that it needs.
"""

from importlib import import_module
from typing import Any

from bochner.errors import InputError as InputError
from bochner.errors import Warning as Warning

__version__ = "0.1.0"

_HOMES = {
    "surrogate.fitting": ["fit"],
    "surrogate.fidelities": ["fit_fidelities"],
    "surrogate.model": ["Surrogate"],
    "methods.settings": ["Lasso", "SquareRootLasso", "ReluLasso", "Network"],
    "spaces.inputs": ["Inputs"],
    "spaces.mesh": ["Mesh"],
    "loading": ["load"],
    "inverse.posterior": ["invert", "Posterior", "Estimate"],
    "inverse.noise": ["Laplace"],
    "inverse.datamap": ["DataMap"],
    "campaign.running": ["run"],
    "campaign.learning": ["learn"],
    "campaign.command": ["Command"],
    "campaign.callables": ["UMBridge"],
    "campaign.elsewhere": ["write_design", "add_results"],
    "files.runs": ["read_runs"],
    "files.distributions": ["read_inputs"],
    "files.meshes": ["read_mesh"],
    "report.page": ["write_report"],
    "report.posterior": ["write_posterior"],
    "report.plots": ["plots"],
    "studies.reproducing": ["reproduce"],
    "problems": ["problems"],
    "relu": ["relu"],
    "adapters.regressor": ["Regressor"],
    "adapters.server": ["Server"],
    "adapters.onnx.export": ["export_onnx"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bochner' has no attribute {name!r}")
    module = import_module(f"bochner.{_MODULES[name]}")
    return getattr(module, name, module)


def __dir__() -> list[str]:
    """Without the names that need an extra, which `help` would trip over."""
    return sorted({*_MODULES, "InputError", "Warning"} - {"Regressor", "export_onnx"})
