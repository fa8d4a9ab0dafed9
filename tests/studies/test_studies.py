import json
from pathlib import Path

import numpy as np
import pytest

import bochner
from bochner.studies import learning
from bochner.studies.quadrature import sparse_grid


def test_the_sparse_grid_is_the_papers_and_is_exact_to_degree_5():
    points, weights = sparse_grid(30)
    assert len(points) == 1861 and np.abs(weights).sum() == pytest.approx(190, abs=1)
    x, y = points[:, 3], points[:, 17]
    np.testing.assert_allclose(
        weights @ np.column_stack([x**0, x**4, x**2 * y**2, x**3 * y**2]), [1, 1 / 5, 1 / 9, 0], atol=1e-12
    )


def test_a_study_finds_the_theorems_rates_and_resumes(command, monkeypatch):
    code, output, _ = command("reproduce", "theorem5", "--quick", "--json")
    _, noise, mesh, shuffled = (finding["ours"] for finding in json.loads(output)["theorem5"])
    assert (
        code == 0
        and [float(noise), float(mesh)] == pytest.approx([1, 1], abs=0.1)
        and float(shuffled.split()[0]) < 1e-6
    )
    assert Path("reproduced/theorem5-noise.csv").read_text().startswith("noise,error")
    assert "<img" in Path("reproduced/theorem5.html").read_text()
    monkeypatch.setattr(learning, "fit", None)
    assert command("reproduce", "theorem5", "--quick", "--json")[1] == output


def test_gaussian_noise_converges_faster_than_laplace(tmp_path):
    rows = bochner.reproduce("noise", tmp_path, quick=True)["noise"].tables["errors"]
    errors = {row["noise"]: row["largest error"] for row in rows if row["degree"] == 32}
    assert errors["Gaussian, 1"] < 1e-10 < 1e-6 < errors["Laplace, 1"]


def test_a_folder_of_other_files_is_left_alone(command):
    Path("notes.txt").touch()
    assert "left alone" in command("reproduce", "noise", "-o", ".")[2]
