"""What each heuristic and member of the default fit gains: the error with it switched off, over the error with it.

python benchmarks/ablation.py [SWITCH ...] [--problems NAME[:SEEDS] ...] [--log results.jsonl]

The network of position is left out, and has its own benchmark. A switch that acts after the search reuses the search's
members. One is worth keeping if it gains 3% where it applies, or guards against a fault that a test names.
"""

import argparse
import json
import re
import warnings
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import suite

import bochner
from bochner.fitting.search import Search
from bochner.spaces.outputs.reduction import reduce

# A pattern for the labels of the members that are left out.
MEMBERS = {
    "polynomial": r"^polynomial",
    "network": r"^network",
    "rotated kernel": r"^kernel \(inverse multiquadric, rotated",
    "two-scale kernel": r"^kernel \(Gaussian \+",
    "tilted kernel": r"^kernel \(Matérn",
    "product kernel": r"^kernel \(product",
    "power-law kernel": r"^kernel .*log inputs",
    "local kernels": r"local kernels",
    "affine system": r"affine in the inputs",
    "quadratic system": r"quadratic equation",
    "rotated system": r"equations?, rotated",
    "warped system": r"equations?, warped",
    "symmetric system": r"symmetric equations",
}
# What is replaced in the package, for steps after the search.
AFTER_SEARCH = {
    "dissent": {"fitting.blend.DISSENT_ROWS": 0},
    "truncation": {"fitting.selection.FEW_MODES": 10**6, "fitting.selection.TRUNCATION": 1.0},
    "taming": {"fitting.taming.WIDTHS": ()},
    "bounds": {"fitting.bounds.SHARE": 2.0},
    "grid taming": {"fitting.grids.GridCheck.near_spline": lambda self, members: members},
}
# The same for steps within it.
WITHIN_SEARCH = {
    "enriched basis": {"fitting.pipeline.reduce_enriched": reduce},
    "logarithm": {"fitting.search.logarithm": lambda *arguments: None},
    "principal axes": {"fitting.search.principal_axes": lambda runs: None},
    "screening": {"fitting.search._with_relevance": lambda linear: linear.view},
    "noise for each mode": {"methods.kernel.regression.NOISE_FACTORS": ()},
    "patience": {"methods.kernel.regression.MOST_PATIENCE": 1},
    "margins of the warp": {"methods.base.LIKELY_GAP": 0, "methods.base.WIDEST_GAP": 0},
    "guard against poles": {"methods.rational.guard.PULLS": (1e-8,)},
    "trend of the terms": {"methods.polynomial.trend.Trend.curved": False},
    "gates of the symmetric system": {
        "methods.rational.variants.FEWEST_FOR_SYMMETRY": 40,
        "methods.rational.variants.FEWEST_SYMMETRIC_MODES": 2,
    },
}
SWITCHES = [*MEMBERS, *AFTER_SEARCH, *WITHIN_SEARCH]
PROBLEMS = [*suite.STANDARD, *suite.OUTSIDE, *suite.PUBLISHED, *suite.TUNING, *suite.TAILS, *suite.GRIDS]
MOST_TESTED = 300_000  # values
ALWAYS = {
    "fitting.pipeline.is_promising": lambda *arguments: False,
    "fitting.selection.suspects": lambda *_: np.arange(0),
}


def error(case, seed, switch, searches):
    """None if the switch leaves out no member. `searches` keeps those of the fit with nothing switched off."""
    run, left_out = Search.run, []

    def replayed(search, basis):
        key = search.findings.runs.targets.tobytes()
        if key not in searches:
            run(search, basis)
            searches[key] = search.findings
        members = searches[key].members
        left_out.extend(m for m in members if switch in MEMBERS and re.search(MEMBERS[switch], m.fitted.label))
        search.findings = replace(searches[key], members=[m for m in members if all(m is not o for o in left_out)])
        return search.findings.of(*search.findings.methods)

    changes = ALWAYS | (AFTER_SEARCH | WITHIN_SEARCH).get(switch, {})
    if switch not in WITHIN_SEARCH:
        changes["fitting.search.Search.run"] = replayed
    with ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(patch(f"bochner.{name}", value))
        s = bochner.fit(case.params, case.values, case.inputs, case.gram, seed=seed)
    tested = replace(case, test_values=case.test_values[: MOST_TESTED // case.values.shape[1]])
    found = tested.error(s.predict(case.test_params[: len(tested.test_values)]))
    return None if switch in MEMBERS and not left_out else found


def summarise(rows):
    """Problems count where the switch changes the error at all, and errors stop at round-off."""
    plain = {(row["problem"], row["seed"]): row["error"] for row in rows if row["switch"] is None}
    print(f"| Switched off | Problems | Geometric mean | Least | Most |\n|{'---|' * 5}")
    for switch in SWITCHES:
        logs = defaultdict(list)
        for row in (row for row in rows if row["switch"] == switch and row["error"] is not None):
            logs[row["problem"]].append(np.log((row["error"] + 1e-12) / (plain[row["problem"], row["seed"]] + 1e-12)))
        if ratios := sorted((np.exp(np.mean(own)), name) for name, own in logs.items() if np.abs(own).max() > 1e-3):
            mean, ends = np.exp(np.mean([np.log(ratio) for ratio, _ in ratios])), (ratios[0], ratios[-1])
            print(f"| {switch} | {len(ratios)} | {mean:.2f} | {' | '.join(f'{r:.2f} {name}' for r, name in ends)} |")
        elif logs:
            print(f"| {switch} | 0 | | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("switches", nargs="*", default=SWITCHES, help="or `replayed`, for those that need no search")
    parser.add_argument("--problems", nargs="*", default=PROBLEMS)
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bochner.Warning)
    switches = [
        own for name in options.switches for own in ([*MEMBERS, *AFTER_SEARCH] if name == "replayed" else [name])
    ]
    rows = list(map(json.loads, options.log.read_text().splitlines())) if options.log and options.log.exists() else []
    for name, _, seeds in (problem.partition(":") for problem in options.problems):
        for seed in map(int, seeds or "0"):
            searches = {}
            for switch in [None, *switches]:
                key = {"problem": name, "seed": seed, "switch": switch}
                if not any(key.items() <= row.items() for row in rows):
                    rows.append(key | {"error": error(suite.case(name, seed), seed, switch, searches)})
                    if options.log:
                        with options.log.open("a") as log:
                            print(json.dumps(rows[-1]), file=log)
    summarise(rows)


if __name__ == "__main__":
    main()
