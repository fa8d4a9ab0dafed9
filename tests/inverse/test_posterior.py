import json
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import bochner
from bochner import InputError


def linear(sigma, dimension=20, sensors=12, count=2):
    """A linear-Gaussian problem with unit signal, some data, and their exact posterior."""
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(sensors, dimension)) / np.sqrt(dimension)
    noise = sigma**2 * (0.7 * np.eye(sensors) + 0.3)
    spread = matrix @ matrix.T + noise
    data, gain = rng.multivariate_normal(np.zeros(sensors), spread, count), np.linalg.solve(spread, matrix)
    post = bochner.invert(lambda y: y @ matrix.T, [stats.norm()] * dimension, noise=noise)
    std = np.sqrt(np.diag(np.eye(dimension) - matrix.T @ gain))
    return post, data, data @ gain, std, stats.multivariate_normal(cov=spread).logpdf(data)


def on_grid(forward, log_density, data, *axes):
    """The posterior's mean, deviation and log evidence for a uniform prior, by the midpoint rule."""
    points = np.stack(np.meshgrid(*[(a[1:] + a[:-1]) / 2 for a in axes]), axis=-1).reshape(-1, len(axes))
    logs = log_density(data - forward(points)).sum(axis=1)
    mean = (weights := special.softmax(logs)) @ points
    return mean, np.sqrt(weights @ (points - mean) ** 2), special.logsumexp(logs) - np.log(len(points))


def assert_right(estimate, mean, std, evidence=None):
    assert estimate.reliable.all()
    assert (np.abs(estimate.mean - mean) < np.minimum(0.1 * std, 5 * estimate.error)).all()
    np.testing.assert_allclose(estimate.std, std + 0 * estimate.std, rtol=0.08)
    if evidence is not None:
        np.testing.assert_allclose(estimate.log_evidence, evidence, atol=0.25)


@pytest.mark.parametrize("sigma", [3, 0.5, 0.1, 0.002])
def test_linear_gaussian_from_vague_to_sharp(sigma):
    post, data, *exact = linear(sigma)
    assert_right(post.expect(data), *exact)


@pytest.mark.parametrize("sigma", [0.1, 3e-4])
def test_two_modes_of_unequal_weight(sigma):
    def forward(y):
        return np.column_stack([np.where(y[:, 0] > 0, 1, 3) * np.abs(y[:, 0]), y[:, 1] + y[:, 0] ** 2])

    post, data = bochner.invert(forward, [(-1, 1)] * 2, noise=sigma), np.array([0.6, 0.2])
    # The modes at 0.6 and −0.2 have widths, and so weights, in the ratio 3 to 1.
    modes, shares = np.array([[0.6, -0.16], [-0.2, 0.16]]), np.array([0.75, 0.25])
    exact = shares @ modes, np.sqrt(shares @ (modes - shares @ modes) ** 2), np.log(4 / 3 / 4)
    if sigma > 0.01:
        exact = on_grid(forward, stats.norm(0, sigma).logpdf, data, *[np.linspace(-1, 1, 600)] * 2)
    assert_right(post.expect(data), *exact)
    draws = post.sample(data, 3000)
    assert draws.shape == (3000, 2) and len(np.unique(draws[:, 0])) > 2700
    assert np.mean(draws[:, 0] > 0) == pytest.approx(0.75, abs=0.04)


def test_four_sharp_modes_as_far_apart_as_the_prior_is_wide():
    post = bochner.invert(lambda y: np.column_stack([np.abs(y[:, :2]), y[:, 2:]]), [stats.norm()] * 5, noise=0.01)
    data = np.array([1.0, 1.0, 0.2, -0.5, 0.3])
    evidence = stats.norm.logpdf(data).sum() + np.log(4)
    assert_right(post.expect(data), np.array([0, 0, *data[2:]]), np.array([1, 1, 0.01, 0.01, 0.01]), evidence)


def test_a_sharp_posterior_of_an_ode():
    """Logistic growth. The product solves nothing here, so its closed form serves both sides; it is checked first."""
    times = np.linspace(0.5, 3, 6)

    def forward(y):
        return y[:, 1:2] / (1 + (y[:, 1:2] / y[:, 2:] - 1) * np.exp(-y[:, :1] * times))

    truth, box = np.array([[1.0, 2.0, 0.1]]), [(0.3, 3), (0.5, 5), (0.01, 0.4)]
    solved = integrate.solve_ivp(lambda _, u: u * (1 - u / 2), (0, 3), [0.1], t_eval=times, rtol=1e-10, atol=1e-12).y
    np.testing.assert_allclose(forward(truth), solved, rtol=1e-7)
    data = solved[0] + 1e-3 * np.random.default_rng(0).normal(size=6)
    axes = [np.linspace(x * (1 - r), x * (1 + r), 121) for x, r in zip(truth[0], (0.035, 0.08, 0.04), strict=True)]
    mean, std, evidence = on_grid(forward, stats.norm(0, 1e-3).logpdf, data, *axes)
    evidence += np.log(np.prod(np.ptp(axes, axis=1) / np.ptp(box, axis=1)))
    assert_right(bochner.invert(forward, box, noise=1e-3).expect(data), mean, std, evidence)


@pytest.mark.parametrize("scale", [0.3, 0.003])
def test_laplace_noise_with_a_normalised_evidence(scale):
    def forward(y):
        return np.column_stack([y[:, 0], y[:, 0] + y[:, 1], np.sin(y[:, 1])])

    data = np.array([0.2, 0.5, 0.3])
    exact = on_grid(forward, stats.laplace(0, scale).logpdf, data, *[np.linspace(0, 1, 1500)] * 2)
    assert_right(bochner.invert(forward, [(0, 1)] * 2, noise=bochner.Laplace(scale)).expect(data), *exact)


def test_a_correlated_prior_and_missing_sensors():
    prior = bochner.Inputs([stats.norm(1, 2), 5.0, stats.norm()], [[1, 0, 0.8], [0, 1, 0], [0.8, 0, 1]])
    post = bochner.invert(lambda y: y[:, [0, 2]], prior, noise=[2.0, 0.1], qoi=lambda y, u: u)
    estimate = post.expect([[3.0, np.nan], [np.nan, np.nan]])
    evidence = [stats.norm(1, np.sqrt(8)).logpdf(3), 0]
    assert_right(estimate, np.array([[2, 0.4], [1, 0]]), np.sqrt([[2, 1 - 0.32], [4, 1]]), evidence)
    assert post.sample([np.nan, np.nan], 5)[:, 1].tolist() == [5.0] * 5


def test_impossible_data_are_unreliable_at_once():
    calls = []
    post = bochner.invert(lambda y: calls.append(len(y)) or np.hstack([y, y]), [(0, 1)], noise=1e-3)
    with pytest.warns(bochner.Warning, match="rows 0, 1, 2 "):
        estimate = post.expect([[50, 50], [0.2, 0.8], [1e300, -1e300]])
    assert not estimate.reliable.any() and np.isfinite(estimate.mean).all() and sum(calls) < 20_000
    with pytest.warns(bochner.Warning, match="not reliable"):  # close to the prior's range, but 30 deviations out
        assert not post.expect([1.03, 1.03]).reliable[0]


@pytest.mark.parametrize("source", ["nan", "raises", "runs"])
def test_a_simulator_that_fails_gives_a_conditional_result(source):
    def forward(y):
        if source == "raises" and (y > 0.8).any():
            raise RuntimeError("diverged")
        return np.where(y > 0.8, np.nan, y)

    params = stats.qmc.Sobol(1, rng=0).random(128)
    with pytest.warns(bochner.Warning) as caught:
        given = (params, forward(params)) if source == "runs" else forward
        estimate = bochner.invert(given, [(0, 1)], noise=0.1, points=2**12).expect([0.78])
    exact = stats.truncnorm(-7.8, 0.2, 0.78, 0.1)
    assert_right(estimate, exact.mean(), exact.std(), np.log(special.ndtr(0.2) / 0.8))
    assert "conditional on success" in repr(estimate) and any("conditional" in str(w.message) for w in caught)


def test_many_runs_of_a_rough_field_are_used_as_they_are(rng):
    params = rng.random((2600, 1))
    values = np.sign(np.sin(4000 * params)) + params
    with warnings.catch_warnings(action="ignore"):
        post = bochner.invert((params, values), [(0, 1)], noise=0.1, effort="quick")
    estimate = post.expect([1.5])
    assert abs(estimate.mean[0, 0] - 0.5) < 3 * estimate.error[0, 0] < 0.03
    assert estimate.std[0, 0] == pytest.approx(0.1, rel=0.1)
    assert post.sample([1.5], 2_000).std() == pytest.approx(estimate.std[0, 0], rel=0.05)
    assert np.isin(post.sample([1.5], 20).round(6), params.round(6)).all()
    assert post.calibrate(40).coverage[0] == pytest.approx(0.9, abs=0.1)


@pytest.fixture(scope="module")
def sensed(plate):
    problem, params, values, quick = plate
    s = bochner.fit(params, values, problem.inputs, method="polynomial", effort="quick", mesh=quick.mesh)
    return problem, s, problem.sensors([[0.25, 0.3], [0.7, 0.5], [0.5, 0.8]])


def test_a_surrogate_agrees_with_its_solver_for_every_form_of_qoi(sensed, plate):
    (problem, _, sensors), s = sensed, plate[3]
    values = problem.sample(6000, 5)[1]
    data = values[0] @ sensors.T + 0.05
    weights = special.softmax(-0.5 * np.sum((values @ sensors.T - data) ** 2, axis=1) / 0.2**2)
    mean, inside = weights @ values, np.ptp(values, axis=0) > 0
    std = np.sqrt(weights @ (values - mean) ** 2)
    field = bochner.invert(s, observe=sensors, noise=0.2, qoi="field", points=2**14).expect(data)
    assert (np.abs(field.mean - mean) <= 0.12 * std).all() and (field.std[0, ~inside] == 0).all()
    np.testing.assert_allclose(field.std[0, inside], std[inside], rtol=0.15)
    for observe, qoi in [(sensors, np.eye(100)[44:46]), (lambda u: u @ sensors.T, lambda y, u: u[:, 44:46])]:
        few = bochner.invert(s, observe=observe, noise=0.2, qoi=qoi, points=2**14).expect(data)
        np.testing.assert_allclose([few.mean, few.std], [field.mean[:, 44:46], field.std[:, 44:46]], rtol=1e-4)


def test_a_poor_surrogate_widens_the_posterior_enough(rng):
    def forward(y):
        return np.column_stack([y[:, 0] + 0.1 * np.sin(90 * y[:, 1]), y[:, 1] + 0.1 * np.cos(70 * y[:, 0])])

    params, fresh = rng.uniform(-1, 1, (60, 2)), rng.uniform(-1, 1, (200, 2))
    s = bochner.fit(params, forward(params), [(-1, 1)] * 2, method="polynomial", effort="quick")
    post = bochner.invert(s, noise=0.002, points=2**15)
    checked = post.calibrate(80, (forward(fresh), fresh))
    assert abs(checked.coverage.mean() - 0.92) < 0.07 and "more runs" in post.notes[0]
    wrong = bochner.invert(lambda y: y, [(-1, 1)] * 2, noise=0.03, points=2**13).calibrate(25, (0.9 * fresh, fresh))
    assert "too narrow" in repr(wrong)


def test_results_are_reproducible_and_do_not_depend_on_other_rows():
    (first, data, *_), (second, *_) = linear(0.01, 3, 2, 3), linear(0.01, 3, 2, 3)
    np.testing.assert_allclose(first.expect(data).mean[2:], second.expect(data[2]).mean, rtol=1e-9)


def test_draws_suit_arviz():
    with warnings.catch_warnings(action="ignore"):
        import arviz

    post, data, mean, std, _ = linear(0.01, 4, 2)
    draws = post.sample(data[0], 2000)
    assert (arviz.ess(arviz.convert_to_dataset(draws[None])).x > 1000).all()
    assert (np.abs(draws.mean(axis=0) - mean[0]) < 0.12 * std).all()


def test_memory_does_not_grow_with_the_data_sets(rng):
    post = bochner.invert(lambda y: y, [stats.norm()], noise=1.0, points=2**10)
    data = rng.normal(0, 1, (300_000, 1))
    tracemalloc.start()
    estimate = post.expect(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6 and np.abs(estimate.mean - data / 2).max() < 0.07


def test_the_lipschitz_constant_is_proposition_4_2s():
    constant = bochner.invert(lambda y: y, [stats.norm()], noise=1.0).lipschitz(1.0)
    least = stats.norm(0, np.sqrt(2)).pdf(1)  # at the edge, where Z′ = Z/2 is largest too
    assert constant == pytest.approx(stats.norm.pdf(1) * (np.sqrt(2 / np.pi) + 0.5) / least, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"noise": None}, "noise is required"),
        ({"noise": -1}, "positive"),
        ({"noise": [1, 2, 3]}, "2 sensors"),
        ({"noise": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"noise": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"observe": np.ones((2, 5))}, "observe has shape"),
        ({"qoi": lambda y, u: 1.0}, "one row for each"),
        ({"prior": None}, "needs a prior"),
        ({"forward": lambda y: 1 / 0}, "ZeroDivisionError"),
        ({"forward": lambda y: y[0]}, "one row for each"),
        ({"points": 5000}, "power of 2"),
    ],
)
def test_bad_arguments_are_named(options, reason):
    with pytest.raises(InputError, match=reason):
        bochner.invert(**{"forward": lambda y: y, "prior": [(0, 1)] * 2, "noise": 0.1} | options)


@pytest.mark.parametrize(("data", "reason"), [([1, 2, 3], "2 sensors"), ([[np.inf, 0]], "infinite")])
def test_bad_data_are_named(data, reason):
    with pytest.raises(InputError, match=reason):
        bochner.invert(lambda y: y, [(0, 1)] * 2, noise=0.1).expect(data)


def test_the_command(command, sensed):
    problem, s, sensors = sensed
    s.save("model.npz")
    data = problem.sample(2, 3)[1] @ sensors.T
    Path("where.csv").write_text("name;Y;X\n<b>;0,3;0,25\n=b;0,5;0,7\nc;0,8;0,5\n")
    Path("data.csv").write_text("run,<b>,=b,c\n1,{},{},{}\n2,{},,{}\n".format(*data[0], *data[1, ::2]))
    words = "invert", "model.npz", "data.csv", "--noise", "0.3"
    code, _, error = command(
        *words, "--sensors", "where.csv", "-o", "out.csv", "--page", "page.html", "--calibrate", 10
    )
    assert code == 0, error
    data[1, 1] = np.nan
    expected, table = (
        bochner.invert(s, observe=sensors, noise=0.3).expect(data),
        np.loadtxt("out.csv", delimiter=",", skiprows=1),
    )
    np.testing.assert_allclose(table[:, 2:-1:3], expected.mean, atol=2e-3)
    assert table[:, -1].tolist() == [1, 2]
    assert Path("out.csv").read_text().startswith("reliable,log_evidence,y1,y1_std,y1_error,y2")
    assert "1 sensor is missing" in (page := Path("page.html").read_text()) and "90% intervals" in page

    Path("named.csv").write_text("U_55,u_33\n0.7,0.6\n")
    by_name = command("invert", "model.npz", "named.csv", "--noise", "0.3", "--qoi", "u_44", "--json")[1]
    by_place = command(
        "invert", "model.npz", "named.csv", "--noise", "0.3", "--qoi", "45", "--outputs", "34,56", "--json"
    )[1]
    assert json.loads(by_name)["names"] == ["u_44"]
    assert json.loads(by_name)["mean"][0] == pytest.approx(json.loads(by_place)["mean"][0])
    Path("far.csv").write_text("x,y\n2,2\n")
    for extra, reason in [
        ((), "--sensors"),
        (("--outputs", "1,2"), "2 sensors"),
        (("--sensors", "far.csv"), "outside"),
    ]:
        code, _, error = command(*words, *extra)
        assert code == 2 and reason in error


def test_a_slow_surrogate_is_distilled_only_where_that_is_harmless(sensed):
    problem, s, sensors = sensed
    slow = bochner.Surrogate(replace(s.model, cost=1e7))
    data = problem.sample(3, 2)[1] @ sensors.T
    fast, exact = (bochner.invert(slow, observe=sensors, noise=0.3, points=points) for points in (None, 2**15))
    assert fast.solver.forward.points == 2**20 > exact.solver.forward.points
    assert_right(fast.expect(data), (reference := exact.expect(data)).mean, reference.std, reference.log_evidence)
    assert bochner.invert(slow, observe=sensors, noise=1e-4).solver.forward.points < 2**20
