"""A campaign's runs as points of one inverse problem, and what the store remembers of its progress."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bochner import errors
from bochner.adaptive.inference.trials import Points
from bochner.arrays import Array, blocks
from bochner.campaign.designs import design_points, plan
from bochner.campaign.execution import Campaign
from bochner.data.runs import RunTable
from bochner.data.store import CHOSEN
from bochner.errors import InputError
from bochner.inverse.problem.experiments import Experiments
from bochner.inverse.problem.forward import Emulated
from bochner.inverse.problem.noise import Noise
from bochner.inverse.problem.readings import Readings
from bochner.inverse.problem.series import Observed
from bochner.inverse.problem.target import Target, as_modelled
from bochner.spaces.inputs.joint import Inputs
from bochner.spaces.inputs.scores import from_scores, to_scores
from bochner.spaces.outputs.outputs import Outputs

# From the outputs, which are known only once there are runs, to what was observed, the noise, and the QoI.
type Observation = Callable[[Outputs], tuple[Observed, Any, Any]]


@dataclass
class StoredProblem:
    going: Campaign
    experiments: Experiments | None
    observation: Observation
    retry: bool
    most: int  # the last run that may be made
    runs: RunTable = field(init=False)
    # `read_data` sets these three.
    readings: Readings = field(init=False)
    noise: Noise = field(init=False)
    data: Array = field(init=False)  # one row
    made_before: int = 0  # runs that the store had before any was chosen for these data

    @property
    def prior(self) -> Inputs:
        return self.going.store.inputs if self.experiments is None else self.experiments.unknown

    @property
    def runs_a_point(self) -> int:
        return 1 if self.experiments is None else len(np.unique(self.experiments.values, axis=0))

    def finish(self) -> None:
        """Make the runs that are pending. Failures are told of once, at the end."""
        with warnings.catch_warnings(action="ignore", category=errors.Warning):
            self.runs, self.retry = self.going.finish(self.most, self.retry), False

    def draw(self, count: int, seed: int) -> None:
        """Run further points of a design for the prior."""
        store = self.going.store
        if self.experiments is None:
            plan(store, store.facts.get("design", "sobol"), store.facts.get("seed", seed), count)
        else:
            done = store.count() // self.runs_a_point
            self._add(design_points(self.prior, "sobol", seed, done, done + count))
        self.finish()

    def simulate(self, scores: Array) -> Points:
        self._add(from_scores(self.prior, scores))
        self.finish()
        return self.points()

    def read_data(self) -> None:
        """Check the data and the noise against the runs so far."""
        each, observed, noise = self._readings()
        self.readings = each if self.experiments is None else self.experiments.readings(each)
        sensors = self.readings.sensors
        self.noise, self.data = Noise.of(noise, sensors), sensors.rows(observed.data)
        if len(self.data) != 1:
            raise InputError(
                f"data holds {len(self.data)} data sets of {sensors.count} sensors, and runs are chosen for one. Rows "
                "that share their unknowns are experiments, and need conditions. Otherwise fit a surrogate, and invert "
                "that."
            )
        if np.isnan(self.data).all():
            raise InputError("Every value of data is missing.")

    def target(self) -> Target:
        """It has no model. A fixed output that the data repeat exactly, such as the year, is no sensor."""
        sensed, readings, noise = self.points(as_given=True).readings, self.readings, self.noise
        is_axis = np.isclose(sensed[~np.isnan(sensed[:, 0])], self.data, 1e-9, 0).all(axis=0)
        self.data = self.data if is_axis.all() else np.where(is_axis, np.nan, self.data)
        forward = Emulated(
            prior=self.prior,
            evaluate=lambda scores: np.full((len(scores), readings.sensors.count), np.nan),
            readings=readings,
            names=readings.names,
            points=0,
            unknowns=noise.unknowns,
            logarithmic=noise.logarithmic,
        )
        return Target.of(forward, noise.likelihood, as_modelled(self.data, forward, noise.likelihood)[0])

    def points(self, as_given: bool = False) -> Points:
        """In the order in which they were asked for. Their readings are NaN if any of their runs failed.

        Under relative noise those are logarithms, unless `as_given`."""
        runs, each, inputs = self.runs, self._readings()[0], self.going.store.inputs
        failed = [inputs.table(np.array([failure.params]), "params") for failure in runs.failed]
        table, flat = np.vstack([runs.table, *failed]), runs.outputs.flatten(runs.values)
        both = np.full((len(table), each.sensors.count + each.wanted.count), np.nan)
        with np.errstate(all="ignore"):
            for rows in blocks(len(runs), flat.shape[1]):
                both[rows] = each(table[rows], flat[rows])
            sensed, wanted = np.hsplit(both, [each.sensors.count])
            sensed = np.log(sensed) if self.noise.logarithmic and not as_given else sensed
        wanted = wanted if each.wanted.needs_outputs else wanted[:, :0]
        sensed[~(np.isfinite(sensed).all(axis=1) & np.isfinite(wanted).all(axis=1))] = np.nan
        order = np.argsort(np.r_[runs.ids, [failure.id for failure in runs.failed]], kind="stable")
        groups, table = (order[:, None], table) if self.experiments is None else self._grouped(table, order)
        sensed, wanted = (own[groups].reshape(len(groups), groups.shape[1] * own.shape[1]) for own in (sensed, wanted))
        sensed[np.isnan(sensed).any(axis=1)] = np.nan
        return Points(to_scores(self.prior, table[groups[:, 0]]), sensed, wanted)

    def _grouped(self, table: Array, order: Array) -> tuple[Array, Array]:
        """The rows (points, experiments) of each point that has a run for all, and the table of the unknown inputs."""
        assert self.experiments is not None
        columns, unknown = self.experiments.columns, np.delete(table, self.experiments.columns, axis=1)
        wanted = self.going.simulator.as_given(self.experiments.tables(unknown[:1]))[:, columns]
        matches = (table[:, None, columns] == wanted).all(axis=2)
        found = defaultdict[bytes, list[Array]](list)
        for row in order[matches[order].any(axis=1)]:
            # A discrete point may have been run twice, and then each time is a point of its own.
            repeats = found[unknown[row].tobytes()]
            if not repeats or (repeats[-1][matches[row]] >= 0).any():
                repeats.append(np.full(len(wanted), -1))
            repeats[-1][matches[row]] = row
        groups = np.reshape([rows for own in found.values() for rows in own if rows.min() >= 0], (-1, len(wanted)))
        return groups[np.argsort(np.argsort(order)[groups[:, 0].astype(int)])].astype(int), unknown

    def _add(self, table: Array) -> None:
        if self.experiments is not None:
            distinct = np.sort(np.unique(self.experiments.values, axis=0, return_index=True)[1])
            table = self.experiments.tables(table).reshape(len(table), len(self.experiments), -1)[:, distinct]
        self.going.store.add(table.reshape(-1, table.shape[-1]), CHOSEN)

    def _readings(self) -> tuple[Readings, Observed, Any]:
        """Anew each time, since runs on grids of their own share one that changes as they are added."""
        runs, (observed, noise, qoi) = self.runs, self.observation(self.runs.outputs)
        first = runs.select(np.arange(min(len(runs), 2)))
        flat = first.outputs.flatten(first.values)
        with np.errstate(all="ignore"):
            readings = Readings.of(observed.observe, qoi, self.going.store.inputs, runs.outputs, first.table, flat)
        return readings.with_sensor_names(observed.sensors), observed, noise


class Memory:
    """What has been done for one data set, kept in the store so that nothing is done twice."""

    def __init__(self, problem: StoredProblem, *identity: Array) -> None:
        self.store = problem.going.store
        rounded = " ".join(f"{number:.9g}" for own in identity for number in own.ravel().tolist())
        self.name = f"inference {hashlib.sha256(rounded.encode()).hexdigest()[:16]}"

    def get(self, key: str) -> Any:
        return self.store.facts.get(self.name, {}).get(key)

    def set(self, **facts: Any) -> None:
        self.store.set(**{self.name: self.store.facts.get(self.name, {}) | facts})
