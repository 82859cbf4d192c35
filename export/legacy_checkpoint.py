"""Reads the checkpoints of PyTorch before 1.6, which PyTorch itself opens only by running their pickles.

The file is three small pickles of preamble, the saved object, the keys of its storages, and then their bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_COUNT_BYTES = 8
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class Inert:
    """Stands in for each object that a checkpoint holds beside its tensors, such as an argparse.Namespace."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def stand_in(name: str) -> type:
    """A class that runs nothing. One for a dictionary keeps its items, which may be the weights."""
    return type("Inert", (Inert,), {"__new__": lambda *_: OrderedDict()} if "dict" in name.lower() else {})


class _View(NamedTuple):
    """A tensor whose bytes come later in the file."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Imports nothing that the file names."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch._utils" and name == "_rebuild_parameter":
            return lambda view, *_: view
        return _DTYPES.get(name) or stand_in(name)

    def persistent_load(self, pid: Any) -> str:
        _, dtype, key, _, _, part_of_another = pid
        if part_of_another is not None or not isinstance(dtype, torch.dtype):
            raise pickle.UnpicklingError("an unknown kind of storage")
        self.dtypes[key] = dtype
        return key


def load_legacy(path: Path) -> Any:
    """The saved dictionaries with their tensors. Raises UnpicklingError for any file that is not whole."""
    try:
        with path.open("rb") as file:
            magic_number, _, _ = (_Unpickler(file).load() for _ in range(3))
            if magic_number != _MAGIC_NUMBER:
                raise ValueError("not a checkpoint")
            saved = (unpickler := _Unpickler(file)).load()
            keys = _Unpickler(file).load()
            rest = memoryview(bytearray(file.read()))
        storages = {}
        for key in keys:
            dtype, count = unpickler.dtypes[key], int.from_bytes(rest[:_COUNT_BYTES], "little")
            rest = rest[_COUNT_BYTES:]
            storages[key] = torch.frombuffer(rest, dtype=dtype, count=count).clone() if count else Tensor()
            rest = rest[count * dtype.itemsize :]
        return _with_tensors(saved, storages)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise pickle.UnpicklingError(error) from None


def _with_tensors(value: Any, storages: dict[str, Tensor]) -> Any:
    if isinstance(value, _View):
        return storages[value.storage].as_strided(value.shape, value.stride, value.offset)
    if isinstance(value, dict):
        return {key: _with_tensors(inner, storages) for key, inner in value.items()}
    return value
