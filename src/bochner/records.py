"""The closed list of record types that a model file may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")

RECORDS: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that is saved under `tag`. The tag and the field names are part of the file format."""

    def register(cls: type[T]) -> type[T]:
        RECORDS[tag] = dataclass(frozen=True, eq=False)(cls)
        return cls

    return register
