"""Field networks at many points: by JAX, to about six digits, several times faster than their maps."""

from functools import partial, reduce

import numpy as np

from bochner import progress
from bochner.arrays import Array, blocks
from bochner.maps.base import EVALUATED, Map, in_blocks
from bochner.maps.elementary import Chain, Sum
from bochner.maps.field import AtPlaces, FieldNetwork

# Rows in one task.
ROWS = 131_072


def has_field(fitted: Map) -> bool:
    parts = fitted.steps if isinstance(fitted, Chain) else fitted.terms if isinstance(fitted, Sum) else ()
    return isinstance(fitted, AtPlaces) or any(map(has_field, parts))


def in_bulk(fitted: Map, points: Array) -> Array:
    """`fitted(points)`. JAX is imported only if it holds a field network."""
    if not has_field(fitted) or not len(points):
        return in_blocks(fitted, points, EVALUATED)
    if isinstance(fitted, Chain):
        return reduce(lambda x, step: in_bulk(step, x), fitted.steps, points)
    if isinstance(fitted, Sum):
        return np.sum([in_bulk(term, points) for term in fitted.terms], axis=0)
    assert isinstance(fitted, AtPlaces)
    walls = None if fitted.wall is None else in_bulk(fitted.wall, points)

    def block(part: slice) -> Array:
        rows = fitted.rows(points[part], None if walls is None else walls[part]).astype(np.float32)
        components = np.tile(fitted.components, part.stop - part.start)
        return values_in_bulk(fitted.network, rows, components).reshape(-1, len(fitted.places))

    return np.vstack(progress.side_by_side([partial(block, p) for p in blocks(len(points), len(fitted.places), ROWS)]))


def values_in_bulk(network: FieldNetwork, rows: Array, components: Array) -> Array:
    """`network(rows)` in each row's component."""
    from bochner.maps.compiled import evaluate

    total = np.zeros(len(rows))
    for *hidden, last in network.members:
        # Single precision would lose the variation of a field with a large mean.
        shift, bias = np.zeros_like(last), hidden[0].shape[1]
        shift[bias] = last[bias]
        size = np.abs(last - shift).max() or 1.0
        varying = evaluate([*hidden, (last - shift) / size], rows, components)
        total += size * varying.astype(float) + last[bias, components]
    return total / len(network.members)
