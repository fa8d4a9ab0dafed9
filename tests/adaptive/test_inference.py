"""`infer` against exact posteriors, and through what goes wrong in a campaign."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from calibrations import TUNING
from scipy import special, stats

import bochner
from bochner import InputError

T = np.linspace(0, 3, 7)
PRIOR = {"rate": (0.1, 2), "size": (0.5, 4)}
DATA = 2 * np.exp(-0.8 * T) + 0.02 * np.random.default_rng(0).standard_normal(7)


def decay(y):
    return y[1] * np.exp(-y[0] * T)


@pytest.fixture
def infer(scratch):
    with ThreadPoolExecutor(1) as executor:
        yield lambda *arguments, **options: bochner.infer(*arguments, executor=executor, **options)


def on_grid(log_likelihood, allowed=lambda grid: True):
    grid = np.stack(np.meshgrid(np.linspace(0.5, 1.1, 300), np.linspace(1.6, 2.4, 300)), axis=-1).reshape(-1, 2)
    logs = np.where(allowed(grid), log_likelihood(grid[:, 1:] * np.exp(-grid[:, :1] * T)), -np.inf)
    mean = (weights := special.softmax(logs)) @ grid
    return mean, np.sqrt(weights @ (grid - mean) ** 2), special.logsumexp(logs) + np.log(0.48 / 1.9 / 3.5 / 299**2)


def gaussian(readings):
    return stats.norm.logpdf(DATA, readings, 0.02).sum(axis=1)


def assert_right(found, mean, std, evidence=None, converged=True):
    assert found.reliable[0] and found.converged == converged == ("Stopped by itself" in found.notes[0])
    assert (np.abs(found.mean[0] - mean) < 0.12 * std).all()
    np.testing.assert_allclose(found.std[0], std, rtol=0.1)
    assert evidence is None or found.log_evidence[0] == pytest.approx(evidence, abs=0.15)


def test_it_stops_by_itself_and_a_second_call_runs_nothing(infer):
    found = infer(decay, PRIOR, DATA, 0.02)
    assert_right(found, *on_grid(gaussian))
    assert len(found.runs) < 45 and found.sample(50).shape == (50, 2)
    again = infer(decay, PRIOR, DATA, 0.02)
    assert_right(again, *on_grid(gaussian))
    assert len(again.runs) == len(found.runs)
    field = infer(decay, PRIOR, DATA, 0.02, qoi=lambda y, u: np.repeat(u, 10, axis=1))
    np.testing.assert_allclose(field.mean[0, ::10], decay(found.mean[0]), rtol=2e-3)
    assert field.std[0, 0] == pytest.approx(found.std[0, 1], rel=0.06)


def test_the_lynx_and_hare_with_both_noise_levels_unknown(infer, shared):
    problem, published = TUNING["lynx_hare"](), json.loads((shared / "lynx_hare.json").read_text())
    noise = bochner.LogNormal(stats.lognorm(1, scale=np.exp(-1)), groups=["hare", "lynx"] * 21)
    found = infer(lambda y: problem.solve(y[None])[0], problem.prior, problem.data, noise)
    off = (np.r_[found.mean[0], found.noise[0]] - published["posterior_mean"]) / published["posterior_std"]
    assert found.reliable[0] and np.sqrt(np.mean(off**2)) < 0.1
    np.testing.assert_allclose(np.r_[found.std[0], found.noise_std[0]], published["posterior_std"], rtol=0.1)


def test_two_modes(infer):
    problem = TUNING["two_decays"]()
    found = infer(lambda y: problem.solve(y[None])[0], problem.prior, problem.data, problem.noise)
    assert_right(found, *problem.exact(starts=6, draws=20_000)[:2])


def test_both_ends_of_a_curved_ridge(infer):
    """On a grid of the two inputs that form it. The third, an offset, is normal and is integrated out."""
    problem, levels = TUNING["saturation"](), (np.arange(500) + 0.5) / 500
    grid = np.stack(np.meshgrid(problem.prior["most"].ppf(levels), problem.prior["half"].ppf(levels), 0), -1).reshape(
        -1, 3
    )
    weights = special.softmax(
        stats.multivariate_normal(problem.data, 0.01**2 * np.eye(10) + 0.1**2).logpdf(problem.solve(grid))
    )
    found = infer(
        lambda y: problem.solve(y[None])[0], problem.prior, problem.data, problem.noise, qoi=lambda y, u: y[:, :2]
    )
    assert_right(found, mean := weights @ grid[:, :2], np.sqrt(weights @ (grid[:, :2] - mean) ** 2))


def test_it_resumes_after_an_interruption_and_loses_no_run(infer):
    def interrupted(y):
        if len(list(Path("runs").glob("run-*"))) == 15 and not Path("resumed").exists():
            raise KeyboardInterrupt
        with Path("calls").open("a") as file:
            print(*y, file=file)
        return decay(y)

    with pytest.raises(KeyboardInterrupt):
        infer(interrupted, PRIOR, DATA, 0.02)
    Path("resumed").touch()
    assert_right(found := infer(interrupted, PRIOR, DATA, 0.02), *on_grid(gaussian))
    np.testing.assert_array_equal(np.loadtxt("calls"), found.runs.params)


def test_a_budget_is_kept_and_told_and_earlier_runs_are_free(infer):
    bochner.run(decay, PRIOR, 30, executor=ThreadPoolExecutor(1))
    with pytest.warns(bochner.Warning, match="budget ended"):
        found = infer(decay, PRIOR, DATA, 0.02, max_runs=6)
    assert (
        len(found.runs) <= 36 and not (found.converged or found.reliable[0]) and "at the budget of 6" in found.notes[0]
    )
    assert_right(infer(decay, PRIOR, DATA, 0.02), *on_grid(gaussian))


@pytest.mark.parametrize("where", ["by chance", "across the posterior", "in a disc"])
def test_failed_runs(infer, where):
    mean, std, _ = on_grid(gaussian)

    def succeeds(points):
        if where == "in a disc":
            return np.sum(((points - mean) / std) ** 2, axis=1) > 1
        return (points[:, 0] < mean[0] + 0.004) | (where == "by chance")

    def fragile(y):
        if not succeeds(y[None])[0] or (where == "by chance" and y[1] * 1e6 % 1 < 0.2):
            raise RuntimeError("diverged")
        return decay(y)

    with pytest.warns(
        bochner.Warning, match=f"failed. .*{'not cut' if where == 'by chance' else 'conditional'}.*diverged"
    ):
        found = infer(fragile, PRIOR, DATA, 0.02)
    assert_right(found, *on_grid(gaussian, succeeds)[:2])


def test_an_unknown_noise_does_not_hide_a_wrong_prior_or_unit(infer):
    noise = stats.lognorm(2, scale=0.05)
    assert any("rate = 0.5" in note for note in infer(decay, PRIOR | {"rate": (0.1, 0.5)}, DATA, noise).notes)
    with pytest.warns(bochner.Warning, match="worse than their mean"):
        assert not infer(decay, PRIOR | {"rate": (0.1, 0.5)}, DATA / 1_000, noise).reliable[0]


@pytest.mark.parametrize("steps", [4, 14])
def test_steps_too_long_to_interpolate_are_not_reliable(infer, steps):
    def coarse(y):
        return {"time": (times := np.linspace(0, 3, steps)), "level": y[1] * np.exp(-y[0] * times)}

    with warnings.catch_warnings(action="ignore"):
        found = infer(coarse, PRIOR, {"time": T, "level": decay([1.5, 2.0])}, 0.002)
    assert found.reliable[0] == (abs(found.mean[0, 0] - 1.5) < 0.3 * found.std[0, 0]) == (steps > 4)
    with pytest.raises(InputError, match="--conditions size"):
        infer(coarse, PRIOR, {"time": T, "level": DATA, "size": 2 + 0 * T}, 0.02)


def test_data_that_the_model_cannot_explain_name_their_sensor(infer):
    with pytest.warns(bochner.Warning, match=r"cannot explain .* disagree most: u_4 \(\+"):
        found = infer(decay, PRIOR, DATA + 0.5 * (T == 2), 0.02)
    assert not found.reliable[0] and len(found.runs) < 150


@pytest.mark.parametrize("kind", ["student", "own"])
def test_other_likelihoods(infer, kind):
    def student(data, readings):
        return stats.t.logpdf(data, 4, readings, 0.02).sum(axis=1)

    data = DATA + 0.5 * (T == 2)
    found = infer(decay, PRIOR, data, bochner.StudentT(0.02) if kind == "student" else student)
    assert_right(found, *on_grid(lambda readings: student(data, readings)))


def test_a_category_and_an_integer(infer):
    def layers(y):
        return y[0] * (1 + 0.1 * y[1] * T) + {"flat": 0, "bent": 0.03}[y[2]] * T**2

    prior, data = {"a": (0, 2), "n": stats.randint(1, 7), "shape": ["flat", "bent"]}, layers([1.0, 3, "flat"])
    found = infer(layers, prior, data, 0.05)
    exact = bochner.invert(lambda ys: np.array([layers(y) for y in ys]), prior, noise=0.05, points=2**14).expect(data)
    assert found.names == ("a", "n", "shape=flat", "shape=bent") and 0.05 < exact.mean[0, 3] < 0.5
    assert_right(found, exact.mean[0], exact.std[0])


def test_experiments_in_a_table_with_times_of_its_own(infer):
    def heated(y):
        times = np.linspace(0, 3, 301)
        return {"time": times, "level": y[1] * y[2] * np.exp(-y[0] * times)}

    frame = pd.DataFrame({"dose": [1] * 4 + [2] * 3, "Time": T, "level": DATA * ([1] * 4 + [2] * 3)})
    found = infer(heated, PRIOR, frame, 0.02, conditions=["dose"])
    scales = 0.02 / frame.dose.to_numpy()
    assert_right(found, *on_grid(lambda readings: stats.norm.logpdf(DATA, readings, scales).sum(axis=1))[:2])
    assert found.names == ("rate", "size") and set(found.runs.params[:, 2]) == {1, 2}


def test_rounds_of_runs_train_a_network_for_many_inputs(infer, rng, monkeypatch):
    for name, value in [("WIDTH", 32), ("DEPTH", 1), ("ROWS", 2**12)]:
        monkeypatch.setattr(f"bochner.inverse.problem.learned.{name}", value)
    monkeypatch.setattr("bochner.adaptive.inference.inferring.MANY_INPUTS", 2)
    monkeypatch.setattr("bochner.adaptive.inference.inferring.FEWEST_FOR_NETWORK", 1_000)
    monkeypatch.setattr("bochner.adaptive.inference.many_inputs.WANTED", 4_000)
    found = infer(decay, PRIOR, DATA, 0.02, max_runs=1_600)
    assert_right(found, *on_grid(gaussian), converged=False)
    assert "follows one mode" in found.notes[1] and 1_000 < len(found.runs) <= 1_600


@pytest.mark.parametrize(
    ("options", "reason", "most"),
    [
        ({"data": DATA[:5]}, "7 sensors", 1),
        ({"data": [DATA, DATA]}, "2 data sets", 1),
        ({"noise": [1, 2]}, "7 sensors", 1),
        ({"max_runs": 3}, "at least 5 runs", 0),
        ({"simulator": lambda y: 1 / 0}, "No run has succeeded.*ZeroDivisionError", 25),
    ],
)
def test_mistakes_cost_few_runs(infer, options, reason, most):
    with pytest.raises(InputError, match=reason), warnings.catch_warnings(action="ignore"):
        infer(**{"simulator": decay, "prior": PRIOR, "data": DATA, "noise": 0.02} | options)
    assert len(list(Path("runs").glob("run-*"))) <= most


def test_the_command_calibrates_a_program(command):
    Path("study.toml").write_text(
        '[inputs]\nrate = [0.1, 2]\nsize = [0.5, 4]\n[noise]\nscale = 0.5\n[simulator]\noutput = "out.csv"\n'
        "command = '''awk 'BEGIN {{ print \"time,level\"; for (t = 0; t < 3.01; t += 0.25) "
        "print t \",\" {size} * exp(-{rate} * t) }}' > out.csv'''\n"
    )
    pd.DataFrame({"time": T, "Level": DATA}).to_csv("data.csv", sep=";", decimal=",", index=False)
    words = "--noise", "0.02", "--workers", "3", "--page", "page.html", "--draws", "draws.csv", "--json"
    code, printed, error = command("invert", "study.toml", "data.csv", *words)
    assert (code, error) == (0, "")
    figures, (mean, std, _) = json.loads(printed), on_grid(gaussian)
    assert figures["converged"] and (np.abs(figures["mean"][0] - mean) < 0.12 * std).all()
    assert figures["sensors"][1] == "Level(0.5)" and "is resolved" in Path("page.html").read_text()
    assert pd.read_csv("draws.csv").groupby("chain").rate.count().tolist() == [1_000] * 4
    code, printed, _ = command("invert", "study.toml", "data.csv", "--noise", "unknown", "--groups", "quantity")
    assert code == 0 and "noise Level  0.01" in printed and "best fit" in printed
