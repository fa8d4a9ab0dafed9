import tracemalloc
import warnings

import numpy as np
import pytest
from helpers import fit_function, ishigami
from scipy import sparse, stats

import bochner

METHODS = ["polynomial", "kernel"]  # by coefficients, and by sampling


def product_field(x):
    """a·x₁ + b·x₂ + c·x₁x₃, with a, b and c varying over the nodes."""
    a, b, c = PARTS
    return 2 + x[:, :1] * a + x[:, 1:2] * b + x[:, :1] * x[:, 2:] * c


PARTS = np.array([np.linspace(0, 1, 7), np.linspace(1, 0.2, 7), np.linspace(-1, 2, 7)])
VARIANCES = PARTS**2 / [[3], [3], [9]]


@pytest.fixture(scope="module", params=METHODS)
def field(request):
    weights = np.linspace(1, 4, 7)
    return fit_function(
        product_field, {name: (-1, 1) for name in "pqr"}, 80, method=request.param, gram=np.diag(weights)
    )[0], weights


def test_a_field_with_known_pointwise_indices(field):
    (s, weights), (a, b, c) = field, VARIANCES
    sobol, whole = s.sobol(), a + b + c
    first, total = np.array([a, b, 0 * c]), np.array([a + c, b, c])
    np.testing.assert_allclose(s.mean(), 2, atol=1e-4)
    np.testing.assert_allclose(s.variance(), whole, atol=1e-4)
    np.testing.assert_allclose(sobol.first_field, first / whole, atol=1e-3)
    np.testing.assert_allclose(sobol.total_field, total / whole, atol=1e-3)
    np.testing.assert_allclose(sobol.first, first @ weights / (whole @ weights), atol=1e-3)
    np.testing.assert_allclose(sobol.total, total @ weights / (whole @ weights), atol=1e-3)


def test_pairs_and_groups(field):
    (s, weights), (a, b, c) = field, VARIANCES
    pairs = s.sobol_pairs()
    assert pairs.pairs == (("p", "q"), ("p", "r"), ("q", "r"))
    np.testing.assert_allclose(pairs.second_field, np.array([0 * c, c, 0 * c]) / (a + b + c), atol=2e-3)
    assert pairs.second[1] == pytest.approx(c @ weights / ((a + b + c) @ weights), abs=2e-3)
    groups = s.sobol({"pair": ["p", "R"], "rest": [1, 2]})
    np.testing.assert_allclose(groups.first_field, np.array([a + c, b]) / (a + b + c), atol=2e-3)
    np.testing.assert_allclose(groups.total_field, np.array([a + c, b + c]) / (a + b + c), atol=2e-3)
    with pytest.raises(bochner.InputError, match="'bad' has z"):
        s.sobol({"bad": ["z"]})


def test_functionals_are_surrogates_of_their_own(field, tmp_path):
    s, points = field[0], np.array([[0.1, 0.2, 0.3]])
    sensors, integral = s.functional(sparse.eye_array(7).tocsr()[[1, 5]]), s.functional(np.ones(7))
    np.testing.assert_allclose(sensors.predict(points), s.predict(points)[:, [1, 5]])
    assert integral.predict(points) == pytest.approx([s.predict(points).sum()])
    variances = PARTS.sum(axis=1) ** 2 / [3, 3, 9]
    assert integral.variance() == pytest.approx(variances.sum(), rel=1e-3)
    assert integral.sobol().total[2] == pytest.approx(variances[2] / variances.sum(), abs=1e-3)
    sensors.save(tmp_path / "sensors.npz")
    assert bochner.load(tmp_path / "sensors.npz").error == sensors.error < 1e-3
    with pytest.raises(bochner.InputError, match="rows of 7"):
        s.functional(np.ones((2, 6)))


def test_a_functional_has_its_own_error(plate):
    problem, _, _, s = plate
    test, truth = problem.sample(500, seed=1)
    sensors = s.functional(np.eye(100)[[33, 56]])
    error = np.linalg.norm(sensors.predict(test) - truth[:, [33, 56]]) / np.linalg.norm(truth[:, [33, 56]])
    assert 0.6 < sensors.error / error < 1.6


def test_two_outputs_of_different_size():
    sobol = fit_function(lambda x: x * [1, 10], [(0, 1)] * 2, 12)[0].sobol()
    np.testing.assert_allclose(sobol.total, [1 / 101, 100 / 101], atol=1e-9)
    np.testing.assert_allclose(sobol.first_field, np.eye(2), atol=1e-9)


@pytest.mark.parametrize("runs", [90, 150])
def test_the_sum_of_a_hundred_inputs(runs):
    with warnings.catch_warnings(action="ignore"):
        s, _ = fit_function(lambda x: x.sum(axis=1), [(0, 1)] * 100, runs, effort="normal")
    sobol = s.sobol()
    assert np.mean(np.abs(sobol.total - 0.01) <= (1e-9 if runs > 101 else sobol.total_error)) > 0.95


def ishigami_indices():
    first, second, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
    return np.array([[first, second, 0], [first + both, second, both]]) / (first + second + both)


def test_ishigami_from_300_runs():
    sobol = fit_function(ishigami, [(-np.pi, np.pi)] * 3, 300, effort="normal")[0].sobol()
    np.testing.assert_allclose([sobol.first, sobol.total], ishigami_indices(), atol=1e-3)


def test_the_g_function():
    a = np.array([0, 1, 4.5, 9])
    s, _ = fit_function(
        lambda x: np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1), [(0, 1)] * 4, 300, method="polynomial"
    )
    parts = 1 / (3 * (1 + a) ** 2)
    whole, sobol = np.prod(1 + parts) - 1, s.sobol()
    for found, bar, exact in [
        (sobol.first, sobol.first_error, parts),
        (sobol.total, sobol.total_error, parts * (whole + 1) / (1 + parts)),
    ]:
        assert (np.abs(found - exact / whole) <= bar).all()
        assert bar.max() < 0.04
    assert abs(s.mean() - 1) < s.error_bars.mean() < 0.02
    assert abs(s.variance() - whole) < s.error_bars.variance() < 0.04


@pytest.mark.parametrize("method", METHODS)
def test_the_bars_of_poor_fits_cover_the_truth(method):
    exact, covered = ishigami_indices(), []
    for seed in range(6):
        with warnings.catch_warnings(action="ignore"):
            s, _ = fit_function(ishigami, [(-np.pi, np.pi)] * 3, 70, seed, method=method)
        sobol, truth = s.sobol(), ishigami(s.inputs.sample(200_000))
        covered += [
            *(np.abs(sobol.first - exact[0]) <= sobol.first_error),
            *(np.abs(sobol.total - exact[1]) <= sobol.total_error),
        ]
        covered += [
            abs(s.mean() - 3.5) <= s.error_bars.mean(),
            abs(s.variance() - truth.var()) <= s.error_bars.variance(),
        ]
        covered += [abs(s.quantile(0.95) - np.quantile(truth, 0.95)) <= s.error_bars.quantile(0.95) + 0.03]
        covered += [abs(s.exceedance(8) - np.mean(truth > 8)) <= s.error_bars.exceedance(8) + 2e-3]
    assert np.mean(covered) >= 0.85


def test_a_normal_input_far_from_zero():
    s, _ = fit_function(lambda x: x[:, 0], [stats.norm(10, 0.1)], 10)
    assert np.sqrt(s.variance()) == pytest.approx(0.1)
    np.testing.assert_allclose(s.quantile([0.05, 0.5, 0.99]), stats.norm(10, 0.1).ppf([0.05, 0.5, 0.99]), atol=1e-4)
    assert s.exceedance(10.2) == pytest.approx(stats.norm.sf(2), abs=1e-4)


def test_correlated_inputs():
    correlation = [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]]
    s, _ = fit_function(lambda x: x @ [[1, 1], [1, 1], [0, 1]], bochner.Inputs([stats.norm()] * 3, correlation), 30)
    np.testing.assert_allclose(s.variance(), [3.6, 4.6], rtol=1e-3)
    with pytest.raises(bochner.InputError, match="x1 and x2 are correlated"):
        s.sobol()
    np.testing.assert_allclose(
        s.sobol({"pair": [0, 1], "third": [2]}).total_field[:, 1], [3.6 / 4.6, 1 / 4.6], atol=2e-3
    )


@pytest.mark.parametrize(
    ("mix", "draw", "cause"),
    [(np.eye(2), "normal", "not uniform in x1"), ([[1, 1], [0, 0.3]], "uniform", "x1 and x2 have correlation")],
)
def test_statistics_ask_for_inputs_where_the_runs_do_not_show_them(mix, draw, cause, rng):
    params = getattr(rng, draw)(size=(300, 2)) @ mix
    with pytest.raises(bochner.InputError, match=cause):
        bochner.fit(params, params.sum(axis=1)).mean()


def test_quantiles_of_many_outputs_in_bounded_memory():
    nodes = np.linspace(1, 2, 100_000)
    params = np.linspace(0, 1, 12)[:, None]
    s = bochner.fit(params, params * nodes, [(0, 1)])
    tracemalloc.start()
    quantiles = s.quantile([0.05, 0.95])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    np.testing.assert_allclose(quantiles, np.outer([0.05, 0.95], nodes), atol=2e-3)


@pytest.mark.parametrize("method", ["polynomial", "kernel", "rational"])
def test_gradients_in_the_users_units(method):
    def function(x):
        return np.column_stack([np.log(x[:, 0]) * x[:, 2] / 100, np.sin(x[:, 2] / 100)])

    s, _ = fit_function(function, [stats.loguniform(1, 5), 7, (100, 200)], 100, method=method)
    expected = [[1.5 / 2, 0], [0, 0], [np.log(2) / 100, np.cos(1.5) / 100]]
    np.testing.assert_allclose(s.gradient([2, 7, 150])[0], expected, rtol=1e-2, atol=1e-4)


def test_bad_arguments_are_refused(field):
    s = field[0]
    for call, cause in [
        (lambda: s.quantile(95), "0.95"),
        (lambda: s.exceedance([1, 2]), "shape"),
        (lambda: s.band([0, 0, 0], 90), "0.9"),
    ]:
        with pytest.raises(bochner.InputError, match=cause):
            call()
