"""Learning where the shape is: the depth of each place in it, as a field of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bochner.arrays import Array, blocks
from bochner.fitting.field.distilling import Distilled, distil
from bochner.fitting.field.setting import Setting
from bochner.maps.elementary import Affine
from bochner.methods.field.ensemble import MEASURED, Ensemble
from bochner.methods.field.pairs import place_scaling
from bochner.model.geometry import CLEARLY_OUTSIDE, WALL_REACH, Domain, Field, Wall
from bochner.spaces.outputs.places import Places
from bochner.spaces.outputs.reduction import Basis

# A depth is simpler than most fields, and gets this share of their steps.
STEP_SHARE, FEWEST_STEPS = 0.25, 1_500
# Depths are computed for about this many pairs of run and place.
SAMPLED = 200_000


@dataclass(frozen=True)
class LearnedWall:
    wall: Wall
    validators: Sequence[Wall]  # for each fold, one that has not seen it
    improvement: float  # the final error over theirs


def learn_wall(setting: Setting, positions: Sequence[Array], depths: Sequence[Array]) -> LearnedWall:
    """From each run's signed distances at some positions."""
    together, distances = np.vstack(positions), np.concatenate(depths)
    reach = WALL_REACH * float(np.exp(np.log(np.ptp(together, axis=0)).mean()))
    runs, scaling = np.repeat(np.arange(len(depths)), [len(own) for own in depths]), place_scaling(together)
    felt = Wall.felt(distances, reach)
    # It matters most at the wall itself.
    pairs = setting.pairs(runs, scaling(together), 0 * runs, felt, 0.2 + 1 / (1 + felt**2))
    ensemble = Ensemble(pairs, setting.runs, max(FEWEST_STEPS, int(STEP_SHARE * setting.runs.effort.field_steps)))
    ensemble.validate()
    field = Field(ensemble.finish(), setting.scaling, scaling, Places((), ()))
    error = ensemble.estimate(setting.at_new_points(pairs.thinned(MEASURED))).error
    validators = [Wall(replace(field, network=network), reach, error) for network in ensemble.validators]
    return LearnedWall(Wall(field, reach, error), validators, min(1.0, error / (ensemble.validated_error or 1.0)))


def distilled_depth(setting: Setting, wall: Wall, positions: Array) -> Distilled:
    return distil(lambda nodes: wall.at(positions[nodes]), np.ones(len(positions)), setting, wall.error)


def domain_of(setting: Setting, depth: Distilled, certain: Array) -> Domain:
    """`certain` are positions that are known to lie in every shape."""
    offset, vectors = depth.offset.copy(), depth.vectors.copy()
    coordinates, shares = depth.coordinates(setting.new_points), np.empty(len(offset))
    for part in blocks(len(offset), len(coordinates)):
        shares[part] = np.mean(coordinates @ vectors[:, part] >= -offset[part], axis=0)
    certain = certain | (shares == 1)
    offset[certain], vectors[:, certain], shares[certain] = 1, 0, 1
    return Domain(depth.map, Basis(offset, vectors), np.arange(len(offset)), shares)


def domain_of_gaps(setting: Setting, places: Places, missing: Array, follows_inputs: bool) -> Domain:
    """For runs on one mesh whose gaps (m, K) are places outside their shapes."""
    from scipy.spatial import KDTree

    never, columns = np.asarray(missing.all(axis=0)), np.arange(missing.shape[1])
    if not follows_inputs:
        basis = Basis(np.where(never, -1.0, 1.0), np.zeros((1, len(never))))
        return Domain(Affine(np.zeros((len(setting.inputs.laws), 1))), basis, columns, 1.0 * ~never)
    coordinates = places.at(columns)[0]
    positions, first, columns = np.unique(coordinates, axis=0, return_index=True, return_inverse=True)
    positions, missing = positions / np.ptp(positions, axis=0), missing[:, first]
    rng, sampled, depths = np.random.default_rng(0), [], []
    for gaps in missing:
        chosen = rng.permutation(len(positions))[: SAMPLED // len(missing)]
        inside, outside = (KDTree(positions[own]).query(positions[chosen])[0] for own in (gaps, ~gaps))
        sampled.append(positions[chosen])
        depths.append(np.clip(inside - outside, -1, 1))
    wall = learn_wall(setting, sampled, depths).wall
    depth, never = distilled_depth(setting, wall, positions), np.asarray(missing.all(axis=0))
    depth.offset[never], depth.vectors[:, never] = -1, 0
    # Beside a place that no run has, the least error of the depth would put a node outside.
    fixed = ~missing.any(axis=0) & (np.linalg.norm(depth.vectors, axis=0) < CLEARLY_OUTSIDE * wall.error)
    return domain_of(setting, depth, fixed).over(columns.ravel())
