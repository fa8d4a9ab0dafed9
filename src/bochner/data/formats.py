"""The records that run stores hold, and model files too, with the migration of those that format 1 wrote."""

from typing import Any

from bochner.arrays import Array
from bochner.data.results import Layout, Result
from bochner.records import by_tag
from bochner.spaces.inputs.continuous import Normal, Tabulated, Uniform
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.discrete import Choice, Integer, Levels
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.variables import Fixed, Variable
from bochner.spaces.outputs.cells import Cells
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.quantity import Quantity


def _marginal(shape: str, table: Array | None, **constants: Any) -> Variable:
    """Format 1 had one record for every kind of input."""
    if shape == "fixed":
        return Fixed(constants["low"])
    if table is not None:
        return Tabulated(**constants, table=table)
    return {"uniform": Uniform, "normal": Normal}[shape](**constants)


DATA_RECORDS = by_tag(
    *(Inputs, Fixed, Uniform, Normal, Tabulated, Integer, Levels, Choice, Curve),
    *(Outputs, Quantity, Mesh, Cells, Layout, Result),
) | {"marginal": _marginal}
