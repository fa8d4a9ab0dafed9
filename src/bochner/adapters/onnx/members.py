"""Each kind of fitted map on a graph. Most run their own NumPy code on a `Value`; those that work in blocks cannot."""

from typing import Any

import numpy as np

from bochner import relu
from bochner.arrays import Array
from bochner.methods.kernel.kernels import PROFILES, ProductKernel, RadialKernel, squared_distances
from bochner.methods.maps import Chain, Map, Sum
from bochner.methods.network.perceptron import Perceptron, hidden
from bochner.methods.polynomial.basis import Polynomials
from bochner.methods.rational.symmetric import SymmetricSystem
from bochner.methods.rational.system import PATH_PULL, System, bracket
from bochner.spaces.inputs import Inputs
from bochner.spaces.marginal import LINKS


def to_reference(inputs: Inputs, x: Any) -> Any:
    shift, unit, centre, scale = np.array([(w.shift, w.unit, w.centre, w.scale) for w in inputs.laws]).T
    t = (x[:, inputs.varying] - shift) / unit
    for link in {law.link for law in inputs.laws} - {"linear"}:
        t = np.where(np.array([law.link == link for law in inputs.laws]), LINKS[link][0](t), t)
    return (t - centre) / scale


def traced(fitted: Map, x: Any) -> Any:
    match fitted:
        case Chain():
            for step in fitted.steps:
                x = traced(step, x)
            return x
        case Sum():
            return sum((traced(term, x) for term in fitted.terms[1:]), traced(fitted.terms[0], x))
        case Perceptron():
            networks = zip(*fitted.layers, strict=True)
            return np.hstack([hidden(np, layers, x, fitted.activation, fitted.residual) for layers in networks])
        case RadialKernel():
            total = (x * (fitted.slope * fitted.scales[0] ** 2)) @ fitted.centres.T + fitted.constant
            for name, scales, amplitude in zip(fitted.profiles, fitted.scales, fitted.amplitudes, strict=True):
                total += amplitude * PROFILES[name](squared_distances(x * scales, fitted.centres * scales), False)[0]
            return total
        case ProductKernel():
            total = 1.0
            for j, share in enumerate(fitted.shares):
                apart = fitted.scales[j] * (x[:, j : j + 1] - fitted.centres[:, j])
                total = total * (1 - share + share * PROFILES[fitted.profile](apart * apart, False)[0])
            return total
        case Polynomials():
            return _polynomials(fitted, x)
        case System():
            return _system(fitted, x)
        case SymmetricSystem():
            size = fitted.matrices.shape[1]
            matrices = np.eye(size) - (x @ fitted.matrices.reshape(-1, size**2)).reshape(-1, size, size)
            return _solved(matrices, traced(fitted.right, x)[:, :, None], size)
        case relu.Network():
            for depth, (weights, shift) in enumerate(fitted.layers):
                x = _sparse_product(np.maximum(x, 0) if depth else x, weights) + shift
            return x
    return fitted(x)


def _polynomials(basis: Polynomials, x: Any) -> Any:
    (a, b), dimension = basis.recurrence, basis.recurrence.shape[-1]
    levels = [0 * x + 1]
    for n in range(basis.degrees.max()):
        levels.append(((x - a[n]) * levels[n] - (b[n] * levels[n - 1] if n else 0)) / b[n + 1])
    table, design = np.hstack(levels), 1.0
    for slots in (basis.degrees * dimension + basis.inputs).T:
        design = design * table[:, slots]
    return design


def _system(system: System, points: Any) -> Any:
    """`System.solve`, with the elimination written out."""
    x, size = traced(system.features, points), system.weights.shape[1]
    base, (first, second) = traced(system.base, x), system.coupling(x)
    anchor = traced(system.anchor, points)
    c, u = anchor, 0 * anchor
    for pull in [PATH_PULL] * (system.coupling.steps - 1) + [system.pull]:
        value, slope = bracket(first, second, c @ system.states.T)
        matrices = system.whiten @ system.spread - (slope @ system.outer).reshape(-1, size, size)
        right = (((base + value) @ system.weights - c) @ system.whiten.T)[:, :, None] + matrices @ u[:, :, None]
        turned = matrices.transpose(0, 2, 1)
        u = _solved(turned @ matrices * (1 + 1e-14 * np.eye(size)) + pull * np.eye(size), turned @ right, size)
        c = anchor + u @ system.spread.T
    return np.hstack([c, base + bracket(first, second, c @ system.states.T)[0]])


def _solved(matrices: Any, right: Any, size: int) -> Any:
    """Gaussian elimination without pivoting, which is stable for these positive definite matrices."""
    rest, rows = matrices.graph.apply("Concat", matrices, right, axis=2), []
    for k in range(size):
        rows.append(rest[:, :1, 1:] / rest[:, :1, :1])
        if k < size - 1:
            rest = rest[:, 1:, 1:] - rest[:, 1:, :1] @ rows[-1]
    solution = rows[-1].sum(1)
    for row in (row.sum(1) for row in rows[-2::-1]):
        solution = np.hstack([row[:, -1:] - (row[:, :-1] * solution).sum(1)[:, None], solution])
    return solution


def _sparse_product(x: Any, weights: Any) -> Any:
    """ONNX has no sparse product, so each row gathers its few inputs. Full rows use a dense one."""
    counts: Array = np.diff(weights.indptr)
    if 8 * (longest := int(counts.max(initial=0))) >= weights.shape[1] or not longest:
        return x @ weights.toarray().T
    places = np.minimum(weights.indptr[:-1] + np.arange(longest)[:, None], weights.nnz - 1)
    entries = weights.data[places] * (np.arange(longest)[:, None] < counts)
    return (x[:, weights.indices[places]] * entries).sum(1)
