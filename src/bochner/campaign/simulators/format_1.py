"""The hash by which run stores of format 1 know a Python simulator. It must never change, or those would not resume.

It covers the callable's bytecode, the functions of its own module that it names, and the numbers, strings and arrays
that any of these close over, default to or read from the module.
"""

import dis
import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from bochner.campaign.simulators.bytecode import nested_code


def fingerprint(simulator: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(simulator, {}):
        digest.update(part.encode(errors="replace") + b"\0")
    return digest.hexdigest()


def _assigned(code: CodeType) -> set[str]:
    stores = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
    return {step.argval for part in nested_code(code) for step in dis.get_instructions(part) if step.opname in stores}


def _parts(item: Any, seen: dict[int, Any]) -> Iterator[str]:
    if item is None or isinstance(item, Number | str | bytes):
        yield repr(item)
    elif isinstance(item, np.ndarray):
        yield f"{item.shape} {hashlib.sha256(item.tobytes()).hexdigest() * (item.dtype != object)}"
    elif isinstance(item, frozenset):
        yield from sorted(map(repr, item))
    elif isinstance(item, tuple):
        yield from (part for member in item for part in _parts(member, seen))
    elif id(item) not in seen:
        seen[id(item)] = item
        yield from _parts(_members(item), seen)


def _members(item: Any) -> tuple[Any, ...]:
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, item.co_consts
    if isinstance(item, FunctionType):
        code, assigned = item.__code__, _assigned(item.__code__)
        cells = dict(zip(code.co_freevars, item.__closure__ or (), strict=True))
        named = [
            item.__globals__.get(name) for part in nested_code(code) for name in part.co_names if name not in assigned
        ]
        own = [value for value in named if getattr(value, "__module__", item.__module__) == item.__module__]
        closed = [cell.cell_contents for name, cell in cells.items() if name not in assigned]
        return code, item.__defaults__, *sorted((item.__kwdefaults__ or {}).items()), *closed, *own
    if isinstance(item, partial):
        return item.func, item.args, *sorted(item.keywords.items())
    if isinstance(item, MethodType):
        return item.__func__, _settings(item.__self__, item.__func__)
    if isinstance(item, type):
        return tuple(method for method in vars(item).values() if isinstance(method, FunctionType))
    if callable(item) and isinstance(call := type(item).__call__, FunctionType):
        return call, _settings(item, call)
    if callable(item):  # compiled, perhaps around a Python function
        return getattr(item, "__name__", type(item).__name__), getattr(item, "__wrapped__", None)
    return tuple(getattr(item, field.name, None) for field in fields(item)) if is_dataclass(item) else ()


def _settings(owner: Any, method: Any) -> tuple[Any, ...]:
    """An object's public attributes, less what the method assigns and what the class computes on demand."""
    assigned = _assigned(method.__code__) if isinstance(method, FunctionType) else set()
    kept = getattr(owner, "__dict__", {}).items()
    return tuple(sorted(p for p in kept if p[0][0] != "_" and p[0] not in assigned and not _cached(owner, p[0])))


def _cached(owner: Any, name: str) -> bool:
    return isinstance(getattr(type(owner), name, None), cached_property)
