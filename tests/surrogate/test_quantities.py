"""Named quantities, from `fit` to each way out."""

import json
import threading
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import umbridge
from helpers import bump, fit_function, relative

import bochner

INPUTS = bochner.Inputs({"material": ["steel", "alu", "wood"], "a": (-1, 1), "b": (-1, 1)})
TIMES = np.linspace(0, 2, 30)


def simulate(points):
    x = points[:, 1:].astype(float)
    stiffness = np.select([points[:, 0] == "steel", points[:, 0] == "alu"], [3.0, 1.0], 0.5)
    return {"stress": 1e8 * bump(x), "deflection": 1e-4 * np.exp(x[:, 0]) / stiffness, "mass [kg]": 2 + x[:, 1]}


@pytest.fixture(scope="module")
def s():
    points, times = INPUTS.sample(90), bochner.Mesh(TIMES, name="time", unit="s")
    return bochner.fit(
        points,
        simulate(points),
        INPUTS,
        {"stress": "l2"},
        effort="quick",
        mesh={"stress": times},
        units={"stress": "Pa"},
    )


def test_each_is_fitted_and_judged_on_its_own_scale(s):
    points = INPUTS.sample(1000, 1)
    predicted, (low, high) = s.predict(points), s.band(points)
    for name, truth in simulate(points).items():
        error = relative(predicted[name], truth)
        assert error < min(2e-3, 2 * s[name].error_interval[1] + 1e-13)
        np.testing.assert_allclose(s[name].predict(points), predicted[name], rtol=1e-7)
        assert low[name].shape == high[name].shape == truth.shape
    assert s.error == max(s[name].error for name in s) and s["MASS"].error < 1e-12
    assert all(
        text in repr(s.report) for text in ("90 runs, 3 inputs, 32 outputs", "stress [Pa]", "deflection", "mass [kg]")
    )


def test_statistics_come_by_quantity(s):
    assert s.mean()["mass [kg]"] == pytest.approx(2, abs=1e-4) and s.variance()["mass [kg]"] == pytest.approx(
        1 / 3, abs=1e-4
    )
    assert (s.mean()["stress"] == s["stress"].mean()).all() and s.quantile([0.1, 0.9])["stress"].shape == (2, 30)
    assert s.exceedance({"mass": 2.5}) == {"mass [kg]": pytest.approx(0.25, abs=1e-3)}
    np.testing.assert_allclose(s.sobol()["mass [kg]"].total, [0, 0, 1], atol=2e-3)
    assert s.sobol()["stress"].total[0] < 1e-4 < 0.3 < s["deflection"].sobol().total[0]
    assert s.error_bars.mean()["deflection"] < 1e-6 and s.sobol_pairs()["deflection"].pairs[0] == ("material", "a")
    np.testing.assert_allclose(s.gradient(["alu", 0, 0])["mass [kg]"], [[0, 0, 1]], atol=1e-9)


def test_a_quantity_that_does_not_exist_is_refused_with_those_that_do(s):
    calls = [
        lambda: s["strain"],
        lambda: s.exceedance({"strain": 1}),
        lambda: s.functional({"strain": [1]}),
        lambda: bochner.invert(s, observe=["strain"], noise=1),
    ]
    calls += [
        partial(bochner.fit, INPUTS.sample(9), simulate(INPUTS.sample(9)), **{key: {"strain": None}})
        for key in ("mesh", "gram", "units")
    ]
    for call in calls:
        with pytest.raises(bochner.InputError, match=r"'strain'.*stress, deflection, mass"):
            call()


def test_the_file_onnx_and_the_page_carry_the_names(s, tmp_path):
    s.save(tmp_path / "model.npz")
    loaded, point = bochner.load(tmp_path / "model.npz"), ["alu", 0.3, -0.2]
    assert repr(loaded.report) == repr(s.report) and (loaded.outputs["stress"].mesh.coordinate == TIMES).all()
    assert bochner.export_onnx(loaded, tmp_path / "model.onnx") < 1e-6
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["categories"]) == {
        "material": ["steel", "alu", "wood"]
    }
    for name, expected in s.predict(point).items():
        np.testing.assert_allclose(session.run([name], {"x": np.array([[1, 0.3, -0.2]])})[0], expected, rtol=1e-6)
    bochner.write_report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>stress [Pa]</h2>" in page and "<h2>deflection, mass [kg]</h2>" in page
    axes = bochner.plots.mean_and_spread(s["stress"]).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time [s]", "stress [Pa]") and (
        axes.lines[0].get_xdata() == TIMES
    ).all()


def test_the_server_has_a_vector_and_a_model_for_each(s):
    with bochner.Server(s, port=0) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            whole, one = (umbridge.HTTPModel(server.url, name) for name in ("forward", "deflection"))
            assert whole.get_output_sizes() == [30, 1, 1] and whole([[1, 0, 0.5]])[2] == pytest.approx([2.5])
            assert one([[1, 0, 0.5]])[0] == pytest.approx([1e-4], rel=1e-2)
            assert whole.gradient(2, 0, [[1, 0, 0]], [3.0]) == pytest.approx([0, 0, 3], abs=1e-8)
            with pytest.raises(Exception, match="0 for steel, 1 for alu"):
                whole([[3, 0, 0]])
            assert server.answer("/InputSizes", {"name": "forward"}) == {"inputSizes": [3]}
            assert server.answer("/OutputSizes", {"name": "forward"}) == {"outputSizes": [30, 1, 1]}
        finally:
            server.shutdown()


def test_the_command_line_writes_the_names(s, command):
    s.save("model.npz")
    Path("points.csv").write_text("b,material,a\n0.5,Alu,0\n")
    header, row = (line.split(",") for line in command("predict", "model.npz", "points.csv")[1].splitlines())
    assert header[:2] + header[-2:] == ["stress(0)", "stress(0.0689655)", "deflection", "mass [kg]"] and float(
        row[-1]
    ) == pytest.approx(2.5)
    for name in ("out.npy", "out.npz"):
        assert command("predict", "model.npz", "points.csv", "-o", name)[0] == 0
        assert np.load(name)["stress"].shape == (1, 30) and np.load(name)["mass [kg]"] == pytest.approx([2.5])
    assert (np.load("out.npz")["time"] == TIMES).all()
    figures = json.loads(command("stats", "model.npz", "-o", "stats.csv", "--json")[1])
    assert list(figures["quantities"]) == list(s) and "\nmass [kg],2" in Path("stats.csv").read_text().replace(
        "1.9999", "2"
    )


def test_inversion_takes_data_and_noise_by_quantity(s):
    truth = simulate(np.array([["wood", 0.4, -0.3]], dtype=object))
    noise = {"mass": 0.01, "stress": 1e7, "deflection": 1e-5}
    estimate = bochner.invert(s, noise=noise).expect(dict(reversed(truth.items())))
    np.testing.assert_allclose(estimate.mean[0], [0, 0, 1, 0.4, -0.3], atol=0.02)
    picked = bochner.invert(s, observe=lambda fields: fields["mass [kg]"], noise=0.01, qoi="mass").expect([1.7])
    assert picked.names == ("mass [kg]",) and picked.mean[0, 0] == pytest.approx(1.7, abs=1e-3)


def unlike(x):
    return np.column_stack(
        [1e5 * np.abs(x[:, 0]) ** 1.5, 2e3 * np.exp(x[:, 1]), 40 * x[:, 0] * x[:, 2], 0.5 * np.sin(3 * x[:, 3])]
    )


@pytest.mark.parametrize("names", [None, ["force", "stress", "angle", "gap"], ["y1", "y2", "y3", "y4"]])
def test_columns_of_very_different_sizes_are_each_learned(names, rng):
    params, test = rng.uniform(-1, 1, (80, 4)), rng.uniform(-1, 1, (500, 4))
    s = bochner.fit(params, pd.DataFrame(unlike(params), columns=names), [(-1, 1)] * 4, effort="quick")
    errors = [relative(own, truth) for own, truth in zip(s.predict(test).T, unlike(test).T, strict=True)]
    assert max(errors[1:]) < 1e-4 and max(errors) < 2 * s.error_interval[1] and len(s.report.quantities) == 4


def test_a_useless_quantity_is_not_hidden_by_a_large_one(rng):
    params = rng.random((40, 2))
    with pytest.warns(bochner.Warning, match="fit of seconds is no better"):
        s = bochner.fit(params, pd.DataFrame({"force": 1e5 * params[:, 0], "seconds": rng.random(40)}), effort="quick")
    assert "No better than the mean for seconds" in s.report.verdict and s["force"].error < 1e-12


def test_a_frame_gives_arrays_with_stems_as_quantities(rng, tmp_path):
    params, columns = rng.random((30, 2)), ["u_2", "mass [kg]", "u_10", "u_1"]
    matrix = np.array([[2.0, 5, 10, 1], [1, 0, 1, 1]])
    s = bochner.fit(params, pd.DataFrame(params @ matrix, columns=columns), [(0, 1)] * 2)
    assert s.outputs.names == ("u", "mass") and s.outputs["mass"].unit == "kg"
    np.testing.assert_allclose(s.predict([1, 0]), [[2, 5, 10, 1]])
    np.testing.assert_allclose(s["u"].predict([1, 0]), [[1, 2, 10]])
    assert s["u_10"].predict([1, 0]) == pytest.approx([10]) and s.exceedance({"mass": 2.5})["mass"] == pytest.approx(
        0.5, abs=1e-3
    )
    np.testing.assert_allclose(s.sobol().total, (matrix**2).sum(axis=1) / (matrix**2).sum())
    bochner.export_onnx(s, tmp_path / "model.onnx")
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["y"], {"x": params})[0], params @ matrix
    )


@pytest.mark.parametrize("method", ["polynomial", bochner.Lasso(3)])
def test_other_methods_take_a_dict(method, rng):
    x = rng.random((30, 2))
    s = bochner.fit(x, {"a": x[:, 0] * x[:, 1], "b": 1e6 * x**2, "zero": 0 * x}, [(0, 1)] * 2, method=method)
    assert s.mean()["a"] == pytest.approx(0.25, abs=1e-5) and s.predict([0.5, 1])["b"] == pytest.approx(
        np.array([[0.25e6, 1e6]]), rel=1e-4
    )
    assert s.error < 0.05 and not s.predict([0.5, 1])["zero"].any()


def test_a_functional_keeps_the_error_in_the_modes_that_were_dropped(rng):
    def noisy(x):
        return 1 + x @ np.linspace([0, 1], [1, 0.5], 200).T + 0.06 * rng.normal(size=(len(x), 200))

    s, error = fit_function(noisy, [(-1, 1)] * 2, 80)
    same, test = s.functional(np.eye(200)), s.inputs.sample(500, 3)
    (low, high), truth = same.band(test), noisy(test)
    assert same.error == pytest.approx(s.error, rel=0.1) and same.error == pytest.approx(error, rel=0.15)
    assert 0.85 < np.mean((low <= truth) & (truth <= high)) < 0.95
    assert s.functional(np.full(200, 1 / 200)).error < 0.2 * s.error


def test_fidelities_keep_names_and_failed_runs(rng):
    params = rng.uniform(-1, 1, (60, 2))
    coarse, fine = (
        {"u": factor * bump(params[:count]), "mass": factor + params[:count, 0]}
        for factor, count in [(0.9, 60), (1, 12)]
    )
    coarse["u"][params[:, 1] > 0.8] = fine["u"][params[:12, 1] > 0.8] = np.nan
    with warnings.catch_warnings(action="ignore"):
        s = bochner.fit_fidelities(
            [(params, coarse), (params[:12], fine)], [(-1, 1)] * 2, effort="quick", drop_failed=True
        )
    assert s.predict([0.2, 0.1])["mass"] == pytest.approx([1.2], abs=1e-3) and "failed runs were left out" in repr(
        s.report
    )
    assert len(s.model.sample.failed) == np.sum(params[:, 1] > 0.8) and s["mass"].given_success


def test_noisy_quantities_gain_from_what_the_others_show_of_the_inputs(rng):
    params, test = rng.uniform(-1, 1, (50, 20)), rng.uniform(-1, 1, (1000, 20))

    def waves(x):
        return {f"q{k}": np.cos(2 * np.cos(k) * x[:, 3] + 2 * np.sin(k) * x[:, 7] + k) for k in range(6)}

    noisy = {name: values + 0.2 * rng.normal(size=50) for name, values in waves(params).items()}
    together = bochner.fit(params, noisy, [(-1, 1)] * 20, effort="quick").predict(test)
    alone = {name: bochner.fit(params, noisy[name], [(-1, 1)] * 20, effort="quick").predict(test) for name in noisy}
    errors = [[relative(found[name], truth) for name, truth in waves(test).items()] for found in (together, alone)]
    assert np.mean(errors[0]) < 0.85 * np.mean(errors[1])
