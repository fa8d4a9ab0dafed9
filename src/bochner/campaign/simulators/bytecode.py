"""What a function's bytecode shows about the names that it reads and changes."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

MUTATORS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "fill", "put"),
}
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_FAST", "LOAD_FAST_BORROW")


class Usage(NamedTuple):
    names: frozenset[str]  # of the globals, attributes and modules that it mentions
    strings: frozenset[str]  # its constants of text
    imports: frozenset[str]
    assigned: frozenset[str]  # globals, attributes and enclosing variables that it sets
    mutated: frozenset[str]  # those whose contents it changes
    stored_keys: frozenset[str]  # constant keys that it sets in a dict


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def usage(code: CodeType) -> Usage:
    found: dict[str, set[str]] = {name: set() for name in Usage._fields}
    for part in nested_code(code):
        steps = list(dis.get_instructions(part))
        found["names"].update(part.co_names)
        found["strings"].update(constant for constant in part.co_consts if isinstance(constant, str))
        for k, step in enumerate(steps):
            if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                found["assigned"].add(step.argval)
            elif step.opname == "IMPORT_NAME":
                found["imports"].add(step.argval)
            elif step.opname in _LOADS and step.argval in MUTATORS and steps[k - 1].opname in _LOADS:
                found["mutated"].add(steps[k - 1].argval)
            elif step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
                inside = [earlier for earlier in steps[max(0, k - 60) : k] if _lies_within(earlier, step)]
                starts = [own.argval for own in inside if own.opname in _LOADS and _start(own) == _start(step)]
                found["mutated"].update(starts[-1:])
                found["stored_keys"].update(
                    own.argval for own in inside if own.opname == "LOAD_CONST" and isinstance(own.argval, str)
                )
    return Usage(**{name: frozenset(members) for name, members in found.items()})


def _start(step: dis.Instruction) -> tuple[int, int]:
    return (step.positions.lineno or 0, step.positions.col_offset or 0) if step.positions else (0, 0)


def _lies_within(step: dis.Instruction, whole: dis.Instruction) -> bool:
    """In the source text."""

    def end(own: dis.Instruction) -> tuple[int, int]:
        return (own.positions.end_lineno or 0, own.positions.end_col_offset or 0) if own.positions else (0, 0)

    return _start(whole) <= _start(step) and end(step) <= end(whole)
