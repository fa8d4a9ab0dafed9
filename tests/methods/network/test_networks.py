import numpy as np
import pytest
from helpers import bump, fit_function
from scipy import sparse

import bochner
from bochner.methods.network import paper


def forward(layers, x, activation):
    for layer in layers[:-1]:
        x = x @ layer[:-1] + layer[-1]
        x = {"tanh": np.tanh(x), "relu": x * (x > 0), "leaky_relu": np.where(x > 0, x, 0.2 * x)}[activation]
    return x @ layers[-1][:-1] + layers[-1][-1]


@pytest.mark.parametrize(
    ("activation", "loss", "gram"),
    [
        ("tanh", "mse", None),
        ("relu", "v_norm", sparse.diags_array(np.linspace(0.01, 0.1, 30)).tocsr()),
        ("leaky_relu", "v_norm", np.eye(30) / 30 + 0.01),
    ],
)
def test_the_recipe_minimises_the_papers_losses(activation, loss, gram, rng):
    points = rng.uniform(-1, 1, (70, 2))
    settings = bochner.Network(activation, 2, 20, loss, epochs=250, batch=32, rate=1e-2, tolerance=1e-4)
    trained = paper.train(settings, points, bump(points), gram, 0)
    assert [layer.shape for layer in trained.layers] == [(3, 20), (21, 20), (21, 30)]
    missed = forward(trained.layers, points, activation) - bump(points)
    expected = np.mean(missed**2) if loss == "mse" else np.sum(missed * (missed @ gram)) / 70
    assert trained.losses[trained.kept_epoch - 1] == pytest.approx(expected, rel=1e-3)
    assert len(trained.losses) == 250
    assert expected < trained.losses[0] / 30


def test_training_stops_at_the_tolerance(rng):
    points = rng.uniform(-1, 1, (40, 2))
    losses = paper.train(bochner.Network(layers=2, rate=1e-2, tolerance=1e-2), points, bump(points), None, 0).losses
    assert losses[-1] <= 1e-2 < losses[:-1].min()


def test_the_checkpoint_is_kept_when_the_last_epoch_is_worse(rng):
    points = rng.uniform(-1, 1, (40, 2))
    values = np.full((40, 3), 0.1)
    # So high a rate, with no decay, never settles.
    trained = paper.train(bochner.Network("relu", 3, 30, epochs=2, rate=3.0, tolerance=0), points, values, None, 0)
    saved = 0
    for epoch, loss in enumerate(trained.losses):
        saved = epoch if loss <= trained.losses[saved] / 16 else saved
    assert trained.losses[trained.kept_epoch - 1] == min(trained.losses[saved], trained.losses[-1])


def test_the_papers_network_through_fit():
    settings = bochner.Network(layers=2, width=20, epochs=1500, rate=1e-2)
    s, error = fit_function(bump, [(-1, 1)] * 2, 100, method=settings, gram=np.diag(np.linspace(1, 2, 30)))
    assert error < 0.1  # the mean field's is 0.4
    assert 0.5 < s.error / error < 2


def test_the_tuned_network_learns_a_ridge_that_polynomials_find_hard():
    def ridge(x):
        return np.tanh(x.sum(axis=1, keepdims=True) * np.linspace(0.3, 1, 20))

    s, error = fit_function(ridge, [(-1, 1)] * 8, 250, method="network", effort="normal")
    assert error < fit_function(ridge, [(-1, 1)] * 8, 250, method="polynomial")[1] / 3  # 5 to 21 times, by seed
    assert s.error_interval[0] / 2 < error < s.error_interval[1]  # one corner run holds most of the estimate


@pytest.mark.parametrize("settings", [{"activation": "elu"}, {"layers": 0}, {"loss": "l1"}, {"rate": float("nan")}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(bochner.InputError, match=next(iter(settings))):
        bochner.Network(**settings)
