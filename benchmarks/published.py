"""Runs of real simulators that their authors have published. `../shared/data/README.md` gives origin and licence."""

from functools import partial

import numpy as np
from cases import DATA, Case

MOST_RUNS, ROTATIONS = 500, 5
# The outputs of these are features in different units, so each is divided by its deviation.
MIXED = ("heart_circadapt", "al_flyer", "heart_fourchamber")


def published(name, rotation):
    """Every fifth run is a test run: those whose index is 2 + `rotation`, modulo 5."""
    with np.load(DATA / "published" / f"{name}.npz") as file:
        params, values = file["params"][:MOST_RUNS], file["values"][:MOST_RUNS]
    test = np.arange(len(params)) % ROTATIONS == (2 + rotation) % ROTATIONS
    values = values[:, np.ptp(values, axis=0) > 0]
    if name in MIXED:
        values = values / values[~test].std(axis=0)
    return Case(params[~test], values[~test], params[test], values[test], about_mean=True)


PUBLISHED = {name: partial(published, name) for name in ("ball_drop", "matter_power", "jet_quenching", *MIXED)}
