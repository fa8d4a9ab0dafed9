"""Problems with unbounded inputs, on which the model's behaviour beyond the runs was tuned."""

import numpy as np
from cases import generated, trajectories
from scipy import special, stats

# A few test runs hold most of the squared error, so there must be many.
TEST_RUNS = 20_000


def saturation(seed):
    """Two saturating curves in three wide log-normal inputs."""
    t = np.linspace(0, 1, 20)

    def simulate(p):
        decay, rise, supply = p.T[..., None]
        return supply / (1 + supply) * np.exp(-decay * t) + np.tanh(rise * t)

    return generated(simulate, [stats.lognorm(1.0)] * 3, 80, seed, test=TEST_RUNS)


def sigmoid(seed):
    """A scalar that levels off within the tails of two normal inputs."""
    laws = [stats.norm(10, 1), stats.norm(0, 1)]
    return generated(lambda p: np.tanh((p[:, 0] - 10) / 2 + 0.3 * p[:, 1]), laws, 40, seed, test=TEST_RUNS)


def growth(seed):
    """Curves that grow exponentially in four normal inputs, and change sign."""
    t = np.linspace(0, 1, 12)

    def simulate(p):
        rate, phase, size, drift = p.T[..., None]
        return np.exp(0.5 * rate * t) * np.cos(3 * t + 0.3 * phase) * (1 + 0.2 * size) + 0.1 * drift * t

    return generated(simulate, [stats.norm()] * 4, 60, seed, test=TEST_RUNS)


def cantilever(seed):
    """A scalar: a beam's deflection under a Gumbel load and a normal one."""

    def simulate(p):
        modulus, width, depth, down, side = p.T
        return 4 / (modulus * width * depth) * np.hypot(down / depth**2, side / width**2)

    laws = [stats.lognorm(0.2), stats.lognorm(0.1), stats.lognorm(0.15), stats.gumbel_r(1, 0.3), stats.norm(0.5, 0.2)]
    return generated(simulate, laws, 60, seed, test=TEST_RUNS)


def put_option(seed):
    """Prices at nine strikes, with a Student's t return and a gamma volatility."""
    strikes = np.linspace(0.8, 1.2, 9)

    def simulate(p):
        change, volatility, rate = p.T[..., None]
        moneyness = (change + rate - np.log(strikes)) / volatility
        owed, held = special.ndtr(volatility / 2 - moneyness), special.ndtr(-volatility / 2 - moneyness)
        return strikes * np.exp(-rate) * owed - np.exp(change) * held

    laws = [stats.t(5, scale=0.06), stats.gamma(9, scale=0.025), stats.norm(0.03, 0.01)]
    return generated(simulate, laws, 70, seed, test=TEST_RUNS)


def two_tanks(seed):
    """The level of the lower of two draining tanks at ten times, in six log-normal inputs."""

    def simulate(p):
        inflow, upper, lower, area, first, second = p.T

        def slope(t, level):
            between, out = (
                valve * h / np.sqrt(0.1 + np.abs(h)) for valve, h in zip((upper, lower), level, strict=True)
            )
            return inflow * np.exp(-t) - between, (between - out) / area

        return trajectories(slope, np.array([first, 0.3 * second]), np.linspace(0.3, 3, 10))[:, 1]

    return generated(simulate, [stats.lognorm(0.3)] * 6, 100, seed, test=TEST_RUNS)


TAILS = {make.__name__: make for make in (saturation, sigmoid, growth, cantilever, put_option, two_tanks)}
