from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bochner
from bochner.problems import checker9, unit_square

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
    assert s.sample.count == 45 and "barely beats the mean" in repr(s.report) and "budget" in str(caught[-1].message)


def test_the_command_with_a_python_file(command):
    Path("helper.py").write_text("SCALE = 2")
    Path("model.py").write_text("from helper import SCALE\ndef f(y):\n    return SCALE * y[0] * y[1]")
    Path("study.toml").write_text("[inputs]\na = [0, 1]\nb = [1, 2]\n[simulator]\npython = 'model.py:f'")
    code, output, error = command("run", "study.toml", "--tol", "1e-6", "--effort", "quick")
    assert code == 0 and "below the tolerance" in output, error
    assert bochner.load("model.npz").predict([0.5, 1.5]) == pytest.approx(1.5)


@pytest.fixture(scope="module")
def ladder():
    problems = [checker9(unit_square(nodes)) for nodes in (7, 13, 49)]
    return problems, [bochner.Mesh(problem.points, problem.cells) for problem in problems]


def relative(missed, truth, gram):
    return np.sqrt(np.vdot(missed @ gram, missed) / np.vdot(truth @ gram, truth))


@pytest.mark.parametrize("kind", ["meshes", "no meshes", "other points"])
def test_coarse_runs_stand_in_for_fine_ones(kind, ladder):
    (coarse, fine, finest), meshes = ladder
    few, (points, truth) = fine.sample(25, int(kind == "other points")), fine.sample(300, 7)
    given = None if kind == "no meshes" else meshes[:2]
    s = bochner.fit_fidelities([coarse.sample(150), few], fine.inputs, fine.stiffness, "quick", meshes=given)
    alone = bochner.fit(*few, fine.inputs, fine.stiffness, effort="quick")
    true, single = (relative(model.predict(points) - truth, truth, fine.stiffness) for model in (s, alone))
    assert true < single / (1.5 if given is None else 2.5) and 0.6 < s.error / true < 1.7
    if kind == "meshes":
        exact, lifted = finest(points[:40]), truth[:40] @ meshes[1].interpolation(finest.points).T
        assert s.budget.discretisation == pytest.approx(relative(lifted - exact, exact, finest.stiffness), rel=0.3)
        assert np.isnan(s.budget.measurement) and "Spend on a finer mesh" in repr(s.report)


def test_repeated_runs_show_the_noise(rng):
    params = np.repeat(rng.uniform(-1, 1, (60, 3)), 2, axis=0)
    s = bochner.fit_fidelities([(params, field(params) * (1 + 0.02 * rng.normal(size=(120, 20))))], effort="quick")
    assert s.budget.measurement == pytest.approx(0.02, rel=0.1)


def test_fidelities_from_the_command_line(command, ladder):
    for name, problem, count in zip(("coarse", "fine"), ladder[0], (40, 10), strict=False):
        params, values = problem.sample(count)
        np.savez(name, params=params, values=values, points=problem.points, cells=problem.cells)
    code, output, _ = command("fit", "fine.npz", "--coarse", "coarse.npz", "--norm", "h1", "--effort", "quick")
    assert code == 0 and "From 40 and 10 runs" in output and bochner.load("model.npz").budget.discretisation > 0.05


def test_interpolation_is_exact_for_linear_fields(rng):
    mesh, places = bochner.Mesh(unit_square(6).p.T ** [1, 4], unit_square(6).t.T), rng.random((50, 2))
    field = mesh.points @ np.array([[1.0, 0.5], [-2.0, 3.0]])
    read = mesh.interpolation(places, field.shape) @ field.ravel()
    np.testing.assert_allclose(read.reshape(50, 2), places @ np.array([[1.0, 0.5], [-2.0, 3.0]]), atol=1e-12)
    line = bochner.Mesh([0.0, 3.0, 1.0])
    assert line.interpolation([2.0]) @ np.array([0, 6, 2]) == pytest.approx(4)
