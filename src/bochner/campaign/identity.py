"""Whether a store's runs came from this simulator."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass

from bochner.campaign.attempts import RunFailed, Simulator
from bochner.campaign.simulators.command import Program
from bochner.campaign.simulators.functions import Function
from bochner.data.store import FINISHED_ARRAY, Store, digest
from bochner.errors import InputError, listing

# Functions are known by their bytecode, which differs between these versions.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Watch:
    """Compares a simulator with what a store knows of it. Only entries that both sides have can differ."""

    store: Store
    simulator: Simulator
    version: str

    def accept(self, reuse: bool) -> bool:
        """Make it the store's simulator, or refuse it. Returns whether it has changed with no result to invalidate."""
        store, identity = self.store, self._identity()
        known, had_results = store.facts.get("simulator"), store.has_results
        changed = [] if known is None else self._changed(known, identity)
        # Results of format 1 lack their names and grids, which their files still have.
        outdated = changed == ["output"] or (not changed and store.count("field IS NOT NULL AND layout IS NULL"))
        if outdated and had_results and isinstance(self.simulator, Program):
            changed = self._read_again(self.simulator, changed, reuse)
        if changed and had_results and not reuse:
            may_be_python = store.facts.get("python") != PYTHON and isinstance(self.simulator, Function)
            raise InputError(
                f"The simulator has changed since the runs in {store.path} were made ({listing(changed)}). "
                + ("A function also counts as changed under a new version of Python. " if may_be_python else "")
                + "Use a new store, or pass reuse=True (--reuse on the command line) if those runs still hold."
            )
        if known is not None and "version" in known and not changed:
            # What has appeared since, such as a log, is the simulator's own doing.
            identity = {
                name: value for name, value in identity.items() if name in known or self.simulator.is_code(name)
            }
        for run in store.pending(failed=True) if changed else ():
            (store.folder(run) / FINISHED_ARRAY).unlink(missing_ok=True)  # it does not say which simulator made it
        revision = digest(identity) if known is None or changed else store.revision
        store.set(simulator=identity, revision=revision, python=PYTHON)
        store.collect()
        return bool(changed) and not had_results

    def forget_own_state(self) -> None:
        """Stop watching what the simulator has changed by running, such as its cache."""
        known, now = self.store.facts["simulator"], self._identity()
        own = [name for name in known if now.get(name) != known[name] and not self.simulator.is_code(name)]
        if own:
            kept = {name: value for name, value in known.items() if name not in own}
            self.store.set(simulator=kept, state=sorted({*own, *self.store.facts.get("state", ())}))

    def _identity(self) -> dict[str, str]:
        state = set(self.store.facts.get("state", ()))
        identity = {name: value for name, value in self.simulator.identity().items() if name not in state}
        return identity | {"version": self.version}

    def _changed(self, known: Mapping[str, str], identity: Mapping[str, str]) -> list[str]:
        if "version" not in known:
            identity = {**identity, **self.simulator.format_1_identity()}
        if not (shared := (known.keys() & identity.keys())) - {"version"}:
            return ["it is of another kind"]
        return sorted(name.replace("the simulator.", "") for name in shared if known[name] != identity[name])

    def _read_again(self, program: Program, changed: list[str], reuse: bool) -> list[str]:
        """Read the finished runs' files as the program now says, if all are still there. Returns what is still
        changed."""
        store = self.store
        finished = list(store.points("field IS NOT NULL"))
        for run in finished:
            try:
                program.read(store.folder(run))
            except RunFailed as failure:
                if changed and not reuse:
                    raise InputError(
                        f"The output to read has changed, but cannot be read from the files of run {run}: {failure} "
                        "The store is as it was."
                    ) from None
                return changed
        for run in finished:
            store.record(run, program.read(store.folder(run)))
        return []
