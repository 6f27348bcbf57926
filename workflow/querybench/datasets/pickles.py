"""Reads the pickles of CIFAR's Python version as data. Nothing that they name is run."""

import io
import pickle
from typing import Any

import numpy as np

from querybench.core.images import Array
from querybench.support.errors import QuerybenchError

ARRAY_PARTS = {"_reconstruct", "_frombuffer", "ndarray", "dtype", "encode"}


class _Recorded:
    """Stands for whatever NumPy would have built, and keeps what it was to be built from."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __setstate__(self, parts: Any) -> None:
        self.parts = parts


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds a pickled {module}.{name}")
        # A class of its own each time, as a pickle may set a class's attributes.
        return type(name, (_Recorded,), {})


def read_batch(content: bytes, name: str) -> dict[str, Any]:
    """The entries, with `data` as a flat array of bytes."""
    try:
        found = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        batch = {_text(key): value for key, value in found.items()}
        return batch | {"data": _bytes(batch["data"])} if "data" in batch else batch
    except (pickle.UnpicklingError, EOFError, AttributeError, TypeError, ValueError) as error:
        raise QuerybenchError(f"{name} is not one of CIFAR's files: {error}") from error


def _text(value: Any) -> str:
    """Python 3 pickles bytes as a call of `encode`."""
    value = value.parts[0] if isinstance(value, _Recorded) else value
    return value if isinstance(value, str) else bytes(value).decode("latin1")


def _bytes(array: _Recorded) -> Array:
    raw = array.parts[0 if type(array).__name__ == "_frombuffer" else -1]
    if True in array.parts[3:4] or array.parts[3:4] == ("F",):
        raise ValueError("its array is stored by columns")
    return np.frombuffer(_text(raw).encode("latin1"), np.uint8)
