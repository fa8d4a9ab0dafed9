"""Building a data-to-QoI map by one of the methods, and measuring its error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bochner import progress, relu
from bochner.arrays import Array, squares
from bochner.errors import InputError, checked_count, listing, warn
from bochner.inverse.amortized import trained
from bochner.inverse.amortized.boxes import Box
from bochner.inverse.amortized.constructed import HIGHEST_DEGREE, Construction
from bochner.inverse.amortized.datamap import DataMap
from bochner.inverse.problem.likelihoods import GaussianNoise
from bochner.inverse.samplers.quadrature import Weighing
from bochner.inverse.samplers.solving import FEWEST, Solver
from bochner.maps.base import Map, in_blocks
from bochner.maps.elementary import Affine, Exp, Log, Root, chain
from bochner.maps.region import Region
from bochner.model.model import EVALUATED
from bochner.relu.arithmetic import checked_tolerance

CONSTRUCTED = ("polynomial", "rational", "relu")
TRAINED = {"network": "gate", "network-relu": "relu", "network-sine": "sine and relu"}
# The largest error to aim for, in posterior deviations: below that of the quadrature.
TOLERANCE = 2e-3
# A map that errs by more than this many deviations gets a warning.
POOR = 0.3
# A QoI with more components than this is learned through its leading principal components.
MOST_FEATURES = 64
TESTS, MOST_TEMPERED = 512, 8


@dataclass(frozen=True)
class Reference:
    """New data, with their posteriors. A tempered one stands for `weights` others that no quadrature resolved."""

    data: Array
    mean: Array
    std: Array
    weights: Array

    def errors(self, mean: Map, spread: Map) -> tuple[float, float, float, float]:
        """As in `DataMap`."""
        missed, std = in_blocks(mean, self.data, EVALUATED) - self.mean, spread(self.data)
        moving = self.std.mean(axis=0) > 1e-9 * self.std.max() * (self.std.shape[1] > MOST_FEATURES)
        moving &= self.std.mean(axis=0) > 1e-12 * np.abs(self.mean).max(axis=0)
        # A quantity that the data settle completely, such as a far threshold, has no deviation to measure in.
        unit = np.maximum(self.std, 1e-2 * self.std.mean(axis=0))[:, moving]

        def size(rows: Array) -> float:
            return float(np.sqrt(np.average(squares(rows), weights=self.weights) / max(rows.shape[1], 1)))

        relative, worst = size(missed) / (size(self.mean) or 1.0), float(np.abs(missed).max())
        return relative, size(missed[:, moving] / unit), worst, size((std - self.std)[:, moving] / unit)


def amortize(solver: Solver, method: str, box: Box | None, degree: Any, tol: Any, notes: tuple[str, ...]) -> DataMap:
    sensors, rng = solver.forward.sensors.count, np.random.default_rng([solver.seed, 2])
    serves = isinstance(solver.noise, GaussianNoise) and sensors in HIGHEST_DEGREE
    if method not in ["auto", *CONSTRUCTED, *TRAINED]:
        raise InputError(f"method must be one of auto, {listing([*CONSTRUCTED, *TRAINED])}, not {method!r}.")
    if method in CONSTRUCTED and not serves:
        raise InputError(
            f"The {method} map of Herrmann et al. needs Gaussian noise of known size and at most {max(HIGHEST_DEGREE)} "
            f"sensors, but there are {sensors} with {type(solver.noise).__name__.removesuffix('Noise')} noise. Use "
            "method='network'."
        )
    if (degree is not None or tol is not None) and method not in CONSTRUCTED:
        raise InputError(f"degree and tol belong to the methods {listing(CONSTRUCTED)}.")
    degree = None if degree is None else checked_count(degree, "degree", HIGHEST_DEGREE[sensors])
    tol = TOLERANCE if tol is None else checked_tolerance(tol)

    first = solver.weighing(0)
    simulated = first.simulated(rng.integers(len(first.order), size=2**15), rng)
    built = None
    if method in CONSTRUCTED or (method == "auto" and serves and sensors < 3):
        domain = box or Box.around(simulated, first.whiten)
        inside = simulated[np.abs(domain.to_cube(simulated)).max(axis=1) <= 1]
        tests = domain.points(4 * TESTS, rng) if box else inside[: 2 * TESTS]
        try:
            built = _constructed(solver, "polynomial" if method == "auto" else method, domain, tests, degree, tol)
        except InputError:
            if method != "auto":
                raise
    if built is None or (method == "auto" and built.score > 10 * TOLERANCE):
        network = _trained(solver, TRAINED.get(method, "gate"), box, simulated, rng)
        built = network if built is None or network.score < built.score else built
    if built.score > POOR and degree is None:
        warn(f"The map errs by {built.score:.2g} posterior deviations. Use `expect` where that matters.")
    if solver.forward.logarithmic:
        mean, spread, view = (chain(Log(), own) for own in (built.mean, built.spread, built.view))
        built = replace(built, mean=mean, spread=spread, view=view, examples=np.exp(built.examples))
    return replace(built, notes=notes, sensors=solver.forward.sensors.names or ())


def _reference(solver: Solver, data: Array, boxed: bool) -> Reference:
    """In a box, which reaches where no data fall, the reference is the largest quadrature."""
    forward, width = solver.forward, len(solver.forward.names)
    if boxed:
        found, weights = solver.weighing(-1).moments(data, forward.vectors, windowed=False), np.ones(len(data))
    else:
        found = solver.moments(data)
        weights = (found.resolved | (found.size >= 400)).astype(float)
        for row in (hard := np.flatnonzero(weights == 0))[:MOST_TEMPERED].tolist():
            found.put_sample(
                row, solver.weighted_sample(solver.target(data[row]), found.tier[row], False), forward.vectors
            )
        weights[hard[:MOST_TEMPERED]] = max(1, len(hard) / MOST_TEMPERED)
    rows = weights > 0
    std = np.sqrt(found.variance[rows, :width] + forward.qoi_error**2)
    return Reference(data[rows], forward.quantities(found.mean[rows])[:, :width], std, weights[rows])


def _narrowed(solver: Solver, weighing: Weighing) -> tuple[Weighing, Affine, Map]:
    """The quadrature with few features, and the maps from their mean and variance to the QoI's mean and deviation.

    A field's features are turned so that they are uncorrelated both in the prior and in the posterior of a linear
    model. Their variances then give the field's.
    """
    forward, count = solver.forward, solver.forward.features - len(solver.forward.unknown_names)
    weighing = replace(weighing, centred=weighing.centred[:, :count], middle=weighing.middle[:count])
    output: Any = forward.expand or Affine(np.eye(min(count, MOST_FEATURES)))
    if forward.expand or count > MOST_FEATURES:
        rows = slice(None, None, max(1, len(weighing.white) // 8_192))
        features = weighing.centred[rows] - (shift := weighing.centred[rows].mean(axis=0))
        unit = np.ones(count) if forward.expand else np.maximum(features.std(axis=0), 1e-9 * features.std())
        left, sizes, axes = np.linalg.svd(features / unit, full_matrices=False)
        tails = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1])
        rank = int(np.clip(np.count_nonzero(tails > 1e-6 * tails[0]), 1, MOST_FEATURES))
        if tails[min(rank, len(tails) - 1)] > 0.05 * tails[0] and rank < len(tails):
            rank = min(len(tails), 16 * MOST_FEATURES)  # such as many independent parameters
        white = weighing.white[rows] - weighing.white[rows].mean(axis=0)
        seen = left[:, :rank].T @ white
        turn = np.linalg.eigh(seen @ np.linalg.solve(white.T @ white + len(white) * np.eye(white.shape[1]), seen.T))[1]
        into, back = (axes[:rank] / unit).T / sizes[:rank] @ turn, turn.T @ (sizes[:rank, None] * axes[:rank] * unit)
        restore: Any = Affine(back, weighing.middle + shift)
        output = restore if forward.expand is None else chain(restore, forward.expand)
        weighing = replace(weighing, centred=weighing.centred @ into - shift @ into, middle=np.zeros(rank))
    return weighing, output, chain(Affine(output.matrix**2, forward.qoi_error**2), Root())


def _trained(solver: Solver, activation: str, box: Box | None, simulated: Array, rng: np.random.Generator) -> DataMap:
    weighing, output, to_std = _narrowed(solver, solver.weighing(-1))
    if box is not None:
        _check_resolved(weighing, box.points(TESTS, rng), "A network on a box")
    examples = trained.labelled(weighing, box, rng)
    mean, variance = trained.train(weighing, examples, activation, solver.seed)
    mean, spread = chain(mean, output), chain(variance, to_std)
    if box is None:
        view, region = Affine(np.eye(simulated.shape[1])), Region.of(examples.data)
        observed, features = solver.forward.at(rng.standard_normal((2 * TESTS, solver.forward.dimension)))
        tests = solver.noise.draw(observed, solver.forward.noise_in(features), rng)
        tests = tests[region.excess(tests) <= 1][: TESTS if solver.noise.is_batched else TESTS // 4]
    else:
        view, region, tests = box.to_cube, box.region, box.points(TESTS, rng)
    errors = _reference(solver, tests, box is not None).errors(mean, spread)
    label = f"a trained {trained.DEPTH}×{trained.WIDTH} network ({activation.replace('gate', 'smooth')})"
    return DataMap(label, solver.forward.names, mean, spread, view, region, tests[:64], *errors)


def _check_resolved(weighing: Weighing, data: Array, subject: str) -> None:
    if np.median(weighing.moments(data, windowed=False).size) < FEWEST:
        raise InputError(
            f"{subject} rests on the prior's points, and these data are too informative for them or lie where the "
            "model never goes. Use method='network' with no radius, or give a radius and centre that fit the data."
        )


def _constructed(solver: Solver, method: str, box: Box, tests: Array, degree: int | None, tol: float) -> DataMap:
    sensors = len(box.centre)
    weighing, output, to_std = _narrowed(solver, solver.weighing(min(int(sensors < 3), len(solver.sizes) - 1)))
    _check_resolved(weighing, tests, f"The {method} map")
    construction = Construction(weighing, box)
    if method != "polynomial":
        construction.check_quotient()
    own = weighing.moments(tests, windowed=False)
    unit = np.sqrt(np.maximum(own.variance, 1e-4 * own.variance.mean(axis=0))) + 1e-12 * np.abs(own.mean) + 1e-300
    build: Callable[[int], Map] = construction.polynomial if method == "polynomial" else construction.rational

    trials: list[tuple[float, int, Map]] = []
    highest = HIGHEST_DEGREE[sensors]
    for n in (
        [degree] if degree else [int(highest / 2 ** (k / 2)) for k in range(int(2 * np.log2(highest / 4)), -1, -1)]
    ):
        progress.note(f"degree {n}")
        with np.errstate(all="ignore"):
            missed = np.abs(in_blocks(fitted := build(n), tests, EVALUATED) - own.mean) / unit
        trials.append((float(np.nan_to_num(missed.max(), nan=np.inf)), n, fitted))
        if trials[-1][0] <= tol:
            break
    worst, n, fitted = min(trials, key=lambda trial: trial[0])
    if degree is None and worst > 1:
        raise InputError(
            f"The {method} map still errs by {worst:.1g} posterior deviations at degree {highest}: the box is too many "
            "noise deviations wide. Give a smaller radius, or use method='network'."
        )
    mean, label = chain(fitted, output), f"a {method} map of degree {n}"
    if method == "relu":
        # As in the theorem, the network is built to be as accurate as the quotient that it emulates.
        distance = np.abs(in_blocks(mean, tests, EVALUATED) - output(own.mean)).max()
        network: relu.Network = construction.network(n, max(distance, 1e-9 * unit.max()), output)
        mean, label = network, f"a ReLU network of degree {n}, depth {network.depth} and size {network.size:,}"

    coarse = min(n, highest // 2)
    variance = weighing.moments(construction.nodes(coarse), windowed=False).variance
    logs = np.log(variance + 1e-6 * variance.mean(axis=0) + 1e-300)
    spread = chain(construction.interpolant(logs, coarse), Exp(logs.max(axis=0) + 2), to_std)
    errors = _reference(solver, tests, True).errors(mean, spread)
    return DataMap(label, solver.forward.names, mean, spread, box.to_cube, box.region, tests[:64], *errors)
