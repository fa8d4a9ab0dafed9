"""Each kind of noise, and joint experiments, against closed forms and grids."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bochner
from bochner import InputError

T = np.linspace(0.2, 2, 8)
RATES = np.linspace(0.2, 2, 601)[:-1] + 0.0015


def decay(y):
    return 20 * np.exp(-y[:, :1] * T)


def assert_matches_grid(estimate, logs, values):
    """`logs` is the log of likelihood × prior probability at the points `values` of a grid."""
    weights = special.softmax(logs.ravel())
    mean = weights @ values
    std = np.sqrt(weights @ (values - mean) ** 2)
    assert estimate.reliable[0]
    assert (np.abs(np.r_[estimate.mean[0], estimate.noise[0]] - mean) < 0.08 * std).all()
    np.testing.assert_allclose(np.r_[estimate.std[0], estimate.noise_std[0]], std, rtol=0.08)
    assert abs(estimate.log_evidence[0] - special.logsumexp(logs)) < max(4 * estimate.evidence_error[0], 0.01) < 0.3


KINDS = {
    "relative": (bochner.LogNormal(0.2), lambda y, u: stats.lognorm.logpdf(y, 0.2, scale=u)),
    "student": (bochner.StudentT(0.5, 3), lambda y, u: stats.t.logpdf(y, 3, u, 0.5)),
    "counts": (bochner.Poisson(), stats.poisson.logpmf),
    "own": (lambda y, u: np.nansum(stats.gamma.logpdf(y, u), axis=1), stats.gamma.logpdf),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_noise_with_a_missing_sensor(kind):
    (noise, log_density), data = KINDS[kind], np.array([17, 12, np.nan, 8, 9, 5, 3, 3])
    logs = np.nansum(log_density(data, decay(RATES[:, None])), axis=1) - np.log(len(RATES))
    assert_matches_grid(bochner.invert(decay, [(0.2, 2)], noise=noise).expect(data), logs, RATES[:, None])


def scale_grid(law, count=60):
    return law.ppf((np.arange(count) + 0.5) / count)


def test_two_groups_of_unknown_scale(rng):
    law, groups = stats.loguniform(0.05, 3), ["near"] * 4 + ["far"] * 4
    data = decay(np.array([[1.0]]))[0] + np.repeat([1.0, 0.2], 4) * rng.standard_normal(8)
    grid = np.stack(np.meshgrid(RATES[::3], scale_grid(law), scale_grid(law)), axis=-1).reshape(-1, 3)
    logs = stats.norm.logpdf(data, decay(grid), np.repeat(grid[:, 1:], 4, axis=1)).sum(axis=1) - np.log(len(grid))
    estimate = bochner.invert(decay, [(0.2, 2)], noise=bochner.Gaussian(law, groups)).expect(data)
    assert estimate.noise_names == ("noise near", "noise far") and estimate.mean.shape == (1, 1)
    assert_matches_grid(estimate, logs, grid)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_discrepancy_is_a_gaussian_process(is_known):
    law, data = stats.loguniform(0.1, 5), decay(np.array([[1.0]]))[0] + np.sin(2 * T)
    sizes, shape = [1.0] if is_known else scale_grid(law), np.exp(-((T[:, None] - T) ** 2) / (2 * 0.6**2))
    covariances = [0.05**2 * np.eye(8) + size**2 * shape for size in sizes]
    logs = np.array([stats.multivariate_normal(data, own).logpdf(decay(RATES[:, None])) for own in covariances])
    grid = np.stack(np.meshgrid(RATES, sizes), axis=-1).reshape(-1, 2)[:, : 2 - is_known]
    noise = bochner.Gaussian(0.05, discrepancy=bochner.Discrepancy(1.0 if is_known else law, T, 0.6))
    assert_matches_grid(bochner.invert(decay, [(0.2, 2)], noise=noise).expect(data), logs - np.log(logs.size), grid)


def beam(y):
    """Deflections that are linear in the unknowns a and b, at a known load."""
    a, load, b = y.T
    return np.column_stack([a * load + b, a - b * load])


@pytest.mark.parametrize("source", ["solver", "surrogate"])
def test_experiments_share_their_unknowns(source, rng):
    inputs, loads = {"a": stats.norm(), "load": (0, 3), "b": stats.norm()}, np.array([0.5, 1.0, 2.5])
    data = pd.DataFrame({"root": [0.1, -0.3, 0.9], "load": loads, "tip": [0.5, 0.4, 1.0]})
    matrix = np.vstack([[[load, 1], [1, -load]] for load in loads]) / np.tile([0.1, 0.3], 3)[:, None]
    covariance = np.linalg.inv(np.eye(2) + matrix.T @ matrix)
    mean = covariance @ matrix.T @ (data[["tip", "root"]].to_numpy() / [0.1, 0.3]).ravel()
    forward, prior = beam, inputs
    if source == "surrogate":
        params = bochner.Inputs(inputs).sample(40)
        forward, prior = (
            bochner.fit(params, beam(params), inputs, method="polynomial"),
            {"b": stats.norm(), "a": stats.norm()},
        )
    options = {"noise": {"root": 0.3, "tip": 0.1}, "sensors": ["tip", "root"], "conditions": {"load": loads}}
    estimate = bochner.invert(forward, prior, points=2**16, **options).expect(data)
    assert estimate.names == ("a", "b") and estimate.reliable[0] and estimate.sample(5).shape == (5, 2)
    assert (np.abs(estimate.mean[0] - mean) < 0.08 * np.sqrt(covariance.diagonal())).all()
    np.testing.assert_allclose(estimate.std[0], np.sqrt(covariance.diagonal()), rtol=0.06)


def test_joined_experiments_keep_the_surrogates_error(rng):
    params = rng.uniform(0, 1, (30, 2))
    rough = params[:, :1] * (1 + params[:, 1:]) + 0.05 * np.sin(200 * params[:, :1])
    s = bochner.fit(params, rough, {"a": (0, 1), "load": (0, 1)}, method="polynomial", effort="quick")
    with pytest.warns(bochner.Warning, match="surrogate is too inaccurate"):
        estimate = bochner.invert(s, noise=0.002, conditions={"load": [0.2, 0.8]}).expect([0.6, 0.9])
    assert 0.01 < estimate.std[0, 0] < 0.05


@pytest.mark.parametrize(
    "noise", [bochner.LogNormal(0.1), bochner.Gaussian(stats.loguniform(0.3, 1))], ids=["log", "scale"]
)
def test_a_map_is_built_wherever_data_can_be_simulated(noise, tmp_path, monkeypatch):
    monkeypatch.setattr("bochner.inverse.amortized.trained.STEPS", 600)
    post = bochner.invert(lambda y: decay(y)[:, ::4], [(0.2, 2)], noise=noise, points=2**13)
    post.amortize().save(tmp_path / "map.npz")
    fast, data = bochner.load(tmp_path / "map.npz"), decay(np.array([[0.7], [1.2]]))[:, ::4] * [1.02, 0.95]
    exact = post.expect(data)
    assert (np.abs(fast.predict(data) - exact.mean) < 0.15 * exact.std).all()
    np.testing.assert_allclose(fast.std(data), exact.std, rtol=0.15)


@pytest.mark.parametrize(
    ("noise", "data", "reason"),
    [
        (bochner.LogNormal(0.1), [0.0] + [1.0] * 7, "positive data, but u_0 "),
        (bochner.Poisson(), [0.5] * 8, "must be counts"),
        (bochner.Poisson, [1.0] * 8, "class Poisson itself"),
        (bochner.Gaussian(stats.norm(1, 1)), [1.0] * 8, "allows negative values"),
        (bochner.Gaussian(stats.expon(), groups=["a", "b"]), [1.0] * 8, "2 labels .* 8 sensors"),
        (bochner.StudentT(0.1, df=0), [1.0] * 8, "df must be"),
        (lambda y, u: -np.sum((y - u) ** 2), [1.0] * 8, "one log-likelihood for each"),
        (lambda y, u: -np.sum((y - u) ** 2, axis=1), [np.nan] + [1.0] * 7, "nansum"),
    ],
)
def test_bad_noise_is_named(noise, data, reason):
    with pytest.raises(InputError, match=reason):
        bochner.invert(decay, [(0.2, 2)], noise=noise, points=2**10).expect(data)
