"""The default fit with a three-level category and an integer input, beside GPyTorch on one-hot columns.

python benchmarks/categories.py [PROBLEM ...]

The peer is the best by test error of its settings: with and without input warps, on u and on log u.
"""

import sys
import warnings

import cases
import numpy as np
import peers
from scipy import linalg, special, stats
from timing import timed

import bochner

SEEDS = (0, 1, 2)


def laminate(material, plies, length, damping, position):
    """A cantilever strip's response to a harmonic tip force, at 60 frequencies below and around its first mode."""
    modulus, density = {"steel": (210e9, 7850), "aluminium": (70e9, 2700), "carbon": (135e9, 1600)}[material]
    thickness, roots = 1e-3 * plies, np.array([1.8751, 4.6941, 7.8548])
    natural = roots**2 * thickness / length**2 * np.sqrt(modulus / density / 12)
    ratio = (np.cosh(roots) + np.cos(roots)) / (np.sinh(roots) + np.sin(roots))

    def shape(x):
        return np.cosh(roots * x) - np.cos(roots * x) - ratio * (np.sinh(roots * x) - np.sin(roots * x))

    w = np.linspace(5, 150, 60)[:, None]
    modes = shape(1.0) * shape(position) / (natural**2 - w**2 + 2j * damping * natural * w)
    return np.log(np.abs(modes.sum(axis=1)) / (density * thickness * 0.05 * length))


def ladder(dielectric, stages, resistance, load, rise):
    """The output voltage of an RC ladder after a rising step, at 80 times."""
    capacitance, leakage = {"ceramic": (1.0, 0.001), "film": (0.47, 0.0), "electrolytic": (2.2, 0.05)}[dielectric]
    conductance = (2 * np.eye(stages) - np.eye(stages, k=1) - np.eye(stages, k=-1)) / resistance
    conductance += leakage * np.eye(stages)
    conductance[-1, -1] += 1 / load - 1 / resistance
    rates, modes = linalg.eigh(conductance / capacitance)
    t = np.linspace(0, 30, 80)[:, None]
    responses = (1 - np.exp(-rates * t)) / rates - t * np.exp(-t / rise) * special.exprel((1 / rise - rates) * t)
    return responses @ (modes[-1] * modes[0]) / (resistance * capacitance)


def heat_sink(profile, fins, transfer, conductivity, height, power):
    """The temperature rise along one fin, at 50 places. Each profile has a law of its own."""
    x, thickness = np.linspace(0, 0.98, 50), 0.02 / fins
    crowded = transfer * np.tanh((0.1 / fins - thickness) / 0.008)
    m = height * np.sqrt(2 * crowded / (conductivity * thickness))
    if profile == "straight":
        shape, efficiency = np.cosh(m * (1 - x)) / np.cosh(m), np.tanh(m) / m
    elif profile == "triangular":
        shape, efficiency = (
            special.i0(2 * m * np.sqrt(1 - x)) / special.i0(2 * m),
            special.i1(2 * m) / special.i0(2 * m) / m,
        )
    else:
        shape, efficiency = (1 - x) ** (np.sqrt(0.25 + m * m) - 0.5), 2 / (1 + np.sqrt(1 + 4 * m * m))
    return shape * power / (crowded * (0.008 + 0.2 * fins * height * efficiency))


PROBLEMS = {
    "laminate": (
        laminate,
        [["steel", "aluminium", "carbon"], stats.randint(2, 7), (0.3, 0.4), (0.15, 0.3), (0.7, 1)],
        150,
    ),
    "ladder": (ladder, [["ceramic", "film", "electrolytic"], stats.randint(1, 7), (0.5, 1.5), (5, 20), (0.5, 2)], 120),
    "heat_sink": (
        heat_sink,
        [["straight", "triangular", "parabolic"], stats.randint(4, 13), (20, 80), (100, 250), (0.02, 0.06), (20, 40)],
        120,
    ),
}


def ratio(name, seed):
    simulate, laws, count = PROBLEMS[name]
    inputs = bochner.Inputs(laws)
    params, test = inputs.sample(count, seed), inputs.sample(cases.TEST_RUNS, 12345)
    values, truth = (np.array([simulate(*point) for point in points]) for points in (params, test))

    def one_hot(points):
        return np.column_stack([points[:, :1] == np.array(laws[0], dtype=object), points[:, 1:]]).astype(float)

    case = cases.Case(one_hot(params), values, one_hot(test), truth)
    seconds, s = timed(lambda: bochner.fit(params, values, inputs, seed=seed))
    return case.error(s.predict(test)), s.error, peers.best(case, "GPyTorch")[1], seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        "| Problem | bochner | Its estimate | GPyTorch, one-hot | Ratio | Worst seed | Seconds |\n" + "|---" * 7 + "|"
    )
    for name in sys.argv[1:] or PROBLEMS:
        rows = np.array([ratio(name, seed) for seed in SEEDS])
        ours, estimate, theirs, seconds = np.median(rows, axis=0)
        worst = (rows[:, 0] / rows[:, 2]).max()
        print(
            f"| {name} | {ours:.1e} | {estimate:.1e} | {theirs:.1e} | {ours / theirs:.2f} | {worst:.2f} | "
            f"{seconds:.0f} |",
            flush=True,
        )
