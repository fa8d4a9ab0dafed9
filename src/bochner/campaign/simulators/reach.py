"""A digest of everything that a Python simulator reaches, the same in every process.

It follows the user's own functions, classes and modules, the values that those read, and the files that they name.
Installed libraries count only by name. What the code itself assigns or fills, such as a counter or a cache, is left
out.
"""

import hashlib
import importlib.util
import os
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from bochner.campaign.simulators.bytecode import Usage, usage
from bochner.campaign.simulators.watched import file_digest, is_watchable

# Objects are followed this deep, and a changing dict is recorded key by key up to this size.
DEEPEST, MOST_KEYS = 24, 200
LIBRARY_FOLDERS = tuple(
    {
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        str(Path(__file__).parents[2]),
    }
)
NO_SETTINGS = (np.random.Generator, np.random.RandomState, random.Random)


def reached(simulator: Any) -> dict[str, str]:
    """By a name for each thing. Those of functions end in ()."""
    walk = _Walk()
    # A pass may find code that names more attributes, or that changes some, so passes go on until none does.
    while True:
        known = len(walk.codes)
        walk.entries.clear()
        walk.seen.clear()
        walk.entry("the simulator()", simulator, 0)
        if len(walk.codes) == known:
            return walk.entries | _named_files(walk)


def is_users(path: str | None) -> bool:
    """Whether a source file is the user's own, and no installed library's. Code without a file is the user's."""
    return path is None or not (path.startswith((*LIBRARY_FOLDERS, "<frozen")) or "-packages" in path)


def _named_files(walk: _Walk) -> dict[str, str]:
    folders = {Path(), *(Path(code.co_filename).parent for code in walk.codes)}
    entries = {}
    for text in sorted(walk.strings | walk.used("strings")):
        for path in sorted(folder / text for folder in folders if 0 < len(text) < 300):
            if is_watchable(path):
                entries[f"the file {text}"] = file_digest(path)
    for name in walk.used("imports"):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec is not None and spec.has_location and spec.origin and is_users(spec.origin):
                entries[f"the module {name}"] = file_digest(Path(spec.origin))
    return entries


class _Walk:
    def __init__(self) -> None:
        self.codes: dict[CodeType, Usage] = {}
        self.entries: dict[str, str] = {}
        self.seen: dict[int, Any] = {}  # the objects are held, so that their ids stay their own
        self.strings: set[str] = set()

    def used(self, kind: str) -> set[str]:
        return set().union(*(getattr(own, kind) for own in self.codes.values()))

    def entry(self, name: str, item: Any, depth: int) -> None:
        parts = "\0".join(self._parts(item, name.removesuffix("()"), depth))
        self.entries[name] = hashlib.sha256(parts.encode(errors="replace")).hexdigest()[:16]

    def _variables(self, variables: Mapping[str, Any], owner: str, depth: int, assigned: Collection[str]) -> None:
        """Each gets an entry of its own, so that a change can be named."""
        mutated = self.used("mutated")
        for name, value in sorted(variables.items()):
            if name in assigned:
                continue
            if name not in mutated or not isinstance(value, dict | list | set | np.ndarray | deque):
                self.entry(f"{owner}.{name}{'()' if isinstance(value, FunctionType) else ''}", value, depth + 1)
            elif isinstance(value, dict) and len(value) <= MOST_KEYS:
                # Settings may share a dict with the inputs that each run writes to it.
                for key in {key for key in value if isinstance(key, str)} - self.used("stored_keys"):
                    self.entry(f"{owner}.{name}[{key!r}]", value[key], depth + 1)

    def _parts(self, item: Any, name: str, depth: int) -> Iterator[str]:
        if item is None or isinstance(item, Number | bytes | range | np.generic):
            yield repr(item)
        elif isinstance(item, str | os.PathLike):
            self.strings.add(str(item))
            yield repr(str(item))
        elif isinstance(item, np.ndarray) and item.dtype.kind != "O":
            yield f"{item.shape} {item.dtype} {hashlib.sha256(item.tobytes()).hexdigest()}"
        elif depth > DEEPEST or isinstance(item, NO_SETTINGS):
            return
        elif isinstance(item, set | frozenset):
            yield from sorted("".join(self._parts(member, name, depth + 1)) for member in item)
        elif isinstance(item, list | tuple | np.ndarray):
            yield f"[{len(members := list(item.flat if isinstance(item, np.ndarray) else item))}"
            for k, member in enumerate(members):
                yield from self._parts(member, f"{name}[{k}]", depth + 1)
        elif isinstance(item, Mapping) and item is not os.environ:
            keys = {"".join(self._parts(key, name, depth + 1)): key for key in item}
            for text, key in sorted(keys.items()):
                yield from (text, *self._parts(item[key], f"{name}[{text}]", depth + 1))
        elif isinstance(item, CodeType):
            yield from self._parts((item.co_code, item.co_names, item.co_consts), name, depth + 1)
        elif id(item) not in self.seen:
            self.seen[id(item)] = item
            yield from self._parts(self._described(item, name, depth), name, depth + 1)

    def _described(self, item: Any, name: str, depth: int) -> Any:
        """What stands for an object in its own entry. What it refers to gets further entries."""
        if isinstance(item, FunctionType):
            return self._function(item, name, depth)
        if isinstance(item, partial):
            return item.func, item.args, item.keywords
        if isinstance(item, MethodType):
            return item.__func__, item.__self__
        if isinstance(item, property | cached_property | staticmethod | classmethod):
            return [getattr(item, part, None) for part in ("fget", "func", "__func__")]
        if isinstance(item, ModuleType):
            if getattr(item, "__file__", None) and is_users(item.__file__):
                self._members(vars(item), name, depth)
            return item.__name__
        if isinstance(item, type):
            if _is_users_class(item):
                members = {
                    key: value
                    for base in item.__mro__[::-1]
                    if _is_users_class(base)
                    for key, value in vars(base).items()
                }
                self._members(members, name, depth, always=("__call__", "__getitem__"))
                if "__init__" in members and name.rpartition(".")[2] != "__class__":
                    self._constructor(members["__init__"], name, depth)
            return item.__qualname__
        return self._instance(item, name, depth)

    def _function(self, function: FunctionType, name: str, depth: int) -> Any:
        code, closure = function.__code__, {}
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is still empty
                closure[variable] = cell.cell_contents
        if not is_users(code.co_filename):  # perhaps a decorator around the user's own
            return function.__qualname__, [value for value in closure.values() if callable(value)]
        own = self.codes.setdefault(code, usage(code))
        defaults = dict(
            zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        )
        named = {key: function.__globals__[key] for key in own.names if key in function.__globals__}
        self._variables(
            named | closure | defaults | (function.__kwdefaults__ or {}), name, depth, self.used("assigned")
        )
        return code

    def _constructor(self, function: Any, name: str, depth: int) -> None:
        """Of a class that the simulator makes itself. What it assigns are settings, so it does not count as
        assigning."""
        self.entry(f"{name}.__init__()", function, depth + 1)
        if isinstance(function, FunctionType) and function.__code__ in self.codes:
            self.codes[function.__code__] = self.codes[function.__code__]._replace(assigned=frozenset())

    def _members(self, members: Mapping[str, Any], name: str, depth: int, always: Sequence[str] = ()) -> None:
        """Of a module or a class, those that the code mentions."""
        wanted = {key for key in self.used("names") | self.used("strings") if not key.startswith("__")} | set(always)
        self._variables({key: members[key] for key in wanted & members.keys()}, name, depth, self.used("assigned"))

    def _instance(self, item: Any, name: str, depth: int) -> Any:
        kind = type(item)
        if (
            callable(item) and not _is_users_class(kind) and hasattr(item, "__name__")
        ):  # compiled, perhaps around the user's own
            return item.__name__, getattr(item, "__wrapped__", None), getattr(item, "pyfunc", None)
        try:
            reduced = item.__reduce_ex__(2)
        except Exception:  # a lock, a file or a socket, which each fail in their own way
            reduced = (None, (), getattr(item, "__dict__", None))
        arguments, state = (reduced, None) if isinstance(reduced, str) else (*reduced[1:], None)[:2]
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):  # attributes, and slots
            state = (state[0] or {}) | state[1]
        if _is_users_class(kind):
            self.entry(f"{name}.__class__", kind, depth + 1)
        if not isinstance(state, dict):
            return kind.__qualname__, arguments, state
        settings = {
            str(key): value
            for key, value in state.items()
            if not isinstance(getattr(kind, str(key), None), cached_property)
        }
        self._variables(settings, name, depth, self.used("assigned"))
        return kind.__qualname__, arguments


def _is_users_class(kind: type) -> bool:
    if kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"} and kind.__module__ != "builtins":
        return False
    if kind.__module__ == "builtins":  # a class from `exec` has functions, and a compiled one has none
        return any(isinstance(member, FunctionType) for member in vars(kind).values())
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None))
