"""Rare events, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import bochner


@pytest.fixture(scope="module")
def linear():
    params = np.random.default_rng(0).standard_normal((60, 6))
    values = np.column_stack([params.sum(axis=1) / np.sqrt(6), params[:, :2]])
    return bochner.fit(params, values, [stats.norm()] * 6, method="polynomial")


@pytest.mark.parametrize("chance", [1e-4, 1e-8])
def test_both_tails_of_a_normal_output(linear, chance):
    total, limit = linear.functional(np.eye(3)[0]), stats.norm.isf(chance)
    assert abs(total.exceedance(limit) - chance) < 2 * total.error_bars.exceedance(limit) < 0.1 * chance
    assert abs(total.quantile(chance) + limit) < 2 * total.error_bars.quantile(chance) < 0.02


def test_four_regions_of_failure(linear):
    peak, limit = linear.derived(lambda u: np.abs(u[:, 1:]).max(axis=1)), 5.0
    assert peak.exceedance(limit) == pytest.approx(1 - (1 - 2 * stats.norm.sf(limit)) ** 2, rel=0.05)


def test_the_bar_holds_the_error_of_a_model_that_never_saw_the_tail(rng):
    params = rng.standard_normal((40, 2))
    s = bochner.fit(params, np.arcsinh(params.sum(axis=1)), [stats.norm()] * 2, method="kernel", effort="quick")
    limit = np.arcsinh(np.sqrt(2) * stats.norm.isf(1e-6))
    assert 1e-3 < abs(s.quantile(1 - 1e-6) - limit) < s.error_bars.quantile(1 - 1e-6)
