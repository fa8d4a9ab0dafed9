"""A polynomial surrogate as a ReLU network."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebpts1

from bochner import relu
from bochner.errors import InputError, listing
from bochner.methods.maps import Affine, Chain, Map, Sum
from bochner.methods.polynomial.basis import Polynomials
from bochner.relu.layers import check_size, picking
from bochner.relu.polynomials import TensorBasis, family_from_values
from bochner.spaces.indices import Term
from bochner.spaces.inputs import Inputs
from bochner.spaces.reduction import Basis


def emulated(inputs: Inputs, fitted: Map, basis: Basis, tol: float) -> relu.Network:
    """Within `tol` of `basis.fields(fitted(·))`. Theorem 5's model is a network already, and is returned as it is."""
    laws = zip(inputs.varying, inputs.laws, strict=True)
    if curved := [inputs.names[j] for j, law in laws if not law.bounded or law.link != "linear"]:
        raise InputError(f"emulate needs bounded inputs on a linear scale, and these are not: {listing(curved)}.")
    centre, scale = np.array([(law.centre, law.scale) for law in inputs.laws]).T
    domain = np.array([(law.low, law.high) for law in inputs.marginals]).T
    scaling = relu.affine(picking(inputs.varying, len(inputs), 1 / scale), -centre / scale, domain)
    scaling = replace(scaling, image=np.clip(scaling.image, -1, 1))

    terms: list[Term] = [()]
    rows = [np.zeros((1, len(basis.vectors)))]
    for part in fitted.terms if isinstance(fitted, Sum) else [fitted]:
        match part:
            case Chain(steps=(relu.Network() as hidden, Affine() as output)) if part is fitted:
                check_size(len(output.matrix) * len(basis.offset))
                hidden = relu.pad(hidden, hidden.depth + 1)
                last = relu.affine((output.matrix @ basis.vectors).T, basis.offset, hidden.image)
                return replace(relu.compose(last, hidden, scaling), error=0.0)
            case Chain(steps=(Polynomials() as polynomials, Affine() as output)):
                for factors in np.stack([polynomials.inputs, polynomials.degrees], axis=-1).tolist():
                    terms.append(tuple((j, n) for j, n in factors if n))
                rows[0] += output.shift
                rows.append(output.matrix)
            case _:
                raise InputError("emulate needs a polynomial surrogate. Fit with method='polynomial' or a LASSO.")
    check_size(len(terms) * len(basis.offset))
    coefficients = np.vstack(rows) @ basis.vectors
    coefficients[0] += basis.offset
    count = 1 + max(n for term in terms for _, n in (*term, (0, 1)))
    each, nodes = [(), *(((0, n),) for n in range(1, count))], chebpts1(count)[:, None]
    families = [family_from_values(Polynomials.of(each, [law])(nodes)) for law in inputs.laws]
    return relu.compose(TensorBasis(terms, families).network(coefficients, tol), scaling)
