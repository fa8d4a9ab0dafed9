"""Learn a simulator's whole output field from a few hundred runs, with an honest error.

Each name is imported when it is first used, so a program pays only for the parts that it needs.

Examples
--------
>>> params = np.random.default_rng(0).uniform(0, 1, (20, 2))
>>> bochner.fit(params, params @ [[1, 2], [3, 4]]).predict([0.5, 0.5]).round(6)
array([[2., 3.]])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bochner.errors import InputError as InputError
from bochner.errors import Warning as Warning

if TYPE_CHECKING:
    from bochner import problems as problems
    from bochner import relu as relu
    from bochner.adapters.onnx.export import export_onnx as export_onnx
    from bochner.adapters.regressor import Regressor as Regressor
    from bochner.adapters.server import Server as Server
    from bochner.adaptive.inference.inferring import Inference as Inference
    from bochner.adaptive.inference.inferring import infer as infer
    from bochner.adaptive.learning import learn as learn
    from bochner.campaign.external import add_results as add_results
    from bochner.campaign.external import write_design as write_design
    from bochner.campaign.running import run as run
    from bochner.campaign.simulators.command import Command as Command
    from bochner.campaign.simulators.umbridge import UMBridge as UMBridge
    from bochner.data.readers.distributions import read_inputs as read_inputs
    from bochner.data.readers.meshes import read_mesh as read_mesh
    from bochner.data.readers.runs import read_runs as read_runs
    from bochner.data.runs import RunTable as RunTable
    from bochner.inverse.amortized.datamap import DataMap as DataMap
    from bochner.inverse.estimate import Estimate as Estimate
    from bochner.inverse.inverting import invert as invert
    from bochner.inverse.posterior import Posterior as Posterior
    from bochner.inverse.problem.noise import Discrepancy as Discrepancy
    from bochner.inverse.problem.noise import Gaussian as Gaussian
    from bochner.inverse.problem.noise import Laplace as Laplace
    from bochner.inverse.problem.noise import LogNormal as LogNormal
    from bochner.inverse.problem.noise import Poisson as Poisson
    from bochner.inverse.problem.noise import StudentT as StudentT
    from bochner.loading import load as load
    from bochner.methods.settings import Lasso as Lasso
    from bochner.methods.settings import Network as Network
    from bochner.methods.settings import ReluLasso as ReluLasso
    from bochner.methods.settings import SquareRootLasso as SquareRootLasso
    from bochner.report import plots as plots
    from bochner.report.page import write_report as write_report
    from bochner.report.posterior import write_posterior as write_posterior
    from bochner.spaces.inputs.curve import Curve as Curve
    from bochner.spaces.inputs.discrete import Choice as Choice
    from bochner.spaces.inputs.joint import Inputs as Inputs
    from bochner.spaces.outputs.mesh import Mesh as Mesh
    from bochner.spaces.outputs.outputs import Outputs as Outputs
    from bochner.studies.reproducing import reproduce as reproduce
    from bochner.surrogate.fidelities import fit_fidelities as fit_fidelities
    from bochner.surrogate.fitting import fit as fit
    from bochner.surrogate.surrogate import Surrogate as Surrogate

__version__ = "0.3.0"

# The module of each public name. A test checks that editors, which read the imports above, see the same ones.
_HOMES = {
    "surrogate.fitting": ["fit"],
    "surrogate.fidelities": ["fit_fidelities"],
    "surrogate.surrogate": ["Surrogate"],
    "methods.settings": ["Lasso", "SquareRootLasso", "ReluLasso", "Network"],
    "spaces.inputs.joint": ["Inputs"],
    "spaces.inputs.discrete": ["Choice"],
    "spaces.inputs.curve": ["Curve"],
    "spaces.outputs.outputs": ["Outputs"],
    "spaces.outputs.mesh": ["Mesh"],
    "data.runs": ["RunTable"],
    "loading": ["load"],
    "inverse.inverting": ["invert"],
    "inverse.posterior": ["Posterior"],
    "inverse.estimate": ["Estimate"],
    "inverse.problem.noise": ["Gaussian", "LogNormal", "StudentT", "Laplace", "Poisson", "Discrepancy"],
    "inverse.amortized.datamap": ["DataMap"],
    "campaign.running": ["run"],
    "adaptive.learning": ["learn"],
    "adaptive.inference.inferring": ["infer", "Inference"],
    "campaign.simulators.command": ["Command"],
    "campaign.simulators.umbridge": ["UMBridge"],
    "campaign.external": ["write_design", "add_results"],
    "data.readers.runs": ["read_runs"],
    "data.readers.distributions": ["read_inputs"],
    "data.readers.meshes": ["read_mesh"],
    "report.page": ["write_report"],
    "report.posterior": ["write_posterior"],
    "studies.reproducing": ["reproduce"],
    "adapters.regressor": ["Regressor"],
    "adapters.server": ["Server"],
    "adapters.onnx.export": ["export_onnx"],
    "report.plots": ["plots"],
    "problems": ["problems"],
    "relu": ["relu"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}


def _public(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bochner' has no attribute {name!r}")
    module = import_module(f"bochner.{_MODULES[name]}")
    return getattr(module, name, module)


if not TYPE_CHECKING:  # so that a checker reports a misspelled name
    __getattr__ = _public


def __dir__() -> list[str]:
    """Without the names that need an extra, which `help` would trip over."""
    return sorted({*_MODULES, "InputError", "Warning"} - {"Regressor", "export_onnx"})
