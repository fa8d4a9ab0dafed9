from itertools import product
from math import comb

import numpy as np
import pytest
from helpers import bump, fit_function, relative
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre
from sklearn.linear_model import MultiTaskLasso

import bochner
from bochner.maps.polynomials import Polynomials, maxima
from bochner.methods.polynomial.lasso import group_lasso
from bochner.spaces.indices import hyperbolic_cross, lower_set, total_degree


def dense(terms, dimension):
    return [tuple(dict(term).get(j, 0) for j in range(dimension)) for term in terms]


def design_of(indices, points):
    """The orthonormal Legendre design, from NumPy's polynomials."""
    tables = [legendre.legvander(column, 12) * np.sqrt(2 * np.arange(13) + 1) for column in points.T]
    return np.array(
        [np.prod([table[:, n] for table, n in zip(tables, index, strict=True)], axis=0) for index in indices]
    ).T


@given(st.integers(1, 4), st.integers(0, 7))
def test_index_sets_match_their_definitions(dimension, order):
    box = list(product(range(order + 1), repeat=dimension))
    assert sorted(dense(hyperbolic_cross(dimension, order), dimension)) == [
        n for n in box if np.prod(np.add(n, 1)) <= order + 1
    ]
    assert sorted(dense(total_degree(dimension, order), dimension)) == [n for n in box if sum(n) <= order]


def test_index_set_sizes():
    assert len(hyperbolic_cross(30, 6)) == 1486
    assert len(hyperbolic_cross(1000, 2)) == 2001
    assert len(total_degree(100, 2)) == comb(102, 2)
    assert sorted(dense(lower_set([[1, 1], [0, 2]]), 2)) == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]
    with pytest.raises(bochner.InputError, match="Lower the order"):
        hyperbolic_cross(1000, 6)


def test_the_basis_is_legendres_and_peaks_at_the_corner(rng):
    terms, laws, points = hyperbolic_cross(3, 8), bochner.Inputs([(-1, 1)] * 3).laws, rng.uniform(-1, 1, (9, 3))
    np.testing.assert_allclose(Polynomials.of(terms, laws)(points), design_of(dense(terms, 3), points), atol=1e-12)
    np.testing.assert_allclose(maxima(terms, laws, points), np.sqrt(2 * np.array(dense(terms, 3)) + 1).prod(axis=1))


@given(st.integers(5, 40), st.integers(1, 80), st.integers(1, 6), st.floats(-3, 0.3), st.booleans(), st.integers(0, 99))
def test_solutions_meet_the_optimality_conditions(runs, terms, modes, level, square_root, seed):
    rng = np.random.default_rng(seed)
    design, targets = rng.normal(size=(runs, terms)) / np.sqrt(runs), 50 * rng.normal(size=(runs, modes))
    largest = np.linalg.norm(design.T @ targets, axis=1).max()
    penalty = 10**level * largest * (1 / np.linalg.norm(targets) if square_root else 2)
    found = group_lasso(design, targets, penalty, square_root)
    assert found.gap <= 1e-6

    def objective(z):
        return penalty * np.linalg.norm(z, axis=1).sum() + np.linalg.norm(design @ z - targets) ** (2 - square_root)

    assert objective(found.coefficients) == pytest.approx(found.objective, rel=1e-7)
    for other in (0 * found.coefficients, 0.99 * found.coefficients, np.linalg.lstsq(design, targets)[0]):
        assert found.objective <= objective(other) * (1 + 2e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_minimiser_is_scikit_learns(weighted, rng):
    params, weights = rng.uniform(-1, 1, (40, 4)), rng.uniform(0.5, 2, 30)
    indices = dense(hyperbolic_cross(4, 6), 4)
    scale = np.sqrt(2 * np.array(indices) + 1).prod(axis=1) ** weighted
    peer = MultiTaskLasso(0.02 / 2, fit_intercept=False, tol=1e-12, max_iter=100_000)
    peer.fit(design_of(indices, params) / scale, bump(params) * np.sqrt(weights))
    s = bochner.fit(params, bump(params), [(-1, 1)] * 4, weights, bochner.Lasso(6, 0.02, weighted, tolerance=1e-10))
    test = rng.uniform(-1, 1, (50, 4))
    np.testing.assert_allclose(
        s.predict(test), peer.predict(design_of(indices, test) / scale) / np.sqrt(weights), atol=1e-6
    )


def test_the_square_root_solution_is_the_plain_one_at_twice_the_penalty_times_the_misfit(rng):
    design, targets = rng.normal(size=(30, 50)) / 5, rng.normal(size=(30, 3))
    root = group_lasso(design, targets, 0.25, True, 1e-10).coefficients
    plain = group_lasso(design, targets, 0.5 * np.linalg.norm(design @ root - targets), False, 1e-10).coefficients
    np.testing.assert_allclose(root, plain, atol=1e-6)


def sparse_polynomial(rng):
    indices = np.array(dense(hyperbolic_cross(12, 6), 12))
    chosen, fields = indices[rng.choice(len(indices), 8, replace=False)], rng.normal(size=(8, 25))
    return lambda points: design_of(chosen, points) @ fields


@pytest.mark.parametrize("method", [bochner.SquareRootLasso(), bochner.Lasso(), bochner.SquareRootLasso(weighted=True)])
def test_a_sparse_polynomial_is_recovered_from_fewer_runs_than_terms(method, rng):
    s, error = fit_function(sparse_polynomial(rng), [(-1, 1)] * 12, 120, method=method)
    assert error < 1e-5
    assert s.error < 1e-4


def test_the_error_grows_linearly_with_the_noise_at_a_fixed_penalty(rng):
    function = sparse_polynomial(rng)
    params, test, noise = rng.uniform(-1, 1, (120, 12)), rng.uniform(-1, 1, (500, 12)), rng.normal(size=(120, 25))
    levels, method = np.array([1e-4, 1e-3, 1e-2]), bochner.SquareRootLasso(penalty=0.1)
    fits = [bochner.fit(params, function(params) + level * noise, [(-1, 1)] * 12, method=method) for level in levels]
    errors = [relative(s.predict(test), function(test)) for s in fits]
    assert np.polyfit(np.log(levels), np.log(errors), 1)[0] == pytest.approx(1, abs=0.03)


def test_a_thousand_inputs():
    _, error = fit_function(
        lambda x: x[:, 7] + x[:, 900] ** 2, [(-1, 1)] * 1000, 100, method=bochner.SquareRootLasso(2)
    )
    assert error < 1e-4


def test_a_users_lower_set_and_the_error_on_demand():
    s, error = fit_function(bump, [(-1, 1)] * 2, 80, method=bochner.Lasso(indices=[[4, 2]], penalty=1e-6))
    assert "of 15 terms" in repr(s.report)
    assert 0.6 < s.error / error < 1.7


@pytest.mark.parametrize(
    "settings", [{"order": -1}, {"order": 2.5}, {"penalty": 0}, {"indices": "cube"}, {"indices": [1.5]}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(bochner.InputError, match=next(iter(settings))):
        bochner.Lasso(**settings)
