"""Problems with one data set, and their exact posteriors by a sampler that shares no code with the product.

`TUNING` are those that `infer` was developed on. No setting was chosen on `UNSEEN`.
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import cluster, optimize, special, stats

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Calibration:
    solve: Callable  # (n, d) to (n, sensors)
    prior: dict  # SciPy distributions by name
    data: np.ndarray
    noise: float
    relative: bool = False  # whether the noise is log-normal

    def params(self, scores):
        levels = special.ndtr(np.clip(scores, -7, 7))
        return np.column_stack([law.ppf(column) for law, column in zip(self.prior.values(), levels.T, strict=True)])

    def residuals(self, scores):
        with np.errstate(all="ignore"):
            readings = self.solve(self.params(scores))
            apart = np.log(readings / self.data) if self.relative else readings - self.data
        return np.clip(np.nan_to_num(apart / self.noise, nan=1e4), -1e8, 1e8)

    def log_density(self, scores):
        """Of the posterior in normal scores, but for a constant."""
        return -(np.sum(self.residuals(scores) ** 2, axis=1) + np.sum(scores**2, axis=1)) / 2

    def exact(self, starts=40, draws=100_000, near=None):
        """The mean, deviation and number of draws, by importance sampling about each mode that least squares finds."""
        rng, d = np.random.default_rng(0), len(self.prior)

        def stacked(scores):
            return np.hstack([self.residuals(scores), scores])

        def slopes(z):
            both = stacked(z + 1e-6 * np.vstack([np.zeros(d), np.eye(d)]))
            return (both[1:] - both[0]).T / 1e-6

        pool = rng.standard_normal((100 * starts, d))
        pool = [*pool[np.argsort(-self.log_density(pool))[:starts]], *([] if near is None else [near])]
        fits = [optimize.least_squares(lambda z: stacked(z[None])[0], z, slopes, max_nfev=200) for z in pool]
        modes = []
        for fit in sorted(fits, key=lambda fit: fit.cost):
            is_new = all(np.sum((mode.jac @ (fit.x - mode.x)) ** 2) > 4 for mode in modes)
            if is_new and (not modes or fit.cost < modes[0].cost + 15):
                modes.append(fit)
        axes = [np.linalg.svd(mode.jac, full_matrices=False)[1:] for mode in modes]
        parts = [(mode.x, 1.3 * (v.T / np.clip(s, 1, 1e6) ** 2) @ v) for mode, (s, v) in zip(modes, axes, strict=True)]
        for _ in range(12):
            scores, weights = self._weighted(parts, draws // 5, rng)
            if weights @ weights < 1 / (0.3 * len(weights)) or d > 8:
                break
            # A curved ridge takes many pieces. The weights are flattened, so that the pieces spread along it.
            points = scores[rng.choice(len(scores), 4_000, p=weights**0.7 / np.sum(weights**0.7))]
            with warnings.catch_warnings(action="ignore"):
                labels = cluster.vq.kmeans2(points / points.std(axis=0), 12, minit="++", rng=rng)[1]
            pieces = (points[labels == k] for k in range(12))
            parts = parts[: len(modes)] + [
                (own.mean(axis=0), 1.5 * np.cov(own.T)) for own in pieces if len(np.unique(own, axis=0)) > 3 * d
            ]
        parts = [*parts, (weights @ scores, 1.3 * np.cov(scores.T, aweights=weights))] if len(modes) == 1 else parts
        scores, weights = self._weighted(parts, draws, rng)
        if weights @ weights > 10 / draws:
            scores = self._walked(scores[rng.choice(len(scores), 1_000, p=weights)], rng)
            weights = np.full(len(scores), 1 / len(scores))
        mean = weights @ (params := self.params(scores))
        return mean, np.sqrt(weights @ (params - mean) ** 2), 1 / (weights @ weights)

    def _walked(self, walkers, rng, steps=1_000):
        """Ter Braak's differential evolution, where importance sampling fits badly."""
        densities, kept = self.log_density(walkers), []
        for step in range(steps):
            apart = rng.permutation(walkers) - rng.permutation(walkers)
            trials = walkers + np.exp(rng.uniform(-4, 0, (len(walkers), 1))) * apart
            taken = (new := self.log_density(trials)) > densities - rng.exponential(size=len(walkers))
            walkers, densities = np.where(taken[:, None], trials, walkers), np.where(taken, new, densities)
            kept += [walkers] if step >= steps // 3 else []
        return np.vstack(kept[::10])

    def _weighted(self, parts, count, rng):
        laws = [stats.multivariate_t(mean, shape, df=5, allow_singular=True) for mean, shape in parts]
        scores = np.vstack([law.rvs(count // len(laws), rng) for law in laws])
        proposal = special.logsumexp([law.logpdf(scores) for law in laws], axis=0)
        return scores, special.softmax(self.log_density(scores) - proposal)


def integrated(slope, state, times, steps):
    """The states (n, times, width) by the classical Runge-Kutta method, with `steps` steps between two times."""
    states = [state := np.array(state)]
    with np.errstate(all="ignore"):
        for h in np.diff(times) / steps:
            for _ in range(steps):
                a = np.array(slope(*state))
                b = np.array(slope(*(state + h / 2 * a)))
                c = np.array(slope(*(state + h / 2 * b)))
                state = state + h / 6 * (a + 2 * b + 2 * c + np.array(slope(*(state + h * c))))
            states.append(state)
    return np.transpose(states, (2, 0, 1))


def simulated(solve, prior, truth, noise, relative=False):
    clean = solve(np.array([truth], dtype=float))[0]
    errors = noise * np.random.default_rng(1).standard_normal(len(clean))
    return Calibration(solve, prior, clean * np.exp(errors) if relative else clean + errors, noise, relative)


def between(low, high):
    return stats.uniform(low, high - low)


def lognormal(median, spread):
    return stats.lognorm(spread, scale=median)


def positive_normal(mean, deviation):
    return stats.truncnorm(-mean / deviation, np.inf, mean, deviation)


def nist(name):
    """The measurements and their places."""
    return np.loadtxt(DATA / "nist" / f"{name}.dat", skiprows=60).T


def predators_and_prey(y):
    alpha, beta, gamma, delta, u, v = y.T
    logs = integrated(
        lambda a, b: [alpha - beta * np.exp(b), delta * np.exp(a) - gamma], np.log([u, v]), np.arange(21), 12
    )
    with np.errstate(over="ignore"):
        return np.exp(logs).reshape(len(y), -1)


def lynx_hare():
    rate, meeting, start = positive_normal(1, 0.5), positive_normal(0.05, 0.05), lognormal(10, 1)
    prior = {"alpha": rate, "beta": meeting, "gamma": rate, "delta": meeting, "u0": start, "v0": start}
    pelts = np.ravel(json.loads((DATA / "lynx_hare.json").read_text())["hare_and_lynx"])
    return Calibration(predators_and_prey, prior, pelts, 0.25, relative=True)


def misra():
    y, x = nist("Misra1a")
    prior = {"b1": between(100, 600), "b2": stats.loguniform(1e-4, 2e-3)}
    return Calibration(lambda b: b[:, :1] * (1 - np.exp(-b[:, 1:] * x)), prior, y, 0.102)


def epidemic():
    def solve(y):
        contact, recovery, first = y.T
        states = integrated(
            lambda s, i: [-contact * s * i, (contact * s - recovery) * i], [1 - first, first], np.arange(0, 61, 4), 8
        )
        return states[:, 1:, 1]

    prior = {"contact": lognormal(0.4, 0.3), "recovery": lognormal(0.12, 0.3), "first": lognormal(2e-3, 0.7)}
    return simulated(solve, prior, [0.7, 0.09, 1e-3], 0.01)


def two_decays():
    """The two rates can be swapped, and the prior favours one way round."""
    t = np.geomspace(0.05, 8, 16)
    prior = {"a": lognormal(1.2, 0.9), "b": lognormal(0.9, 0.9), "size": between(0.5, 3)}
    return simulated(lambda y: y[:, 2:] * (np.exp(-y[:, :1] * t) + np.exp(-y[:, 1:2] * t)), prior, [2.5, 0.4, 1], 0.02)


def ringing():
    t = np.linspace(0, 10, 30)
    prior = {"pitch": between(1, 4), "damping": between(0.02, 0.6), "size": between(0.5, 3), "phase": between(-1, 1)}
    return simulated(
        lambda y: y[:, 2:3] * np.exp(-y[:, 1:2] * t) * np.cos(y[:, :1] * t + y[:, 3:]),
        prior,
        [3.1, 0.2, 1.3, 0.4],
        0.05,
    )


def layered_wall():
    """Steady heat through twelve layers with a source. Most conductivities are only partly determined."""

    def solve(y):
        x = (np.arange(12) + 0.5) / 12
        flux = np.sum(x / y, axis=1, keepdims=True) / np.sum(1 / y, axis=1, keepdims=True) - x
        return np.cumsum(flux / y, axis=1)[:, :-1]

    truth = np.exp(0.5 * np.random.default_rng(3).standard_normal(12))
    return simulated(solve, {f"k{j}": lognormal(1, 0.5) for j in range(12)}, truth, 0.03)


def saturation():
    """Data far below saturation fix only a ratio, so the posterior is a long curved ridge."""
    x = np.linspace(0.05, 0.6, 10)
    prior = {"most": between(0.5, 10), "half": lognormal(2, 1), "blank": stats.norm(0, 0.1)}
    return simulated(lambda y: y[:, :1] * x / (y[:, 1:2] + x) + y[:, 2:], prior, [4, 3, 0.03], 0.01)


def absorption():
    """A drug's level after a dose. Absorption and elimination can be swapped, if the volume changes with them."""
    t = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12])

    def solve(y):
        taken, cleared, volume = y.T[..., None]
        return 100 / volume * taken * t * np.exp(-cleared * t) * special.exprel((cleared - taken) * t)

    prior = {"taken": lognormal(0.8, 1), "cleared": lognormal(0.4, 1), "volume": lognormal(15, 1)}
    return simulated(solve, prior, [1.2, 0.25, 30], 0.05, relative=True)


def two_lines():
    """A spectrum of two lines, which can change places."""
    x = np.linspace(0, 10, 40)

    def solve(y):
        return y[:, 2:3] / (1 + (x - y[:, :1]) ** 2 / 0.6) + y[:, 3:] / (1 + (x - y[:, 1:2]) ** 2 / 0.6)

    prior = {"x1": stats.norm(4.6, 2), "x2": stats.norm(5.4, 2), "h1": between(0.2, 2), "h2": between(0.2, 2)}
    return simulated(solve, prior, [3.4, 6.5, 1.4, 0.8], 0.04)


def chwirut():
    y, x = nist("Chwirut2")
    prior = {"b1": between(0.01, 0.5), "b2": between(0.001, 0.02), "b3": between(0.002, 0.04)}
    return Calibration(lambda b: np.exp(-b[:, :1] * x) / (b[:, 1:2] + b[:, 2:] * x), prior, y, 3.17)


def eckerle():
    y, x = nist("Eckerle4")
    prior = {"b1": between(0.5, 3), "b2": between(2, 15), "b3": between(420, 500)}
    return Calibration(
        lambda b: b[:, :1] / b[:, 1:2] * np.exp(-(((x - b[:, 2:]) / b[:, 1:2]) ** 2) / 2), prior, y, 0.00676
    )


def mirrored_source():
    """Sensors on one line cannot tell on which side of it a source lies."""
    x = np.linspace(-2, 2, 12)
    prior = {"along": between(-2, 2), "across": stats.norm(0.3, 1), "strength": lognormal(1, 0.5)}
    return simulated(lambda y: y[:, 2:] / (0.25 + (x - y[:, :1]) ** 2 + y[:, 1:2] ** 2), prior, [0.6, -0.9, 1.4], 0.03)


def neuron():
    """FitzHugh and Nagumo's model, with its voltage and recovery read."""

    def solve(y):
        a, b, c, start = y.T
        states = integrated(
            lambda v, r: [c * (v - v**3 / 3 + r), (a - v - b * r) / c], [start, 1 + 0 * a], np.linspace(0, 16, 21), 16
        )
        return states.reshape(len(y), -1)

    prior = {"a": stats.norm(0, 0.4), "b": stats.norm(0, 0.4), "c": between(1, 5), "start": stats.norm(-0.8, 0.5)}
    return simulated(solve, prior, [0.2, 0.2, 3, -1], 0.2)


def isomers():
    """Five first-order reactions between five species, all of them read."""

    def solve(y):
        k1, k2, k3, k4, k5 = y.T
        states = integrated(
            lambda a, b, c, d, e: [-(k1 + k2) * a, k1 * a, k2 * a - (k3 + k4) * c + k5 * e, k3 * c, k4 * c - k5 * e],
            np.outer([100, 0, 0, 0, 0], np.ones(len(y))),
            [0, 0.12, 0.3, 0.5, 0.8, 1.1, 1.5, 2.3, 3.6],
            20,
        )
        return states[:, 1:].reshape(len(y), -1)

    return simulated(solve, {f"k{j + 1}": lognormal(0.6, 1) for j in range(5)}, [0.59, 0.3, 0.2, 2.7, 0.4], 0.75)


TUNING = {
    f.__name__: f
    for f in (lynx_hare, misra, epidemic, two_decays, ringing, layered_wall, saturation, absorption, two_lines)
}
UNSEEN = {f.__name__: f for f in (chwirut, eckerle, mirrored_source, neuron, isomers)}
