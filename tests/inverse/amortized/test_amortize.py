import warnings

import numpy as np
import pytest
from helpers import evaluated
from scipy import stats

import bochner
from bochner import InputError


def boxed(sensors, sigma=1.0):
    """Direct readings of uniform inputs, whose posteriors are truncated normals."""
    post = bochner.invert(lambda y: y, [(-1, 1)] * sensors, noise=sigma, points=2**14)

    def exact(data):
        return stats.truncnorm((-1 - data) / sigma, (1 - data) / sigma, data, sigma)

    return post, exact


@pytest.mark.parametrize("method", ["polynomial", "rational", "relu"])
@pytest.mark.parametrize("sensors", [1, 2, 3])
def test_the_papers_maps_converge_exponentially(method, sensors, rng):
    (post, exact), data = boxed(sensors), rng.uniform(-1.5, 1.5, (60, sensors))
    maps = [post.amortize(method, 1.5, degree=degree) for degree in (2, 5, 8)]
    errors = [fast.max_error for fast in maps]
    assert errors[2] < errors[1] / 8 < errors[0] / 64
    means = evaluated(maps[2].network, data) if method == "relu" else maps[2].predict(data)
    assert np.abs(means - post.expect(data).mean).max() <= 1.2 * errors[2] + 1e-7
    np.testing.assert_allclose(means, exact(data).mean(), atol=2e-3)
    np.testing.assert_allclose(maps[2].std(data), exact(data).std(), rtol=5e-3)


def test_the_default_map_covers_where_data_fall_and_survives_saving(tmp_path, rng):
    post, exact = boxed(1, 0.1)
    post.amortize().save(tmp_path / "map.npz")
    fast, data = bochner.load(tmp_path / "map.npz"), rng.uniform(-1.1, 1.1, (200, 1))
    assert "polynomial" in fast.method and fast.score < 0.01
    np.testing.assert_allclose(fast.predict(data), exact(data).mean(), atol=1e-3)
    assert fast.inside([[0.0], [3.0]]).tolist() == [True, False]
    with pytest.warns(bochner.Warning, match="Rows 1 .*outside"):
        fast.predict([[0.0], [3.0]])
    with pytest.raises(InputError, match="missing"):
        fast.predict([np.nan])


def test_many_sensors_sharp_data_and_a_field(rng, monkeypatch):
    """K = 169, with a posterior far too narrow for the prior's points."""
    monkeypatch.setattr("bochner.inverse.amortized.building.MOST_TEMPERED", 2)
    monkeypatch.setattr("bochner.inverse.amortized.trained.COLLAPSED", (2**16, 2**9))
    shapes, nodes = rng.normal(size=(6, 169)), rng.normal(size=(6, 80))
    post = bochner.invert(lambda y: y @ shapes, [stats.norm()] * 6, noise=0.3, qoi=lambda y, _: y @ nodes, points=2**14)
    covariance = np.linalg.inv(np.eye(6) + shapes @ shapes.T / 0.09)
    data = rng.normal(size=(100, 6)) @ shapes + 0.3 * rng.normal(size=(100, 169))
    fast, std = post.amortize(), np.sqrt(np.diag(nodes.T @ covariance @ nodes))
    data = data[fast.inside(data)]
    score = np.sqrt(np.mean(((fast.predict(data) - data @ shapes.T @ covariance @ nodes / 0.09) / std) ** 2))
    assert len(data) > 95 and score < 0.12 and score / 3 < fast.score < score * 2 + 0.04
    np.testing.assert_allclose(fast.std(data).mean(axis=0), std, rtol=0.05)


def test_the_sine_network_with_laplace_noise(rng):
    post = bochner.invert(lambda y: y**3 + y, [(-1, 1)], noise=bochner.Laplace(0.2), points=2**12)
    fast, data = post.amortize("network-sine", 2.0), rng.uniform(-2, 2, (100, 1))
    estimate = post.expect(data)
    assert np.sqrt(np.mean(((fast.predict(data) - estimate.mean) / estimate.std) ** 2)) < 0.03
    np.testing.assert_allclose(fast.std(data), estimate.std, rtol=0.1)


@pytest.mark.parametrize(
    ("post", "options", "reason"),
    [
        (lambda: boxed(4)[0], {"method": "polynomial"}, "at most 3 sensors"),
        (lambda: bochner.invert(np.sin, [(0, 1)], noise=bochner.Laplace(1)), {"method": "relu"}, "Gaussian noise"),
        (lambda: boxed(1, 0.02)[0], {"method": "rational"}, "cancels in float64"),
        (lambda: boxed(2, 0.001)[0], {"method": "polynomial"}, "too informative"),
        (lambda: boxed(1)[0], {"method": "spline"}, "method must be"),
        (lambda: boxed(1)[0], {"radius": -1}, "radius must be"),
        (lambda: boxed(1)[0], {"degree": 4}, "belong to"),
    ],
)
def test_what_a_method_cannot_serve_is_refused_by_name(post, options, reason):
    with warnings.catch_warnings(action="error"), pytest.raises(InputError, match=reason):
        post().amortize(**options)
