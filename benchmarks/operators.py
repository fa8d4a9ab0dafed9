"""Peers for features that move: neural operators trained for a given time, and mesh morphing."""

import time
from dataclasses import replace

import numpy as np
import peers
import torch
from cases import Case
from scipy.interpolate import RBFInterpolator


def _train(network, loss, seconds, rate):
    """AdamW, with a rate that warms up and then falls to 0 as the time runs out."""
    optimiser, started = torch.optim.AdamW(network.parameters(), rate, weight_decay=1e-4), time.perf_counter()
    while (share := (time.perf_counter() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(1, 0.01 + 20 * share) * (1 + np.cos(np.pi * share)) / 2
        optimiser.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()


def _standardised(case):
    centre, deviation = case.params.mean(axis=0), case.params.std(axis=0)
    return (torch.tensor((own - centre) / deviation, dtype=torch.float32) for own in (case.params, case.test_params))


def fno(case, seconds):
    """neuraloperator's FNO on the array's grid, with each input as a constant channel. Its test error."""
    from neuralop.models import FNO

    torch.manual_seed(0)
    shape, (points, test) = case.fields.shape[1:], _standardised(case)
    mean, size = case.values.mean(), case.values.std()
    fields = torch.tensor((case.fields - mean) / size, dtype=torch.float32)
    modes = tuple(min(count, {1: 48, 2: 20, 3: 12}[len(shape)]) for count in shape)
    width = 32 if len(shape) == 1 else 20
    network = FNO(n_modes=modes, in_channels=points.shape[1], out_channels=1, hidden_channels=width, domain_padding=0.1)

    def predict(x):
        return network(0.3 * x.reshape(*x.shape, *[1] * len(shape)).expand(*x.shape, *shape))[:, 0]

    def loss():
        rows = torch.randint(len(points), (8 if len(shape) == 1 else 2,))
        return (predict(points[rows]) - fields[rows]).square().mean().sqrt()

    _train(network, loss, seconds, 5e-3)
    with torch.no_grad():
        return case.error(mean + size * torch.cat([predict(part) for part in test.split(20)]).numpy())


def deeponet(case, seconds, width=96):
    """A branch network of the inputs times a trunk network of the position, on each run's own nodes. Its test error."""
    torch.manual_seed(0)

    def perceptron(inputs):
        hidden = [layer for _ in range(3) for layer in (torch.nn.GELU(), torch.nn.Linear(width, width))]
        return torch.nn.Sequential(torch.nn.Linear(inputs, width), *hidden)

    points, test = _standardised(case)
    branch, trunk = perceptron(points.shape[1]), perceptron(2)
    runs = torch.tensor(np.repeat(np.arange(len(points)), [len(own) for own in case.values]))
    places = torch.tensor(10 * (np.vstack([mesh.points for mesh in case.meshes]) - 0.5), dtype=torch.float32)
    values = np.concatenate(case.values)
    targets = torch.tensor((values - values.mean()) / values.std(), dtype=torch.float32)

    def loss():
        rows = torch.randint(len(runs), (1024,))
        return ((branch(0.3 * points)[runs[rows]] * trunk(places[rows])).sum(1) - targets[rows]).square().mean().sqrt()

    _train(torch.nn.ModuleList([branch, trunk]), loss, seconds, 3e-3)
    with torch.no_grad():
        own = (torch.tensor(10 * (mesh.points - 0.5), dtype=torch.float32) for mesh in case.test_meshes)
        found = [(trunk(x) @ weights).numpy() for x, weights in zip(own, branch(0.3 * test), strict=True)]
    return case.error([values.mean() + values.std() * own for own in found])


def morphing(case):
    """The middle run's mesh is morphed to each shape by a thin-plate spline, and GPyTorch fits the values on it.

    It is told the true geometry of every run, the test runs included. Its test error.
    """
    middle = np.argmin((((case.params - case.params.mean(axis=0)) / case.params.std(axis=0)) ** 2).sum(axis=1))
    mesh, phase, side = case.meshes[middle], np.linspace(0, 2 * np.pi, 80, endpoint=False), np.linspace(0, 1, 20)
    square = np.unique([[a, b] for s in side for e in (0, 1) for a, b in [(s, e), (e, s)]], axis=0)

    def boundary(p):
        centre, axes, angle = case.ellipse(p)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        # The phase turns back, so that nodes slide along the ellipse and the mesh is not twisted.
        return np.vstack(
            [centre + axes * np.column_stack([np.cos(phase - angle), np.sin(phase - angle)]) @ turn, square]
        )

    spline = RBFInterpolator(boundary(case.params[middle]), np.eye(len(phase) + len(square)))(mesh.points)

    def morphed(p):
        return replace(mesh, points=spline @ boundary(p))

    runs = zip(case.params, case.meshes, case.values, strict=True)
    values = np.array([own.transfer(morphed(p).points)[0] @ u for p, own, u in runs])
    back = [morphed(p).transfer(own.points)[0] for p, own in zip(case.test_params, case.test_meshes, strict=True)]
    errors = []
    for warp in (False, True):
        predicted = peers.gpytorch_process(Case(case.params, values, None, None), warp)(case.test_params)
        errors.append(case.error([matrix @ u for matrix, u in zip(back, predicted, strict=True)]))
    return min(errors)
