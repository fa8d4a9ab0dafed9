"""`load`: the table from each tag of a model file to its class, and the migration of format 1."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from bochner import container, relu
from bochner.arrays import squares
from bochner.container import Records
from bochner.data.formats import DATA_RECORDS
from bochner.files import PathLike, reading
from bochner.inverse.amortized.datamap import DataMap
from bochner.maps import elementary, kernels, rational
from bochner.maps.continued import Continued
from bochner.maps.field import AtPlaces, FieldNetwork
from bochner.maps.perceptron import Perceptron
from bochner.maps.polynomials import Polynomials
from bochner.maps.region import Region
from bochner.maps.warp import Warp
from bochner.model.bands import Band, pointwise_rms
from bochner.model.bounds import Bounds
from bochner.model.disagreement import Disagreement
from bochner.model.geometry import Domain, Field, Geometry, MovedNodes, Wall
from bochner.model.held_out import HeldOut
from bochner.model.model import FittedQuantity, Model, Sample
from bochner.model.summary import Candidate, ErrorBudget
from bochner.model.validation import Validation
from bochner.records import by_tag
from bochner.spaces.outputs.outputs import Outputs
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.quantity import Quantity
from bochner.spaces.outputs.reduction import Basis
from bochner.surrogate.surrogate import Surrogate


def _format_1_surrogate(**fields: Any) -> Model:
    """It had one unnamed quantity, and kept held-out predictions where residuals are kept now."""
    old = SimpleNamespace(**{"mesh": None, "failed": None, "budget": None} | fields)
    basis, sample, known = old.basis, old.sample, old.validate
    residuals = known.held_out - sample.targets[known.rows]
    # The errors in dropped modes were kept only as their size at each node. Scaling the others up stands for them.
    inside = pointwise_rms(residuals, basis)
    excess = np.divide(known.node_error, inside, out=np.ones_like(inside), where=inside > 0) - 1
    count = len(basis.vectors) if np.abs(excess).max() > 1e-9 else 0
    validation = Validation(
        *(known.error, known.interval, known.variation, known.worst_share, known.band, known.node_error),
        held_out=HeldOut(known.rows, np.hstack([residuals, residuals[:, :count]])),
        dropped=basis.vectors[:count] * excess,
        run_errors=np.sqrt(squares(basis.in_norm(residuals))) / sample.size,
    )
    candidates = tuple(Candidate(c.method, c.label, c.error, c.weight) for c in old.candidates)
    mesh = old.mesh
    if mesh is not None:  # where both counts fitted, it took the points
        on_points = len(mesh.points) in (math.prod(old.field_shape), *old.field_shape[:1])
        mesh = replace(mesh, association="point" if on_points else "cell")
    return Model(
        inputs=old.inputs,
        outputs=Outputs.single(Quantity("", old.field_shape, labels=old.output_names).on(mesh)),
        map=old.map,
        cost=sum(candidate.cost for candidate in old.candidates if candidate.weight),
        parts=(FittedQuantity(basis, sample.targets, sample.size, 1.0, candidates, validation),),
        sample=Sample(sample.count, sample.points, sample.position, old.failed),
        notes=old.notes,
        budget=old.budget,
    )


# A new kind of map needs its class here, and nothing else, to be saved and loaded.
MAPS = (
    *(elementary.Affine, elementary.Chain, elementary.Sum, elementary.Exp, elementary.Quotient, elementary.Root),
    *(elementary.Indicators, Warp, Polynomials, Perceptron, kernels.RadialKernel, kernels.ProductKernel),
    *(rational.System, rational.Coupling, rational.AffineCoupling, rational.SymmetricSystem, relu.Network),
    *(FieldNetwork, AtPlaces, elementary.Concatenation, Continued, elementary.Log),
)
MODELS = (
    Model,
    FittedQuantity,
    Sample,
    Basis,
    Validation,
    HeldOut,
    Band,
    Candidate,
    ErrorBudget,
    DataMap,
    Region,
    Bounds,
    Disagreement,
)
GEOMETRY = (Geometry, Field, Places, Wall, Domain, MovedNodes)
FORMAT_1 = {"surrogate": _format_1_surrogate} | dict.fromkeys(["sample", "validation", "candidate"], SimpleNamespace)
RECORDS: Records = DATA_RECORDS | by_tag(*MAPS, *MODELS, *GEOMETRY) | FORMAT_1


def load(path: PathLike) -> Surrogate[Any] | Any:
    """Read a saved model. It needs only NumPy and SciPy, and nothing in the file is ever run as code.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Surrogate, DataMap or relu.Network
        Whichever was saved there, by this or any earlier release.

    Examples
    --------
    >>> s.save("model.npz")
    >>> bochner.load("model.npz")
    Surrogate(2 inputs → (50,), from 40 runs)
    """
    model = container.read(path, RECORDS)
    with reading(path, "a bochner model"):
        if not isinstance(model, Model | DataMap | relu.Network):
            raise TypeError("it holds no model")
        model.check()
    return Surrogate(model) if isinstance(model, Model) else model
