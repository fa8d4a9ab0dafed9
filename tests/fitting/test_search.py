"""The search, stacking, and the transforms."""

import sys
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from helpers import fit_function

import bochner
from bochner import loading, methods
from bochner.fitting.blend import blend
from bochner.fitting.reduced import design_of
from bochner.fitting.transforms.axes import principal_axes
from bochner.fitting.transforms.categories import contrasts
from bochner.methods import registry
from bochner.methods.base import EFFORTS
from bochner.model.held_out import HeldOut

TOY = """
from functools import partial

import numpy as np

from bochner.maps.base import Map
from bochner.maps.elementary import Affine
from bochner.methods.base import Fitted
from bochner.methods.interface import Method, Variant, View
from bochner.methods.ridge import ridge
from bochner.records import record


@record("kinks")
class Kinks(Map):
    cost = 10

    def apply(self, xp, x):
        return xp.concatenate([xp.abs(x), 0 * x[:, :1] + 1], axis=1)


def fit_kinks(runs):
    return Fitted(*ridge(Kinks(), np.full(runs.points.shape[1] + 1, 1e-20), runs), "kinks")


class METHOD(Method):
    name = "toy"

    def first_variants(self, findings):
        yield Variant(View(findings.runs), partial(fit_kinks, findings.runs))
"""


def test_a_new_method_needs_one_folder_one_line_and_its_tag(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "variants.py").write_text(TOY)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    for module in [m for name, m in sys.modules.items() if name.startswith("bochner") and hasattr(m, "METHODS")]:
        monkeypatch.setattr(module, "METHODS", (*registry.METHODS[:4], "toy"))
    monkeypatch.setitem(loading.RECORDS, "kinks", import_module("bochner.methods.toy.variants").Kinks)

    s, error = fit_function(lambda x: np.abs(x) @ [[1, 2], [3, 1]], [(-1, 1)] * 2, 30)
    assert error < 1e-12 and "model   kinks" in repr(s.report)
    s.save(tmp_path / "model.npz")
    np.testing.assert_allclose(bochner.load(tmp_path / "model.npz").gradient([0.5, -0.5]), [[[1, 2], [-3, -1]]])
    assert bochner.export_onnx(s, tmp_path / "model.onnx") < 1e-12


def design(points):
    laws = bochner.Inputs([(-1, 1)] * points.shape[1]).laws
    return replace(design_of(points, laws, EFFORTS["quick"], 0), targets=points[:, :1])


def test_stacking_weighs_independent_errors_by_their_precision(rng):
    members = [HeldOut.of_all(size * rng.normal(size=(2000, 1))) for size in (1, 2, 30)]
    weights, held_out = blend(members, np.ones(3), design(rng.random((2000, 2))))
    np.testing.assert_allclose(weights, [0.8, 0.2, 0], atol=0.03)
    assert held_out.error == pytest.approx(np.sqrt(0.8), rel=0.05)


def test_a_partly_tested_member_joins_only_if_it_is_better(rng):
    runs, whole = design(rng.random((400, 2))), HeldOut.of_all(rng.normal(size=(400, 1)))
    for size, joins in [(0.1, True), (10, False)]:
        weights, held_out = blend([whole, HeldOut(np.arange(100), size * rng.normal(size=(100, 1)))], np.ones(2), runs)
        assert (weights[1] > 0.9, len(held_out)) == (joins, 100 if joins else 400)


def test_principal_axes_whiten_only_an_elongated_cloud(rng):
    points = rng.normal(size=(200, 3))
    assert principal_axes(design(points)) is None
    view = principal_axes(design(points @ [[1, 1, 0], [0, 0.05, 0], [0, 0, 1]]))
    np.testing.assert_allclose(np.cov(view.runs.points.T, bias=True), np.eye(3), atol=1e-12)


def test_the_first_contrast_of_a_category_is_its_hidden_number():
    inputs, hidden = bochner.Inputs([["a", "b", "c", "d"], (0, 1)]), np.array([3.0, -1.0, 7.0, 0.5])
    points = inputs.sample_reference(200)
    codes = inputs.from_reference(points)[:, 0].astype(int)
    runs = replace(design_of(points, inputs.laws, EFFORTS["quick"], 0), targets=hidden[codes, None] + points[:, 1:])
    encoded = contrasts(runs).runs.points
    assert encoded.shape == (200, 4) and abs(np.corrcoef(encoded[:, 1], hidden[codes])[0, 1]) > 0.9999
