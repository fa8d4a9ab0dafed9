import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import FORMATS
from scipy import stats

import bochner
from bochner import relu


def check(model, points, path, close=1e-9):
    reported = bochner.export_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    (only,) = session.get_inputs()
    assert only.type == "tensor(double)"
    for rows in (points, points[:1]):
        found, expected = session.run(None, {only.name: rows})[0], model.predict(rows)
        assert found.shape == expected.shape
        assert max(reported, np.abs(found - expected).max() / np.abs(expected).max()) <= close
    return session


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_kind_of_record_exports(path, tmp_path):
    model = bochner.load(path)
    if path.stem == "quantities":
        assert bochner.export_onnx(model, tmp_path / "model.onnx") < 1e-9
        assert [output.name for output in onnx.load(tmp_path / "model.onnx").graph.output] == ["mass", "heat"]
        return
    points = np.random.default_rng(0).uniform(0.1, 0.7, (20, 2))
    session = check(model, points, tmp_path / "model.onnx", 2e-6 if path.stem == "members" else 1e-9)
    if isinstance(model, bochner.DataMap):
        np.testing.assert_allclose(session.run(["std"], {"x": points})[0], model.std(points), rtol=1e-9)


def test_the_default_blend(plate, tmp_path):
    check(plate[3], plate[0].sample(50, 1)[0], tmp_path / "model.onnx")


@pytest.mark.parametrize("method", ["kernel", "polynomial", "rational"])
def test_any_inputs_and_field_shape(method, tmp_path):
    inputs = bochner.Inputs([stats.lognorm(0.5), 2.0, stats.cauchy(), stats.norm(5, 2)])
    params = inputs.sample(60)
    values = np.abs(np.sin(params[:, :1] + np.arange(6) / 9)) + np.arctan(params[:, 2:3]) + 0.2 * params[:, 3:]
    s = bochner.fit(params, values.reshape(-1, 3, 2), inputs, method=method, effort="quick")
    # Kernel weights are large and cancel, so `predict` itself has round-off of about this size.
    check(s, inputs.sample(40, 1), tmp_path / "model.onnx", 1e-9 if method == "polynomial" else 2e-6)


def test_a_constant_and_a_constructed_network(rng, tmp_path):
    params = rng.random((9, 2))
    check(bochner.fit(params, np.full(9, 3.0)), params, tmp_path / "constant.onnx")
    check(relu.legendre(rng.integers(0, 9, (40, 2)), 1e-8), params, tmp_path / "net.onnx")


def test_the_command(command, plate):
    plate[3].save("model.npz")
    code, output, _ = command("export", "model.npz")
    assert code == 0 and "deviates" in output and onnx.load("model.onnx").ir_version == 8
    assert command("export", "model.npz", "-o", "model.npz")[0] == 2
