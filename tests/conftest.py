from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import bochner
from bochner.cli.main import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as executor:
        yield executor


@pytest.fixture
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def plate():
    """A small diffusion problem, its runs, and a quick fit of them."""
    problem = bochner.problems.checker9(bochner.problems.unit_square(10))
    params, values = problem.sample(120)
    mesh = bochner.Mesh(problem.points, problem.cells)
    return (
        problem,
        params,
        values,
        bochner.fit(params, values, problem.inputs, problem.stiffness, effort="quick", mesh=mesh),
    )


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys, scratch):
    """Runs the command line in a scratch folder, and gives its exit code, output and error output."""

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code, *capsys.readouterr()

    return run
