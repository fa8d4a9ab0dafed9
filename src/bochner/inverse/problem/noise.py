"""The kinds of noise that users name, and their likelihood once the sensors are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bochner.arrays import Array, real_array
from bochner.errors import InputError, listing
from bochner.inverse.problem.likelihoods import Counts, GaussianNoise, Likelihood, OwnLikelihood
from bochner.inverse.problem.scaled import LaplaceNoise, NormalNoise, Sizes, StudentNoise, WithDiscrepancy
from bochner.inverse.problem.sensors import Sensors
from bochner.names import match_names, named_columns, split_index
from bochner.spaces.inputs.joint import Inputs, as_variable

# With a discrepancy and any unknown size, each evaluation factorises a matrix of this order.
MOST_CORRELATED = 200
# A discrepancy's default correlation length, as a share of the sensors' extent.
USUAL_LENGTH = 0.25
MOST_UNKNOWNS = 64


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A smooth error of the simulator itself: a Gaussian process over the sensors, and a separate one in each group.

    Parameters
    ----------
    scale : float, array (sensors,), distribution, or dict by sensor or group
        Its standard deviation. A distribution is estimated, once for each group.
    positions : array (sensors,) or (sensors, dim), optional
        Where or when the sensors read. By default the number in their names, as in `level(2.5)`, or else their order.
    length : float or distribution, optional
        The distance over which it is correlated. By default a quarter of the positions' extent.

    Examples
    --------
    >>> noise = bochner.Gaussian(0.01, discrepancy=bochner.Discrepancy(0.1, positions=t[::10]))
    >>> bochner.invert(s, observe=np.eye(50)[::10], noise=noise)
    Posterior(2 inputs, 5 sensors, 2 quantities)
    """

    scale: Any
    positions: Any = None
    length: Any = None


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Normal noise.

    Parameters
    ----------
    scale : float, array (sensors,), covariance (sensors, sensors), distribution, or dict by sensor or group
        A number is a standard deviation. A SciPy distribution is the prior of an unknown one, which is estimated.
    groups : sequence of labels, dict by sensor or quantity, or "quantity", optional
        A label for each sensor. An unknown scale is estimated once for each label. "quantity" labels each sensor by its
        name without its number, as `level` for `level(2.5)`.
    discrepancy : Discrepancy, optional

    Examples
    --------
    >>> noise = bochner.Gaussian(stats.lognorm(1, scale=0.1), groups=["early", "early", "late", "late", "late"])
    >>> estimate = bochner.invert(s, observe=np.eye(50)[::10], noise=noise).expect([2.0, 1.5, 1.3, 0.9, 0.8])
    >>> estimate.noise_names, estimate.noise.shape
    (('noise early', 'noise late'), (1, 2))
    """

    scale: Any
    groups: Any = None
    discrepancy: Discrepancy | None = None


class LogNormal(Gaussian):
    """Relative noise: log(data) is normal about log(reading). The arguments are `Gaussian`'s, for the logarithms.

    Examples
    --------
    >>> bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=bochner.LogNormal(0.05)).expect([2.0, 0.6]).mean.round(1)
    array([[1.2, 2. ]])
    """


@dataclass(frozen=True, eq=False)
class StudentT:
    """Independent noise with Student's heavy tails, so that outliers pull little.

    Parameters
    ----------
    scale, groups
        As in `Gaussian`, but with no covariance.
    df : float
        The degrees of freedom. The fewer, the heavier the tails.

    Examples
    --------
    >>> post = bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=bochner.StudentT(0.05, df=4))
    >>> post.expect([2.0, 0.6]).mean.round(1)
    array([[1.2, 2. ]])
    """

    scale: Any
    df: float = 4.0
    groups: Any = None


@dataclass(frozen=True, eq=False)
class Laplace:
    """Independent noise of density exp(−|η|/scale)/(2·scale) at each sensor.

    Parameters
    ----------
    scale, groups
        As in `Gaussian`, but with no covariance.

    Examples
    --------
    >>> post = bochner.invert(s, observe=np.eye(50)[[0, -1]], noise=bochner.Laplace(0.05))
    >>> post.expect([2.0, 0.7]).mean.shape
    (1, 2)
    """

    scale: Any
    groups: Any = None


@dataclass(frozen=True)
class Poisson:
    """The data are counts, and the readings are their expected values.

    Examples
    --------
    >>> post = bochner.invert(s, observe=1000 * np.eye(50)[[0, -1]], noise=bochner.Poisson())
    >>> post.expect([2000, 600]).mean.round(1)
    array([[1.2, 2. ]])
    """


# A function takes one data set (sensors,) and readings (n, sensors), and gives n log-likelihoods.
type NoiseLike = (
    ArrayLike | Mapping[str, Any] | Gaussian | StudentT | Laplace | Poisson | Callable[[Array, Array], ArrayLike]
)


def check_given(noise: Any) -> None:
    if noise is None:
        raise InputError("noise is required: the standard deviation of the sensors' error, or its distribution.")
    if isinstance(noise, type):
        raise InputError(f"noise is the class {noise.__name__} itself. Call it, as in {noise.__name__}(…).")


@dataclass(frozen=True)
class Noise:
    likelihood: Likelihood
    unknowns: Inputs | None = None
    logarithmic: bool = False  # whether the likelihood is that of the logarithms of data and readings

    @staticmethod
    def of(noise: Any, sensors: Sensors) -> Noise:
        if isinstance(noise, Poisson):
            return Noise(Counts())
        if callable(noise) and not _is_distribution(noise):
            return Noise(OwnLikelihood(noise, np.ones(sensors.count, bool)))
        noise = noise if isinstance(noise, Gaussian | StudentT | Laplace) else Gaussian(noise)
        found = _Unknowns(sensors, *_groups(noise.groups, sensors))
        likelihood = _gaussian(noise, found) if isinstance(noise, Gaussian) else _heavy_tailed(noise, found)
        if len(found.priors) > MOST_UNKNOWNS:
            raise InputError(f"The noise has {len(found.priors)} unknowns, and the limit is {MOST_UNKNOWNS}.")
        return Noise(likelihood, Inputs(found.priors) if found.priors else None, isinstance(noise, LogNormal))


@dataclass(frozen=True)
class _Unknowns:
    """Gathers the priors of the sizes that are to be estimated."""

    sensors: Sensors
    labels: list[str]  # of the groups: one empty label if there are none
    groups: Array  # each sensor's
    priors: dict[str, Any] = field(default_factory=dict)

    def by_sensor(self, scale: Any, name: str) -> Sizes | Array:
        """A size for each sensor, or a covariance matrix."""
        labels, groups, is_grouped = self.labels, self.groups, self.labels != [""]
        if _is_distribution(scale):
            entries = [scale] * len(labels)
        elif isinstance(scale, Mapping) and is_grouped and {str(key) for key in scale} & set(labels):
            entries = [list(scale.values())[k] for k in match_names(labels, list(map(str, scale)), name, "group")]
        elif isinstance(scale, Mapping) and any(map(_is_distribution, scale.values())):
            labels, entries = list(map(str, scale)), list(scale.values())
            groups = self.sensors.in_order({label: k for k, label in enumerate(labels)}, name).astype(int)
        elif isinstance(scale, list | tuple) and is_grouped and len(scale) == len(labels) != len(groups):
            entries = list(scale)
        elif isinstance(scale, list | tuple) and any(map(_is_distribution, scale)):
            raise InputError(f"{name} lists distributions. Give one with groups, or a dict of them by group or sensor.")
        else:
            given, count = self.sensors.in_order(scale, name), self.sensors.count
            if given.shape == (count, count):
                return given
            if given.size not in (1, count):
                raise InputError(f"{name} has shape {given.shape}, but there are {count} sensors.")
            return Sizes(_positive(given.ravel(), name) * np.ones(count), np.full(count, -1))
        return self.sizes(entries, [f"{name} {label}".strip() for label in labels])[groups]

    def sizes(self, entries: Sequence[Any], names: Sequence[str]) -> Sizes:
        known, columns = np.full(len(entries), np.nan), np.full(len(entries), -1)
        for k, (entry, name) in enumerate(zip(entries, names, strict=True)):
            if not _is_distribution(entry):
                known[k] = _positive(entry, name).item()
                continue
            columns[k], self.priors[name] = len(self.priors), as_variable(entry, name)
            if self.priors[name].bounds[0] < 0:
                raise InputError(
                    f"The distribution of {name} allows negative values. Use one that does not, such as "
                    "stats.lognorm(1, scale=0.1) or stats.halfnorm(scale=0.1)."
                )
        return Sizes(known, columns)


def _is_distribution(given: Any) -> bool:
    return hasattr(given, "ppf") or hasattr(given, "icdf")


def _positive(sizes: Any, name: str) -> Array:
    array = real_array(sizes, name).astype(float)
    if not ((array > 1e-140) & (array < 1e140)).all():
        raise InputError(f"{name} must be a positive number, or one for each sensor.")
    return array


def _groups(groups: Any, sensors: Sensors) -> tuple[list[str], Array]:
    """The labels in the order in which they first occur, and each sensor's position among them."""
    if groups is None:
        return [""], np.zeros(sensors.count, int)
    if isinstance(groups, str):
        if groups != "quantity":
            raise InputError(f"groups must be a label for each sensor, or 'quantity', not {groups!r}.")
        groups = [split_index(label)[0] for label in sensors.own_labels]
    columns = named_columns(groups)
    given = np.array(groups if columns is None else [np.ravel(label)[0] for _, label in columns], dtype=str)
    labels = list(dict.fromkeys(given.ravel().tolist()))
    codes = np.reshape([labels.index(label) for label in given.flat], given.shape)
    if columns is not None:
        codes = sensors.in_order({name: code for (name, _), code in zip(columns, codes, strict=True)}, "groups")
    else:
        codes = sensors.repeated(codes.ravel())
    if codes.shape != (sensors.count,):
        raise InputError(
            f"groups has {given.size} labels ({listing(labels)}), but there are {sensors.count} sensors. Give one "
            "for each sensor."
        )
    return labels, codes.astype(int)


def _heavy_tailed(noise: StudentT | Laplace, found: _Unknowns) -> Likelihood:
    scales, nothing_added = found.by_sensor(noise.scale, "noise"), np.zeros(found.sensors.count)
    if not isinstance(scales, Sizes):
        raise InputError(f"{type(noise).__name__}'s scale must be a positive number, or one for each sensor.")
    if isinstance(noise, Laplace):
        return LaplaceNoise(scales, nothing_added)
    if not (isinstance(noise.df, Real) and 0 < float(noise.df) < np.inf):
        raise InputError(f"df must be a positive number, such as 4, not {noise.df!r}.")
    return StudentNoise(scales, nothing_added, float(noise.df))


def _gaussian(noise: Gaussian, found: _Unknowns) -> Likelihood:
    scales, count = found.by_sensor(noise.scale, "noise"), found.sensors.count
    fixed = np.zeros((count, count))
    if not isinstance(scales, Sizes):
        fixed, scales = _checked_covariance(scales), Sizes(np.zeros(count), np.full(count, -1))
    if (discrepancy := noise.discrepancy) is None:
        known = scales.are_known
        return GaussianNoise(fixed + np.diag(scales.known**2)) if known else NormalNoise(scales, np.zeros(count))
    discrepancy = discrepancy if isinstance(discrepancy, Discrepancy) else Discrepancy(discrepancy)
    if not isinstance(sizes := found.by_sensor(discrepancy.scale, "discrepancy"), Sizes):
        raise InputError("The discrepancy's scale must be a positive number, or one for each sensor.")
    distances, extent = _distances(discrepancy.positions, found)
    length = USUAL_LENGTH * extent if discrepancy.length is None else discrepancy.length
    joint = WithDiscrepancy(fixed, scales, sizes, found.sizes([length], ["discrepancy length"]), distances)
    if not found.priors:
        return GaussianNoise(joint.covariances(np.zeros((1, 0)))[0])
    if count > MOST_CORRELATED:
        raise InputError(
            f"There are {count:,} sensors, and the limit for a discrepancy with unknown sizes is {MOST_CORRELATED}. "
            "Give the sizes as numbers, or use fewer sensors."
        )
    return joint


def _distances(positions: Any, found: _Unknowns) -> tuple[Array, float]:
    """Between the sensors, and the positions' extent. The range of each condition counts as that extent."""
    from scipy.spatial.distance import cdist

    sensors, same_group = found.sensors, found.groups[:, None] == found.groups
    if positions is None:
        numbers = [split_index(label)[1] for label in sensors.own_labels]
        in_group = np.tril(same_group[: len(numbers), : len(numbers)], -1).sum(axis=1)
        positions = [own[0] for own in numbers] if all(numbers) and sensors.names else in_group
    places = real_array(positions, "positions").astype(float)
    places = np.column_stack([sensors.repeated(column) for column in places.reshape(max(len(places), 1), -1).T])
    if len(places) != sensors.count or not np.isfinite(places).all():
        raise InputError(f"The discrepancy needs a finite position for each of the {sensors.count} sensors.")
    extent = float(np.linalg.norm(np.ptp(places, axis=0))) or 1.0
    places = np.hstack([places, extent * sensors.condition_shares])
    return np.where(same_group, cdist(places, places), np.inf), extent


def _checked_covariance(given: Array) -> Array:
    if not (np.isfinite(given).all() and (given.diagonal() > 0).all()):
        raise InputError("The noise covariance is not positive definite: it must be finite, with a positive diagonal.")
    correlation = given / np.sqrt(np.outer(given.diagonal(), given.diagonal()))
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("The noise covariance is not symmetric.")
    if np.linalg.eigvalsh(correlation)[0] <= 1e-13:
        raise InputError("The noise covariance is not positive definite. Add each sensor's own variance to it.")
    return (given + given.T) / 2
