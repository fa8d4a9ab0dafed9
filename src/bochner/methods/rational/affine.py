"""The system whose A and b are affine in the simulator's own inputs, as in a classical reduced basis model.

With few inputs its features 1, y and y ⊗ c can be written out. Least squares on those keeps the digits that a kernel
matrix squares away, so a simulator of this kind is matched almost to round-off.
"""

from functools import partial

import numpy as np

from bochner.arrays import squares
from bochner.errors import counted
from bochner.maps.elementary import Affine
from bochner.maps.rational import AffineCoupling
from bochner.maps.warp import Warp
from bochner.methods.base import Fitted, Runs, leave_one_out
from bochner.methods.rational.guard import Regression, guarded

LARGEST_SYSTEM = 64
SMALLEST_MODE = 1e-13
# Penalties, as shares of the largest squared singular value. Leave-one-out chooses.
PENALTIES = np.logspace(-30, -6, 13)


def fit_affine_system(runs: Runs, anchor: Fitted) -> Fitted:
    # This warp undoes the logarithm of an input that is held as one.
    strength = runs.linear_warp.radius * [law.scale if law.link == "log" else 0.0 for law in runs.laws]
    return guarded(runs, anchor, partial(_regress, runs.linear_warp.bent(strength)))


def _regress(features: Warp, runs: Runs) -> Regression:
    sizes = np.sqrt(np.mean(runs.targets[:, : min(LARGEST_SYSTEM, len(runs) - 1)] ** 2, axis=0))
    x, size = features(runs.points), int(np.count_nonzero(sizes > SMALLEST_MODE * sizes[0]))
    dimension = x.shape[1]
    count = 1 + dimension + dimension * size
    base = Affine(np.eye(dimension, count, 1), np.eye(1, count)[0])
    coupling = AffineCoupling(np.pad(np.repeat(np.eye(dimension), size, axis=1), ((0, 0), (1 + dimension, 0))))
    states = np.pad(np.tile(np.eye(size), (dimension, 1)), ((1 + dimension, 0), (0, 0)))
    design = base(x) + coupling.kernels(np, x)[0] * (runs.targets[:, :size] @ states.T)

    left, singular, right = np.linalg.svd(design, full_matrices=len(runs) > count)
    spectrum, moments = np.pad(singular, (0, len(runs) - len(singular))) ** 2, left.T @ runs.targets
    # What each penalty leaves of each direction. Residuals are built from this, with no cancellation.
    leaves = [share * spectrum[0] / (spectrum + share * spectrum[0]) for share in PENALTIES]
    errors = [np.sum(np.sqrt(squares(left @ (kept[:, None] * moments))) / (left**2 @ kept)) for kept in leaves]
    best = int(np.argmin(errors))
    residuals = leave_one_out((left * leaves[best]) @ left.T, left @ (leaves[best][:, None] * moments), runs)
    gains, rank = singular / (singular**2 + PENALTIES[best] * spectrum[0]), len(singular)
    weights, influence = right.T @ (gains[:, None] * moments[:rank]), (left[:, :rank] * gains) @ right
    label = f"rational ({counted(size, 'equation')}, affine in the inputs)"
    return Regression(features, base, coupling, states, weights, influence, residuals, label)
