"""Many inputs: rounds of runs at draws of the posterior, each of which trains a network further."""

import time
from dataclasses import replace

import numpy as np

from bochner.adaptive.inference.trials import Trials
from bochner.arrays import squares
from bochner.inverse.problem.learned import Learned, X
from bochner.inverse.samplers.hamiltonian import Hamiltonian, pullback
from bochner.inverse.samplers.modes import descend
from bochner.inverse.samplers.tempering import settled
from bochner.inverse.samplers.weighted import effective, normalised

CHAINS = 512


def rounds(trials: Trials, rng: np.random.Generator, report):
    d, K, target = trials.dimension, trials.readings.shape[1], trials.target
    true = replace(
        target, forward=replace(target.forward, evaluate=lambda z: (lambda rows: trials.readings[rows])(trials.run(z)))
    )
    mode = descend(true, np.zeros(target.forward.dimension), step=0.01, most_steps=int(X("GN", 14)))
    print(len(trials), mode.cost)
    first = len(trials)
    component = mode.component
    scores = component.mean + X("SHR", 1) * component.shaped(rng.standard_normal((CHAINS, len(component.mean))))
    rows = trials.run(scores[:, :d])
    best = int(np.argmin(trials.costs))
    units = 1 / np.sqrt(squares(trials.gaussian(best)[1]))
    net = Learned.untrained(trials.scores[rows], trials.readings[rows], rng)
    chains = Hamiltonian(target, rng, CHAINS, None, 4, 40, pullback=None, step=0.05)
    chains.factors = [component.shaped(np.eye(len(component.mean)))] * 2
    power, size = X("P0", 0.3), CHAINS
    while True:
        t = time.time()
        own = np.arange(first, len(trials))
        last = len(trials) >= trials.budget - X("LAST", 1024)
        steps = int(X("FS", 6000) if last else X("S0", 200) + X("S1", 0.1) * len(own))
        net = net.trained(
            trials.scores[own],
            trials.readings[own],
            units,
            (np.arange(len(own)) / len(own) + 0.1) ** X("REC", 0.5),
            steps,
            rng,
        )
        t1 = time.time()
        chains.target = replace(target, forward=replace(target.forward, evaluate=net))
        chains.pullback = pullback(net.formula(K))
        particles, kept = chains.at(scores), []
        power = 1.0 if last else power
        count = min(
            max(CHAINS, int(X("GROW", 0.25) * len(own))),
            trials.budget - len(trials) - int(X("LAST", 1024)) * (not last),
        )
        for k in range(-(-count // CHAINS)):
            chains.tune_crosswise(particles.scores, np.ones(CHAINS), power)
            for _ in range(int(X("MV", 5))):
                chains.move(particles, power)
            kept.append(particles.scores.copy())
        t2 = time.time()
        points = np.vstack(kept)[-count:]
        rows = trials.run(points[:, :d])
        misfit, readings, _ = chains.target.at(points)
        errors = np.sqrt(squares((readings - trials.readings[rows]) / units))
        change = target.misfit(trials.readings[rows], points[:, :0]) - misfit
        print(
            len(trials),
            f"power {power:.2f} err {np.median(errors):.2f} {np.quantile(errors, 0.9):.2f} dlog {np.median(change):.2f} sd {np.ptp(np.quantile(change, [0.16, 0.84])) / 2:.2f} ess {effective(normalised(-change)) / len(rows):.2f} misfit {np.median(misfit):.0f} step {chains.step:.3f} t {t1 - t:.1f} {t2 - t1:.1f}",
            report(np.vstack(kept)),
            flush=True,
        )
        if last:
            chains.most_final_moves = int(X("FM", 120))
            sample = settled(chains, particles, np.zeros(16), 20000)
            print("final", sample.size, time.time() - t2, report(sample.scores))
            return
        sound = errors[-CHAINS:] < 3 * np.median(errors)
        scores = particles.scores.copy()
        if count >= CHAINS:
            scores[~sound] = scores[rng.choice(np.flatnonzero(sound), np.count_nonzero(~sound))]
        power = X("PM", 0.85) / (1 + np.median(errors) ** 2 / X("PK", 30))
