"""The model file: a NumPy archive with one JSON header that describes a tree of records. Nothing is unpickled."""

import dataclasses
import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bochner.arrays import Array
from bochner.errors import InputError
from bochner.files.atomic import PathLike, replacing
from bochner.records import RECORDS

FORMAT_VERSION = 1
HEADER = "bochner"


def write(path: PathLike, root: Any) -> None:
    tags = {cls: tag for tag, cls in RECORDS.items()}
    arrays: dict[int, tuple[str, Array]] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return {"array": arrays.setdefault(id(item), (f"a{len(arrays)}", item))[0]}
        if isinstance(item, sparse.csr_array):
            return {"sparse": encode((item.data, item.indices, item.indptr)), "shape": encode(item.shape)}
        if isinstance(item, tuple):
            return [encode(part) for part in item]
        if type(item) in tags:
            fields = {field.name: encode(getattr(item, field.name)) for field in dataclasses.fields(item)}
            return {"record": tags[type(item)], "fields": fields}
        return item.item() if isinstance(item, np.generic) else item

    header = json.dumps({"version": FORMAT_VERSION, "root": encode(root)})
    members: dict[str, Any] = {HEADER: np.frombuffer(header.encode(), np.uint8), **dict(arrays.values())}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def read(path: PathLike) -> Any:
    with archive(path, "a bochner model") as members:
        if HEADER not in members:
            raise InputError(f"{path} is not a bochner model. Make one with `bochner fit` or `Surrogate.save`.")
        header = json.loads(members[HEADER].tobytes())
        if header["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer bochner (format {header['version']}; "
                f"this one reads up to {FORMAT_VERSION}). Upgrade bochner."
            )

        def decode(item: Any) -> Any:
            if isinstance(item, list):
                return tuple(decode(part) for part in item)
            if not isinstance(item, dict):
                return item
            if "array" in item:
                return members[item["array"]]
            if "sparse" in item:
                matrix = sparse.csr_array(decode(item["sparse"]), shape=decode(item["shape"]))
                matrix.check_format()  # SciPy's products trust the indices
                return matrix
            return RECORDS[item["record"]](**{name: decode(part) for name, part in item["fields"].items()})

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


def existing(path: PathLike) -> Path:
    if not Path(path).is_file():
        raise InputError(f"{path} is a folder, not a file." if Path(path).is_dir() else f"{path} does not exist.")
    return Path(path)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Turn the many ways in which parsers fail on a bad file into one InputError."""
    damage = zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError
    try:
        yield
    except InputError:
        raise
    except (*damage, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, truncated or not {what}: {error}") from error
