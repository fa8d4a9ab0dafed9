"""`reliable`, its reasons, and what a calibrator looks at."""

import pickle
import warnings

import numpy as np
import pytest
from calibrations import TUNING, UNSEEN
from scipy import stats

import bochner


def fitted(problem, count, **options):
    params = problem.params(np.random.default_rng(0).standard_normal((count, len(problem.prior))))
    with warnings.catch_warnings(action="ignore"):
        return bochner.fit(params, problem.solve(params), problem.prior, effort="quick", **options)


def test_a_poor_fit_of_the_lynx_and_hare_is_not_reliable(shared, tmp_path):
    problem = TUNING["lynx_hare"]()
    post = bochner.invert(fitted(problem, 200, method="polynomial"), noise=bochner.LogNormal(0.25), points=2**12)
    with pytest.warns(bochner.Warning) as caught:
        estimate = post.expect(problem.data)
    assert (
        not estimate.reliable[0]
        and "bochner.infer" in estimate.reasons[0]
        and any("too inaccurate" in str(own.message) for own in caught)
    )
    bochner.write_posterior(estimate, tmp_path / "page.html")
    assert "not reliable" in (page := (tmp_path / "page.html").read_text()) and "is resolved" not in page


def test_a_surrogate_is_judged_where_the_posterior_lies():
    problem = TUNING["epidemic"]()
    post = bochner.invert(fitted(problem, 60, method="kernel"), noise=0.02, points=2**14)
    central, far = problem.solve(problem.params(np.array([[0.2, -0.3, 0.1], [3.2, -2.6, 2.4]])))
    assert post.expect(central).reliable[0]
    with pytest.warns(bochner.Warning, match="too inaccurate where this posterior lies"):
        assert not post.expect(far).reliable[0]


def test_one_outlier_under_laplace_noise_is_named_and_put_up_with(shared):
    problem = UNSEEN["chwirut"]()
    data, scale = problem.data + 30 * problem.noise * (np.arange(54) == 20), problem.noise / np.sqrt(2)
    estimate, clean = map(
        bochner.invert(problem.solve, problem.prior, noise=bochner.Laplace(scale), points=2**13).expect,
        (data, problem.data),
    )
    assert estimate.reliable[0] and (np.abs(estimate.mean - clean.mean) < 0.5 * clean.std).all()
    assert any("u_20 (+" in note for note in estimate.notes)
    with pytest.warns(bochner.Warning, match=r"cannot explain .* disagree most: u_20 \(\+2\d"):
        bochner.invert(problem.solve, problem.prior, noise=problem.noise, points=2**13).expect(data)


def test_a_fields_deviation_is_the_local_one(rng):
    """The error over the prior lies in a few huge runs, far from these data."""
    inputs, x = [stats.norm()] * 2, np.linspace(0, 1, 30)

    def forward(y):
        return np.exp(4 * y[:, :1] * x) + np.sin(y[:, 1:] + x)

    params = rng.standard_normal((80, 2))
    with warnings.catch_warnings(action="ignore"):
        s = bochner.fit(params, forward(params), inputs, method="kernel", effort="quick")
        options = {"observe": np.eye(30)[[3, 10, 20]], "noise": 0.01, "qoi": "field", "points": 2**14}
        data = forward(np.array([[-0.3, 0.2]]))[:, [3, 10, 20]]
        found, exact = (bochner.invert(own, inputs, **options).expect(data) for own in (s, forward))
    assert np.max(found.source.forward.qoi_error) > 20 * found.std.max()
    missed = np.abs(found.mean - exact.mean).max()
    assert missed / 3 < found.std.max() < 3 * np.hypot(missed, exact.std.max()), (missed, found.std.max())


def test_a_logarithm_of_a_negative_prediction_is_blamed_on_the_surrogate(rng):
    params = rng.uniform(0.3, 1, (20, 1))
    with pytest.warns(bochner.Warning) as caught:
        s = bochner.fit(params, params - 0.2, [(0, 1)], method="polynomial")
        estimate = bochner.invert(s, observe=np.log, noise=0.1, points=2**12).expect([np.log(0.5)])
    assert any("observe gives NaN or infinity on some of the surrogate's" in str(own.message) for own in caught)
    assert "simulator" not in repr(estimate) and estimate.mean[0, 0] == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(("stated", "word"), [(0.07, "too narrow"), (0.1, None), (1.0, "too wide")])
def test_a_misstated_noise_shows_in_chi_squared(stated, word, rng):
    x = np.linspace(0, 1, 50)
    data = 0.3 + 0.5 * x + 0.1 * (errors := rng.standard_normal(50)) / errors.std()
    estimate = bochner.invert(lambda y: y[:, :1] + y[:, 1:] * x, [(-2, 2)] * 2, noise=stated, points=2**13).expect(data)
    best, (total,), *_ = np.linalg.lstsq(np.column_stack([np.ones(50), x]), data)
    np.testing.assert_allclose(estimate.best[0], best, atol=1e-3 * stated + 1e-4)
    np.testing.assert_allclose(estimate.residuals[0], (data - best[0] - best[1] * x) / stated, atol=0.01)
    assert estimate.chi_squared[0] == pytest.approx(total / stated**2, rel=1e-3) and "χ²" in repr(estimate)
    assert estimate.degrees_of_freedom[0] == pytest.approx(48, abs=0.2)
    assert any(word in note for note in estimate.notes) if word else not estimate.notes


def test_quantiles_bands_and_chains_of_a_normal_posterior():
    with warnings.catch_warnings(action="ignore"):
        import arviz

    estimate = bochner.invert(lambda y: y, {"a": stats.norm()}, noise=0.75).expect([[1.0], [-2.0]])
    mean, levels = np.array([[0.64], [-1.28]]), stats.norm.ppf([0.05, 0.95])[:, None, None]
    np.testing.assert_allclose(estimate.quantile([0.05, 0.95]), mean + 0.6 * levels, atol=0.01)
    np.testing.assert_allclose(estimate.band(0.9), mean + np.hypot(0.6, 0.75) * levels, atol=0.12)
    table = arviz.summary(arviz.from_dict({"posterior": estimate.draws(500, row=1)}), round_to="none")
    assert table.loc["a", "r_hat"] < 1.02 and table.loc["a", "mean"] == pytest.approx(-1.28, abs=0.06)
    with pytest.raises(bochner.InputError, match="Choose one with `row`"):
        estimate.sample()
    assert pickle.loads(pickle.dumps(estimate)).mean.tolist() == estimate.mean.tolist()


def test_gradients_sample_a_sharp_posterior_of_many_inputs(rng):
    matrix, inputs = rng.standard_normal((64, 50)), [stats.norm()] * 63 + [stats.lognorm(1)]
    scores = rng.standard_normal((200, 64))
    params = np.column_stack([scores[:, :-1], np.exp(scores[:, -1])])
    s = bochner.fit(params, scores @ matrix, inputs, method="polynomial", effort="quick")
    data = rng.standard_normal(64) @ matrix
    covariance = np.linalg.inv(np.eye(64) + matrix @ matrix.T / 0.01**2)
    mean, std = (covariance @ matrix @ data / 0.01**2)[:-1], np.sqrt(covariance.diagonal())[:-1]
    estimate = bochner.invert(s, noise=0.01, points=2**12).expect(data)
    assert estimate.reliable[0] and (np.abs(estimate.mean[0, :-1] - mean) < 0.1 * std).all()
    evidence = stats.multivariate_normal(cov=matrix.T @ matrix + 0.01**2 * np.eye(50)).logpdf(data)
    assert estimate.log_evidence[0] == pytest.approx(evidence, abs=0.15)
    np.testing.assert_allclose(estimate.sample(512)[:, :-1].std(axis=0), std, rtol=0.15)
