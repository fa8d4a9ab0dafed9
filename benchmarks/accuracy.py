"""The default fit's error beside the best peer's, and the honesty of its own estimate.

python benchmarks/accuracy.py [PROBLEM ...] [--side ours|peers] [--seeds 0 1 2] [--log results.jsonl]

With --log, finished fits are kept in that file and not repeated, so the hours that all of it takes can be split.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from statistics import mode

import numpy as np
import peers
import suite
from unseen import UNBOUNDED

import bochner

GROUPS = {
    "standard": suite.STANDARD,
    "outside": suite.OUTSIDE,
    "published": suite.PUBLISHED,
    "tuning": suite.TUNING,
    "tails": suite.TAILS,
    "unseen": suite.UNSEEN,
}
# Public data have one split. For the published sets, another seed is another rotation of it.
SEEDS = {"outside": 1, "published": 1, "unseen": 5}
BAND_RUNS = 500


def ours(case, seed):
    started = time.perf_counter()
    s = bochner.fit(case.params, case.fields, case.inputs, case.gram, seed=seed)
    seconds = time.perf_counter() - started
    predicted, observed = s.predict(case.test_params), case.test_values if case.observed is None else case.observed
    observed = observed[:BAND_RUNS]
    low, high = (end.reshape(observed.shape) for end in s.band(case.test_params[:BAND_RUNS]))
    return {
        "error": case.error(predicted),
        "observed": case.observed_error(predicted),
        "estimate": s.error,
        "interval": s.error_interval,
        "band": ((low <= observed) & (observed <= high))[:, np.ptp(observed, axis=0) > 0].mean(),
        "seconds": seconds,
        "model": max(s.report.candidates, key=lambda candidate: candidate.weight).method,
    }


def theirs(case, seed):
    return dict(zip(("name", "error"), peers.best(case), strict=True))


def summarise(rows):
    for group, problems in GROUPS.items():
        print(
            f"\n{group}\n\n| Problem | bochner | Main member | Seconds | Best peer | Its error | Ratio |\n|{'---|' * 7}"
        )
        ratios = [ratio for name in problems if (ratio := table_row(name, rows))]
        if ratios:
            mean = np.exp(np.log(ratios).mean())
            print(f"\nratio: geometric mean {mean:.2g}, median {np.median(ratios):.2g}, worst {max(ratios):.2f}")
    tuned = {name for problems in GROUPS.values() for name in problems} - set(suite.UNSEEN)
    for title, names in [("tuned on", tuned), ("unseen", suite.UNSEEN), ("unseen, unbounded inputs", UNBOUNDED)]:
        if fits := [row for row in rows if row["side"] == "ours" and row["problem"] in names]:
            print(f"\n{title}: {honesty(fits)}")


def table_row(name, rows):
    """Prints it, and gives the ratio of the median errors over the seeds that both sides have."""
    own, other = ([row for row in rows if (row["side"], row["problem"]) == (side, name)] for side in ("ours", "peers"))
    if not own:
        return None

    def median(fits, key):
        return np.median([fit[key] for fit in fits])

    line = f"| {name} | {median(own, 'error'):.2e} | {mode(fit['model'] for fit in own)} | {median(own, 'seconds'):.0f}"
    seeds = {fit["seed"] for fit in own} & {fit["seed"] for fit in other}
    if not seeds:
        print(f"{line} | | | |")
        return None
    mine, best = (median([fit for fit in fits if fit["seed"] in seeds], "error") for fits in (own, other))
    print(f"{line} | {mode(fit['name'] for fit in other)} | {best:.2e} | {mine / best:.2g} |")
    return mine / best


def honesty(fits):
    truth, estimate, bands = (np.array([fit[key] for fit in fits]) for key in ("observed", "estimate", "band"))
    low, high = np.transpose([fit["interval"] for fit in fits])
    return (
        f"{len(fits)} fits; the interval covers {np.mean((low <= truth) & (truth <= high)):.0%}; "
        f"the truth is at most {np.max(truth / high):.2f} times its upper end, "
        f"and over twice in {np.sum(truth > 2 * high)}; "
        f"median estimate/truth {np.median(estimate / truth):.2f}; "
        f"median upper end/estimate {np.median(high / estimate):.2f}; "
        f"the 90% band covers {bands.mean():.1%} ({bands.min():.0%} to {bands.max():.0%})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(GROUPS))
    parser.add_argument("--side", choices=["ours", "peers"])
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bochner.Warning)
    rows = list(map(json.loads, options.log.read_text().splitlines())) if options.log and options.log.exists() else []
    for name in (name for asked in options.problems for name in GROUPS.get(asked, [asked])):
        group = next(group for group, problems in GROUPS.items() if name in problems)
        if group in ("outside", "published") and not suite.DATA.exists():
            print(f"{name} is left out: {suite.DATA} is missing")
            continue
        for seed in options.seeds or range(SEEDS.get(group, 3)):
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
