"""The default fit's error beside the best peer's, and the honesty of its own estimate.

python benchmarks/accuracy.py [PROBLEM ...] [--side ours|peers] [--log results.jsonl]

With --log, finished fits are kept in that file and not repeated, so the hour that all of it takes can be split.
"""

import argparse
import json
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import peers
import suite

import bochner

GROUPS = {"standard": suite.STANDARD, "outside": suite.OUTSIDE, "tuning": suite.TUNING, "unseen": suite.UNSEEN}
SEEDS = (0, 1, 2)


def ours(case, seed):
    started = time.perf_counter()
    s = bochner.fit(case.params, case.values, case.inputs, case.gram, seed=seed)
    seconds = time.perf_counter() - started
    predicted, (low, high) = s.predict(case.test_params), s.band(case.test_params)
    observed = case.test_values if case.observed is None else case.observed
    with tempfile.TemporaryDirectory() as folder:
        deviation = bochner.export_onnx(s, Path(folder) / "model.onnx")
    return {
        "export": deviation,
        "error": case.error(predicted),
        "observed": case.observed_error(predicted),
        "estimate": s.error,
        "interval": s.error_interval,
        "worst_share": s.model.parts[0].validation.worst_share,
        "band": ((low <= observed) & (observed <= high))[:, np.ptp(observed, axis=0) > 0].mean(),
        "seconds": seconds,
        "model": max(s.report.candidates, key=lambda candidate: candidate.weight).method,
    }


def theirs(case, seed):
    return dict(zip(("name", "error"), peers.best(case), strict=True))


def summarise(rows):
    def of(side, name, key):
        return [row[key] for row in rows if (row["side"], row["problem"]) == (side, name)]

    for group, problems in GROUPS.items():
        print(
            f"\n{group}\n\n| Problem | bochner | Main member | Seconds | Best peer | Its error | Ratio |\n|{'---|' * 7}"
        )
        ratios = []
        for name in problems:
            if of("ours", name, "error") and of("peers", name, "error"):
                mine, best = (np.median(of(side, name, "error")) for side in ("ours", "peers"))
                model, peer = (
                    max(names, key=names.count) for names in (of("ours", name, "model"), of("peers", name, "name"))
                )
                ratios.append(mine / best)
                seconds = np.median(of("ours", name, "seconds"))
                print(f"| {name} | {mine:.2e} | {model} | {seconds:.0f} | {peer} | {best:.2e} | {ratios[-1]:.2g} |")
        if ratios:
            print(f"\nratio: geometric mean {np.exp(np.log(ratios).mean()):.2g}, worst {max(ratios):.2f}")
    for title, names in [("all", {n for g in GROUPS.values() for n in g}), ("unseen", suite.UNSEEN)]:
        if fits := [row for row in rows if row["side"] == "ours" and row["problem"] in names]:
            ratio = np.array([fit["estimate"] / fit["observed"] for fit in fits])
            covered = np.mean([fit["interval"][0] <= fit["observed"] <= fit["interval"][1] for fit in fits])
            even = np.array([fit["worst_share"] <= 0.1 for fit in fits])
            exported = np.array([fit["export"] for fit in fits])
            bands = [fit["band"] for fit in fits]
            print(
                f"\n{title}, {len(fits)} fits: median estimate/truth {np.median(ratio):.2f}; "
                f"interval covers {covered:.0%}; "
                f"within 1.5× in {np.sum(np.abs(np.log(ratio[even])) <= np.log(1.5))} of {even.sum()} fits with no row "
                f"over 10%; 90% band covers {np.mean(bands):.1%} ({min(bands):.0%} to {max(bands):.0%}); "
                f"ONNX within 1e-9 in {np.sum(exported <= 1e-9)}, and at most {exported.max():.0e}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(GROUPS))
    parser.add_argument("--side", choices=["ours", "peers"])
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bochner.Warning)
    rows = list(map(json.loads, options.log.read_text().splitlines())) if options.log and options.log.exists() else []
    for name in (name for asked in options.problems for name in GROUPS.get(asked, [asked])):
        if name in suite.OUTSIDE and not suite.DATA.exists():
            continue
        for seed in SEEDS[: 1 if name in suite.OUTSIDE else None]:
            for side, measure in [("ours", ours), ("peers", theirs)]:
                key = {"side": side, "problem": name, "seed": seed}
                if options.side in (None, side) and not any(key.items() <= row.items() for row in rows):
                    rows.append(key | measure(suite.case(name, seed), seed))
                    print(name, seed, side, f"{rows[-1]['error']:.2e}", flush=True)
                    if options.log:
                        with options.log.open("a") as log:
                            print(json.dumps(rows[-1]), file=log)
    summarise(rows)


if __name__ == "__main__":
    main()
