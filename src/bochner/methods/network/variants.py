"""When the default fit trains networks: one on trial, and the rest of the ensemble if that one competes."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from bochner.methods.base import Fitted
from bochner.methods.interface import Findings, Method, Variant
from bochner.methods.network.tuned import TrainedNetwork, ensemble, train_network
from bochner.methods.scouting import scouted_warp

# Networks need about this many runs to compete, and take seconds to compile.
FEWEST_RUNS_FOR_NETWORK = 100
# A network gets the scout's warps only if they are this strong: mild ones hide sums of inputs from it.
STRONG_WARP = 0.6


class NetworkMethod(Method):
    name = "network"
    reach = 1.6

    def __init__(self) -> None:
        self.trained: dict[int, TrainedNetwork] = {}

    def first_variants(self, findings: Findings) -> Iterable[Variant]:
        effort = findings.runs.effort
        if findings.methods == (self.name,):
            return self._networks(findings, range(effort.networks))
        return self._networks(findings, [0] if len(findings.runs) * effort.breadth >= FEWEST_RUNS_FOR_NETWORK else [])

    def further_variants(self, findings: Findings) -> Iterable[Variant]:
        return self._networks(findings, [k for k in range(findings.runs.effort.networks) if k not in self.trained])

    def combined(self, findings: Findings) -> Variant | None:
        if len(self.trained) < 2:
            return None
        return Variant(findings.scouts[0].view, partial(ensemble, [self.trained[k] for k in sorted(self.trained)]))

    def _networks(self, findings: Findings, numbers: Iterable[int]) -> list[Variant]:
        view, warp = findings.scouts[0].view, scouted_warp(findings.scouts[0])
        if np.linalg.norm(warp.strength * view.runs.relevance) <= STRONG_WARP:
            warp = view.runs.linear_warp

        def train(number: int) -> Fitted:
            self.trained[number] = train_network(view.runs, warp, number)
            return ensemble([self.trained[number]])

        return [Variant(view, partial(train, number)) for number in numbers]


METHOD = NetworkMethod
