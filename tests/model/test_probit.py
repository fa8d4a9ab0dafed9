import numpy as np
import pytest
from scipy import special

from bochner.model.probit import fit_probit


def test_a_constant_is_laplaces_rule_of_succession():
    """Φ of a unit normal is uniform, so the posterior of the probability is a beta distribution."""
    found = fit_probit(np.ones((40, 1)), np.arange(40) < 30)
    assert found.log_evidence == pytest.approx(special.betaln(31, 11), abs=0.02)
    assert found.probability(np.ones((1, 1))) == pytest.approx([31 / 42], abs=3e-3)
    assert found.left_out[[0, -1]] == pytest.approx([30 / 41, 31 / 41], abs=3e-3)


@pytest.mark.parametrize("lapse", [0.0, 0.1])
def test_a_sharp_edge_against_quadrature(lapse):
    x, weights = np.linspace(-10, 10, 30), np.linspace(-6, 6, 4001)
    labels = (x > 0) & ((np.arange(30) != 25) | (lapse == 0))
    chance = (1 - lapse) * special.ndtr(np.outer(weights, x))
    joint = np.where(labels, chance, 1 - chance).prod(axis=1) * np.exp(-(weights**2) / 2) / np.sqrt(2 * np.pi)
    found = fit_probit(x[:, None], labels, lapse)
    assert found.log_evidence == pytest.approx(np.log(np.trapezoid(joint, weights)), abs=0.2)
    np.testing.assert_allclose(found.probability(x[:, None]), joint @ chance / joint.sum(), atol=0.05)
