import numpy as np
import onnxruntime
import pytest
from helpers import fit_function

import bochner

X, BOX = np.linspace(0, 1, 40), [(0, 1)] * 3


def wedge(x):
    return np.maximum(0.3 + 0.4 * x[:, :1] - (1 + x[:, 1:2]) * X + 0.1 * x[:, 2:] * X**2, 0)


@pytest.mark.parametrize("sign, shift", [(1, 0), (-1, 5)])
def test_a_bound_that_many_values_sit_on_is_kept_everywhere(sign, shift, rng, tmp_path):
    s, error = fit_function(lambda x: shift + sign * wedge(x), BOX, 40)
    s.save(tmp_path / "model.npz")
    bochner.export_onnx(s, tmp_path / "model.onnx")
    points, session = rng.random((200, 3)), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: points})[0]
    loaded, sensor = bochner.load(tmp_path / "model.npz"), s.functional(np.eye(40)[[30]])
    for values in (
        loaded.predict(points),
        exported,
        *s.band(points),
        *s.quantile([0.01, 0.99]),
        sensor.predict(points),
    ):
        assert (sign * (values - shift)).min() == 0
    assert s.exceedance(shift - sign * 1e-9) == pytest.approx(float(sign > 0))
    assert not s.gradient(points[:1])[0][..., s.predict(points[0])[0] == shift].any()
    assert 0.5 < s.error / error < 2


def test_the_extremes_of_the_runs_are_no_bound(rng):
    params = rng.uniform(0.02, 0.98, (60, 3))
    values = np.sin(params.sum(axis=1, keepdims=True) / 3) * (1 + X) + np.abs(params[:, :1] - 0.5) / 50
    s = bochner.fit(params, values, BOX, effort="quick")
    assert s.predict([0, 0, 0]).min() < values.min() and s.predict([1, 1, 1]).max() > values.max()


def test_a_value_that_a_boundary_condition_fixes_is_no_bound(rng):
    params = rng.uniform(0, 1, (40, 3))
    s = bochner.fit(
        params, np.abs(params[:, 1:2] - 0.5) * X * 0.01 + np.sqrt(params[:, :1] + 1) * X, BOX, effort="quick"
    )
    assert s.model.parts[0].bounds is None
