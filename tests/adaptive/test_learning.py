from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bochner

NODES, BOX = np.linspace(0, 1, 20), [(-1, 1)] * 3


def field(y):
    return np.exp(np.sin(y[..., :1] + NODES * y[..., 1:2]) + 0.1 * y[..., 2:])


def learned(simulator, tmp_path, **options):
    with ThreadPoolExecutor(1) as executor:
        return bochner.learn(simulator, BOX, store=tmp_path / "runs", executor=executor, effort="quick", **options)


def test_it_stops_at_the_tolerance_and_resumes_for_nothing(tmp_path, rng):
    s, points = learned(field, tmp_path, tol=2e-6), rng.uniform(-1, 1, (3000, 3))
    true = np.linalg.norm(s.predict(points) - field(points)) / np.linalg.norm(field(points))
    assert true < 2e-6 and s.error_interval[1] < 2e-6 and true < 3 * s.error
    runs = bochner.read_runs(tmp_path / "runs")
    assert "below the tolerance" in repr(s.report) and runs.chosen.any() and len(runs.ids) < 200
    assert learned(field, tmp_path, tol=2e-6).error == s.error == bochner.fit(tmp_path / "runs", effort="quick").error


def test_a_large_constant_does_not_pass_for_accuracy(tmp_path):
    with pytest.warns(bochner.Warning) as caught:
        s = learned(lambda y: 300 + 0.2 * np.sin(40 * y), tmp_path, tol=1e-2, max_runs=45)
    assert s.report.runs == 45 and "barely beats the mean" in repr(s.report) and "budget" in str(caught[-1].message)


def test_the_command_with_a_python_file(command):
    Path("helper.py").write_text("SCALE = 2")
    Path("model.py").write_text("from helper import SCALE\ndef f(y):\n    return SCALE * y[0] * y[1]")
    Path("study.toml").write_text("[inputs]\na = [0, 1]\nb = [1, 2]\n[simulator]\npython = 'model.py:f'")
    code, output, error = command("run", "study.toml", "--tol", "1e-6", "--effort", "quick")
    assert code == 0 and "below the tolerance" in output, error
    assert bochner.load("model.npz").predict([0.5, 1.5]) == pytest.approx(1.5)
