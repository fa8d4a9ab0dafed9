import numpy as np
import pandas as pd
import pytest
from helpers import fit_function
from scipy import integrate, stats

import bochner
from bochner.maps.polynomials import Polynomials

LAWS = {
    "uniform": stats.uniform(2, 3),
    "normal": stats.norm(10, 0.1),
    "lognormal": stats.lognorm(0.7, loc=1, scale=5),
    "loguniform": stats.loguniform(1e-3, 10),
    "beta": stats.beta(2, 5),
    "gamma": stats.gamma(3),
    "gumbel": stats.gumbel_r(1, 2),
    "student": stats.t(3),
    "truncated": stats.truncnorm(-1, 2),
}


@pytest.mark.parametrize("name", LAWS)
def test_polynomials_are_orthonormal_under_the_users_distribution(name):
    law, inputs = LAWS[name], bochner.Inputs([LAWS[name]])
    basis = Polynomials.of([(), *(((0, n),) for n in range(1, 4))], inputs.laws)
    scores = np.linspace(-7, 7, 4001)
    x = np.where(scores < 0, law.ppf(stats.norm.cdf(scores)), law.isf(stats.norm.sf(scores)))
    design = basis(inputs.to_reference(x[:, None]))
    products = integrate.simpson(
        design[:, :, None] * design[:, None] * stats.norm.pdf(scores)[:, None, None], scores, axis=0
    )
    np.testing.assert_allclose(products, np.eye(4), atol=1e-5)


@pytest.mark.parametrize("name", LAWS)
def test_samples_follow_the_distribution(name):
    assert stats.kstest(bochner.Inputs([LAWS[name]]).sample(5000)[:, 0], LAWS[name].cdf).pvalue > 1e-3


@pytest.mark.parametrize("law", [stats.norm(3, 2), stats.Normal(mu=3, sigma=2)])
def test_a_quadratic_in_a_normal_input_is_exact(law, tmp_path):
    s, error = fit_function(lambda x: 1 + x[:, 0] ** 2, [law], 20)
    assert error < 1e-12
    s.save(tmp_path / "model.npz")
    loaded = bochner.load(tmp_path / "model.npz")
    assert loaded.mean() == pytest.approx(1 + 9 + 4, rel=1e-10)
    assert loaded.variance() == pytest.approx(4 * 9 * 4 + 2 * 16, rel=1e-10)


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        ((10, 1), "lower bound must come first"),
        (stats.loguniform(-1, 10), "invalid parameters"),
        (stats.norm(0, -1), "invalid parameters"),
        (stats.lognorm(270, scale=np.exp(500)), "logarithm"),
        (stats.poisson(-3), "invalid parameters"),
        (stats.randint(0, 10**9), "more than 1,000,000 values"),
        ((0, np.inf), "finite bounds"),
        ("wide", "SciPy distribution"),
        (stats.gamma, "all its parameters"),
    ],
)
def test_a_bad_distribution_is_refused_by_name(law, cause):
    with pytest.raises(bochner.InputError, match=f"'depth'.*{cause}"):
        bochner.Inputs({"width": (0, 1), "depth": law})


@pytest.mark.parametrize(
    ("correlation", "cause"),
    [(np.eye(2), "shape"), (np.tri(3), "symmetric"), (1.9 * np.eye(3) - 0.9, "positive definite")],
)
def test_a_bad_correlation_is_refused(correlation, cause):
    with pytest.raises(bochner.InputError, match=cause):
        bochner.Inputs([(0, 1)] * 3, correlation)


def test_a_copula_keeps_the_marginals_and_gives_the_rank_correlation():
    points = bochner.Inputs([(0, 1), stats.expon()], [[1, 0.6], [0.6, 1]]).sample(20_000)
    assert stats.spearmanr(*points.T).statistic == pytest.approx(6 / np.pi * np.arcsin(0.3), abs=0.02)
    assert stats.kstest(points[:, 1], "expon").pvalue > 1e-3


def test_a_frames_columns_are_matched_by_name(rng):
    frame = pd.DataFrame({"b": rng.uniform(0, 1, 20), "a": rng.uniform(5, 6, 20)})
    s = bochner.fit(frame, frame.a + 10 * frame.b, {"a": (5, 6), "b": (0, 1)})
    assert s.predict([[5.5, 0.1]]) == pytest.approx([6.5])
    assert s.predict(pd.DataFrame({"note": ["x"], "B": [0.1], " A": [5.5]})) == pytest.approx([6.5])
    with pytest.raises(bochner.InputError, match="no column for b"):
        s.predict(pd.DataFrame({"a": [5.5], "c": [0.1]}))


def test_a_list_of_inputs_takes_a_frames_names(rng):
    frame = pd.DataFrame({"x2": rng.uniform(0, 1, 20), "load": rng.uniform(5, 6, 20)})
    assert bochner.fit(frame, frame.load, [(0, 1), (5, 6)]).inputs.names == ("x2", "load")
