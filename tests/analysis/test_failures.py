import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bochner
from bochner.analysis.sampling import Sampler
from bochner.maps.elementary import Affine
from bochner.model.geometry import Domain, Geometry
from bochner.spaces.outputs.reduction import Basis


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(Sampler, "count", 2**12)


def fit_sum(dimension, fails, runs=100, seed=0, declared=True):
    """Σxᵢ of uniform inputs, from the runs that do not fail."""
    params = np.random.default_rng(seed).random((runs, dimension))
    values, inputs = np.where(fails(params), np.nan, params.sum(axis=1)), [(0, 1)] * dimension if declared else None
    with warnings.catch_warnings(action="ignore", category=bochner.Warning):
        return bochner.fit(params, values, inputs, method="polynomial", effort="quick", drop_failed=True)


def above_the_edge(x):
    return x.sum(axis=1) > 4.85


def in_the_corner(x):
    return (x[:, :2] > 0.6).all(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_failures_that_hide_a_steep_rise(seed):
    """The simulator is S + 20·max(0, S − 4.85), and S = Σxᵢ has the Irwin-Hall distribution."""
    s, law = fit_sum(8, above_the_edge, seed=seed), stats.irwinhall(8)
    sums = np.linspace(0, 4.85, 500)
    mean = np.average(sums, weights=law.pdf(sums))
    variance = np.average((sums - mean) ** 2, weights=law.pdf(sums))
    assert s.given_success
    assert abs(s.mean() - mean) < s.error_bars.mean() < (4 - mean) / 2
    assert abs(s.variance() - variance) < s.error_bars.variance() < (8 / 12 - variance) / 2
    assert s.exceedance(7) < 1e-3 and law.sf((7 + 20 * 4.85) / 21) < s.error_bars.exceedance(7) < 0.3
    assert s.quantile(0.5) == pytest.approx(law.ppf(0.5 * law.cdf(4.85)), abs=0.05)
    median, tail = s.error_bars.quantile([0.5, 0.95])
    assert abs(s.quantile(0.5) - 4) < median < 0.5 and tail == np.inf


@pytest.mark.parametrize("declared", [True, False])
def test_a_failing_corner(declared):
    s = fit_sum(6, in_the_corner, 200, declared=declared)
    mean = 2 + (1 - 0.16 * 1.6) / 0.84
    assert abs(s.mean() - mean) < s.error_bars.mean() < (3 - mean) / 2
    np.testing.assert_allclose(s.sobol().total, 1 / 6, atol=0.01)
    assert "not given success" in repr(s.sobol()) and "not given success" in repr(s.sobol_pairs())


def test_the_bars_are_the_worst_case_at_the_shares_upper_limit():
    s = fit_sum(1, lambda x: np.abs(x[:, 0] - 0.5) > 0.4, 200)
    failed = len(s.model.sample.failed)
    limit = stats.binomtest(failed, 200, alternative="less").proportion_ci(0.9).high
    assert s.variance() == pytest.approx(0.8**2 / 12, rel=0.1)
    assert s.error_bars.exceedance(2) == pytest.approx(limit, abs=0.02)
    assert s.error_bars.exceedance(0.5) == pytest.approx(limit / 2, abs=0.02)
    assert s.error_bars.quantile(0.5) == pytest.approx(0.8 * (0.5 / (1 - limit) - 0.5), abs=0.02)


def test_chance_crashes_change_nothing():
    s = fit_sum(6, lambda x: np.arange(len(x)) % 10 == 0, 200)
    assert not s.given_success and "no pattern in the inputs" in repr(s.report) and not s.sobol().note
    assert s.mean() == pytest.approx(3, abs=1e-12) and s.error_bars.mean() < 1e-12
    assert s.error_bars.exceedance(4) < 0.01 and s.error_bars.quantile(0.95) < 0.05


def test_a_region_is_found_beside_chance_crashes():
    s = fit_sum(6, lambda x: in_the_corner(x) | (np.arange(len(x)) % 10 == 0), 300)
    mean = 2 + (1 - 0.16 * 1.6) / 0.84
    assert abs(s.mean() - mean) < s.error_bars.mean() < 3 - mean


def test_one_failure_at_the_edge_may_or_may_not_be_chance():
    s = fit_sum(8, lambda x: x.sum(axis=1) == x.sum(axis=1).max())
    assert s.given_success and "cannot show whether by chance" in repr(s.report)
    assert s.mean() == pytest.approx(4, abs=1e-12) and 0.01 < s.error_bars.mean() < 0.1
    assert s.error_bars.exceedance(9) == pytest.approx(stats.beta(2, 99).ppf(0.9), abs=1e-3)


def test_the_failed_share_counts_for_more_at_a_place_that_few_shapes_contain():
    model = fit_sum(2, lambda x: x[:, 0] > 0.8).model
    # The shapes with x₂ > 1/2 contain the place.
    depth = Basis(np.zeros(1), np.ones((1, 1)), None)
    domain = Domain(Affine(np.array([[0.0], [1.0]])), depth, np.zeros(1, int), np.array([0.5]))
    s = bochner.Surrogate(replace(model, parts=(replace(model.parts[0], geometry=Geometry(domain=domain)),)))
    assert abs(s.mean() - (0.4 + 0.75)) < s.error_bars.mean() < 0.05
    assert s.error_bars.exceedance(3) == pytest.approx(2 * s.failures.limit, abs=1e-3)


def test_the_label_is_wherever_the_statistics_are(command):
    fit_sum(2, in_the_corner).save("model.npz")
    s = bochner.load("model.npz")
    assert "Statistics are given success" in repr(s.report) and s.functional([2.0]).given_success
    assert bochner.plots.mean_and_spread(s).get_suptitle() == "Given success"
    printed = command("stats", "model.npz", "-o", "statistics.csv")[1]
    assert ", given success\n  mean" in printed and "± inf" in printed and "not given success" in printed
    assert np.genfromtxt("statistics.csv", delimiter=",", names=True)["given_success"] == 1
    figures = json.loads(command("stats", "model.npz", "--json")[1])
    assert figures["given_success"] and figures["failures"]["share"] == len(s.model.sample.failed) / 100
    assert command("report", "model.npz")[0] == 0
    page = Path("report.html").read_text("utf-8")
    assert "Output, given success" in page and "they are not given success" in page
