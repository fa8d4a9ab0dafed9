"""Frozen dataclasses that can be saved in a container."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False)
def record[T](tag: str) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that is saved under `tag`. The tag and the field names are part of the file format."""

    def decorate(cls: type[T]) -> type[T]:
        cls.TAG = tag  # type: ignore[attr-defined]
        return dataclass(frozen=True, eq=False)(cls)

    return decorate


def by_tag(*classes: Any) -> dict[str, Callable[..., Any]]:
    """The table that `container.read` takes."""
    return {cls.TAG: cls for cls in classes}
