"""One view of whatever a file holds: groups and structs, cells, arrays and text, named in any letter case."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import h5py
import numpy as np

from ..errors import InputError

MAX_METADATA_VALUES = 2**22
_MAX_DEPTH = 6


@dataclass(frozen=True)
class StoredArray:
    """An array that stays in its file until it is indexed, by one integer or slice for every axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[int | slice, ...]], np.ndarray]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def whole(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))

    def transposed(self) -> "StoredArray":
        return StoredArray(self.shape[::-1], self.dtype, lambda index: self.read(index[::-1]).T)

    def with_imaginary(self, imaginary: "StoredArray") -> "StoredArray":
        if imaginary.shape != self.shape:
            raise InputError(f"the real part is {self.shape}, but the imaginary part is {imaginary.shape}.")
        return StoredArray(
            self.shape, np.dtype(np.complex64), lambda at: self.read(at) + 1j * imaginary.read(at)
        )


def stored(array: Any) -> StoredArray:
    """Wrap an HDF5 dataset or an array in memory."""
    if array.dtype.names == ("real", "imag"):

        def read_complex(index: tuple[int | slice, ...]) -> np.ndarray:
            pairs = array[index]
            return pairs["real"] + 1j * pairs["imag"]

        return StoredArray(array.shape, np.dtype(np.complex64), read_complex)
    return StoredArray(array.shape or (), array.dtype, lambda index: np.asarray(array[index]))


class Node:
    """A value and its path. `decode` turns a stored value into a mapping, a list, text or a StoredArray."""

    def __init__(self, raw: Any, decode: Callable[[Any], Any], path: str = "") -> None:
        self.raw = raw
        self.path = path
        self._decode = decode

    @cached_property
    def _value(self) -> Any:
        return self._decode(self.raw)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {key.lower(): key for key in self._value} if isinstance(self._value, Mapping) else {}

    def _child(self, key: str) -> "Node":
        try:
            value = self._value[key]
        except KeyError:  # An HDF5 link to nothing.
            value = None
        return Node(value, self._decode, f"{self.path}/{key}".lstrip("/"))

    def names(self) -> list[str]:
        return list(self._keys.values())

    def children(self) -> list["Node"]:
        return [self._child(key) for key in self._value] if isinstance(self._value, Mapping) else []

    def items(self) -> list["Node"]:
        """The entries of a cell or a struct array. Anything else is a list of one."""
        if not isinstance(self._value, list):
            return [self]
        return [Node(item, self._decode, f"{self.path}({n})") for n, item in enumerate(self._value, 1)]

    def leaves(self, depth: int = _MAX_DEPTH) -> Iterator["Node"]:
        """Every numeric array at or below this node."""
        if self.is_numeric:
            yield self
        elif depth:
            for child in self.items() if isinstance(self._value, list) else self.children():
                yield from child.leaves(depth - 1)

    def get(self, *paths: str) -> "Node | None":
        """The first of `paths` that exists and is not empty."""
        for path in paths:
            first, _, rest = path.strip("/").partition("/")
            if (key := self._keys.get(first.lower())) is None:
                continue
            child = self._child(first if first in self._value else key)
            node = child.get(rest) if rest else child
            if node is not None and not (node.is_numeric and node.array().size == 0):
                return node
        return None

    def __getitem__(self, path: str) -> "Node":
        if (node := self.get(path)) is None:
            raise InputError(f"{f'{self.path}/{path}'.lstrip('/')} is missing.")
        return node

    def attribute(self, name: str) -> str:
        """An HDF5 attribute as text; empty where there is none."""
        return _text(self.raw.attrs.get(name, "")) if isinstance(self.raw, h5py.HLObject) else ""

    def attributes(self) -> list["Node"]:
        """The attributes of an HDF5 dataset. Those of a group are among its children."""
        attributes = self.raw.attrs.items() if isinstance(self.raw, h5py.Dataset) else ()
        return [Node(value, self._decode, f"{self.path}/{name}") for name, value in attributes]

    @property
    def is_numeric(self) -> bool:
        return isinstance(self._value, StoredArray) and self._value.dtype.kind in "biufc"

    def array(self) -> StoredArray:
        if not self.is_numeric:
            raise InputError(f"{self.path or 'it'} is not an array of numbers.")
        return self._value

    def numbers(self) -> np.ndarray:
        """A setting's values as floats, however they were stored, without axes of length one."""
        array = self.array()
        if array.size > MAX_METADATA_VALUES or array.is_complex:
            raise InputError(f"{self.path} is no setting: it is {array.dtype} of shape {array.shape}.")
        return np.atleast_1d(array.whole().astype(np.float64).squeeze())

    def number(self) -> float:
        return float(self.numbers().flat[0])

    def number_at(self, path: str, default: float) -> float:
        node = self.get(path)
        return default if node is None else node.number()

    def text(self) -> str:
        if isinstance(self._value, StoredArray):
            return _text(self._value.whole()) if self._value.size <= MAX_METADATA_VALUES else ""
        return _text(self._value)


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)  # MATLAB writes every flag as a double.
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
