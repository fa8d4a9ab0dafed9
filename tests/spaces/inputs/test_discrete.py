"""Categories, integers and switches, from the declaration to inversion."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bochner
from bochner.maps.polynomials import Polynomials

MODULUS = {"steel": 2.0, "alu": 0.7, "carbon": 1.3}
INPUTS = {
    "material": bochner.Choice(list(MODULUS), p=[0.5, 0.3, 0.2]),
    "plies": stats.randint(2, 7),
    "damped": [False, True],
    "load": (1, 2),
}


def simulate(material, plies, damped, load):
    return np.array([load / MODULUS[material], plies + 2.0 * damped, load * plies])


def simulated(points):
    return np.array([simulate(*point) for point in points])


@pytest.fixture(scope="module", params=["auto", "polynomial"])
def s(request):
    points = bochner.Inputs(INPUTS).sample(120)
    return bochner.fit(points, simulated(points), INPUTS, method=request.param, effort="quick")


def test_samples_have_labels_and_follow_the_laws():
    points = bochner.Inputs(INPUTS | {"cracks": stats.poisson(3), "hits": stats.Binomial(n=10, p=0.3)}).sample(20_000)
    assert list(map(type, points[0])) == [str, int, bool, float, int, int]
    assert np.mean(points[:, 0] == "alu") == pytest.approx(0.3, abs=0.01) and set(points[:, 1]) == {2, 3, 4, 5, 6}
    np.testing.assert_allclose(points[:, 4:].astype(float).var(axis=0), [3, 2.1], rtol=0.05)
    assert bochner.Inputs([stats.randint(2, 7), bochner.Choice([0.5, 8])]).sample(3).dtype == float


@pytest.mark.parametrize(
    "law", [stats.poisson(3), stats.randint(2, 7), stats.rv_discrete(values=([1, 4, 5, 9], [0.1, 0.2, 0.3, 0.4]))]
)
def test_polynomials_are_orthonormal_for_a_discrete_law(law):
    inputs, x = bochner.Inputs([law]), np.arange(40.0)
    design = Polynomials.of([(), *(((0, n),) for n in range(1, 4))], inputs.laws)(inputs.to_reference(x[:, None]))
    np.testing.assert_allclose((design.T * law.pmf(x)) @ design, np.eye(4), atol=1e-6)


def test_every_form_of_points_gives_the_same_prediction(s):
    point = {"load": 1.5, "damped": True, "plies": 4, "material": "alu"}
    forms = [
        point,
        [point],
        pd.DataFrame([point]),
        pd.Series(point),
        ["alu", 4, True, 1.5],
        point | {"material": " ALU", "damped": "yes"},
    ]
    forms.append(pd.DataFrame([point]).astype({"material": "category"}))
    for form in forms:
        np.testing.assert_allclose(s.predict(form), [simulate("alu", 4, True, 1.5)], rtol=1e-6)
    np.testing.assert_allclose(s.gradient(point)[0], [[0, 0, 0], [0, 1, 1.5], [0, 0, 0], [1 / 0.7, 0, 4]], atol=1e-5)


def test_statistics_have_their_closed_forms(s):
    compliance, p = 1 / np.array(list(MODULUS.values())), np.array([0.5, 0.3, 0.2])
    variance = 7 / 3 * (p @ compliance**2) - (1.5 * p @ compliance) ** 2
    np.testing.assert_allclose(s.mean(), [1.5 * p @ compliance, 5, 6], rtol=1e-4)
    np.testing.assert_allclose(s.variance()[:2], [variance, 3], rtol=1e-3)
    first = s.sobol().first_field
    assert first[0, 0] == pytest.approx(2.25 * (p @ compliance**2 - (p @ compliance) ** 2) / variance, abs=3e-3)
    np.testing.assert_allclose(first[:, 1], [0, 2 / 3, 1 / 3, 0], atol=3e-3)
    assert s.exceedance(7.5)[1] == pytest.approx(0.1, abs=1e-3)


def test_inversion_gives_each_categorys_probability(s):
    load, sigma, datum = np.linspace(1, 2, 4001)[1::2], 0.1, 0.85
    odds = [
        p * stats.norm(load / modulus, sigma).pdf(datum).mean()
        for modulus, p in zip(MODULUS.values(), [0.5, 0.3, 0.2], strict=True)
    ]
    for forward in (s, simulated):
        post = bochner.invert(forward, INPUTS, observe=[[1, 0, 0]], noise=sigma, points=2**14)
        estimate = post.expect([datum])
        assert estimate.names[:4] == ("material=steel", "material=alu", "material=carbon", "plies")
        np.testing.assert_allclose(estimate.mean[0, :3], np.divide(odds, sum(odds)), atol=5e-3)
        assert np.mean(post.sample([datum], 4000)[:, 0] == "steel") == pytest.approx(odds[0] / sum(odds), abs=0.03)


def test_sharp_data_and_a_prior_with_fewer_categories(s):
    prior = INPUTS | {"material": ["carbon", "alu"]}
    estimate = bochner.invert(s, prior, noise=1e-3).expect(simulate("alu", 3, True, 1.37))
    assert dict(zip(estimate.names, estimate.mean[0].round(3), strict=True)) == {
        "material=carbon": 0, "material=alu": 1, "plies": 3, "damped=false": 0, "damped=true": 1, "load": 1.37
    }  # fmt: skip


def test_a_category_that_was_never_run_is_refused_with_those_that_were(s):
    with pytest.raises(bochner.InputError, match=r"'titanium'.*steel, alu, carbon"):
        s.predict({"material": "titanium", "plies": 3, "damped": False, "load": 1.5})
    with pytest.raises(bochner.InputError, match="steel, alu, carbon"):
        s.predict([1, 3, 0, 1.5])
    with pytest.warns(bochner.Warning, match="plies = 2.5"):
        s.predict(["alu", 2.5, False, 1.5])
    points = bochner.Inputs(INPUTS | {"material": ["steel", "carbon"]}).sample(30)
    with pytest.raises(bochner.InputError, match=r"no run with alu.*steel, carbon"):
        bochner.fit(points, simulated(points), INPUTS)


def test_a_frames_text_and_switches_need_no_declaration():
    points = bochner.Inputs(INPUTS).sample(120)
    frame = pd.DataFrame(points.tolist(), columns=list(INPUTS))
    s = bochner.fit(frame, simulated(points), effort="quick")
    np.testing.assert_allclose(s.predict(frame[:5]), simulated(points[:5]), rtol=1e-6)
    assert s.variance()[1] == pytest.approx(3, rel=0.01)
    with pytest.raises(bochner.InputError, match="too many for a category"):
        bochner.fit(frame.assign(note=[f"n{k}" for k in range(120)]), simulated(points))
    with pytest.raises(bochner.InputError, match="mixes text with numbers"):
        bochner.fit(frame.assign(load=["FAILED", *frame.load[1:]]), simulated(points))


@pytest.mark.parametrize("values", [[-1.0, 1.0], [-1.0, 0.0, 1.0]])
def test_an_undeclared_input_of_a_few_values_keeps_them_in_statistics(values, rng):
    params = np.column_stack([rng.choice(values, 60), rng.random(60)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        s = bochner.fit(params, np.column_stack([params[:, 0], params[:, 1]]), effort="quick")
    assert ["only two values" in str(warning.message) for warning in caught] == [True] * (len(values) == 2)
    assert s.variance()[0] == pytest.approx(np.var(values)) and "only the values" in repr(s.report)
    assert s.predict([0.3, 0.5])[0, 0] == pytest.approx(0.3)


def test_the_inputs_file(scratch):
    Path("inputs.toml").write_text("""[inputs]
        material = { choices = ["steel", "alu", "carbon"], p = [0.5, 0.3, 0.2] }
        plies = { distribution = "integer", low = 2, high = 6 }
        damped = [false, true]
        load = [1, 2]""")
    assert bochner.read_inputs("inputs.toml").differences(bochner.Inputs(INPUTS)) == []
    Path("inputs.toml").write_text("""[inputs]
        cracks = { distribution = "poisson", mu = 3 }
        gap = { distribution = "normal", mean = 1, std = 2, low = 0 }""")
    expected = bochner.Inputs({"cracks": stats.poisson(3), "gap": stats.truncnorm(-0.5, np.inf, 1, 2)})
    assert bochner.read_inputs("inputs.toml").differences(expected) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["steel"], "list"),
        ([[]], "1 to 200"),
        ([["a", "a"]], "differ"),
        ([["a", None]], "text"),
        ([["a", "b"], [1, 1]], "add up to 1"),
    ],
)
def test_a_bad_choice_is_refused(arguments, cause):
    with pytest.raises(bochner.InputError, match=cause):
        bochner.Choice(*arguments)


def test_learn_runs_even_a_rare_category(scratch, threads):
    inputs = {"kind": bochner.Choice(["usual", "rare"], [0.999, 0.001]), "x": (0, 1)}
    s = bochner.learn(lambda y: y[1] + (y[0] == "rare"), inputs, 1e-6, 60, executor=threads, effort="quick")
    assert s.predict(["rare", 0.5]) == pytest.approx(1.5)
