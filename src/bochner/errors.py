"""The one error and the one warning that the library raises on its own account."""

import os
import sys
import warnings
from collections.abc import Iterable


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


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items of a list, for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
