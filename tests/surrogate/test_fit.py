"""The default fit on the inputs that users bring."""

import tracemalloc
import warnings
from itertools import product

import numpy as np
import pytest
from helpers import bump, fit_function, relative
from scipy import stats
from scipy.stats import qmc

import bochner
from bochner.methods.rational import variants


@pytest.mark.parametrize("shape", [(), (200,), (10, 20)])
def test_results_have_the_fields_shape(shape, rng):
    pattern = rng.normal(size=shape)
    s, error = fit_function(lambda x: np.multiply.outer(x[:, 0] + x[:, 1] ** 2, pattern), [(0, 1)] * 2, 20)
    assert error < 1e-10
    assert s.predict(rng.random((3, 2))).shape == s.band(rng.random((3, 2)))[0].shape == (3, *shape)
    assert s.predict(np.empty((0, 2))).shape == (0, *shape)
    assert s.mean().shape == s.variance().shape == s.quantile(0.5).shape == s.exceedance(0).shape == shape
    assert s.quantile([0.1, 0.5, 0.9]).shape == s.error_bars.quantile([0.1, 0.5, 0.9]).shape == (3, *shape)
    assert s.sobol().total_field.shape == s.sobol().first_field_error.shape == (2, *shape)
    assert s.gradient(rng.random((3, 2))).shape == (3, 2, *shape)


def test_the_default_beats_each_plain_method_and_knows_its_error(plate):
    problem, params, values, s = plate
    test, truth = problem.sample(500, seed=1)
    error = relative(s.predict(test), truth, problem.stiffness)
    for method in ("polynomial", "kernel"):
        other = bochner.fit(params, values, problem.inputs, problem.stiffness, method, "quick")
        assert error <= 1.05 * relative(other.predict(test), truth, problem.stiffness)
    assert s.error_interval[0] < error < s.error_interval[1]
    low, high = s.band(test)
    assert 0.83 < ((low <= truth) & (truth <= high))[:, np.ptp(truth, axis=0) > 0].mean() < 0.95


def test_fixed_boundary_values_are_exact():
    s, _ = fit_function(lambda x: np.column_stack([np.full(len(x), 0.1), bump(x), np.zeros(len(x))]), [(-1, 1)] * 2, 30)
    assert (s.predict(s.inputs.sample(50))[:, [0, -1]] == [0.1, 0]).all()
    sobol = s.sobol()
    for field in (sobol.total_field, sobol.first_field, sobol.total_field_error):
        assert np.isnan(field[:, [0, -1]]).all()
        assert np.isfinite(field[:, 1:-1]).all()
    assert np.isfinite(sobol.total).all()


@pytest.mark.parametrize("jitter", [0, 1e-16, 2e-14])
@pytest.mark.parametrize("shape", [(), (50,)])
def test_an_output_constant_up_to_round_off(jitter, shape, rng, tmp_path):
    s = bochner.fit(rng.random((20, 2)), 300 * (1 + jitter * rng.normal(size=(20, *shape))))
    np.testing.assert_allclose(s.predict([[0.5, 0.5]]), 300, rtol=1e-13)
    assert np.isnan(s.sobol().total).all()
    assert "undefined" in repr(s.sobol())
    assert (s.variance() == 0).all()
    s.save(tmp_path / "constant.npz")
    assert bochner.load(tmp_path / "constant.npz").error < 1e-13


def test_a_constant_input_is_fixed_and_named(rng):
    params = np.column_stack([rng.random(20), np.full(20, 3.0), rng.random(20)])
    s = bochner.fit(params, params[:, 0] + params[:, 2])
    assert "x2 = 3" in repr(s.report)
    assert s.sobol().total[1] == s.sobol().first[1] == 0
    with pytest.warns(bochner.Warning, match="x2 = 4"):
        s.predict([[0.5, 4, 0.5]])
    with pytest.warns(bochner.Warning, match="x2: the same value"):
        bochner.fit(params, params[:, 0], [(0, 1), (2, 4), (0, 1)])


def test_failed_runs_are_named_and_can_be_dropped(rng):
    params = rng.random((80, 2))
    values = params @ [[1.0, 2.0], [3.0, 4.0]]
    values[[3, 41], [0, 1]] = np.nan, -np.inf
    with pytest.raises(bochner.InputError, match=r"rows 3, 41.*drop_failed"):
        bochner.fit(params, values)
    assert bochner.fit(params, values, drop_failed=True).predict([[0.5, 0.5]]) == pytest.approx(np.array([[2, 3]]))
    values[params[:, 1] > 0.8] = np.nan
    with pytest.warns(bochner.Warning, match="cluster in x2"):
        bochner.fit(params, values, drop_failed=True)


def test_the_same_answers_in_any_units(rng):
    params, test = rng.uniform(-1, 1, (40, 2)), rng.uniform(-0.9, 0.9, (100, 2))
    units = np.array([1e-9, 1e9])
    plain = bochner.fit(params, bump(params), effort="quick")
    scaled = bochner.fit((params + 3) * units, 1e-20 * bump(params), effort="quick")
    assert relative(1e20 * scaled.predict((test + 3) * units), plain.predict(test)) < 0.3 * plain.error
    np.testing.assert_allclose(scaled.sobol().total, plain.sobol().total, atol=1e-5)


@pytest.mark.parametrize("count", [2, 40])
def test_an_output_in_tiny_units_beside_a_large_one_is_learned(count):
    nodes = np.linspace(1, 2, count // 2)

    def function(x):
        return np.hstack([1e6 * np.abs(x[:, :1]) ** 1.5 * nodes, 1e-4 * np.exp(x[:, 1:2] * nodes)])

    s, _ = fit_function(function, [(-1, 1)] * 3, 60)
    test = s.inputs.sample(200, 5)
    assert relative(s.predict(test)[:, count // 2 :], function(test)[:, count // 2 :]) < 0.01
    assert s.sobol().total_field[1, -1] == pytest.approx(1, abs=0.02)


def test_pure_noise_is_reported_as_such(rng):
    with pytest.warns(bochner.Warning, match="no better than the mean"):
        s = bochner.fit(rng.random((40, 50)), rng.normal(size=40))
    assert 0.9 < s.error < 1.25
    assert "No better than the mean" in repr(s.report)


@pytest.mark.parametrize("jitter", [0, 1e-6])
def test_repeated_rows_do_not_flatter_the_error(jitter, rng):
    def function(x):
        return np.sin(4 * x[:, :1] + 3 * x[:, 1:2] * np.linspace(0, 1, 8)) * np.abs(x[:, 2:])

    params = np.tile(rng.uniform(-0.99, 0.99, (50, 3)), (3, 1)) + jitter * rng.normal(size=(150, 3))
    s, test = bochner.fit(params, function(params), [(-1, 1)] * 3, effort="quick"), rng.uniform(-1, 1, (1000, 3))
    assert 0.6 < s.error / relative(s.predict(test), function(test)) < 1.8


def wavy(x):
    return np.sin(1.5 * x[:, 0] + 0.5) + np.exp(x[:, 1]) + 1 / (1.5 + x[:, 2])


def test_the_error_is_honest_on_a_latin_hypercube(rng):
    params, test = 2 * qmc.LatinHypercube(3, rng=0).random(30) - 1, rng.uniform(-1, 1, (1000, 3))
    s, sparse = (bochner.fit(params, function(params), [(-1, 1)] * 3) for function in (bump, wavy))
    assert 0.3 < s.error / relative(s.predict(test), bump(test)) < 4
    # The last few runs reveal this one's terms, so models that lack a fold overstate its error, by up to 100 times.
    assert relative(sparse.predict(test), wavy(test)) < sparse.error < 2e-3


@pytest.mark.parametrize("levels", [3, 4, 5])
def test_the_error_is_honest_on_a_grid(levels, rng):
    params = np.array(list(product(np.linspace(-1, 1, levels), repeat=3)))
    s, test = bochner.fit(params, wavy(params), [(-1, 1)] * 3), rng.uniform(-1, 1, (1000, 3))
    assert 0.3 < s.error / relative(s.predict(test), wavy(test)) < 4


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: np.tanh(3 * x[:, 0] + x[:, 1]) + x[:, 2], 0.08),
        (lambda x: np.exp(0.7 * x[:, 0] + 0.5 * x[:, 1]) * np.cos(x[:, 2]), 0.003),
        (lambda x: x[:, 0] ** 2 * x[:, 1] + x[:, 2], 1e-12),
    ],
)
def test_a_fit_to_a_grid_is_tame_between_its_levels(function, most, rng):
    params, test = np.array(list(product(np.linspace(-1, 1, 6), repeat=3))), rng.uniform(-1, 1, (1000, 3))
    s = bochner.fit(params, function(params), effort="quick")
    assert relative(s.predict(test), function(test)) < min(most, s.error_interval[1] + 1e-14)
    assert s.error < 5 * most


def test_two_levels_warn_about_curvature():
    params = np.array(list(product([-1.0, 1.0], repeat=3)))
    with pytest.warns(bochner.Warning, match="x1, x2, x3: only two values"):
        bochner.fit(params, wavy(params), effort="quick")


def test_one_input_at_a_time_warns_about_interactions():
    params = np.vstack([np.outer(np.linspace(-1, 1, 9), axis) for axis in np.eye(3)])
    with pytest.warns(bochner.Warning, match="cannot show interactions"):
        s = bochner.fit(params, wavy(params), effort="quick")
        additive = bochner.fit(params, np.exp(params).sum(axis=1))
    assert relative(s.predict(params), wavy(params)) < 0.05
    assert additive.predict([0.9, -0.8, 0.7]) == pytest.approx(np.exp([0.9, -0.8, 0.7]).sum(), rel=1e-3)


def test_runs_that_cover_part_of_the_inputs_warn(rng):
    params = rng.random((100, 2))
    with pytest.warns(bochner.Warning, match="only part of the distribution of x2"):
        bochner.fit(params, params.sum(axis=1), [(0, 1), (0, 2)])


def test_only_real_extrapolation_warns(rng):
    params = rng.random((60, 2))
    given = bochner.fit(params, params[:, 0], {"a": (0, 1), "b": (0, 1)})
    with warnings.catch_warnings(action="error"):
        given.predict([[1 + 1e-12, -1e-12]])
        bochner.fit(params, params[:, 0]).predict([[0, 0], [1, 1]])
    with pytest.warns(bochner.Warning, match="b = 1.2") as caught:
        given.predict([[0.5, 1.2]])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"values": np.ones((3, 10))}, "Transpose"),
        ({"values": np.ones(9)}, "10 rows"),
        ({"values": np.ones((10, 0))}, "no outputs"),
        ({"values": np.ones(10) * 1j}, "complex"),
        ({"values": ["a"] * 10}, "numbers"),
        ({"values": np.full(10, 1e300)}, "Rescale"),
        ({"params": np.ones((10, 2))}, "at least 5 runs at different points"),
        ({"params": np.where(np.arange(20).reshape(10, 2) == 9, np.nan, 0.5)}, r"rows 4 .*x2"),
        ({"params": np.zeros((10, 6000))}, "limit is 5,000"),
        ({"params": np.zeros((20_000, 1)), "values": np.broadcast_to(0.0, (20_000, 20_000))}, "limit is 10,000"),
        ({"inputs": [(0, 1)] * 3}, "3 inputs"),
        ({"inputs": [(0, 1), (0, 0.1)]}, "outside the inputs' range: x2"),
        ({"inputs": [(0, 1), stats.lognorm(1, loc=0.5)]}, "x2"),
        ({"method": "spline"}, "method must be"),
        ({"effort": "huge"}, "effort must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause, rng):
    with pytest.raises(bochner.InputError, match=cause):
        bochner.fit(**{"params": rng.random((10, 2)), "values": rng.random(10)} | change)


def test_one_seed_gives_one_result():
    first, second = (fit_function(bump, [(-1, 1)] * 3, 100, effort="normal")[0] for _ in range(2))
    points = first.inputs.sample(20)
    assert (first.predict(points) == second.predict(points)).all()
    assert first.error == second.error


def test_a_member_that_fails_is_dropped_and_named(monkeypatch):
    def diverge(*_):
        return np.log(-np.ones(1))

    monkeypatch.setattr(variants, "fit_rational", diverge)
    s, error = fit_function(bump, [(-1, 1)] * 2, 60)
    assert error < 1e-3
    assert "Dropped rational" in repr(s.report)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memory_map_is_streamed(order, rng, tmp_path):
    params, nodes = rng.random((100, 2)), np.linspace(0, 1, 400_000).reshape(400, 1000)
    values = np.lib.format.open_memmap(tmp_path / "values.npy", "w+", float, (100, 400, 1000), order == "F")
    values[:] = params[:, :1, None] * nodes + params[:, 1:, None] ** 2
    tracemalloc.start()
    s = bochner.fit(params, values, effort="quick")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    np.testing.assert_allclose(s.predict([[0.5, 0.5]])[0], 0.5 * nodes + 0.25, atol=1e-9)


@pytest.mark.parametrize("method", ["polynomial", "kernel", "rational", "network"])
def test_many_runs(method):
    s, error = fit_function(lambda x: bump(x) * (1 + 0.3 * np.abs(x[:, 2:3])), [(-1, 1)] * 4, 4000, method=method)
    assert error < 0.02
    assert 0.6 < s.error / error < 1.6


def test_the_learning_curve_predicts_a_later_fit():
    def function(x):
        return np.abs(x[:, :1] + x[:, 1:] * np.linspace(0, 1, 10))

    (small, _), (_, error) = (fit_function(function, [(-1, 1)] * 2, m, method="kernel") for m in (100, 300))
    assert small.learning_curve.errors[-1] == pytest.approx(small.error)
    assert 150 < small.learning_curve.runs_needed(error) < 600


def test_more_runs_cannot_beat_the_noise(rng):
    params = rng.random((400, 2))
    s = bochner.fit(params, 1 + params[:, 0] + 0.05 * rng.normal(size=400), effort="quick")
    assert s.learning_curve.runs_needed(s.error / 2) == np.inf
