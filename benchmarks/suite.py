"""The benchmark problems: four diffusion problems, three public data sets, and sixteen of other kinds.

The library's constants were chosen on these, on PUBLISHED and on TAILS. UNSEEN is only ever measured.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import moving
import numpy as np
from cases import DATA, Case, generated, trajectories
from published import PUBLISHED
from scipy import integrate, stats
from tails import TAILS
from unseen import UNSEEN

from bochner import problems


def diffusion(make, runs, seed, norm="stiffness", noise=0.0):
    problem = make()
    return generated(problem, [(-1.0, 1.0)] * problem.dimension, runs, seed, getattr(problem, norm), noise)


def outside(name, seed):
    with np.load(DATA / f"{name}.npz") as file:
        params, values = file["params"], file["values"]
    test = np.arange(len(params)) % 5 == 2
    return Case(params[~test], values[~test], params[test], values[test])


def waves(x, count):
    pairs = sorted(np.ndindex(6, 6), key=lambda pair: pair[0] ** 2 + pair[1] ** 2)[:count]
    return np.array([np.cos(a * np.pi * x[0]) * np.cos(b * np.pi * x[1]) / (1 + a * a + b * b) for a, b in pairs])


def dipole(seed):
    """A sign-changing field: a source and a sink in a log-uniform medium."""
    coefficient = problems.Expansion(0.0, lambda x: 1.5 * waves(x, 13)[1:], np.exp)
    make = partial(problems.Diffusion, coefficient, 12, source=lambda x: 50 * np.sin(2 * np.pi * x[0]) * x[1])
    return diffusion(make, 250, seed)


def oscillator(seed):
    """A forced Duffing oscillator's displacement."""

    def simulate(p):
        damping, stiffness, cubic, force, frequency, start = p.T

        def slope(t, s):
            return s[1], force * np.cos(frequency * t) - damping * s[1] - stiffness * s[0] - cubic * s[0] ** 3

        return trajectories(slope, np.array([start, 0 * start]), np.linspace(0, 15, 200))[:, 0]

    return generated(simulate, [(0.2, 0.5), (0.8, 1.4), (0.0, 0.4), (0.2, 0.6), (1.3, 1.7), (0.5, 1.0)], 300, seed)


def front(seed):
    """A moving front, 25 times thinner than its range of positions."""
    x = np.linspace(0, 1, 400)

    def simulate(p):
        start, speed, width, height = p.T[..., None]
        return height / (1 + np.exp((x - start - 0.3 * speed**2) / width))

    return generated(simulate, [(0.2, 0.4), (0.3, 1.0), (0.01, 0.03), (1.0, 2.0)], 150, seed)


def noisy(seed):
    """Diffusion in eight inputs with 1% noise."""
    coefficient = problems.Expansion(0.0, lambda x: waves(x, 8), np.exp)
    return diffusion(partial(problems.Diffusion, coefficient, 8, problems.unit_square(17)), 200, seed, "mass", 0.01)


def borehole(seed):
    """A scalar: the flow through a borehole, with a normal and a log-normal input."""

    def simulate(p):
        radius, reach, upper, head, lower, foot, length, conductivity = p.T
        log = np.log(reach / radius)
        resistance = 1 + 2 * length * upper / (log * radius**2 * conductivity) + upper / lower
        return 2 * np.pi * upper * (head - foot) / (log * resistance)

    laws = [stats.norm(0.1, 0.0161812), stats.lognorm(1.0056, scale=np.exp(7.71))]
    laws += [(63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680), (9855, 12045)]
    return generated(simulate, laws, 100, seed)


def ishigami_function(p):
    return np.sin(p[:, 0]) * (1 + 0.1 * p[:, 2] ** 4) + 7 * np.sin(p[:, 1]) ** 2


def ishigami(seed):
    return generated(ishigami_function, [(-np.pi, np.pi)] * 3, 150, seed)


def scarce(seed):
    """20 runs in 10 dimensions."""
    coefficient = problems.Expansion(0.0, lambda x: 0.6 * waves(x, 10), np.exp)
    return diffusion(partial(problems.Diffusion, coefficient, 10, problems.unit_square(17)), 20, seed)


def kinks(seed):
    """A scalar with kinks: Sobol's g-function."""
    a = np.array([0.0, 1.0, 4.5, 9.0, 99.0, 99.0])
    return generated(lambda p: np.prod((np.abs(4 * p - 2) + a) / (1 + a), axis=1), [(0.0, 1.0)] * 6, 250, seed)


def inclusion(seed):
    """A non-affine coefficient: a conducting spot of uncertain place, size and contrast."""

    def coefficient(x, y):
        distance = (x[0] - 0.5 - 0.2 * y[0]) ** 2 + (x[1] - 0.5 - 0.2 * y[1]) ** 2
        return 1 + 0.3 * y[4] * x[0] + (4 + 3 * y[2]) * np.exp(-distance / (0.2 + 0.05 * y[3]) ** 2)

    return diffusion(partial(problems.Diffusion, coefficient, 5), 200, seed)


def gaussian_medium(seed):
    """Normal inputs: a log-normal medium in 16 dimensions."""
    problem = problems.Diffusion(problems.Expansion(0.0, lambda x: 0.5 * waves(x, 16), np.exp), 16)
    return generated(problem, [stats.norm()] * 16, 300, seed, problem.mass)


def string(seed):
    """A sign-changing wave: a plucked, damped string at 20 times and 32 places."""
    x, t, n = np.linspace(0, 1, 32), np.linspace(0, 2, 20), np.arange(1, 16)

    def simulate(p):
        speed, damping, place, width, height = p.T[..., None]
        amplitude = height * np.sin(n * np.pi * place) * np.exp(-((n * np.pi * width) ** 2) / 2)
        motion = np.cos(np.pi * (speed * n)[..., None] * t) * np.exp(-(damping * n)[..., None] * t)
        return np.einsum("rn,rnt,nx->rtx", amplitude, motion, np.sin(np.pi * n[:, None] * x))

    return generated(simulate, [(0.9, 1.1), (0.05, 0.3), (0.3, 0.6), (0.08, 0.15), (0.5, 1.5)], 200, seed)


def epidemic(seed):
    """Log-normal inputs: the exposed and infectious shares of an SEIR epidemic."""

    def simulate(p):
        contact, onset, recovery, first = p.T

        def slope(t, s):
            new = contact * s[0] * s[2]
            return -new, new - onset * s[1], onset * s[1] - recovery * s[2]

        return trajectories(slope, np.array([1 - first, first, 0 * first]), np.linspace(0, 150, 100))[:, 1:]

    laws = [stats.lognorm(s, scale=median) for s, median in [(0.15, 0.5), (0.2, 0.25), (0.15, 0.15), (0.7, 1e-3)]]
    return generated(simulate, laws, 150, seed)


def flame(seed):
    """A moving front in two dimensions: the edge of a growing ellipse."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, 40)] * 2)

    def simulate(p):
        radius, stretch, shift = p.T[..., None, None]
        return np.tanh((np.hypot((x - shift) / stretch, y * stretch) - radius) / 0.08)

    return generated(simulate, [(0.3, 0.6), (0.8, 1.25), (-0.15, 0.15)], 120, seed)


def noisy_spectrum(seed):
    """A resonance curve with 1% noise."""
    w = np.linspace(0.2, 3, 150)

    def simulate(p):
        mass, stiffness, damping, force = p.T[..., None]
        return force / np.hypot(stiffness - mass * w**2, damping * w)

    return generated(simulate, [(0.8, 1.2), (1.5, 2.5), (0.3, 0.6), (0.8, 1.2)], 120, seed, noise=0.01)


def piston(seed):
    """A scalar: the cycle time of a piston."""

    def simulate(p):
        mass, area, volume, spring, pressure, ambient, gas = p.T
        force = pressure * area + 19.62 * mass - spring * volume / area
        energy = pressure * volume * ambient / gas
        displaced = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
        return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / displaced**2))

    box = [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 1.1e5), (290, 296), (340, 360)]
    return generated(simulate, box, 120, seed)


def scarce_beam(seed):
    """20 runs in 10 dimensions: a cantilever's deflection under two loads, with eight segment stiffnesses."""
    x = np.linspace(0, 1, 96)

    def simulate(p):
        moment = p[:, :1] * (1 - x) + p[:, 1:2] * (1 - x) ** 2 / 2
        slope = integrate.cumulative_trapezoid(moment / np.repeat(p[:, 2:], 12, axis=1), x, initial=0)
        return integrate.cumulative_trapezoid(slope, x, initial=0)

    return generated(simulate, [(0.5, 1.5)] * 2 + [(0.7, 1.3)] * 8, 20, seed)


def on_grid(make, levels, seed):
    """A problem's simulator on a full factorial design."""
    case = make(seed)
    params = np.array(list(product(*(np.linspace(*bounds, levels) for bounds in case.inputs))))
    return replace(case, params=params, values=case.simulator(params).reshape(len(params), -1), observed=None)


STANDARD = {
    "layered30": partial(diffusion, problems.layered30, 675),
    "checker9": partial(diffusion, problems.checker9, 400),
    "decay100": partial(diffusion, problems.decay100, 500),
    "affine2": partial(diffusion, problems.affine2, 400),
}
OUTSIDE = {name: partial(outside, name) for name in ("graetz", "burgers16", "airfoil_transonic")}
TUNING = {
    make.__name__: make
    for make in (
        *(dipole, oscillator, front, noisy, borehole, ishigami, scarce, kinks),
        *(inclusion, gaussian_medium, string, epidemic, flame, noisy_spectrum, piston, scarce_beam),
    )
}
GRIDS = {"ishigami_grid": partial(on_grid, ishigami, 6), "spectrum_grid": partial(on_grid, noisy_spectrum, 4)}
MOVING = {make.__name__: make for make in (moving.tube, moving.pulses)}
MOVING_UNSEEN = {make.__name__: make for make in (moving.plume, moving.flood, moving.echoes)}
SHAPES = {make.__name__: make for make in (moving.pin, moving.hole)}


@cache
def case(name, seed=0):
    return (STANDARD | OUTSIDE | PUBLISHED | TAILS | GRIDS | TUNING | UNSEEN | MOVING | MOVING_UNSEEN | SHAPES)[name](
        seed
    )
