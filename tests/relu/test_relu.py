"""Every network is evaluated from its `layers` by the plain loop below, never by the library's own code."""

import numpy as np
import pytest
from helpers import evaluated
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre, polynomial
from scipy import stats

import bochner
from bochner import InputError, relu
from bochner.relu import theory
from bochner.spaces.indices import dense, hyperbolic_cross

TOLERANCES = [1e-2, 1e-4, 1e-6, 1e-8, 1e-10]
tolerances = st.floats(2, 10).map(lambda digits: 10.0**-digits)


def cube(dimension, count=400):
    """With many points on faces and corners."""
    return np.clip(np.random.default_rng(0).uniform(-1.15, 1.15, (count, dimension)), -1, 1)


def tensor_legendre(indices, x):
    tables = legendre.legvander(x, indices.max()) * np.sqrt(2 * np.arange(indices.max() + 1) + 1)
    return np.prod([tables[:, j, indices[:, j]] for j in range(x.shape[1])], axis=0)


def assert_bounded(net, x, truth, tol):
    values = evaluated(net, x)
    assert np.abs(values - truth.reshape(len(x), -1)).max() <= net.error <= tol
    assert (net.image[0] - 1e-12 <= values).all() and (values <= net.image[1] + 1e-12).all()


@given(tolerances)
def test_the_square_meets_its_bound_and_no_shallower_one_would(tol):
    x, net = cube(1, 5000), relu.square(tol)
    assert_bounded(net, x, x**2, tol)
    assert np.abs(evaluated(net, x) - x**2).max() > tol / 4.2


@given(st.integers(1, 12), tolerances)
def test_products(n, tol):
    assert_bounded(relu.product(n, tol), x := cube(n), x.prod(axis=1), tol)


@given(st.integers(1, 6), st.integers(0, 9), st.integers(0, 99), tolerances)
def test_legendre_on_any_index_set(dimension, degree, seed, tol):
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, degree + 1, (7, dimension)) * (rng.random((7, dimension)) < 0.6)
    assert_bounded(relu.legendre(indices, tol), x := cube(dimension), tensor_legendre(indices, x), tol)


@pytest.mark.parametrize(("degree", "tol"), [(60, 1e-10), (300, 1e-7)])
def test_legendre_is_stable_at_high_degree(degree, tol):
    indices, x = np.arange(degree + 1)[:, None], np.cos(np.linspace(0, np.pi, 2001))[:, None]
    assert_bounded(relu.legendre(indices, tol), x, tensor_legendre(indices, x), tol)


@given(st.integers(1, 14), st.integers(1, 4), tolerances)
def test_polynomials(first, second, tol):
    coefficients, x = np.random.default_rng(first).normal(size=(first, second)), cube(2)
    assert_bounded(relu.polynomial(coefficients, tol), x, polynomial.polyval2d(*x.T, coefficients), tol)


@given(st.floats(-2, 2), st.floats(0.01, 6), st.sampled_from([1, -1]), tolerances)
def test_reciprocals(start, decades, sign, tol):
    x = sign * np.logspace(start, start + decades, 1500)[:, None]
    assert_bounded(relu.reciprocal(x.min(), x.max(), tol), x, 1 / x, tol)


def test_the_reciprocal_at_the_edge_of_float64():
    x = np.logspace(-3.6, 2, 5000)[:, None]
    assert_bounded(relu.reciprocal(x.min(), x.max(), 1e-10), x, 1 / x, 1e-10)


@pytest.mark.parametrize("tol", TOLERANCES)
@pytest.mark.parametrize("dimension", [1, 2])
def test_entire_functions(dimension, tol):
    def function(z):
        return np.exp(-(z[:, 0] ** 2) / 2) * np.cos(z[:, -1] + 0.3)

    x = 1.5 * cube(dimension)
    assert_bounded(relu.entire(function, dimension, 1.5, tol), x, function(x), tol)


def test_depth_and_size_grow_no_faster_than_the_papers_say():
    def growth(make):
        nets = [make(tol) for tol in (1e-3, 1e-6, 1e-9)]
        return [
            np.polyfit(np.log([3, 6, 9]), np.log([getattr(n, key) for n in nets]), 1)[0] for key in ("depth", "size")
        ]

    indices = dense(hyperbolic_cross(8, 7), 8)
    assert max(*growth(lambda tol: relu.product(5, tol)), *growth(lambda tol: relu.legendre(indices, tol))) < 1.1
    for make in (
        lambda tol: relu.reciprocal(0.1, 50, tol),
        lambda tol: relu.entire(lambda z: np.exp(z[:, 0]), 1, 2, tol),
    ):
        depth, size = growth(make)
        assert depth < 1.5 and size < 2.1  # n log n, and n²
    net, (depth, size) = relu.legendre(indices, 1e-6), theory.emulation_bounds(indices, 1e-6)
    assert net.depth < depth and net.size < size
    assert net.size == sum((w != 0).sum() + (b != 0).sum() for w, b in net.layers)
    assert net.size < sum(relu.legendre(row[None], 1e-6).size for row in indices) / 1.5  # parts are shared


def test_the_calculus_carries_its_bounds(tmp_path):
    parts = relu.side_by_side(relu.square(1e-3), relu.polynomial([0.1, 0, 0, 0.5], 1e-6), shared=True)
    shifted = relu.affine([[0.4]], 2.0, (-1, 1))
    net = relu.compose(relu.reciprocal(1.5, 2.5, 1e-5), shifted, relu.product(2, 1e-4), parts)
    x = cube(1)
    assert_bounded(net, x, 1 / (2 + 0.4 * x**2 * (0.1 + 0.5 * x**3)), 1e-3)
    padded = relu.pad(net, net.depth + 3)
    assert padded.depth == net.depth + 3
    padded.save(tmp_path / "net.npz")
    np.testing.assert_allclose(bochner.load(tmp_path / "net.npz").predict(x), evaluated(net, x), atol=1e-14)
    both = relu.side_by_side(relu.square(1e-6), relu.product(2, 1e-3))
    assert_bounded(both, x := cube(3), np.column_stack([x[:, 0] ** 2, x[:, 1] * x[:, 2]]), 1e-3)
    with pytest.warns(bochner.Warning, match="outside"):
        net.predict([[1.2]])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: relu.product(2, 1e-17), "float64"),
        (lambda: relu.product(2, 0), "positive"),
        (lambda: relu.product(10**8, 1e-3), "limit"),
        (lambda: relu.legendre([[1500]], 1e-12), "float64"),
        (lambda: relu.legendre([[10**6]], 1e-3), "limit"),
        (lambda: relu.legendre([[0.5]], 1e-3), "integers"),
        (lambda: relu.reciprocal(-1, 1, 1e-3), "holds 0"),
        (lambda: relu.reciprocal(2, 1, 1e-3), "low below high"),
        (lambda: relu.reciprocal(1e-9, 1, 1e-9), "float64"),
        (lambda: relu.entire(lambda z: np.abs(z[:, 0].real), 1, 1, 1e-6), "holomorphic"),
        (lambda: relu.entire(lambda z: 1 / (z[:, 0] - 0.5), 1, 1, 1e-6), "holomorphic"),
        (lambda: relu.compose(relu.square(0.1), relu.affine([[2.0]], 0, (-1, 1))), "leave the domain"),
    ],
)
def test_what_cannot_be_built_is_refused(make, reason):
    with pytest.raises(InputError, match=reason):
        make()


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_emulating_a_surrogate_in_the_users_units(tol):
    inputs = bochner.Inputs([(100, 300), 3.0, stats.beta(2, 3), (-1e-6, 1e-6)])
    params, points = inputs.sample(80), inputs.sample(200, 1)
    values = np.sin(params[:, :1] / 200 + params[:, 2:3] * np.arange(6) / 4) + 1e5 * params[:, 3:]
    s = bochner.fit(params, values.reshape(-1, 2, 3), inputs, method="polynomial", effort="quick")
    assert_bounded(relu.emulate(s, tol), points, s.predict(points), tol)


def test_emulation_needs_a_polynomial_on_bounded_inputs(rng):
    params = rng.uniform(-1, 1, (30, 1))
    with pytest.raises(InputError, match="polynomial surrogate"):
        relu.emulate(bochner.fit(params, np.exp(params), method="kernel"), 1e-3)
    with pytest.raises(InputError, match=r"bounded.*x1"):
        relu.emulate(bochner.fit(params, params**2, [stats.norm(0, 0.5)], method="polynomial"), 1e-3)


def test_theorem_5_matches_the_square_root_lasso(plate):
    problem, params, values, _ = plate
    points, truth = problem.sample(200, 1)
    exact, s = (
        bochner.fit(params, values, problem.inputs, problem.stiffness, kind(order=4))
        for kind in (bochner.SquareRootLasso, bochner.ReluLasso)
    )
    missed = np.linalg.norm(exact.predict(points) - truth)
    assert 0 < np.linalg.norm(s.predict(points) - exact.predict(points)) < 1e-3 * missed
    np.testing.assert_allclose(evaluated(relu.emulate(s, 1e-6), points), s.predict(points), atol=1e-12)


def test_the_formulas_agree_with_each_other_and_with_counting():
    for s, d in [(2, 1), (7, 30), (20, 3), (40, 6)]:
        assert len(hyperbolic_cross(d, s - 1)) <= theory.cross_size_bound(s, d) * (1 + 1e-12)
    # Lemma 12, at the distance that (51) allows, turns Lemma 8's constants for δ = 1/4 into those of (43).
    rho, tau = theory.null_space_constants(0.25)
    assert (rho, tau) == pytest.approx((np.sqrt(2) / 3, 2 * np.sqrt(5) / 3))
    perturbed = theory.perturbed_constants(rho, tau, theory.emulation_tolerance(9, 1, 1, 0.0), 9)
    assert perturbed == pytest.approx((0.75, np.sqrt(5) * 15 / (2 * (np.sqrt(2) + 9))))
    first, second = theory.recovery_constants(*perturbed)
    assert first == pytest.approx(11.375) and theory.penalty(9) == pytest.approx(first / second / 3)
    assert theory.rate([np.e, np.e**2]) == pytest.approx(2 / 3)
    assert theory.best_terms_error(9, [np.e, np.e**2]) == pytest.approx(np.exp(-2))
    assert theory.log_factor(50, 1, 0.1) == pytest.approx(np.log(100) * (np.log(100) ** 2 * np.log(2) + np.log(10)))
    assert theory.sparsity(theory.effective_runs(675, 30, 0.1), 30) == 1 and theory.sparsity(400, 2) == 10
    assert theory.approximation_error(16, 2, 1.0) == pytest.approx(np.exp(-np.sqrt(2)))
    assert theory.network_bounds(8, 1, 10, 1.0)[2] == pytest.approx(10 * np.sqrt(8) * np.sqrt(2))

    indices = theory.anisotropic_set(rho := [1.5, 3.0, 20.0], 200)
    box = np.indices((40, 15, 6)).reshape(3, -1).T
    assert 200 / 4**3 <= len(indices) <= 200
    assert len(indices) == np.sum(box @ np.log(rho) <= (indices @ np.log(rho)).max() + 1e-9)
