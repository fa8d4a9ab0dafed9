import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import bump, write_csv
from scipy import stats

import bochner

INPUTS = bochner.Inputs([(-1, 1)] * 3)
PARAMS = INPUTS.sample(80)


def suspects(values, **options):
    with warnings.catch_warnings(action="ignore"):
        return bochner.fit(PARAMS, values, INPUTS, effort="quick", **options)


@pytest.mark.parametrize(("rows", "factor"), [([], 1), ([17], 0.7), ([3, 40, 41], 0), ([9, 60], [[1000], [0.8]])])
def test_spoiled_runs_are_named_and_clean_ones_are_not(rows, factor):
    values = bump(PARAMS)
    values[rows] *= factor
    s = suspects(values)
    assert s.suspects == rows and s.report.runs == 80
    assert ("contradict" in repr(s.report)) == bool(rows)
    without = suspects(values, exclude=s.suspects)
    assert without.error < 1e-3 and without.report.runs == 80 - len(rows) and not without.suspects


@pytest.mark.parametrize("seed", range(4))
def test_the_largest_of_a_heavy_tailed_output_is_no_suspect(seed):
    inputs = bochner.Inputs([stats.lognorm(0.5)] * 3)
    x = inputs.sample(80, seed)
    values = x[:, :1] ** 2 * np.exp(-x[:, 1:2] * np.linspace(0, 1, 20)) + np.tanh(x[:, 2:])
    assert bochner.fit(x, values, inputs, effort="quick").suspects == []


def test_one_spoiled_quantity_is_enough():
    mass = PARAMS @ [1, 2, 3]
    mass[5] += 2
    assert suspects({"field": bump(PARAMS), "mass": mass}).suspects == [5]


def test_a_files_run_numbers_reach_the_page_and_exclude(command):
    values = bump(PARAMS)[:, :4]
    values[10] *= 0.7
    write_csv("runs.csv", "run,a,b,c,u1,u2,u3,u4", 100 + np.arange(80), PARAMS, values)
    words = "fit", "runs.csv", "--outputs", "u*", "--effort", "quick"
    out = command(*words)[1]
    assert "contradict run 110" in out and "holds the runs" in out
    assert command("report", "model.npz")[0] == 0 and "contradict run 110" in Path("report.html").read_text("utf-8")
    assert json.loads(command(*words, "--exclude", "110", "--json")[1])["runs"] == 79
    assert "exclude names 10, but the runs are 100" in command(*words, "--exclude", "10")[2]
