"""Errors, bands and predictions beyond the runs."""

import numpy as np
import pytest
from helpers import fit_function, relative
from scipy import stats

import bochner
from bochner.fitting.probes import Probes
from bochner.maps.continued import Continued
from bochner.maps.elementary import Exp

T = np.linspace(0, 1, 20)


def saturation(x):
    return x[:, 2:] / (1 + x[:, 2:]) * np.exp(-x[:, :1] * T) + np.tanh(x[:, 1:2] * T)


def test_the_interval_covers_the_error_with_wide_log_normal_inputs():
    inputs = bochner.Inputs([stats.lognorm(1.0)] * 3)
    test, covered = inputs.sample(10_000, 99), 0
    for seed in range(8):
        params = np.random.default_rng(seed).lognormal(size=(80, 3))
        s = bochner.fit(params, saturation(params), inputs, effort="quick")
        error, (low, high) = relative(s.predict(test), saturation(test)), s.error_interval
        assert error < 2 * high and error < 0.05
        covered += low <= error <= high
    assert covered >= 6


def test_far_beyond_the_runs_the_band_is_wide_and_there_is_a_warning():
    s, _ = fit_function(lambda x: np.tanh((x[:, 0] - 10) / 2), {"a": stats.norm(10, 1)}, 30, effort="normal")
    near = s.band([[10.3], [12.0]])
    with pytest.warns(bochner.Warning, match="far beyond the runs in a, in rows 0"):
        low, high = s.band([[20.0]])
    assert low < np.tanh(5) < high and high - low > 0.1 and np.max(near[1] - near[0]) < 0.01


def test_an_exact_law_in_normal_inputs_stays_exact_in_the_tails():
    s, _ = fit_function(lambda x: x[:, 0] ** 2 + x[:, 0] * x[:, 1], [stats.norm()] * 2, 30, effort="normal")
    assert s.predict([4.0, -3.0]) == pytest.approx(4.0, rel=1e-6) and s.error < 1e-7


def test_the_probes_are_an_importance_sample_that_reaches_the_tails():
    inputs = bochner.Inputs([stats.norm()] * 3)
    points, weights = Probes(inputs, inputs.sample_reference(20), np.zeros((0, 3)), 0).first(8_000)
    beyond = points[:, 0] > 3
    assert weights @ points**2 == pytest.approx(1, rel=0.05)
    assert weights @ beyond == pytest.approx(stats.norm.sf(3), rel=0.25) and beyond.sum() > 100


def test_a_continued_map_is_straight_outside_its_box():
    continued = Continued(Exp(np.full(1, np.inf)), np.array([-np.inf]), np.ones(1))
    inside, outside = np.array([[-5.0], [0.5], [1.0]]), np.array([[1.01], [2.0], [30.0]])
    np.testing.assert_array_equal(continued(inside), np.exp(inside))
    np.testing.assert_allclose(continued(outside), np.e * outside, rtol=0.05)


def test_the_error_leaves_out_the_region_where_runs_fail():
    """A column's deflection has a pole at its buckling load, inside that region."""
    inputs = bochner.Inputs([stats.lognorm(0.25, scale=0.55), stats.lognorm(0.15), stats.lognorm(0.3)])

    def deflection(x):
        load = x[:, :1] / x[:, 1:2]
        return np.where(load > 0.8, np.nan, x[:, 2:] * np.sin(np.pi * T) / (1 - load))

    params = [0.55, 1, 1] * np.exp([0.25, 0.15, 0.3] * np.random.default_rng(0).normal(size=(80, 3)))
    test = inputs.sample(4_000, 99)
    with pytest.warns(bochner.Warning):
        s = bochner.fit(params, deflection(params), inputs, drop_failed=True)
    sound = test[np.isfinite(deflection(test)[:, 0])]
    error = relative(s.predict(sound), deflection(sound))
    assert error / 10 < s.error < 0.02


def test_the_bars_allow_for_a_resonance_that_the_runs_missed():
    def gain(x):
        frequency = np.linspace(0.6, 1.5, 12)
        return 1 / np.hypot(1 - frequency**2 * x[:, 1:2] * x[:, 2:], 0.3 * frequency * x[:, :1] * x[:, 2:])

    inputs = bochner.Inputs([stats.lognorm(0.4), stats.lognorm(0.15), stats.lognorm(0.15)])
    params = np.exp([0.4, 0.15, 0.15] * np.random.default_rng(1).normal(size=(80, 3)))
    s, variance = bochner.fit(params, gain(params), inputs), gain(inputs.sample(2**16, 99)).var(axis=0)
    assert np.mean(np.abs(s.variance() - variance) < s.error_bars.variance()) > 0.8


@pytest.mark.parametrize("sign", [1, -1])
def test_the_probes_pass_an_inferred_range_but_keep_its_sign(sign):
    params = sign * np.linspace(0.01, 1, 20)[:, None]
    model = bochner.fit(params, np.sqrt(sign * params[:, 0]), method="polynomial", effort="quick").model
    points = Probes(model.inputs, model.sample.points, np.zeros((0, 1)), 0).first(4_000)[0]
    zero, last = sign * model.inputs.to_reference(np.array([[0.0], [sign]]))[:, 0]
    assert zero <= np.min(sign * points) < zero + 0.005 and np.max(sign * points) > last + 0.05
