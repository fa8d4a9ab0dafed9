"""Designs that can be extended, and the points of a store."""

import warnings
from collections import Counter
from itertools import islice

import numpy as np

from bochner.arrays import Array
from bochner.campaign.attempts import Simulator
from bochner.data.store import OWN, Store
from bochner.errors import InputError, checked_count, listing
from bochner.spaces.inputs.curve import Curve
from bochner.spaces.inputs.joint import Inputs, InputsLike, as_inputs

DESIGNS = ("sobol", "lhs", "random")


def check_design(design: str) -> None:
    if design not in DESIGNS:
        raise InputError(f"design must be one of {listing(DESIGNS)}, not {design!r}.")


def design_points(inputs: Inputs, design: str, seed: int, start: int, stop: int) -> Array:
    """Rows `start` to `stop`. A Latin hypercube is extended by another one; the others simply go on."""
    from scipy.stats import qmc

    dimension = len(inputs.laws)
    if design == "lhs":
        levels = qmc.LatinHypercube(dimension, rng=np.random.default_rng([seed, start])).random(stop - start)
    elif design == "random":
        levels = np.random.default_rng(seed).random((stop, dimension))[start:]
    else:
        with warnings.catch_warnings(action="ignore"):  # a power of 2 is best, but any count beats random points
            levels = qmc.Sobol(dimension, rng=seed).random(stop)[start:] + 2.0**-31
    return inputs.from_reference(inputs.from_unit(levels))


def plan(store: Store, design: str, seed: int, more: int) -> None:
    """Add `more` points of the design."""
    check_design(design)
    asked = {"design": design, "seed": checked_count(seed, "seed", least=0)}
    if (known := {name: store.facts.get(name, value) for name, value in asked.items()}) != asked:
        raise InputError(
            "The store has the design {design!r} with seed {seed}. Keep those, or use a new store.".format(**known)
        )
    if more > 0:
        store.set(**asked)
        done = store.facts.get("design offset", 0) + store.count("NOT chosen")
        store.add(design_points(store.inputs, design, seed, done, done + more))


def plan_up_to(store: Store, design: str, seed: int, n: int) -> int:
    """Bring the store to `n` points besides the user's own. Returns the last run among those and the user's own."""
    plan(store, design, seed, n - store.count(f"chosen != {OWN}"))
    return max([*islice(store.points(f"chosen != {OWN}"), n), *store.points(f"chosen = {OWN}")])


def add_own_points(store: Store, table: Array, simulator: Simulator) -> None:
    """Those that the store has already are not added again."""
    if beyond := store.inputs.outside(table):
        raise InputError(f"points lie outside the inputs' range: {beyond}. Widen the range, or remove those points.")
    store.inputs.check_domain(table)
    table = simulator.as_given(table)
    present, new = Counter(point.tobytes() for point in store.points().values()), []
    for row, point in enumerate(table):
        present[point.tobytes()] -= 1
        if present[point.tobytes()] < 0:
            new.append(row)
    store.add(table[new], OWN)


def checked_inputs(inputs: InputsLike) -> Inputs:
    inputs = as_inputs(inputs)
    if curves := [name for name, variable in inputs.items() if isinstance(variable, Curve)]:
        raise InputError(
            f"{listing(curves)} is a curve, which has no distribution until it is fitted to runs. For a campaign, "
            "describe it by a few numbers."
        )
    if not inputs.laws:
        raise InputError("Every input is fixed, so all runs would be the same.")
    return inputs
