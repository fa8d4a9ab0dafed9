"""Labelled arguments are matched by name, so their order never changes a result."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bochner
from bochner.names import find_names, split_index, split_unit

INPUTS = {"length": (1, 2), "load": (0, 1), "width": (2, 3)}
POINTS = pd.DataFrame(bochner.Inputs(INPUTS).sample(30), columns=list(INPUTS), index=[f"r{k}" for k in range(30)])
VALUES = pd.DataFrame(
    {"u_1": np.sin(POINTS.length * POINTS.load), "u_2": np.exp(POINTS.load), "mass": POINTS.width / POINTS.length}
)


def shuffled(frame, rng):
    return frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]


@pytest.fixture(scope="module")
def s():
    return bochner.fit(POINTS, VALUES, INPUTS, effort="quick")


@pytest.mark.parametrize(
    ("label", "stem", "index"),
    [
        ("u_3", "u", (3,)),
        ("T12", "T", (12,)),
        ("u(0.25)", "u", (0.25,)),
        ("t=1e-3", "t", (1e-3,)),
        ("u_-1.5", "u", (-1.5,)),
        ("u-2", "u", (2,)),
        ("u_2_7", "u", (2, 7)),
        ("0.5", "", (0.5,)),
        ("v(out1)", "v(out1)", ()),
        ("mode1_freq", "mode1_freq", ()),
    ],
)
def test_stems(label, stem, index):
    assert split_index(label) == (stem, index)


def test_units_and_loose_matches():
    assert [split_unit(label) for label in ("S [MPa]", "S (MPa)", "v(out)", "u[3]")] == [
        ("S", "MPa"),
        ("S", "MPa"),
        ("v(out)", ""),
        ("u[3]", ""),
    ]
    assert find_names(["t", "T", "load", "gap [mm]"], ["T", "t", " Load [kN]", "gap [m]"]) == [[1], [0], [2], []]


@settings(max_examples=5)
@given(st.integers(0, 999), st.booleans())
def test_shuffling_the_rows_and_columns_of_frames_changes_no_fit(s, seed, declared):
    rng = np.random.default_rng(seed)
    plain = s if declared else bochner.fit(POINTS, VALUES, effort="quick")
    params, values = shuffled(POINTS, rng), shuffled(VALUES, rng)
    other = bochner.fit(params, values, INPUTS if declared else None, effort="quick")
    predicted = pd.DataFrame(other.predict(POINTS[:5] * 0.999 + 0.002), columns=values.columns)
    np.testing.assert_allclose(predicted[VALUES.columns], plain.predict(POINTS[:5] * 0.999 + 0.002), rtol=1e-9)
    assert other.error == pytest.approx(plain.error, rel=1e-6)


@given(st.integers(0, 999))
def test_shuffling_any_other_labelled_argument_changes_no_result(s, seed):
    rng, names = np.random.default_rng(seed), list(VALUES)
    order = rng.permutation(names)
    matrix = pd.DataFrame(rng.normal(size=(3, 3)), columns=names, index=["p", "q", "r"])
    expected = s.predict(POINTS) @ matrix.to_numpy().T
    np.testing.assert_allclose(s.functional(matrix[order]).predict(POINTS.iloc[:, ::-1]), expected, atol=1e-6)
    limits = VALUES.median()
    assert (s.exceedance(limits[order]) == s.exceedance(limits.to_numpy())).all()
    correlation = pd.DataFrame([[1, 0.5, 0], [0.5, 1, -0.2], [0, -0.2, 1]], list(INPUTS), list(INPUTS))
    assert (bochner.Inputs(INPUTS, shuffled(correlation, rng)).correlation == correlation.to_numpy()).all()


@settings(max_examples=4)
@given(st.integers(0, 999))
def test_data_and_noise_are_matched_to_the_sensors(s, seed):
    rng, names = np.random.default_rng(seed), list(VALUES)
    covariance = pd.DataFrame(np.diag([0.1, 0.2, 0.3]) ** 2 + 0.005, names, names)
    deviations = pd.Series([0.1, 0.2, 0.3], names)
    forms = [
        (shuffled(covariance, rng), covariance.to_numpy()),
        (deviations[rng.permutation(names)], deviations.to_numpy()),
    ]
    forms.append((bochner.Laplace(deviations[::-1].to_dict()), bochner.Laplace(deviations.to_numpy())))
    for labelled, plain in forms:
        first, second = (bochner.invert(s, noise=noise, points=2**14) for noise in (labelled, plain))
        assert (
            first.expect(VALUES[:2][rng.permutation(names)]).mean == second.expect(VALUES[:2].to_numpy()).mean
        ).all()


def test_data_that_name_other_outputs_are_refused(s):
    post = bochner.invert(s, observe=np.eye(3)[[2, 0]], noise=0.2, points=2**12)
    assert (
        post.expect(VALUES[["u_1", "mass"]][:1]).mean == post.expect(VALUES[["mass", "u_1"]][:1].to_numpy()).mean
    ).all()
    with pytest.raises(bochner.InputError, match="read mass, u_1, but data has u_1, u_2"):
        post.expect(VALUES[["u_1", "u_2"]])
    fast = post.amortize("polynomial", 0.3, {"u_1": 0.6, "mass": 1.7}, degree=4)
    assert (fast.predict({"u_1": 0.6, "mass": 1.7}) == fast.predict([1.7, 0.6])).all()


def test_labelled_weights_of_a_norm(rng):
    weights = pd.Series([1.0, 5.0, 100.0], list(VALUES))
    errors = [
        bochner.fit(POINTS, VALUES, INPUTS, gram, "polynomial", "quick").error
        for gram in (weights[::-1], weights.to_numpy())
    ]
    assert errors[0] == errors[1]


def test_an_index_that_was_reset_is_told_from_one_that_was_shuffled(rng):
    points, total = POINTS.reset_index(drop=True), POINTS.sum(axis=1).reset_index(drop=True)
    order = rng.permutation(30)
    assert bochner.fit(points, total[order]).error < 1e-12
    assert bochner.fit(points.iloc[order], total[order].reset_index(drop=True)).error < 1e-12
    with pytest.raises(bochner.InputError, match="by index or by position"):
        bochner.fit(points, pd.Series(np.ones(30), order))
    with pytest.raises(bochner.InputError, match="no row for the runs r0"):
        bochner.fit(POINTS, VALUES.rename({"r0": "other"}))


def test_series_in_a_dict_or_a_list_are_matched_by_their_labels(s, rng):
    expected = s.predict(POINTS)
    np.testing.assert_allclose(
        s.predict({name: POINTS[name][:: (-1) ** k] for k, name in enumerate(POINTS)}), expected, rtol=1e-12
    )
    rows = [VALUES.iloc[k][:: (-1) ** k] for k in range(len(VALUES))]
    numbered = [frame.assign(run=100 + np.arange(len(frame))).reset_index(drop=True) for frame in (POINTS, VALUES)]
    for params, values in [
        (POINTS, rows),
        (dict(POINTS.items()), VALUES[::-1]),
        (numbered[0], numbered[1][::-1].reset_index(drop=True)),
    ]:
        np.testing.assert_allclose(bochner.fit(params, values, INPUTS, effort="quick").predict(POINTS), expected)


@pytest.mark.parametrize("form", ["{}_measured", "probe {k}"])
def test_data_under_other_names_are_not_taken_in_order(s, form, command):
    names = [form.format(name, k=k) for k, name in enumerate(VALUES.columns[::-1])]
    data = pd.DataFrame(VALUES.to_numpy()[:1, ::-1], columns=names)
    s.save("model.npz")
    data.to_csv("data.csv", index=False)
    with pytest.raises(bochner.InputError, match="Name them alike"):
        bochner.invert(s, noise=0.1).expect(data)
    assert "Name them alike" in command("invert", "model.npz", "data.csv", "--noise", 0.1)[2]
    if "_" in form:
        assert "Name them alike" in command("invert", "model.npz", "data.csv", "--noise", 0.1, "--outputs", "1-3")[2]


@pytest.mark.parametrize("text", ["name,weight\nu_2,0\nu_1,1\n", "u_2,u_1\n0,1\n", "u_2,u_1\n0,0\n0,1\n"])
def test_weights_in_a_file_are_matched_by_name(text, command, rng):
    x = rng.random((12, 2))
    pd.DataFrame(np.hstack([x, x]), columns=["a", "b", "u_1", "u_2"]).to_csv("runs.csv", index=False)
    Path("weights.csv").write_text(text)
    assert command("fit", "runs.csv", "--outputs", "u*", "--gram", "weights.csv")[0] == 0
    assert bochner.load("model.npz").sobol().total == pytest.approx([1, 0], abs=1e-6)


def test_a_curve_in_a_frame_is_matched_by_its_columns(rng):
    load = pd.DataFrame(rng.normal(size=(30, 3)), columns=["p", "q", "r"])
    s = bochner.fit({"load": load}, load["p"].to_numpy(), effort="quick")
    assert s.predict({"load": load[["r", "q", "p"]]}) == pytest.approx(load["p"].to_numpy())
