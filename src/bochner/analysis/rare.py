"""Which probabilities and quantiles need the tail method, and what it gives for them with their error bars."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bochner import progress
from bochner.analysis.sampling import Sampler
from bochner.analysis.tails import NORMAL, RESOLVED, SMALLEST, Tails
from bochner.arrays import Array

# Up to so many values each get a search of their own if they need one. A field gets a few, at its likeliest places.
FEW, FIELD_SEARCHES = 24, 4
# In a field, plain sampling stands if so many draws fall in the tail.
ENOUGH_IN_FIELD = 25


class Resolved(NamedTuple):
    nodes: Array
    values: Array
    bars: Array


NOTHING = Resolved(np.zeros(0, int), np.zeros(0), np.zeros(0))


def is_rare(share: Array | float, draws: int, size: int) -> Array:
    return np.minimum(share, 1 - np.asarray(share)) * draws < (RESOLVED if size <= FEW else ENOUGH_IN_FIELD)


def rare_exceedance(
    sampler: Sampler, index: int, nodes: Array, threshold: Array, sides: Array, distances: Array
) -> Resolved:
    """All the arrays are over the quantity's values. `distances` from the thresholds order the searches."""
    tails, is_field = Tails(sampler, index), len(threshold) > FEW
    waiting = nodes[np.argsort(distances[nodes], stable=True)]
    with progress.showing("Rare events"), threadpool_limits(1):
        for _ in range(FIELD_SEARCHES if is_field else FEW):
            if not len(waiting):
                break
            if not tails.explore(node := waiting[0], sides[node], threshold[node]) and is_field:
                break
            found = [tails.beyond(tails.values(own), threshold[own], sides[own]) for own in tails.blocks(waiting)]
            probability, error = np.hstack(found)
            waiting = waiting[1:][(probability**2 <= RESOLVED * error**2)[1:]]
        if not tails.proposals:
            return NOTHING
        results = []
        for own in tails.blocks(nodes):
            values, moves = tails.values(own), sides[own, None] * tails.margins(own)
            (low, _), (here, error), (high, _) = (
                tails.beyond(values + k * moves, threshold[own], sides[own]) for k in (-1, 0, 1)
            )
            bar = np.hypot(NORMAL * error, np.maximum(high - here, here - low))
            # Where no draw is in the tail, it is smaller than what the most extreme one stands for.
            extreme = tails.weights[np.argmax(sides[own, None] * values, axis=1)]
            bar = np.where(here > 0, bar, np.maximum(bar, np.maximum(3 * extreme, SMALLEST)))
            results.append([np.where(sides[own] > 0, here, 1 - here), bar])
    return Resolved(nodes, *np.hstack(results))


def rare_quantile(sampler: Sampler, index: int, nodes: Array, level: float) -> Resolved:
    tails, side, share = Tails(sampler, index), 1 if level > 0.5 else -1, min(level, 1 - level)

    def at(own: Array) -> Array:
        """The quantiles, the share's standard error there, and the bars."""
        values, sides = tails.values(own), np.full(len(own), side)
        here = tails.quantile(values, share, side)
        error = tails.beyond(values, here, sides)[1]
        inner, outer = (tails.quantile(values, np.maximum(share + k * NORMAL * error, 0), side) for k in (1, -1))
        return np.array([here, np.where(error > 0, error, share), np.abs(outer - inner) / 2])

    waiting = nodes
    with progress.showing("Rare events"), threadpool_limits(1):
        for _ in range(FIELD_SEARCHES if len(nodes) > FEW else FEW):
            if not len(waiting):
                break
            tails.explore(waiting[len(waiting) // 2], side, level=share)
            waiting = np.delete(waiting, len(waiting) // 2)
            waiting = waiting[
                np.hstack([np.zeros(0), *(at(own)[1] for own in tails.blocks(waiting))]) ** 2 * RESOLVED > share**2
            ]
        if not tails.proposals:
            return NOTHING
        results = []
        for own in tails.blocks(nodes):
            (here, _, bar), values, margins = at(own), tails.values(own), tails.margins(own)
            moved = [np.abs(tails.quantile(values + k * margins, share, side) - here) for k in (-1, 1)]
            results.append([here, np.hypot(bar, np.max(moved, axis=0))])
    return Resolved(nodes, *np.hstack(results))
