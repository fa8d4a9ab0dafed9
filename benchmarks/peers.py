"""Other libraries, set up as an expert would. Each takes a case and gives a function from points to fields."""

import warnings
from functools import partial
from math import comb

import numpy as np


class Pipeline:
    """Inputs scaled to about [−1, 1], and fields (or their logarithms) as POD modes."""

    def __init__(self, case, log_field=False, log_inputs=False, modes=200):
        self.logged = log_inputs & (case.params.min(axis=0) > 0)
        x = self._logs(case.params)
        self.centre, self.radius = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
        self.x = self.inputs(case.params)
        self.positive = log_field & (case.values.min(axis=0) > 0)
        self.typical = np.exp(np.log(case.values[:, self.positive]).mean(axis=0))
        values = case.values.copy()
        values[:, self.positive] = self.typical * np.log(values[:, self.positive] / self.typical)
        self.mean = values.mean(axis=0)
        left, singular, right = np.linalg.svd(values - self.mean, full_matrices=False)
        rank = min(modes, np.count_nonzero(singular > 1e-13 * singular[0]))
        size = singular[0] / np.sqrt(len(x))
        self.y, self.basis = (left * singular)[:, :rank] / size, right[:rank] * size

    def _logs(self, points):
        return np.where(self.logged, np.log(np.where(self.logged, points, 1)), points)

    def inputs(self, points):
        return (self._logs(points) - self.centre) / self.radius

    def predictor(self, model):
        def predict(points):
            fields = np.reshape(model(self.inputs(points)), (len(points), -1)) @ self.basis + self.mean
            if self.positive.any():
                fields[:, self.positive] = self.typical * np.exp(
                    np.minimum(fields[:, self.positive] / self.typical, 50)
                )
            return fields

        return predict


def gpytorch_process(case, warp=False, **transforms):
    """Two ARD squared-exponential kernels, shared by all modes, tuned by L-BFGS on the marginal likelihood."""
    import gpytorch
    import torch

    data = Pipeline(case, **transforms)
    x, y = torch.tensor(data.x), torch.tensor(data.y)
    count, dimension = x.shape
    positive = partial(gpytorch.constraints.Positive, transform=torch.exp, inv_transform=torch.log)
    parts = []
    for length, amplitude in [(2.0, 1.0), (0.8, 0.05)]:
        base = gpytorch.kernels.RBFKernel(ard_num_dims=dimension, lengthscale_constraint=positive())
        base.lengthscale = length * dimension**0.5
        parts.append(gpytorch.kernels.ScaleKernel(base, outputscale_constraint=positive()))
        parts[-1].outputscale = amplitude
    kernel = (parts[0] + parts[1]).double()
    noise = torch.tensor(-8.0, dtype=torch.float64, requires_grad=True)
    strength = torch.full((dimension,), 0.01, dtype=torch.float64, requires_grad=True)

    def features(u):
        a = 0.98 * torch.tanh(strength)
        return torch.log((1 + a * u).clamp(min=1e-3)) / torch.atanh(a) if warp else u

    def factor():
        matrix = kernel(features(x)).to_dense()
        return torch.linalg.cholesky(matrix + (noise.exp() + 1e-12 * matrix[0, 0]) * torch.eye(count))

    def closure():
        optimiser.zero_grad()
        try:
            lower = factor()
        except torch.linalg.LinAlgError:  # the line search has gone too far, and turns back at a high loss
            return torch.tensor(1e3)
        loss = (
            torch.linalg.solve_triangular(lower, y, upper=False).square().sum().log()
            + 2 * lower.diagonal().log().mean()
        )
        loss.backward()
        return loss

    optimiser = torch.optim.LBFGS([*kernel.parameters(), noise, strength], max_iter=60, line_search_fn="strong_wolfe")
    optimiser.step(closure)
    with torch.no_grad():
        weights, centres = torch.cholesky_solve(y, factor()), features(x)

    def model(u):
        with torch.no_grad():
            return (kernel(features(torch.tensor(u)), centres).to_dense() @ weights).numpy()

    return data.predictor(model)


def sklearn_process(case, smoothness=2.5, **transforms):
    """One length scale an input up to 12 inputs, tuned on the leading modes and then used for all."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    data = Pipeline(case, **transforms)
    dimension = data.x.shape[1]
    lengths = np.full(dimension if dimension <= 12 else 1, dimension**0.5).squeeze()
    kernel = kernels.ConstantKernel(1.0, (1e-4, 1e6)) * kernels.Matern(lengths, (1e-2, 1e4), smoothness)
    kernel += kernels.WhiteKernel(1e-4, (1e-12, 1))
    leading = data.y[:, :8] / data.y[:, :8].std(axis=0) ** 0.5
    tuned = GaussianProcessRegressor(kernel).fit(data.x, leading).kernel_
    return data.predictor(GaussianProcessRegressor(tuned, optimizer=None).fit(data.x, data.y).predict)


def sklearn_each_mode(case, modes=12, **transforms):
    """Each leading mode has its own length scale for each input. The other modes share theirs."""
    from scipy.optimize import minimize
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def optimiser(objective, start, bounds):
        found = minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxfun": 30})
        return found.x, found.fun

    data = Pipeline(case, **transforms)
    dimension = data.x.shape[1]
    kernel = kernels.ConstantKernel(1.0, (1e-4, 1e6)) * kernels.Matern([dimension**0.5] * dimension, (1e-2, 1e4), 2.5)
    kernel += kernels.WhiteKernel(1e-2, (1e-12, 10))
    groups = [y for y in np.hsplit(data.y, np.arange(1, modes + 1)) if y.size]
    models = [GaussianProcessRegressor(kernel, optimizer=optimiser, normalize_y=True).fit(data.x, y) for y in groups]
    return data.predictor(lambda u: np.column_stack([model.predict(u) for model in models]))


def scipy_spline(case, kernel="thin_plate_spline", **transforms):
    from scipy.interpolate import RBFInterpolator

    data = Pipeline(case, **transforms)
    return data.predictor(RBFInterpolator(data.x, data.y, kernel=kernel))


def chaospy_expansion(case, order, **transforms):
    import chaospy

    data = Pipeline(case, **transforms)
    expansion = chaospy.generate_expansion(order, chaospy.Iid(chaospy.Uniform(-1, 1), data.x.shape[1]), normed=True)
    weights = np.linalg.lstsq(expansion(*data.x.T).T, data.y)[0]
    return data.predictor(lambda u: expansion(*u.T).T @ weights)


def openturns_chaos(x, y, terms):
    """Sparse chaos by LARS with corrected leave-one-out selection, one output at a time."""
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    dimension = x.shape[1]
    order = ot.HyperbolicAnisotropicEnumerateFunction(dimension, 0.8)
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * dimension, order)
    selection = ot.LeastSquaresStrategy(ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut()))
    law = ot.JointDistribution([ot.Uniform(-1, 1)] * dimension)
    algorithm = ot.FunctionalChaosAlgorithm(ot.Sample(x), ot.Sample(y), law, ot.FixedStrategy(basis, terms), selection)
    algorithm.run()
    return algorithm.getResult()


def openturns_lars(case, modes=20, terms=None, **transforms):
    data = Pipeline(case, modes=modes, **transforms)
    model = openturns_chaos(data.x.clip(-1, 1), data.y, terms or min(3 * len(data.x), 500)).getMetaModel()
    return data.predictor(lambda u: np.array(model(u)))


def settings(case):
    """Every setting that applies to the case, by name."""
    count, dimension = case.params.shape
    moving = case.values[:, np.ptp(case.values, axis=0) > 0]
    views = {"": {}}
    if moving.min() > 0:
        views[", log u"] = {"log_field": True}
    if ((low := case.params.min(axis=0)) > 0).any() and (case.params.max(axis=0)[low > 0] / low[low > 0]).max() > 8:
        views |= {f"{name}, log inputs": view | {"log_inputs": True} for name, view in views.items()}
    orders = [p for p in range(1, 21) if comb(dimension + p, p) <= 0.8 * count and dimension <= 30]
    for name, view in views.items():
        yield f"GPyTorch{name}", partial(gpytorch_process, **view)
        yield f"GPyTorch, warps{name}", partial(gpytorch_process, warp=True, **view)
        yield f"scikit-learn Matérn 5/2{name}", partial(sklearn_process, **view)
        if case.about_mean and "log inputs" not in name:  # the published sets. It is too slow for all
            yield f"scikit-learn, each mode{name}", partial(sklearn_each_mode, **view)
        for kernel in ("thin_plate_spline", "cubic"):
            yield f"SciPy {kernel}{name}", partial(scipy_spline, kernel=kernel, **view)
        for order in orders[::-3][:3]:
            yield f"chaospy degree {order}{name}", partial(chaospy_expansion, order=order, **view)
        if dimension <= 12 and count <= 300:
            yield f"OpenTURNS LARS{name}", partial(openturns_lars, modes=12, **view)


def best(case, library=""):
    """The setting with the least test error. Choosing by the test set favours the peers."""
    errors = {}
    for name, fit in (setting for setting in settings(case) if setting[0].startswith(library)):
        with warnings.catch_warnings(action="ignore"):
            try:
                errors[name] = np.nan_to_num(case.error(fit(case)(case.test_params)), nan=np.inf)
            except (RuntimeError, ValueError, np.linalg.LinAlgError) as error:
                print(f"{name} failed: {str(error)[:80]}")
    name = min(errors, key=errors.get)
    return name, float(errors[name])
