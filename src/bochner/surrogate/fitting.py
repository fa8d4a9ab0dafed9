"""`fit`: bring the arguments to one form, and hand them to the fitting pipeline."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bochner import progress
from bochner.arrays import Array
from bochner.data.combining import concatenated, mesh_for_each_run, on_own_meshes
from bochner.data.readers.runs import read_runs
from bochner.data.runs import RunTable, from_arguments
from bochner.errors import InputError, checked_count, listing, warn
from bochner.files import PathLike
from bochner.fitting.checks import checked
from bochner.fitting.pipeline import fit_model
from bochner.fitting.scales import separate_mixed_columns
from bochner.methods.base import EFFORTS
from bochner.methods.registry import FIELD, NAMES
from bochner.methods.settings import Lasso, Network
from bochner.model.model import Model
from bochner.model.summary import NO_BETTER
from bochner.names import name_order, named_columns, share_names, square_by_name
from bochner.spaces.inputs.joint import InputsLike, PointsLike, as_inputs
from bochner.spaces.outputs.gram import checked_gram
from bochner.spaces.outputs.mesh import Mesh
from bochner.spaces.outputs.quantity import Quantity
from bochner.surrogate.surrogate import Surrogate

type EffortName = Literal["quick", "normal", "thorough"]
# Points; or stored runs, as a run table, a path, or a list of those.
type RunsLike = PointsLike | RunTable | PathLike | Sequence[RunTable | PathLike]
# Weights, a dense or sparse matrix, "l2" or "h1", or a dict of those by quantity.
type GramLike = ArrayLike | sparse.sparray | sparse.spmatrix | Mapping[str, Any]
# A mesh or positions; a tuple with one for each axis; a dict by quantity; or a list with one for each run.
type MeshLike = Mesh | ArrayLike | Sequence[Mesh | ArrayLike | None] | Mapping[str, Any]


@overload
def fit(
    params: RunsLike,
    values: Mapping[str, ArrayLike],
    inputs: InputsLike | None = None,
    gram: GramLike | None = None,
    method: str | Lasso | Network = "auto",
    effort: EffortName = "normal",
    seed: int = 0,
    *,
    transforms: bool = True,
    drop_failed: bool = False,
    mesh: MeshLike | None = None,
    units: str | Mapping[str, str] | None = None,
    exclude: Iterable[int | str] = (),
) -> Surrogate[dict[str, Array]]: ...


@overload
def fit(
    params: RunsLike,
    values: ArrayLike,
    inputs: InputsLike | None = None,
    gram: GramLike | None = None,
    method: str | Lasso | Network = "auto",
    effort: EffortName = "normal",
    seed: int = 0,
    *,
    transforms: bool = True,
    drop_failed: bool = False,
    mesh: MeshLike | None = None,
    units: str | Mapping[str, str] | None = None,
    exclude: Iterable[int | str] = (),
) -> Surrogate[Array]: ...


@overload
def fit(
    params: RunsLike,
    values: None = None,
    inputs: InputsLike | None = None,
    gram: GramLike | None = None,
    method: str | Lasso | Network = "auto",
    effort: EffortName = "normal",
    seed: int = 0,
    *,
    transforms: bool = True,
    drop_failed: bool = False,
    mesh: MeshLike | None = None,
    units: str | Mapping[str, str] | None = None,
    exclude: Iterable[int | str] = (),
) -> Surrogate[Any]: ...


def fit(
    params: RunsLike,
    values: ArrayLike | Mapping[str, ArrayLike] | None = None,
    inputs: InputsLike | None = None,
    gram: GramLike | None = None,
    method: str | Lasso | Network = "auto",
    effort: EffortName = "normal",
    seed: int = 0,
    *,
    transforms: bool = True,
    drop_failed: bool = False,
    mesh: MeshLike | None = None,
    units: str | Mapping[str, str] | None = None,
    exclude: Iterable[int | str] = (),
) -> Surrogate[Any]:
    """Learn the map from a simulator's inputs to its whole output.

    Parameters
    ----------
    params : array (m, d), data frame, or dict of columns
        One run a row. Named columns are matched to the inputs by name, and an (m, K) entry of a dict is a curve.
        Without `values`, stored runs: what `run` or `read_runs` gave, the path of a store or a file, or a list of
        those.
    values : array (m, …), data frame, or dict of arrays by quantity
        An array may be a memory map. In a data frame, columns that share a stem (`u_1`, `u_2`, …) are one quantity, and
        any other column is its own. Each quantity is fitted and judged on its own scale. Only a dict gives dicts.
    inputs : list, dict by name, or Inputs, optional
        For each input (low, high), a SciPy distribution or a `Choice`. By default they are estimated from the runs.
    gram : array (K,), matrix (K, K), "l2", "h1", or dict of those by quantity, optional
        The norm: weights, a positive semi-definite matrix, or a norm on the mesh. By default the Euclidean one.
    method : str or settings object
        "auto" blends what validates best of "polynomial", "network", "rational", "kernel" and "field", which is a
        network of position and inputs for features that move. `Lasso`, `SquareRootLasso`, `ReluLasso` and `Network`
        objects give the first paper's methods as written.
    effort : {"quick", "normal", "thorough"}
        An amount of work, and never a time, so `seed` fixes the result.
    seed : int
    transforms : bool
        Whether to try input warps, principal axes and the field's logarithm.
    drop_failed : bool
        Leave out the runs whose values hold NaN or infinity. Otherwise they are refused, unless they only lack some
        values on a mesh. If most runs have such gaps, they are kept in either case.
    mesh : Mesh or positions, optional
        Where the values lie. Positions are (K,) or (K, dimension). A tuple has one for each axis, such as
        (times, mesh). A dict has one for each quantity. A list has one for each run, and `values` is then a list too:
        the nodes may move, or each run may be meshed anew.
    units : str, or dict by quantity, optional
        For reports and files. A name such as "stress [MPa]" carries its own.
    exclude : list of run ids
        Runs to leave out, such as `s.suspects`. Without ids, rows count from 0.

    Returns
    -------
    Surrogate

    Examples
    --------
    >>> inputs = {"material": bochner.Choice(["steel", "alu"]), "load": (1, 2)}
    >>> points = bochner.Inputs(inputs).sample(30)
    >>> load, modulus = points[:, 1].astype(float), np.where(points[:, 0] == "steel", 200, 70)
    >>> s = bochner.fit(points, {"stress": 50 * load, "strain": 0.05 * load / modulus}, inputs, effort="quick")
    >>> s.predict({"material": "alu", "load": 1.4})["strain"].round(6)
    array([0.001])
    >>> s["strain"].error < 1e-6
    True
    """
    if not isinstance(method, Lasso | Network) and method not in list(NAMES):
        raise InputError(f"method must be {listing(NAMES)} or a settings object, not {method!r}.")
    check_effort(effort)
    seed = checked_count(seed, "seed", least=0)
    with progress.showing("Fitting"):
        runs = checked(gathered(params, values, inputs, mesh, units), inputs, drop_failed, exclude, gaps=True)
        _check_remeshed(runs, gram, method)
        runs, grams = with_norms(runs, gram, as_one=not isinstance(method, str))
        model = fit_model(runs, grams, method, EFFORTS[effort], seed, transforms)
    if isinstance(method, str):
        _warn_if_useless(model)
    return Surrogate(model)


def check_effort(effort: str) -> None:
    if effort not in list(EFFORTS):
        raise InputError(f"effort must be one of {listing(EFFORTS)}, not {effort!r}.")


def gathered(params: Any, values: Any, inputs: InputsLike | None, mesh: Any = None, units: Any = None) -> RunTable:
    """The runs that `fit`'s arguments give, on their mesh and in their units."""
    if values is None:
        sources = params if isinstance(params, list | tuple) and params else [params]
        if not all(isinstance(source, RunTable | str | os.PathLike) for source in sources):
            raise InputError("fit needs params and values, or else stored runs.")
        laws = None if inputs is None else as_inputs(inputs)
        runs = concatenated([s if isinstance(s, RunTable) else read_runs(s, inputs=laws) for s in sources], laws)
    elif (meshes := mesh_for_each_run(values, mesh)) is not None:
        runs, mesh = on_own_meshes(params, values, meshes), None
    else:
        runs = from_arguments(params, values)
    return replace(runs, outputs=runs.outputs.on(mesh).in_units(units))


def with_norms(runs: RunTable, gram: Any, as_one: bool = False) -> tuple[RunTable, list[Any]]:
    """The runs in their final quantities, and the checked Gram matrix of each.

    One matrix for a whole array makes that one quantity, and so does `as_one`.
    """
    outputs = runs.outputs
    if isinstance(gram, Mapping) and (outputs.as_dict or not all(isinstance(w, Real) for w in gram.values())):
        given = outputs.by_quantity(gram)
    elif isinstance(gram, str):
        if all(quantity.mesh is None for quantity in outputs):
            raise InputError(f"The {gram} norm needs a mesh. Give one with `mesh` (--mesh on the command line).")
        given = [None if quantity.mesh is None else gram for quantity in outputs]
    elif gram is not None and outputs.as_dict:
        if len({quantity.size for quantity in outputs}) > 1:
            raise InputError(
                f"The quantities {listing(outputs.names)} differ in size. Give gram as a dict by quantity."
            )
        given = [gram] * len(outputs)
    else:
        outputs = outputs.merged() if gram is not None or as_one else separate_mixed_columns(runs)
        given = [gram] * len(outputs)
    quantities, grams = [], []
    for k, (quantity, own) in enumerate(zip(outputs, given, strict=True)):
        quantities.append(
            replace(quantity, norm=own if isinstance(own, str) else "Euclidean" if own is None else "given")
        )
        own = None if k in runs.remeshed else own  # each run's mesh gives its own weights
        matrix = quantity.gram(own) if isinstance(own, str) else _by_name(own, quantity)
        grams.append(checked_gram(matrix, quantity.size))
    return replace(runs, outputs=outputs.with_quantities(quantities)), grams


def _check_remeshed(runs: RunTable, gram: Any, method: Any) -> None:
    for k in runs.remeshed:
        subject = f"Each run has its own mesh{f' for {name}' if (name := runs.outputs.names[k]) else ''}, so"
        if method not in ["auto", FIELD]:
            raise InputError(f"{subject} method must be auto or {FIELD}.")
        by_quantity = isinstance(gram, Mapping) and runs.outputs.as_dict
        own = runs.outputs.by_quantity(gram)[k] if by_quantity else gram
        if own is not None and not (isinstance(own, str) and own == "l2"):
            raise InputError(f"{subject} the norm must be the Euclidean one or l2.")


def _by_name(gram: Any, quantity: Quantity) -> Any:
    """Labelled weights, or a labelled matrix, in the order of the quantity's values."""
    if (entries := named_columns(gram)) is None:
        return gram
    given, labels = [label for label, _ in entries], quantity.value_labels()
    wanted = labels if quantity.labels or share_names(labels, given) else None
    if np.ndim(entries[0][1]):
        return square_by_name(gram, wanted, "gram")
    return np.array([weight for _, weight in entries])[name_order(wanted, given, "gram")]


def _warn_if_useless(model: Model) -> None:
    pairs = zip(model.outputs.names, model.parts, strict=True)
    if useless := [name for name, part in pairs if part.validation.error_about_mean >= NO_BETTER]:
        subject = f" of {listing(useless)}" if len(model.parts) > 1 else ""
        warn(f"The fit{subject} is no better than the mean. Add runs, or check for a missing input or mismatched rows.")
