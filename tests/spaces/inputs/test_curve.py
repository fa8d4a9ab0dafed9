from pathlib import Path

import numpy as np
import pytest
from helpers import relative, write_csv

import bochner

TIMES = np.linspace(0, 1, 40)
MODES = np.array([np.sin(np.pi * k * TIMES) / k**2 for k in range(1, 7)])


def response(load, gain):
    return gain[:, None] * np.cumsum(load + 0.2 * load**2, axis=1) / 40


def draw(count, rng):
    return 1 + rng.normal(size=(count, 6)) @ MODES, rng.uniform(1, 2, count)


@pytest.fixture(scope="module")
def s():
    load, gain = draw(150, np.random.default_rng(1))
    return bochner.fit({"gain": gain, "load": load}, response(load, gain), {"gain": (1, 2)}, effort="quick")


def test_new_curves_are_predicted_and_unlike_ones_warned_of(s, rng):
    load, gain = draw(500, rng)
    error = relative(s.predict({"load": load, "gain": gain}), response(load, gain))
    assert len(s.inputs) == 2 and error < 2e-3 and error < 3 * s.error + 1e-13  # round-off has no estimate
    np.testing.assert_allclose(
        s.predict(np.column_stack([gain, load])[:3]), s.predict({"load": load[:3], "gain": gain[:3]})
    )
    with pytest.warns(bochner.Warning, match="load in row 0"):
        s.predict({"load": 1 + np.sin(40 * TIMES), "gain": 1.5})
    with pytest.raises(bochner.InputError, match="curve of 40 values"):
        s.predict({"load": load[:, :30], "gain": gain})


def test_statistics_and_their_bars_hold_the_true_ones(s, rng):
    truth = response(*draw(200_000, rng))
    assert (np.abs(s.mean() - truth.mean(axis=0)) <= s.error_bars.mean() + 1e-4).all()
    assert np.mean(np.abs(s.variance() - truth.var(axis=0)) <= s.error_bars.variance()) > 0.9
    assert s.sobol().names == ("gain", "load") and s.sobol().total[1] > 0.7


def test_the_gradient_has_a_row_for_each_value_of_the_curve(s):
    point, step = {"load": 1 + MODES[0], "gain": 1.5}, 1e-5 * MODES[1]
    change = s.predict(point | {"load": point["load"] + step}) - s.predict(point | {"load": point["load"] - step})
    np.testing.assert_allclose(2 * step @ s.gradient(point)[0, 1:], change[0], atol=1e-9)


def test_draws_stay_on_a_thin_family(rng):
    curves = np.exp(-rng.uniform(0.5, 8, (200, 1)) * TIMES)
    s = bochner.fit({"decay": curves}, curves.mean(axis=1), effort="quick")
    drawn, family = s.inputs.sample(2000), np.exp(-np.linspace(0.3, 9, 2000)[:, None] * TIMES)
    distances = np.linalg.norm(drawn[:, None, ::4] - family[:, ::4], axis=2).min(axis=1)
    assert np.quantile(distances, 0.95) < 0.05 * np.linalg.norm(curves[:, ::4].std(axis=0))
    np.testing.assert_allclose(drawn.std(axis=0), curves.std(axis=0), rtol=0.1, atol=1e-9)


def test_inversion_recovers_the_curve(s, rng):
    load, gain = draw(1, rng)
    prior = {"gain": float(gain[0]), "load": bochner.Curve()}
    estimate = bochner.invert(s, prior, np.eye(40)[4::5], 0.01).expect(response(load, gain)[:, 4::5])
    assert estimate.names[:2] == ("gain", "load_0")
    assert np.abs(estimate.mean[0, 1:] - load[0]).max() < 0.1


def test_a_tables_columns_as_a_curve(command, rng):
    load, gain = draw(60, rng)
    header = ",".join([*(f"load_{k + 1}" for k in range(40)), "gain", "total"])
    write_csv("runs.csv", header, load, gain, gain * load.sum(axis=1))
    Path("inputs.toml").write_text('[inputs]\ngain = [1, 2]\nload = { distribution = "curve" }')
    assert (
        "60 runs, 2 inputs, 1 output" in command("fit", "runs.csv", "--inputs", "inputs.toml", "--effort", "quick")[1]
    )
    predicted = np.array(command("predict", "model.npz", "runs.csv")[1].split()[1:], dtype=float)
    np.testing.assert_allclose(predicted, gain * load.sum(axis=1), rtol=1e-3, atol=1e-2)
    assert command("export", "model.npz")[0] == command("report", "model.npz")[0] == 0
