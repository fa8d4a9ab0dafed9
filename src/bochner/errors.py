"""The errors and the one warning that the library raises on its own account."""

import os
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the row, column or argument, and the remedy."""


class Warning(UserWarning):
    """A result that stands but deserves doubt."""


def warn(message: str) -> None:
    """Issue a `Warning` that points at the caller's own code, not at the library's."""
    package, frame, level = __file__.rpartition(os.sep)[0], sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Warning, stacklevel=level)


class MissingExtra(InputError, ImportError):
    """An optional part of the library was not installed."""


def extra(module: str, name: str) -> Any:
    """A module that comes with the extra `name`."""
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtra(f"This needs the {name} extra: pip install '.[{name}]' in bochner's folder.") from None


def checked_count(value: Any, name: str, most: int | None = None, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a {'positive' if least else 'non-negative'} integer, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {int(value):,}, and the limit is {most:,}.")
    return int(value)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items of a list, for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """The count and the noun, which is in the plural unless the count is 1."""
    return f"1 {noun}" if count == 1 else f"{count} {plural or noun + 's'}"


def percent(share: float) -> str:
    """To two figures, and never with an exponent of large shares."""
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
