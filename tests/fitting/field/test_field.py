"""The network of position and inputs. Each test trains one, and then checks all that follows from it."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pin
import pytest
import pyvista

import bochner
from bochner.fitting.field.assembly import final_residuals
from bochner.methods.base import EFFORTS

INPUTS, X = bochner.Inputs({"place": (0.3, 0.7), "height": (1, 2)}), np.linspace(0, 1, 200)
WIDTH = 0.012


def peak(p, x=X):
    return p[:, 1:] * np.exp(-((x - p[:, :1]) ** 2) / (2 * WIDTH**2))


def distance(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def test_a_moving_peak_wins_the_default_fit_and_all_else_works(monkeypatch, tmp_path):
    monkeypatch.setitem(EFFORTS, "normal", replace(EFFORTS["quick"], breadth=1))
    params, new = INPUTS.sample(20), INPUTS.sample(300, 1)
    s = bochner.fit(params, peak(params), INPUTS, mesh=X)
    predicted, (part,) = s.predict(new), s.model.parts
    error = distance(predicted, peak(new))
    span = np.linalg.lstsq(peak(params).T, peak(new).T)[0].T @ peak(params)
    assert error < 0.1 * distance(span, peak(new)) and part.rank > 20
    assert error / 2.5 < s.error < 2.5 * error and "field network" in repr(s.report)
    assert error < 1.1 * distance(part.geometry.field.at(np.arange(200))(s.inputs.to_reference(new)), peak(new))
    low, high = s.band(new)
    assert 0.75 < np.mean((low <= peak(new)) & (peak(new) <= high)) < 0.99

    between = np.linspace(0.2, 0.8, 777)
    assert distance(s.predict(new[:20], mesh=between), peak(new[:20], between)) < 3 * error
    assert s.mean()[80:120] == pytest.approx(1.5 * WIDTH * np.sqrt(2 * np.pi) / 0.4, rel=0.03)
    assert predicted.min() == 0  # the integral is of the field before it is held to this bound
    unbounded = s.model.fields(s.model.coordinates(s.inputs.to_reference(new)))
    assert s.functional(np.full(200, X[1])).predict(new) == pytest.approx(unbounded.sum(axis=1) * X[1])
    assert s.gradient(new[:3])[:, 1] == pytest.approx(peak(new[:3]) / new[:3, 1:], abs=0.1)
    sensors = np.eye(200)[[98, 100, 102]]
    estimate = bochner.invert(s, observe=sensors, noise=0.02, points=2**14).expect(
        sensors @ peak(np.array([[0.5, 1.5]]))[0]
    )
    assert np.ravel(estimate.mean) == pytest.approx([0.5, 1.5], abs=0.03)

    assert bochner.export_onnx(s, tmp_path / "model.onnx") < 1e-9
    s.save(tmp_path / "model.npz")
    program = "import sys, bochner; print(bochner.load(sys.argv[1]).predict([0.5, 1])[0, 100], 'jax' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program, tmp_path / "model.npz"], capture_output=True, text=True)
    assert printed.stdout.split() == [str(s.predict([0.5, 1])[0, 100]), "False"]


def test_a_vector_field_in_space_and_time_that_is_too_large_to_sample_whole():
    times, x = np.linspace(0, 1, 30)[:, None], np.linspace(0, 1, 90)

    def wave(p):
        front = np.tanh((x - p[:, :1, None] * times) / 0.05)
        return np.stack([1e6 + front, p[:, 1:, None] * front**2], axis=-1)

    params, new = INPUTS.sample(15), INPUTS.sample(50, 1)
    s = bochner.fit(params, wave(params), INPUTS, method="field", effort="quick")
    missed = s.predict(new) - wave(new)
    assert np.linalg.norm(missed) < 0.02 * np.linalg.norm(wave(new) - wave(new).mean(axis=0))
    assert 0.4 < s.error / distance(s.predict(new), wave(new)) < 2.5


def test_the_network_is_not_tried_where_the_others_are_accurate():
    params = INPUTS.sample(20)
    s = bochner.fit(params, params[:, 1:] * np.exp(-params[:, :1] * X), INPUTS)
    assert all(candidate.method != "field" for candidate in s.report.candidates)
    with pytest.raises(bochner.InputError, match="needs a field"):
        bochner.fit(params, params, INPUTS, method="field")


def test_a_shape_study_from_files(command):
    pin.write_study(30, step=0.06)
    assert command("fit", "design.csv", "--values", "results", "--field", "temperature", "--effort", "quick")[0] == 0
    assert command("predict", "model.npz", "new.csv", "--mesh", "new.vtu", "-o", "predicted.vtu")[0] == 0
    truth, s = pyvista.read("new.vtu")["temperature"], bochner.load("model.npz")
    assert distance(pyvista.read("predicted.vtu")["temperature"], truth) < min(0.04, 3 * s.error)

    # The chance that a place is outside the pin, and that it is then hot, by the geometry alone.
    draws, places = s.inputs.sample(4000), s.mesh.points[:, :2]
    away = (places[:, None] - draws[:, :2]).view(complex)[..., 0] * np.exp(-1j * draws[:, 4])
    outside = np.hypot(away.real / draws[:, 2], away.imag / draws[:, 3]) > 1
    assert s.presence() == pytest.approx(outside.mean(axis=1), abs=0.12)
    assert np.mean(np.isnan(s.predict(draws[:50])) != ~outside.T[:50]) < 0.01
    mean, edge = s.mean(), np.isin(places, [0, 1]).any(axis=1)
    assert (s.presence()[edge] == 1).all() and np.nanmax(mean) < 1.05
    assert np.array_equal(np.isnan(s.sobol().total_field[0]) & ~edge, (s.presence() < 1) & ~edge)
    point = draws[0]
    assert np.isnan(s.predict(point, mesh=[point[:2], [0.9, 0.9], [3, 3]])[0]).tolist() == [True, False, True]

    assert s.functional(1.0 * edge).predict(point) == pytest.approx(s.predict(point)[:, edge].sum(axis=1))
    with pytest.raises(bochner.InputError, match="some shapes do not contain"):
        s.functional(np.ones(len(places)))
    assert bochner.export_onnx(s, "model.onnx") < 1e-9
    assert command("report", "model.npz")[0] == 0


def test_a_vector_field_in_boxes_whose_walls_slide():
    """Boxes [0, L] × [0, 1] × [0, H] as bare points. Given that it contains x, the mean of L ~ U(2, 3) is known."""
    inputs = bochner.Inputs({"length": (2, 3), "height": (1, 1.5)})
    params = inputs.sample(24)
    lines = [[np.linspace(0, size, round(4 * size) + 1) for size in (p[0], 1, p[1])] for p in params]
    meshes = [np.reshape(np.meshgrid(*own), (3, -1)).T for own in lines]
    values = [np.column_stack([np.full(len(x), p[0]), x[:, 2] / p[1]]) for p, x in zip(params, meshes, strict=True)]
    s = bochner.fit(params, values, inputs, "l2", effort="quick", mesh=meshes)
    x, _, z = s.mesh.points.T
    presence = np.clip(3 - x, 0, 1) * np.clip(3 - 2 * z, 0, 1)
    assert s.presence()[:, 0] == pytest.approx(presence, abs=0.1)
    assert s.mean()[presence > 0.2, 0] == pytest.approx((np.maximum(x, 2)[presence > 0.2] + 3) / 2, abs=0.04)
    assert s.predict([2.5, 1.25], mesh=[1, 0, 1])[0, 0] == pytest.approx([2.5, 0.8], abs=0.02)
    with pytest.raises(bochner.InputError, match="no mesh is predicted"):
        s.meshes([2.5, 1.25])


def test_the_residuals_that_bands_use_keep_the_noise_where_the_validated_networks_missed_a_feature(rng):
    noise, feature = rng.normal(0, 1, (24, 200)), 30 * peak(INPUTS.sample(24))
    found = final_residuals(noise, feature, 1.5)
    assert np.mean(found**2) == pytest.approx(1.5, rel=0.1) and found[:, :40] == pytest.approx(noise[:, :40])
