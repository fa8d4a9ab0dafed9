"""The view of categories as contrasts, so that no method takes their order in a list for a distance.

A category often stands for a few hidden numbers, such as a material's modulus. So its contrasts are the principal
components of its effects on the targets. A length scale for each can then make it nearly one smooth input, or leave
its levels independent.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bochner.arrays import Array
from bochner.maps.elementary import Affine, Indicators, chain
from bochner.methods.base import TUNED_MODES, Runs, even_relevance
from bochner.methods.interface import View
from bochner.spaces.inputs.discrete import Choice, Integer
from bochner.spaces.inputs.variables import Scalar


def contrasts(runs: Runs) -> View | None:
    """None unless an input has more than two categories."""
    unordered = {j: law for j, law in enumerate(runs.laws) if isinstance(law, Choice) and law.count > 2}
    if not unordered:
        return None
    kept = np.array([j for j in range(len(runs.laws)) if j not in unordered], dtype=int)
    present = {
        j: law.nodes[np.unique(law.nearest(law.centre + law.scale * runs.points[:, j]))] for j, law in unordered.items()
    }
    columns = np.concatenate([np.full(len(nodes), j) for j, nodes in present.items()])
    radius = np.concatenate([np.full(len(nodes), np.diff(np.sort(nodes)).min() / 2) for nodes in present.values()])
    indicators = Indicators(kept, columns, np.concatenate(list(present.values())), radius)
    design = indicators(runs.points)
    effects = _main_effects(design, len(kept), runs.targets[:, :TUNED_MODES])
    diagonal, laws = [np.eye(len(kept))], [runs.laws[j] for j in kept]
    for j in unordered:
        own = len(kept) + np.flatnonzero(columns == j)
        shares = design[:, own].mean(axis=0)
        diagonal.append(_principal_contrasts(effects[own], shares))
        laws += [_law_of(contrast, shares) for contrast in diagonal[-1].T]
    encoding = chain(indicators, Affine(linalg.block_diag(*diagonal)))
    encoded = replace(runs, points=encoding(runs.points), laws=tuple(laws), relevance=even_relevance(len(laws)))
    return View(encoded, before=encoding)


def _main_effects(design: Array, continuous: int, targets: Array) -> Array:
    """The coefficients of the design's columns, in a regression that also has the squares of the continuous ones."""
    features = np.hstack([design, design[:, :continuous] ** 2])
    features -= features.mean(axis=0)
    return np.linalg.solve(features.T @ features + 0.1 * np.eye(features.shape[1]), features.T @ targets)


def _principal_contrasts(effects: Array, shares: Array) -> Array:
    """(levels, levels − 1): functions of the level with mean 0 and covariance I, the most influential first."""
    roots = np.sqrt(shares)
    basis = linalg.null_space(roots[None])
    rotation = linalg.svd(basis.T @ (roots[:, None] * effects))[0]
    found = basis @ rotation / roots[:, None]
    return found * np.sign(found[np.abs(found).argmax(axis=0), np.arange(found.shape[1])])


def _law_of(contrast: Array, shares: Array) -> Scalar:
    values, groups = np.unique(contrast.round(9), return_inverse=True)
    return Integer(values, np.bincount(groups, shares))
