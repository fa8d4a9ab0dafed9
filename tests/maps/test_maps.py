"""Each map's one formula, under NumPy, JAX, dual numbers and ONNX."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from helpers import FORMATS

import bochner
from bochner.adapters.onnx.graph import Graph, Value
from bochner.maps.elementary import Affine, Chain, Exp
from bochner.maps.operations import truncated_inverse
from bochner.maps.rational import SMALLEST_SINGULAR, SymmetricSystem

MODELS = sorted(path for path in FORMATS.glob("*/*.npz") if path.stem not in ("relu", "quotient", "relative"))


def pole():
    """I − x·A is singular at x = 1, in the one direction that the right side has most of."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    matrices = (turn @ np.diag([0.2, -0.3, 1.0]) @ turn.T)[None]
    return SymmetricSystem(matrices, Affine(np.zeros((1, 3)), turn @ [0.1, 0.2, 1.0]))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_jax_gives_the_same_values_and_derivatives(path):
    model = bochner.load(path).model
    x = np.vstack([model.inputs.sample_reference(2), model.sample.points[:1]])  # a kernel's own centre too
    with jax.enable_x64(True):
        values, slopes = jax.jit(
            jax.vmap(lambda row: (model.map(row[None])[0], jax.jacfwd(lambda r: model.map(r[None])[0])(row)))
        )(jnp.asarray(x))
    np.testing.assert_allclose(model.map(x), values, atol=1e-6)
    np.testing.assert_allclose(model.map.jacobian(x), np.swapaxes(slopes, 1, 2), atol=1e-5)


def test_the_derivative_is_exact_where_differences_are_not(rng):
    params = rng.uniform(1, 2, (30, 2))
    s = bochner.fit(params, params[:, 0] ** 3 * params[:, 1], [(1, 2)] * 2, method="polynomial")
    np.testing.assert_allclose(s.gradient([1.5, 1.25])[0], [3 * 1.5**2 * 1.25, 1.5**3], rtol=1e-11)


def test_derivatives_in_more_directions_than_one_pass_takes(rng):
    matrix, x = rng.normal(size=(300, 4)) / 20, rng.normal(size=(3, 300))
    found = Chain((Affine(matrix), Exp(np.full(4, np.inf)))).jacobian(x)
    np.testing.assert_allclose(found, np.exp(x @ matrix)[:, None] * matrix, rtol=1e-13)


def test_the_truncated_inverse_is_numpys(rng):
    left, right = np.linalg.qr(rng.normal(size=(2, 20, 6, 6)))[0]
    matrices = left * np.array([3, 2.9, 0.5, 0.031, 0.029, 1e-9]) @ right
    np.testing.assert_allclose(truncated_inverse(np, matrices, 0.01), np.linalg.pinv(matrices, 0.01), atol=1e-9)


def test_beside_a_pole_onnx_gives_what_numpy_does():
    system, x = pole(), np.array([[0.3], [0.999], [-0.5], [1.0001]])
    matrices = np.eye(3) - x[:, :, None] * system.matrices
    expected = np.linalg.pinv(matrices, SMALLEST_SINGULAR) @ system.right.shift
    source = Value(Graph(), "x", x[:1])
    session = onnxruntime.InferenceSession(source.graph.model(source, {"y": system(source)}).SerializeToString())
    np.testing.assert_allclose(system(x), expected, atol=1e-9)
    for rows in (slice(None), slice(1)):
        np.testing.assert_allclose(session.run(None, {"x": x[rows]})[0], expected[rows], atol=1e-9)
    differences = (system(x + 1e-7) - system(x - 1e-7)) / 2e-7
    np.testing.assert_allclose(system.jacobian(x)[:, 0], differences, atol=1e-5)
