"""Draws of other models that the runs cannot rule out. Their statistics show what an error in the tails can do."""

import numpy as np
from scipy import special

from bochner.analysis.sampling import Listed, Sampler
from bochner.arrays import Array, rms
from bochner.maps.bulk import in_bulk
from bochner.model.disagreement import MOST_GAIN

# With less of the squared error than this at points too rare for the runs, the held-out errors say it all.
LEAST_RARE = 0.1


def rival_samplers(sampler: Sampler, index: int, count: int) -> list[Listed]:
    """The model's first `count` draws, and the same with quantity `index` moved towards each rival and away from it.

    Each move is the rival's difference, scaled to the 90% limit of the error at rare points. Empty if there is none.
    """
    part, start = sampler.model.parts[index], sampler.model.modes[index].start
    found = part.validation.band.disagreement
    if found is None or found.rare < LEAST_RARE:
        return []
    points, draws = [own[:count] for own in sampler.points], sampler.draws[:, :count]
    samplers = [Listed(sampler.model, points, draws)]
    for rival in found.rivals:
        own: Array = np.stack([in_bulk(rival, replicate) for replicate in points])
        modes = slice(found.first_mode, found.first_mode + own.shape[2])
        difference: Array = np.zeros_like(draws)
        shifted = slice(start + modes.start, start + modes.stop)
        difference[:, :, shifted] = own - draws[:, :, shifted]
        missed = found.inflation * rms(part.validation.held_out.residuals[:, modes])
        gain = min(missed / (rms(np.vstack(list(difference))) or 1.0), np.sqrt(MOST_GAIN))
        move = special.ndtri(0.95) * gain * np.sqrt(found.rare) * difference
        samplers += [Listed(sampler.model, points, draws + sign * move) for sign in (-1, 1)]
    return samplers
