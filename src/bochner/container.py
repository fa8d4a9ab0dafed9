"""A NumPy archive with one JSON header that describes a tree of records. Nothing is unpickled."""

import dataclasses
import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.files import PathLike, existing, reading, replacing

FORMAT_VERSION = 2
HEADER = "bochner"

# For each tag that a file may hold, what builds the object from its fields.
Records = Mapping[str, Callable[..., Any]]


def write(path: PathLike, root: Any) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        dump(file, root)


def dump(file: BinaryIO, root: Any) -> None:
    """`root` is a tree of records, tuples, arrays, sparse matrices and plain JSON values."""
    arrays: dict[int, tuple[str, Array]] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return {"array": arrays.setdefault(id(item), (f"a{len(arrays)}", item))[0]}
        if isinstance(item, sparse.csr_array):
            return {"sparse": encode((item.data, item.indices, item.indptr)), "shape": encode(item.shape)}
        if isinstance(item, tuple):
            return [encode(part) for part in item]
        if "TAG" in vars(type(item)):
            fields = {field.name: encode(getattr(item, field.name)) for field in dataclasses.fields(item)}
            return {"record": item.TAG, "fields": fields}
        return item.item() if isinstance(item, np.generic) else item

    header = json.dumps({"version": FORMAT_VERSION, "root": encode(root)})
    members: dict[str, Any] = {HEADER: np.frombuffer(header.encode(), np.uint8), **dict(arrays.values())}
    np.savez(file, allow_pickle=False, **members)


def to_bytes(root: Any) -> bytes:
    """Equal trees give equal bytes."""
    dump(buffer := io.BytesIO(), root)
    return buffer.getvalue()


def read(path: PathLike, records: Records) -> Any:
    with archive(path, "a bochner model") as members:
        return _decoded(members, records, str(path))


def from_bytes(content: bytes, records: Records, source: str) -> Any:
    with reading(source, "written by bochner"), np.lib.npyio.NpzFile(io.BytesIO(content)) as members:
        return _decoded(members, records, source)


def _decoded(members: Any, records: Records, source: str) -> Any:
    if HEADER not in members:
        raise InputError(f"{source} is not a bochner model. Make one with `bochner fit` or `Surrogate.save`.")
    header = json.loads(members[HEADER].tobytes())
    if header["version"] > FORMAT_VERSION:
        raise InputError(
            f"{source} was written by a newer bochner (format {header['version']}; "
            f"this one reads up to {FORMAT_VERSION}). Upgrade bochner."
        )
    array = cache(members.__getitem__)  # records that shared an array share it again

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(decode(part) for part in item)
        if not isinstance(item, dict):
            return item
        if "array" in item:
            return array(item["array"])
        if "sparse" in item:
            matrix = sparse.csr_array(decode(item["sparse"]), shape=decode(item["shape"]))
            matrix.check_format()  # SciPy's products trust the indices
            return matrix
        return records[item["record"]](**{name: decode(part) for name, part in item["fields"].items()})

    return decode(header["root"])


def holds_model(path: PathLike) -> bool:
    """Whether the file starts as a model does. A truncated one counts."""
    with Path(path).open("rb") as file:
        start = file.read(64)
    return start.startswith(b"PK") and f"{HEADER}.npy".encode() in start


@contextmanager
def archive(path: PathLike, what: str) -> Iterator[Any]:
    """An open .npz file. Whatever shows inside the block that it is not `what` becomes an InputError."""
    with existing(path).open("rb") as file, reading(path, what), np.lib.npyio.NpzFile(file) as members:
        yield members
