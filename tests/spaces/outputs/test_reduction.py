import numpy as np
import pytest
from helpers import fit_function, relative
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bochner
from bochner.spaces.outputs.gram import checked_gram
from bochner.spaces.outputs.reduction import reduce


def neumann(size):
    difference = sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)
    return (difference.T @ difference).tocsr()


@given(st.integers(2, 40), st.integers(1, 60), st.floats(0, 1), st.booleans(), st.integers(0, 999))
def test_coordinates_keep_the_fields_and_their_norms(runs, outputs, decay, centre, seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(runs, 40)) * 10 ** (-decay * np.arange(40))) @ rng.normal(size=(40, outputs))
    root = rng.normal(size=(outputs, outputs))
    gram = root @ root.T + np.eye(outputs)
    found = reduce(values, checked_gram(gram, outputs), centre)
    assert relative(found.basis.fields(found.coordinates), values) < 2e-12
    centred = values - found.basis.offset
    seen = found.basis.in_norm(found.coordinates)
    np.testing.assert_allclose(seen @ seen.T, centred @ gram @ centred.T, atol=1e-10 * found.size**2)
    assert found.size == pytest.approx(np.sqrt(np.trace(values @ gram @ values.T) / runs))


def test_modes_far_below_the_square_root_of_round_off_survive(rng):
    sizes = 10.0 ** -np.arange(13)
    left, right = (np.linalg.qr(rng.normal(size=(n, 13)))[0] for n in (30, 500))
    found = reduce((left * sizes) @ right.T, centre=False)
    np.testing.assert_allclose(np.linalg.norm(found.coordinates, axis=0)[:13], sizes, rtol=1e-3)
    np.testing.assert_allclose(found.basis.vectors @ found.basis.vectors.T, np.eye(len(found.basis.vectors)), atol=1e-6)


def test_blocks_do_not_change_the_result(rng):
    values = np.sin(rng.normal(size=(50, 1)) * np.linspace(0, 3, 200_000))
    gram = neumann(200_000) + sparse.eye_array(200_000)
    found = reduce(values, checked_gram(gram, 200_000))
    assert relative(found.basis.fields(found.coordinates), values) < 1e-12
    leading = found.basis.vectors[:5]
    np.testing.assert_allclose(leading @ gram @ leading.T, np.eye(5), atol=1e-9)


@pytest.mark.parametrize(
    ("gram", "cause"),
    [
        (np.eye(3), "wrong size"),
        (np.ones(5), "wrong size"),
        (np.tri(4), "not symmetric"),
        (sparse.csr_array(np.tri(4)), "not symmetric"),
        (np.array([1, 1, -1, 1]), "indefinite"),
        (np.ones((4, 4)) - 0.5 * np.eye(4), "indefinite"),
        (sparse.csr_array(np.ones((4, 4)) - 0.5 * np.eye(4)), "indefinite"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros(4), "zero"),
    ],
)
def test_a_bad_gram_matrix_is_refused_with_its_cause(gram, cause, rng):
    with pytest.raises(bochner.InputError, match=cause):
        bochner.fit(rng.random((10, 2)), rng.random((10, 4)), gram=gram)


def test_a_large_indefinite_matrix_is_caught_on_the_runs(rng):
    gram = sparse.diags_array([1.0, 0.5, 1.0], offsets=[-1, 0, 1], shape=(30_000, 30_000))
    values = rng.random((8, 1)) * (-1.0) ** np.arange(30_000)
    with pytest.raises(bochner.InputError, match="indefinite"):
        bochner.fit(rng.random((8, 2)), values, gram=gram)


@pytest.mark.parametrize("gram", [neumann(40), np.r_[np.ones(20), np.zeros(20)]], ids=["stiffness", "weights"])
@pytest.mark.parametrize("method", ["auto", "kernel", "polynomial"])
def test_what_the_norm_cannot_see_is_still_predicted(gram, method):
    nodes = np.linspace(0, 1, 40)
    hidden = np.ones(40) if gram.ndim == 2 else 1.0 * (nodes > 0.5)

    def function(x):
        return np.sin(3 * x[:, :1] * nodes) + 5 * np.exp(x[:, 1:]) * hidden

    params, test = np.split(np.random.default_rng(0).uniform(-1, 1, (300, 2)), [100])
    s = bochner.fit(params, function(params), [(-1, 1)] * 2, gram, method, "quick")
    assert relative(s.predict(test), function(test)) < 1e-3


def test_the_error_is_in_the_users_norm():
    """Only the second output is hard, so its weight sets the error."""

    def function(x):
        return np.column_stack([x[:, 0], np.sign(np.sin(40 * x[:, 1]))])

    s, error = fit_function(function, [(-1, 1)] * 2, 60, gram=np.diag([1, 1e-4]))
    assert 0.5 < s.error / error < 2
    assert s.error < 0.03
