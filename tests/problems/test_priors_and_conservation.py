import numpy as np
import pytest
from scipy import integrate, special

import bochner
from bochner import InputError
from bochner.problems import (
    AffinePrior,
    ConservationLaw,
    Diffusion,
    LevelSetPrior,
    LogBesovPrior,
    sine_modes,
    unit_square,
)


def solved(flux, left, right, cells, time=0.5):
    prior = AffinePrior(lambda q: flux(q), 0.0)
    law = ConservationLaw(prior, lambda x: np.where(x < 0, left, right), time, cells)
    return law, law([1.0])


def burgers(q):
    return q**2 / 2


def test_a_shock_moves_at_the_rankine_hugoniot_speed():
    law, q = solved(burgers, 1.0, 0.2, 400)
    assert np.interp(0.6, q[::-1], law.points[::-1]) == pytest.approx(0.6 * 0.5, abs=0.003)
    assert np.count_nonzero((q > 0.21) & (q < 0.99)) < 6


def cubic_riemann(speed):
    """From 1 down to −1 under q³: a shock to −1/2 at speed 3/4, with a rarefaction attached to it."""
    return np.where(speed < 0.75, 1.0, -np.sqrt(np.clip(speed / 3, 0.25, 1)))


@pytest.mark.parametrize(
    ("flux", "left", "right", "time", "exact"),
    [
        (burgers, -0.5, 1.0, 0.5, lambda speed: np.clip(speed, -0.5, 1)),
        (lambda q: q**3, 1.0, -1.0, 0.25, cubic_riemann),
    ],
    ids=["transonic rarefaction", "non-convex"],
)
def test_it_converges_to_the_entropy_solution(flux, left, right, time, exact):
    errors = []
    for cells in (100, 400, 1600):
        law, q = solved(flux, left, right, cells, time)
        errors.append(np.abs(q - exact(law.points / time)).sum() * law.width)
    assert 0.6 < -np.polyfit(np.log([1, 4, 16]), np.log(errors), 1)[0] < 1.1 and errors[-1] < 0.01


@pytest.mark.parametrize(
    "prior", [AffinePrior(sine_modes(4, 0.1), lambda q: q[0] ** 2 / 2), LogBesovPrior(sine_modes(4, 0.05), 1.0)]
)
def test_mass_the_maximum_principle_and_the_stability_bound_22(prior):
    law = ConservationLaw(prior, time=0.3, cells=600, domain=(-2, 2))
    params = bochner.Inputs(law.inputs).sample(12)
    q, fluxes = law(params), prior.at(law.states[None])(params)
    np.testing.assert_allclose(q.sum(axis=1), law.initial.sum(), rtol=1e-10)
    assert q.min() > -1e-12 and q.max() < 1 + 1e-12
    np.testing.assert_allclose(law(params[5]), q[5], atol=1e-12)
    steepest = np.abs(np.diff(np.diff(fluxes, axis=0), axis=1)).max(axis=1) / np.diff(law.states)[0]
    apart = np.abs(np.diff(q, axis=0)).sum(axis=1) * law.width
    assert (apart <= 0.3 * 2 * steepest).all() and (apart > 0.3 * 2 * steepest / 30).all()


@pytest.mark.parametrize(
    "prior",
    [AffinePrior(sine_modes(6, 0.6)), LogBesovPrior(sine_modes(6, 0.9), 1.5, 0.1), LevelSetPrior(sine_modes(6))],
)
def test_diffusion_meets_the_stability_bound_18(prior):
    mesh = unit_square(12)
    problem, plain = Diffusion(prior, mesh=mesh), Diffusion(lambda x, y: 1.0, 1, mesh)([0.0])
    params, values = problem.sample(30)
    lowest = prior.at(mesh.p[:, mesh.t].mean(axis=1))(params).min(axis=1)
    # The dual norm of the source is the norm of the solution for a = 1.
    ratios = np.sqrt(np.einsum("ik,ik->i", values @ problem.stiffness, values) / (plain @ problem.stiffness @ plain))
    assert 0.7 < (ratios * lowest).max() <= 1 + 1e-12


@pytest.mark.parametrize("p", [1.0, 1.5, 2.0])
def test_the_besov_density(p):
    law = LogBesovPrior(sine_modes(1), p).law
    assert law.pdf(1.3) == pytest.approx(p / (2 * p ** (1 / p) * special.gamma(1 / p)) * np.exp(-(1.3**p) / p))
    assert integrate.quad(lambda y: abs(y) ** p * law.pdf(y), -40, 40, points=[0])[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Diffusion(AffinePrior(sine_modes(5, 1.2))), "ellipticity"),
        (lambda: Diffusion(AffinePrior(sine_modes(5), 0.0)), "positive everywhere"),
        (lambda: LogBesovPrior(sine_modes(5), 0.5), "1 ≤ p ≤ 2"),
        (lambda: Diffusion(LogBesovPrior(sine_modes(5, 1.1), 1.0)), "p = 1"),
        (lambda: Diffusion(LogBesovPrior(sine_modes(5), 2.0, -0.1)), "u₀ ≥ 0"),
        (lambda: ConservationLaw(LogBesovPrior(sine_modes(5, 0.5), 1.0)), "W\\^"),
        (lambda: ConservationLaw(LevelSetPrior(sine_modes(5))), "Lipschitz flux"),
        (lambda: LevelSetPrior(sine_modes(5), (1.0, -1.0)), "positive"),
        (lambda: ConservationLaw(AffinePrior(sine_modes(1, 1e9)))([1.0]), "time steps"),
    ],
)
def test_ill_posed_problems_are_refused_by_name(make, reason):
    with pytest.raises(InputError, match=reason):
        make()
