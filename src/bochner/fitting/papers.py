"""Fitting the first paper's methods as written: no centring, no transforms, no blend."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bochner import progress, relu
from bochner.arrays import Array, squares
from bochner.errors import InputError
from bochner.fitting.reduced import Reduced
from bochner.maps.base import Map
from bochner.maps.elementary import Affine, chain
from bochner.maps.perceptron import Perceptron
from bochner.maps.polynomials import Polynomials, maxima
from bochner.methods.base import Runs
from bochner.methods.polynomial.lasso import group_lasso
from bochner.methods.settings import Lasso, Network, ReluLasso, SquareRootLasso
from bochner.model.held_out import HeldOut
from bochner.model.model import FittedQuantity
from bochner.model.summary import Candidate
from bochner.model.validation import Validation
from bochner.spaces.indices import Term, dense
from bochner.spaces.inputs.continuous import Uniform
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.outputs.gram import inner_products
from bochner.spaces.outputs.reduction import reduce

# The solver holds the design, an m×m matrix and a Hessian of the terms in use.
MOST_LASSO_RUNS, LARGEST_DESIGN = 8_000, 200_000_000
# The paper's network holds every field in single precision, and a last layer of K columns.
LARGEST_NODAL = 200_000_000
# With a tenth of the runs left out, the estimate is about a tenth too high.
LASSO_FOLDS = 10


def fit_as_written(
    settings: Lasso | Network, inputs: Inputs, reduced: Reduced, gram: Any
) -> tuple[Map, FittedQuantity]:
    """The error takes further fits, so it is left until it is asked for."""
    if isinstance(settings, Lasso):
        fitted, label = _lasso(settings, inputs, reduced.runs, reduced.scale)
    else:
        fields = reduced.basis.fields(reduced.runs.targets)
        hidden, last, label = _network(settings, reduced.runs, fields, gram)
        # The last layer's rows are fields outside the runs' span, so the basis must take them in.
        both = reduce(np.vstack([fields, last]), gram, centre=False)
        own = replace(both, coordinates=both.coordinates[: len(fields)], size=reduced.size * reduced.scale)
        reduced = Reduced.of(own, reduced.runs)
        output = both.coordinates[len(fields) :] / reduced.scale
        fitted = chain(hidden, Affine(output[:-1], output[-1]))
    candidate = Candidate("polynomial" if isinstance(settings, Lasso) else "network", label, np.nan, 1.0)
    validate = partial(_cross_validated, settings, inputs, reduced, gram)
    return fitted, reduced.fitted(len(reduced.basis.vectors), (candidate,), validate)


def _cross_validated(settings: Lasso | Network, inputs: Inputs, reduced: Reduced, gram: Any) -> Validation:
    """Every fold for a LASSO. One for a network, which takes minutes."""
    runs, basis = reduced.runs, reduced.basis
    tested, residuals = np.ones(len(runs), bool), np.zeros(runs.targets.shape)
    with progress.showing("Cross-validating"):
        if isinstance(settings, Lasso):
            for k in range(LASSO_FOLDS):
                if (fold := np.floor(runs.position * LASSO_FOLDS) == k).any():
                    without = _lasso(settings, inputs, runs.select(~fold), reduced.scale)[0]
                    residuals[fold] = without(runs.points[fold]) - runs.targets[fold]
        else:
            fold, fields = runs.fold(0), basis.fields(runs.targets)
            hidden, last, _ = _network(settings, runs.select(~fold), fields[~fold], gram)
            missed = hidden(runs.points[fold]) @ last[:-1] + last[-1] - fields[fold]
            # This network's error leaves the basis too. Its part inside is stretched to the whole error's norm.
            inside = np.linalg.lstsq(basis.vectors.T, missed.T)[0].T
            whole = np.maximum(inner_products(missed, gram).diagonal(), 0) / reduced.scale**2
            stretch = np.sqrt(whole / np.maximum(squares(basis.in_norm(inside)), 1e-300))
            tested, residuals[fold] = fold, inside * stretch[:, None]
    return reduced.validation(HeldOut.among(tested, residuals), len(basis.vectors))


def _lasso(settings: Lasso, inputs: Inputs, runs: Runs, scale: float) -> tuple[Map, str]:
    """The targets times `scale` are the fields' V-orthonormal coordinates."""
    terms, count = settings.terms(inputs.owners, len(inputs)), len(runs)
    terms = [term for term in terms if all(degree < runs.laws[j].count for j, degree in term)]
    if count > MOST_LASSO_RUNS or count * len(terms) > LARGEST_DESIGN:
        raise InputError(
            f"{count:,} runs and {len(terms):,} terms are past the LASSO's limits of {MOST_LASSO_RUNS:,} runs and "
            f"{LARGEST_DESIGN:,} design entries. Lower the order, or use method='polynomial'."
        )
    basis = _basis(settings, terms, runs)
    weights = maxima(terms, runs.laws, runs.points) if settings.weighted else np.ones(len(terms))
    design, targets = basis(runs.points) / (weights * np.sqrt(count)), runs.targets / np.sqrt(count)
    # Both problems have the same solutions, so the plain one's default penalty is met by solving the other.
    square_root = isinstance(settings, SquareRootLasso) or settings.penalty is None
    penalty = 1 / np.sqrt(25 * count) if settings.penalty is None else settings.penalty / (1 if square_root else scale)
    coefficients = group_lasso(design, targets, penalty, square_root, settings.tolerance).coefficients
    used = np.flatnonzero(np.r_[1, squares(coefficients[1:])])
    if isinstance(basis, relu.Network):  # the hidden layers are fixed, so they all stay
        label = f"ReLU network (depth {basis.depth}, {basis.size:,} fixed weights, {len(used)} of {len(terms)} terms)"
        return chain(basis, Affine(coefficients / weights[:, None])), label
    fitted = chain(_basis(settings, [terms[k] for k in used], runs), Affine(coefficients[used] / weights[used, None]))
    return fitted, f"{type(settings).__name__} ({len(used)} of {len(terms)} terms)"


def _basis(settings: Lasso, terms: list[Term], runs: Runs) -> Map:
    if not isinstance(settings, ReluLasso):
        return Polynomials.of(terms, runs.laws)
    if not all(isinstance(law, Uniform) for law in runs.laws):
        raise InputError("Theorem 5's network needs uniform inputs. Give each as (low, high).")
    return relu.legendre(dense(terms, len(runs.laws)), settings.emulation)


def _network(settings: Network, runs: Runs, fields: Array, gram: Any) -> tuple[Map, Array, str]:
    """The hidden layers, and the last layer from those to the nodal values, with its biases as a last row."""
    if max(len(runs), settings.width) * fields.shape[1] > LARGEST_NODAL:
        raise InputError(f"The paper's network is limited to {LARGEST_NODAL:,} values. Use method='network'.")
    from bochner.methods.network import paper

    try:
        trained = paper.train(settings, runs.points, fields, gram, runs.seed)
    except FloatingPointError:
        raise InputError("The network's training diverged. Lower its rate, or rescale the values.") from None
    label = f"{settings.activation} {settings.layers}×{settings.width} network ({len(trained.losses)} epochs)"
    hidden = Perceptron(tuple(layer[None] for layer in trained.layers[:-1]), settings.activation)
    return hidden, trained.layers[-1], label
