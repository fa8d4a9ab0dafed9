"""A polynomial surrogate as a ReLU network."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebpts1

from bochner import relu
from bochner.analysis.sampling import polynomial_terms
from bochner.errors import InputError, listing
from bochner.maps.elementary import Affine, Chain
from bochner.maps.polynomials import Polynomials
from bochner.model.model import Model
from bochner.relu.layers import check_size, picking
from bochner.relu.polynomials import TensorBasis, family_from_values


def emulated(model: Model, tol: float) -> relu.Network:
    """Within `tol` of the model's flat field. Theorem 5's model is a network already, and is returned as it is."""
    inputs = model.inputs
    if unsuitable := [
        k for k, law in enumerate(inputs.laws) if not law.bounded or law.link != "linear" or law.count < np.inf
    ]:
        names = listing(inputs.owner_names(unsuitable))
        raise InputError(f"emulate needs bounded continuous inputs on a linear scale, and these are not: {names}.")
    centre, scale = np.array([(law.centre, law.scale) for law in inputs.laws]).T
    domain = np.array([variable.bounds for variable in inputs.marginals]).T
    scaling = relu.affine(picking(inputs.owners, len(inputs), 1 / scale), -centre / scale, domain)
    scaling = replace(scaling, image=np.clip(scaling.image, -1, 1))
    match model.map:
        case Chain(steps=(relu.Network() as hidden, Affine() as output)):
            check_size(len(output.matrix) * model.outputs.size)
            hidden = relu.pad(hidden, hidden.depth + 1)
            last = relu.affine(model.changes(output.matrix).T, model.offset, hidden.image)
            return replace(relu.compose(last, hidden, scaling), error=0.0)
    if (found := polynomial_terms(model.map)) is None:
        raise InputError("emulate needs a polynomial surrogate. Fit with method='polynomial' or a LASSO.")
    terms = found[0]
    check_size(len(terms) * model.outputs.size)
    coefficients = model.changes(found[1])
    coefficients[0] += model.offset
    count = 1 + max(n for term in terms for _, n in (*term, (0, 1)))
    each, nodes = [(), *(((0, n),) for n in range(1, count))], chebpts1(count)[:, None]
    families = [family_from_values(Polynomials.of(each, [law])(nodes)) for law in inputs.laws]
    return relu.compose(TensorBasis(terms, families).network(coefficients, tol), scaling)
