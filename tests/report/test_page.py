import re

import numpy as np
import pytest
import skfem
from helpers import bump, fit_function
from scipy import stats

import bochner


def page_of(s, tmp_path):
    bochner.write_report(s, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_page_opens_with_the_verdict_and_needs_nothing_else(plate, tmp_path):
    page = page_of(plate[3], tmp_path)
    assert page.index("on new points it misses") < page.index("<img")
    assert page.count("<img") == 5
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


def test_the_plots_show_the_surrogates_figures(plate):
    s = plate[3]
    np.testing.assert_allclose(bochner.plots.mean_and_spread(s).axes[0].collections[0].get_array(), s.mean())
    bars = [bar.get_width() for bar in bochner.plots.sensitivity_bars(s).axes[0].patches[:9]]
    np.testing.assert_allclose(bars, np.sort(s.sobol().total)[::-1])
    np.testing.assert_allclose(bochner.plots.learning_curve(s).axes[0].lines[0].get_ydata(), s.learning_curve.errors)
    assert "on new points" in s._repr_html_()


def test_a_series_gets_a_band():
    s, _ = fit_function(bump, [(-1, 1)] * 2, 40, method="polynomial")
    axes = bochner.plots.mean_and_spread(s).axes[0]
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((s.quantile(0.05).min(), s.quantile(0.95).max()))


SOLID, SQUARE = skfem.MeshTet().refined(1), skfem.MeshTri().refined(2)


@pytest.mark.parametrize(
    ("shape", "mesh", "pictures"),
    [
        ((), None, 4),
        ((5,), None, 5),
        ((2, 30), None, 7),
        ((6, 7, 8), None, 5),
        ((9,), bochner.Mesh(np.arange(9.0)), 5),
        ((32,), bochner.Mesh(SQUARE.p.T, SQUARE.t.T), 5),
        ((25, 2), bochner.Mesh(SQUARE.p.T), 7),
        ((SOLID.p.shape[1],), bochner.Mesh(SOLID.p.T, SOLID.t.T), 5),
    ],
    ids=["scalar", "few", "two series", "volume", "line", "cell data", "vectors on points", "solid"],
)
def test_every_kind_of_field_is_drawn(shape, mesh, pictures, rng, tmp_path):
    def function(x):
        return np.multiply.outer(np.abs(x[:, 0]), pattern[0]) + np.multiply.outer(x[:, 1], pattern[1])

    pattern = rng.normal(size=(2, *shape))
    s, _ = fit_function(function, {"$x_{": (-1, 1), "_y": (-1, 1)}, 30, method="polynomial", mesh=mesh)
    assert page_of(s, tmp_path).count("<img") == pictures


def test_without_a_distribution_the_page_shows_the_runs_and_says_why(rng, tmp_path):
    params = rng.normal(size=(300, 2))
    page = page_of(bochner.fit(params, bump(params), method="polynomial", effort="quick"), tmp_path)
    assert "spread of the runs themselves" in page
    assert "Fit again with" in page


def test_correlated_inputs_count_as_one(tmp_path):
    inputs = bochner.Inputs([stats.norm()] * 3, [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    assert "x1 &amp; x2</b> matters most" in page_of(fit_function(lambda x: x.sum(axis=1), inputs, 20)[0], tmp_path)


def test_a_constant_output(rng, tmp_path):
    assert "the same in every run" in page_of(bochner.fit(rng.random((9, 2)), np.ones((9, 3))), tmp_path)
