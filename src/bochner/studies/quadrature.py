"""The test points of Adcock et al.: the level-2 Clenshaw-Curtis sparse grid."""

from collections import defaultdict
from itertools import combinations, product

import numpy as np

from bochner.arrays import Array

# Smolyak's difference rules of levels 1 and 2, as {node: weight}, for the uniform probability measure on [−1, 1].
FIRST = {0.0: 2 / 3 - 1, -1.0: 1 / 6, 1.0: 1 / 6}
SECOND = {0.0: 2 / 5 - 2 / 3, -1.0: 1 / 30 - 1 / 6, 1.0: 1 / 30 - 1 / 6, -(0.5**0.5): 4 / 15, 0.5**0.5: 4 / 15}


def sparse_grid(dimension: int) -> tuple[Array, Array]:
    """2d² + 2d + 1 points and their weights, some of which are negative."""
    rules = [[], *([(j, rule)] for j in range(dimension) for rule in (FIRST, SECOND))]
    rules += [[(i, FIRST), (j, FIRST)] for i, j in combinations(range(dimension), 2)]
    weights: dict[tuple[float, ...], float] = defaultdict(float)
    for factors in rules:
        for nodes in product(*(rule.items() for _, rule in factors)):
            point = np.zeros(dimension)
            point[[j for j, _ in factors]] = [node for node, _ in nodes]
            weights[tuple(point)] += float(np.prod([weight for _, weight in nodes]))
    return np.array(list(weights)), np.array(list(weights.values()))
