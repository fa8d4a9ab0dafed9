"""`derived`, `given` and `assess`, in the library and on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner
from bochner import InputError

T = np.linspace(0, 1, 41)
INPUTS = bochner.Inputs({"place": (0.3, 0.7), "height": (1, 3)})


def hill(params):
    return params[:, 1:] - (T - params[:, :1]) ** 2


@pytest.fixture(scope="module")
def exact():
    return bochner.fit(params := INPUTS.sample(30), hill(params), INPUTS, method="polynomial", mesh=T)


def test_the_usual_derived_quantities(exact):
    point = [0.413, 2.0]
    assert exact.derived("argmax").predict(point) == pytest.approx(0.413)
    assert exact.derived("max").mean() == pytest.approx(2, abs=1e-3)
    assert exact.derived("integral").predict(point) == pytest.approx(2 - (0.587**3 + 0.413**3) / 3, abs=1e-3)
    np.testing.assert_allclose(exact.derived("argmax").sobol().total, [1, 0], atol=1e-3)
    with pytest.raises(InputError, match="Not every field crosses 2"):
        exact.derived("crossing=2")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda u: u.max(axis=0), "one row for each"),
        (lambda u: np.where(u[:, 0] > 2, np.nan, 1), "gives NaN"),
        ("top", "one of"),
    ],
)
def test_a_bad_function_is_named(exact, function, reason):
    with pytest.raises(InputError, match=reason):
        exact.derived(function)


def test_the_errors_of_a_derived_quantity_and_of_a_design_are_the_true_ones():
    def rough(params):
        return hill(params) + 0.05 * np.sin(300 * params[:, :1]) * (params[:, 1:] - 1) ** 3

    s = bochner.fit(params := INPUTS.sample(200), rough(params), INPUTS, method="polynomial", effort="quick")
    peak, later = s.derived(lambda u: u.max(axis=1)), INPUTS.sample(2_000, 1)
    assert peak.assess(later, rough(later).max(axis=1)).error == pytest.approx(peak.error, rel=0.3)
    calm, wild = (s.given({"height": own}) for own in [(1.3, 1.6), (2.7, 3)])
    for design in (calm, wild):
        later = design.inputs.sample(500)
        assert 0.4 < design.assess(later, rough(later)).error / design.error < 2.5
    assert wild.error > 3 * calm.error


def test_a_design_is_saved_and_takes_points_without_its_fixed_inputs(exact, tmp_path):
    exact.given({"Height": 2.5}).save(tmp_path / "design.npz")
    design = bochner.load(tmp_path / "design.npz")
    assert design.mean()[0] == pytest.approx(2.5 - (0.7**3 - 0.3**3) / 1.2, abs=1e-5)
    for points in ([0.4], {"place": 0.4}, [0.4, 2.5]):
        np.testing.assert_allclose(design.predict(points), hill(np.array([[0.4, 2.5]])))
    with pytest.raises(InputError, match=r"outside the runs.*height"):
        exact.given({"height": (2.9, 5)})
    with pytest.raises(InputError, match="cannot be saved"):
        design.derived("max").save(tmp_path / "peak.npz")


def test_fixing_an_input_conditions_a_correlated_one_and_a_category_is_chosen():
    inputs = bochner.Inputs(
        {"a": stats.norm(), "b": stats.norm(), "c": ["x", "y"]}, [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]]
    )
    params = inputs.sample(60)
    s = bochner.fit(params, params[:, 1].astype(float) + 10 * (params[:, 2] == "y"), inputs, method="polynomial")
    design = s.given({"a": 1, "c": "y"})
    assert (design.mean(), design.variance()) == pytest.approx((10.6, 0.64), abs=2e-3)


def test_later_runs_on_their_own_times_and_a_changed_simulator(exact):
    later = INPUTS.sample(20, 1)
    values = hill(later)
    runs = bochner.RunTable.of(later, values[:, ::2])
    found = exact.assess(bochner.RunTable.of(later, values[:, ::2], runs.outputs.on(T[::2])))
    assert found.agrees and found.error < 1e-9
    values[7] += 0.5
    assert (
        (found := exact.assess(later, 1.01 * values)).errors.argmax() == 7 and not found.agrees and found.coverage < 0.1
    )


def test_the_commands(command, exact):
    exact.save("model.npz")
    frame = pd.DataFrame(later := INPUTS.sample(8, 1), columns=INPUTS.names)
    frame.to_csv("points.csv", index=False)
    frame.join(pd.DataFrame(hill(later)).add_prefix("u_")).to_csv("later.csv", index=False)
    code, printed, error = command("check", "model.npz", "later.csv", "--json")
    assert code == 0 and json.loads(printed)["agrees"] and json.loads(printed)["error"] < 1e-9, error
    table = pd.read_csv(io.StringIO(command("predict", "model.npz", "points.csv", "--band", "0.9")[1]))
    assert ((table.u_3_low <= table.u_3) & (table.u_3 <= table.u_3_high)).all() and table.shape == (8, 123)
    printed = command("stats", "model.npz", "--derived", "max", "--given", "height=1:2", "--above", "1.75", "--json")[1]
    assert json.loads(printed)["outputs"]["max"]["above_1.75"] == pytest.approx(0.25, abs=2e-3)
