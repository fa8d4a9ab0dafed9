"""Features that move: the default fit beside the usual peers, a neural operator, and mesh morphing.

python benchmarks/fields.py [PROBLEM ...] [--side ours|usual|operator|patient] [--seeds 0 1 2] [--log results.jsonl]

Our error is the median of three training seeds. The time, the peers and the ratio are of the first.
 The operator gets our time on that seed, and the
patient operator ten times as much. With --log, finished fits are kept in that file and not repeated.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import suite

import bochner

TUNED = ("tube", "pulses", "front", "flame", "pin", "airfoil_transonic")
UNTUNED = ("plume", "flood", "hole", "echoes")
SIDES = ("ours", "usual", "operator", "patient")


def ours(name, seed, _):
    case, started = suite.case(name, seed), time.perf_counter()
    if name in suite.SHAPES:
        s = bochner.fit(case.params, case.values, case.inputs, mesh=case.meshes, seed=seed)
        seconds, tests = time.perf_counter() - started, zip(case.test_params, case.test_meshes, strict=True)
        error = observed = case.error([s.predict(point, mesh)[0] for point, mesh in tests])
    else:
        s = bochner.fit(case.params, case.fields, case.inputs, seed=seed)
        seconds, predicted = time.perf_counter() - started, s.predict(case.test_params)
        error, observed = case.error(predicted), case.observed_error(predicted)
    return {"error": error, "observed": observed, "estimate": s.error, "interval": s.error_interval, "seconds": seconds}


def usual(name, seed, _):
    import operators
    import peers

    case = suite.case(name, seed)
    peer, error = ("morphing and GPyTorch", operators.morphing(case)) if name in suite.SHAPES else peers.best(case)
    return {"name": peer, "error": error}


def operator(name, seed, seconds):
    import operators

    return {"error": (operators.deeponet if name in suite.SHAPES else operators.fno)(suite.case(name, seed), seconds)}


def patient(name, seed, seconds):
    return operator(name, seed, 10 * seconds)


def summarise(rows, names):
    print(f"| Problem | bochner | Seconds | Usual peer | Operator | With 10× the time | Ratio |\n|{'---|' * 7}")
    for name in names:
        own = {side: [row for row in rows if (row["side"], row["problem"]) == (side, name)] for side in SIDES}
        if own["ours"]:
            first = min(own["ours"], key=lambda row: row["seed"])
            error, seconds = np.median([row["error"] for row in own["ours"]]), first["seconds"]
            theirs = [own[side][0]["error"] if own[side] else np.nan for side in SIDES[1:]]
            ratio = first["error"] / np.nanmin([*theirs, np.inf])
            print(f"| {name} | {error:.1e} | {seconds:.0f} | {' | '.join(f'{e:.1e}' for e in theirs)} | {ratio:.2f} |")
    for title, group in [("tuned on", TUNED), ("not tuned on", UNTUNED)]:
        if fits := [row for row in rows if row["side"] == "ours" and row["problem"] in group]:
            covered = sum(fit["interval"][0] <= fit["observed"] <= fit["interval"][1] for fit in fits)
            ratios = np.quantile([fit["estimate"] / fit["observed"] for fit in fits], [0, 0.5, 1]).round(2)
            print(
                f"{title}: the interval covers {covered} of {len(fits)}; estimate/truth, least, median, most: {ratios}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=TUNED + UNTUNED)
    parser.add_argument("--side", choices=SIDES, action="append")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bochner.Warning)
    rows = list(map(json.loads, options.log.read_text().splitlines())) if options.log and options.log.exists() else []
    for name in options.problems:
        if name in suite.OUTSIDE and not suite.DATA.exists():
            print(f"{name} is left out: {suite.DATA} is missing")
            continue
        for side, measure in zip(SIDES, (ours, usual, operator, patient), strict=True):
            for seed in options.seeds if side == "ours" else [0]:
                key = {"side": side, "problem": name, "seed": seed}
                if side in (options.side or SIDES) and not any(key.items() <= row.items() for row in rows):
                    own = [row["seconds"] for row in rows if (key | {"side": "ours"}).items() <= row.items()]
                    rows.append(key | measure(name, seed, own[0] if own else 30))
                    print(rows[-1], flush=True)
                    if options.log:
                        with options.log.open("a") as log:
                            print(json.dumps(rows[-1]), file=log)
    summarise(rows, options.problems)


if __name__ == "__main__":
    main()
