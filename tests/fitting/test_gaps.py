"""Values that are missing within a run."""

import numpy as np
import pytest

import bochner
from bochner.fitting.gaps import filled

INPUTS, X = bochner.Inputs([(0.5, 2), (1, 3)]), np.linspace(0, 1, 60)
PARAMS, NEW = INPUTS.sample(30), INPUTS.sample(20, 1)


def decay(p):
    return p[:, 1:] * np.exp(-p[:, :1] * X)


def fit(values, **options):
    return bochner.fit(PARAMS, values, INPUTS, method="polynomial", effort="quick", **options)


@pytest.mark.parametrize("shape", [(30, 200), (200, 30)])
def test_a_matrix_of_low_rank_is_completed(shape, rng):
    matrix = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    assert filled(np.where(rng.random(shape) < 0.15, np.nan, matrix)) == pytest.approx(matrix, abs=1e-4)


def test_gaps_in_every_run_cost_little(rng):
    whole = np.abs(fit(decay(PARAMS)).predict(NEW) - decay(NEW)).max()
    with pytest.warns(bochner.Warning, match="missing in the runs 0, 1"):
        s = fit(np.where(rng.random((30, 60)) < 0.1, np.nan, decay(PARAMS)))
    assert s.report.runs == 30 and np.abs(s.predict(NEW) - decay(NEW)).max() < max(3 * whole, 1e-4)


def test_a_gap_in_one_run_needs_positions_and_obeys_drop_failed():
    values = decay(PARAMS)
    values[4, 40:] = np.nan
    with pytest.raises(bochner.InputError, match="rows 4"):
        fit(values)
    assert fit(values, mesh=X, drop_failed=True).report.runs == 29
    with pytest.warns(bochner.Warning, match="missing in the runs 4,"):
        assert fit(values, mesh=X).report.runs == 30
    for spoiled in (np.inf, np.nan):
        values[4, :40] = spoiled
        with pytest.raises(bochner.InputError, match="rows 4"):
            fit(values, mesh=X)


def test_places_that_no_run_has_stay_nan():
    s = fit(np.where(X > 0.8, np.nan, decay(PARAMS)), mesh=X)
    assert s.predict(NEW) == pytest.approx(np.where(X > 0.8, np.nan, decay(NEW)), abs=1e-3, nan_ok=True)
    assert np.array_equal(np.isnan(s.mean()), X > 0.8) and s.mean()[0] == pytest.approx(2, abs=1e-3)


def test_gaps_that_follow_the_inputs_are_outside_the_shape():
    """A rod of length L ~ U(0.4, 1) with u = L. Given L > x, the mean of L is (max(x, 0.4) + 1)/2."""
    inputs = bochner.Inputs([(0.4, 1), (0, 1)])
    params = inputs.sample(40)
    values = np.where(params[:, :1] >= X, params[:, :1] + 0 * X, np.nan)
    s = bochner.fit(params, values, inputs, method="polynomial", effort="quick", mesh=X)
    assert s.presence() == pytest.approx(np.clip((1 - X) / 0.6, 0, 1), abs=0.05)
    assert s.mean()[X < 0.9] == pytest.approx((np.maximum(X, 0.4)[X < 0.9] + 1) / 2, abs=0.015)
    assert s.quantile(0.5)[X < 0.9] == pytest.approx((np.maximum(X, 0.4)[X < 0.9] + 1) / 2, abs=0.02)
    assert s.exceedance(0.8)[X < 0.75] == pytest.approx(0.2 / (1 - np.maximum(X, 0.4))[X < 0.75], abs=0.06)
    assert np.isnan(s.predict([0.6, 0.5])[0, X > 0.63]).all() and np.isfinite(s.predict([0.6, 0.5])[0, X < 0.57]).all()
