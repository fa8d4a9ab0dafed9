import numpy as np
import pytest
from helpers import bump

import bochner
from bochner.problems import checker9, unit_square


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
    s = bochner.fit_fidelities([(params, bump(params) * (1 + 0.02 * rng.normal(size=(120, 30))))], effort="quick")
    assert s.budget.measurement == pytest.approx(0.02, rel=0.1)


def test_fidelities_from_the_command_line(command, ladder):
    for name, problem, count in zip(("coarse", "fine"), ladder[0], (40, 10), strict=False):
        params, values = problem.sample(count)
        np.savez(name, params=params, values=values, points=problem.points, cells=problem.cells)
    code, output, _ = command("fit", "fine.npz", "--coarse", "coarse.npz", "--norm", "h1", "--effort", "quick")
    assert code == 0 and "From 40 and 10 runs" in output and bochner.load("model.npz").budget.discretisation > 0.05
