"""Sensors, data and noise files are matched by name, and every data set gets its result."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bochner

NODES = np.linspace(0, 1, 11)


@pytest.fixture
def invert(command, rng):
    params = rng.random((20, 2))
    bochner.fit(params, params @ [1 - NODES, NODES], {"a": (0, 1), "b": (0, 1)}, mesh=NODES).save("model.npz")

    def run(data, *words, noise="0.02", **files):
        for name, text in ({"data": data} | files).items():
            Path(f"{name}.csv").write_text(text)
        code, out, err = command("invert", "model.npz", "data.csv", "--noise", noise, *words)
        return err if code else pd.read_csv(io.StringIO(out))

    return run


def test_positions_and_noise_files_are_matched_to_the_data_by_name(invert):
    files = {"positions": "name,x\nright,1\nleft,0\n", "sigma": "right,left\n0.05,0.01\n"}
    found = invert("left,right\n0.3,0.6\n", "--sensors", "positions.csv", noise="sigma.csv", **files)
    np.testing.assert_allclose(found[["a", "b", "a_std", "b_std"]], [[0.3, 0.6, 0.01, 0.05]], atol=2e-3)
    unnamed = invert(
        "left,right\n0.3,0.6\n", "--outputs", "1,11", noise="sigma.csv", sigma="sensor,std\nright,0.05\nleft,0.01\n"
    )
    np.testing.assert_allclose(unnamed[["a_std", "b_std"]], [[0.01, 0.05]], atol=2e-3)
    assert "right, left, but data has left, middle" in invert("left,middle\n0.3,0.6\n", "--sensors", "positions.csv")


def test_a_header_that_contradicts_the_outputs_is_refused(invert):
    assert "read u_2, u_6, but data has u_3, u_7" in invert("u_3,u_7\n0.4,0.5\n", "--outputs", "3,7")


def test_a_sensor_called_no(invert):
    np.testing.assert_allclose(invert("NO,CO\n0.3,0.6\n", "--outputs", "1,11")[["a", "b"]], [[0.3, 0.6]], atol=2e-3)


@pytest.mark.parametrize("labels", [["B", "#2 repeat", "C"], ["#1", "#2", "#3"], ["1", "#2 repeat", "3"]])
@pytest.mark.parametrize("empty", [0, 2])
def test_every_labelled_row_gets_a_result(invert, labels, empty):
    rows = [f"{label},," if k == empty else f"{label},0.{k + 2},0.6" for k, label in enumerate(labels)]
    found = invert("case,u_0,u_10\n" + "\n\n".join(rows))
    assert found.label.astype(str).tolist() == labels
    np.testing.assert_allclose(found.a, [0.5 if k == empty else (k + 2) / 10 for k in range(3)], atol=2e-3)


@pytest.mark.filterwarnings("always::bochner.Warning")
def test_an_npy_file_of_many_columns_opens(command, rng):
    params = rng.random((20, 2))
    bochner.fit(params, params @ rng.random((2, 200)), [(0, 1)] * 2).save("model.npz")
    Path("data.csv").write_text("u_0,u_1\n0.5,0.5\n")
    words = "invert", "model.npz", "data.csv", "--noise", "0.3", "--qoi", "field", "-o"
    assert "order of the CSV" in command(*words, "result.npy")[2] and command(*words, "result.csv")[0] == 0
    np.testing.assert_allclose(np.load("result.npy"), pd.read_csv("result.csv"))
