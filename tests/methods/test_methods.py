"""The kernel, rational and growing polynomial methods, against closed forms and brute force."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import bump, fit_function, ishigami, relative
from scipy import stats
from sklearn.gaussian_process import kernels

import bochner
from bochner.maps.elementary import Affine
from bochner.maps.kernels import RadialKernel
from bochner.maps.polynomials import Polynomials
from bochner.maps.warp import Warp
from bochner.methods.base import EFFORTS, Fitted, Runs, shuffled
from bochner.methods.kernel.covariances import Features, Product, Radial
from bochner.methods.kernel.regression import solve_kernel
from bochner.methods.rational import guard, regression
from bochner.methods.rational.covariance import Implicit
from bochner.methods.ridge import ridge
from bochner.model.held_out import HeldOut
from bochner.spaces.indices import total_degree


@pytest.fixture
def runs(rng):
    """Rows 0 and 1 are a group, and so are 2, 3 and 4."""
    points = rng.uniform(-1, 1, (30, 3))
    targets = np.column_stack(
        [np.sin(points.sum(axis=1)), 0.5 * points[:, 0] * points[:, 1], 0.2 * np.cos(points[:, 2])]
    )
    laws = bochner.Inputs([(-1, 1), (-1, 1), stats.norm()]).laws
    return Runs(
        points, targets, shuffled(np.r_[0, 0, 1, 1, 1, 2:27], 0), laws, EFFORTS["quick"], 0, np.full(3, 3**-0.5)
    )


def brute_force(runs, fit):
    held_out = np.empty_like(runs.targets)
    for place in np.unique(runs.position):
        held_out[runs.position == place] = fit(runs.select(runs.position != place))(runs.points[runs.position == place])
    return held_out - runs.targets


COVARIANCES = {
    "two scales": lambda flat: Radial(Features(flat, mixing=0.5), ("Gaussian", "Matérn 3/2")),
    "smooth": lambda flat: Radial(Features(flat), ("inverse multiquadric", "Matérn 5/2")),
    "product": lambda flat: Product(Features(flat), "Matérn 3/2"),
    "implicit": lambda flat: Implicit(Features(flat, mixing=0.5), np.array([1, 0.4]), True),
}


@pytest.mark.parametrize("name", COVARIANCES)
def test_gradients_match_differences(name, runs, rng):
    covariance = COVARIANCES[name](runs.linear_warp)
    constants = {key: value + 0.3 * rng.normal(size=np.shape(value)) for key, value in covariance.start(runs).items()}
    upstream = rng.normal(size=(30, 30))
    upstream += upstream.T
    gradient = covariance.matrix(constants, runs)[1](upstream)
    assert gradient.keys() == constants.keys() - {"noise"}
    for key, slope in gradient.items():
        step = 1e-5 * rng.normal(size=np.shape(slope))
        above, below = (covariance.matrix(constants | {key: constants[key] + k * step}, runs)[0] for k in (1, -1))
        assert np.sum(upstream * (above - below)) / 2 == pytest.approx(np.sum(slope * step), rel=1e-4), key


@pytest.mark.parametrize(
    ("profile", "nu", "unit"),
    [("Matérn 5/2", 2.5, 5**0.5), ("Matérn 3/2", 1.5, 3**0.5), ("Gaussian", np.inf, 0.5**0.5)],
)
def test_kernels_are_scikit_learns(profile, nu, unit, rng):
    points, centres, scales = rng.normal(size=(7, 2)), rng.normal(size=(5, 2)), np.array([0.5, 2.0])
    ours = RadialKernel(centres, (profile,), scales[None], np.ones(1), 0.0, 0.0)
    np.testing.assert_allclose(ours(points), kernels.Matern(unit / scales, nu=nu)(points, centres), atol=1e-12)


def test_leaving_out_by_formula_equals_refitting_a_polynomial(runs):
    fit = partial(ridge, Polynomials.of(total_degree(3, 3), runs.laws), np.full(20, 0.01))
    np.testing.assert_allclose(fit(runs)[1].residuals, brute_force(runs, lambda rows: fit(rows)[0]), atol=1e-9)


def test_leaving_out_by_formula_equals_refitting_a_kernel(runs):
    runs = replace(runs, targets=runs.targets[:, :1])
    covariance = COVARIANCES["smooth"](runs.linear_warp)
    fit = partial(solve_kernel, covariance=covariance, hyperparameters=covariance.start(runs))
    np.testing.assert_allclose(fit(runs).held_out.residuals, brute_force(runs, lambda rows: fit(rows).map), atol=1e-9)


@pytest.mark.parametrize("quadratic", [False, True])
def test_the_rational_model_is_validated_by_its_solved_predictions(quadratic, runs, monkeypatch):
    monkeypatch.setattr(guard, "PULLS", (0.5,))
    monkeypatch.setattr(guard, "_typical_covariance", lambda errors: np.eye(errors.shape[1]))
    covariance = Implicit(Features(runs.linear_warp, False), np.array([1, 0.4]), quadratic)

    def fit(rows):
        anchor = Affine(np.full((3, 3), 0.3))
        regress = partial(regression._regress, covariance, covariance.start(runs))
        return guard.guarded(rows, Fitted(anchor, HeldOut.of_all(anchor(rows.points) - rows.targets), ""), regress)

    np.testing.assert_allclose(fit(runs).held_out.residuals, brute_force(runs, lambda rows: fit(rows).map), atol=1e-6)


@pytest.mark.parametrize("law", [(0.1, 3), stats.loguniform(0.1, 3)])
def test_the_rational_model_recovers_a_linear_system(law, rng):
    matrices = [(root := rng.normal(size=(6, 6))) @ root.T for _ in range(4)]
    load, lift = rng.normal(size=6), rng.normal(size=(6, 40))

    def solution(x):
        return np.linalg.solve(matrices[0] + np.tensordot(x, matrices[1:], 1), load) @ lift

    assert fit_function(solution, [law] * 3, 50, method="rational")[1] < 1e-9
    assert fit_function(solution, [law] * 3, 50, method="kernel")[1] > 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_the_rational_model_has_no_pole_on_a_shock(seed):
    def shock(x):
        return 1.0 * (np.linspace(-1, 1, 60) > 0.5 * x[:, :1] + 0.2 * x[:, 1:])

    s, error = fit_function(shock, [(-1, 1)] * 2, 60, seed, method="rational")
    assert error < 0.25
    assert np.abs(s.predict(s.inputs.sample(20_000))).max() < 3


def test_the_kernel_smooths_noise(rng):
    params, test = rng.uniform(-1, 1, (150, 2)), rng.uniform(-1, 1, (500, 2))
    s = bochner.fit(params, bump(params) + 0.05 * rng.normal(size=(150, 30)), [(-1, 1)] * 2, method="kernel")
    assert np.sqrt(np.mean((s.predict(test) - bump(test)) ** 2)) < 0.05 / 3


def test_the_polynomial_converges_geometrically_on_a_pole():
    """1/(a − x) has Legendre coefficients that fall by a + √(a² − 1) a degree."""
    errors = [fit_function(lambda x: 1 / (2 - x[:, 0]), [(-1, 1)], m, method="polynomial")[1] for m in (15, 40, 150)]
    assert errors[0] < 1e-2
    assert errors[1] < errors[0] / 1000
    assert errors[2] < 1e-12


def test_the_polynomial_finds_hidden_anisotropy():
    def function(x):
        return np.exp(x[:, 17] + 0.5 * x[:, 42]) + 0.1 * x[:, 3] ** 2

    assert fit_function(function, [(-1, 1)] * 60, 150, method="polynomial")[1] < 1e-5


def test_the_polynomial_passes_the_gaps_of_odd_and_even_functions():
    assert fit_function(ishigami, [(-np.pi, np.pi)] * 3, 200, method="polynomial")[1] < 1e-7


@pytest.mark.parametrize("method", ["polynomial", "kernel", "rational", bochner.SquareRootLasso(3)])
def test_a_change_of_finite_element_basis_changes_nothing(method, plate, rng):
    problem, params, values, _ = plate
    # New coefficients v with u = v @ change.
    change = np.eye(100) + 0.3 * np.tri(100, k=-1) * (rng.random((100, 100)) < 0.03)
    fits = [
        bochner.fit(params, fields, problem.inputs, gram, method, "quick", transforms=False)
        for fields, gram in [
            (values, problem.stiffness),
            (values @ np.linalg.inv(change), change @ problem.stiffness @ change.T),
        ]
    ]
    test = rng.uniform(-1, 1, (200, 9))
    assert relative(fits[1].predict(test) @ change, fits[0].predict(test), problem.stiffness) < 1e-3 * fits[0].error
    assert fits[1].error == pytest.approx(fits[0].error, rel=1e-3)


def test_a_warp_is_monotone_and_finite_everywhere():
    warp = Warp(np.zeros(4), np.ones(4), np.array([False, False, False, True]), np.array([6.0, -3.0, 0.0, 1.0]))
    assert (np.diff(warp(np.linspace(-9, 9, 5001)[:, None] * np.ones(4)), axis=0) > 0).all()


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: np.exp(np.outer(x.sum(axis=1), np.linspace(0.5, 1, 9)) + x[:, :1] ** 2), [(-1, 1)] * 4),
        (lambda x: np.sin(np.log(x[:, 0])) * np.log(x[:, 1]), [(0.02, 10)] * 2),
    ],
    ids=["logarithm of the field", "logarithm of the inputs"],
)
def test_transforms_are_found_where_they_help(function, inputs):
    errors = [fit_function(function, inputs, 90, method="kernel", transforms=on)[1] for on in (True, False)]
    assert errors[0] < errors[1] / 2
