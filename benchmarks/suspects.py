"""How many spoiled runs `suspects` names, and how many sound ones, with default settings on every benchmark problem.

python benchmarks/suspects.py [PROBLEM ...] [--effort quick]

Each problem is fitted clean, and with runs spoiled in three ways. Runs are picked at random, so a few spoils lie within
the model's own error, and count as missed.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import suite

import bochner

GROUPS = {"tuned on": suite.STANDARD | suite.OUTSIDE | suite.TUNING, "never tuned on": suite.UNSEEN}


def spoiled(values, kind, rng):
    """The values, and the rows that were spoiled. A problem of under 40 runs gets only one."""
    values, rows = values.copy(), rng.permutation(len(values))[: 3 if len(values) >= 40 else 1]
    if kind == "one scaled by 0.7":
        rows = rows[:1]
        values[rows] *= 0.7
    elif kind == "three all zero":
        values[rows] = 0
    elif kind == "another run's result, wrong units, and 30% too large":
        values[rows] = [values[rows[0] - 1], 1000 * values[rows[-1] - 1], 1.3 * values[rows[-1]]][: len(rows)]
    else:
        rows = rows[:0]
    return values, set(rows.tolist())


KINDS = ["clean", "one scaled by 0.7", "three all zero", "another run's result, wrong units, and 30% too large"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--effort", default="normal")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, problems in GROUPS.items():
        counts = Counter()
        for name in (name for name in problems if name in options.problems or not options.problems):
            case = suite.case(name, 1)
            for k, kind in enumerate(KINDS):
                values, bad = spoiled(case.values, kind, np.random.default_rng([len(name), k]))
                named = set(bochner.fit(case.params, values, case.inputs, case.gram, effort=options.effort).suspects)
                counts.update(
                    spoiled=len(bad), found=len(named & bad), sound=len(values) - len(bad), false=len(named - bad)
                )
                counts.update(clean=not bad, alarmed=bool(named) and not bad)
                if named != bad:
                    print(f"{name}, {kind}: missed {len(bad - named)}, false {len(named - bad)}", flush=True)
        print(
            f"{title}: found {counts['found']} of {counts['spoiled']}; named {counts['false']} of "
            f"{counts['sound']} sound "
            f"runs; named any in {counts['alarmed']} of {counts['clean']} clean fits",
            flush=True,
        )
