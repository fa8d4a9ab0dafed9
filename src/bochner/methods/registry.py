"""The methods of the default fit."""

from importlib import import_module

from bochner.methods.interface import Method

# Each is a folder here, whose module `variants` defines METHOD. Slow ones come first, so that the cores finish
# together.
METHODS: tuple[str, ...] = ("network", "rational", "polynomial", "kernel")
# The network of position and inputs needs the fields themselves, and not their coordinates, so it is no `Method`.
FIELD = "field"
NAMES = ("auto", *METHODS, FIELD)


def method_class(name: str) -> type[Method]:
    method: type[Method] = import_module(f"bochner.methods.{name}.variants").METHOD
    return method
