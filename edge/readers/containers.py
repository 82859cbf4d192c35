"""Opens HDF5, MATLAB, NumPy and picture files as trees, telling them apart by their first bytes."""

import struct
import tokenize
import warnings
import zipfile
import zlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from math import prod
from pathlib import Path
from typing import IO, Any, Literal

import h5py
import hdf5plugin  # noqa: F401  Registers Blosc, which zea compresses with.
import numpy as np
import psutil

from ..errors import InputError
from ..hdf5_caches import with_small_index_cache
from .tree import MAX_METADATA_VALUES, Node, StoredArray, stored

Kind = Literal["HDF5", "MATLAB v5", "MATLAB v7.3", "NumPy .npy", "NumPy .npz", "picture"]
_SIGNATURES: dict[bytes, Kind] = {
    b"\x89HDF": "HDF5",
    b"MATLAB 7": "MATLAB v7.3",
    b"MATLAB": "MATLAB v5",
    b"\x93NUMPY": "NumPy .npy",
    b"PK\x03\x04": "NumPy .npz",
    b"\x89PNG": "picture",
    b"II*\x00": "picture",
    b"MM\x00*": "picture",
}
# Deflate cannot pass 1,032 to 1, and only a blank recording comes near that.
_MAX_COMPRESSION = 10_000
_CHUNK_CACHE_BYTES = 2**25
# How the libraries, and our indexing of what they return, fail on a file that is cut short or mislaid.
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, LookupError, TypeError, ValueError, OverflowError, MemoryError),
    *(zipfile.BadZipFile, zlib.error, struct.error, SyntaxError, tokenize.TokenError),
)


@dataclass(frozen=True)
class Container:
    path: Path
    kind: Kind
    root: Node

    @property
    def is_matlab(self) -> bool:
        return self.kind.startswith("MATLAB")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn every failure to read `path` into one line that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except BlockingIOError:
        raise InputError(f"{path} is still being written by another program. Read a copy of it.") from None
    except _DAMAGE as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is truncated or damaged ({cause}). Copy or save it again.") from error


def kind_of(path: Path) -> Kind | None:
    with path.open("rb") as file:
        start = file.read(16)
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    return "HDF5" if h5py.is_hdf5(path) else None  # HDF5 may follow a user's block.


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    with ExitStack() as stack:
        kind, decode = kind_of(path), _decode
        if kind in ("HDF5", "MATLAB v7.3"):
            raw = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES))
            with_small_index_cache(raw)
            decode = partial(_decode_hdf5 if kind == "HDF5" else _decode_matlab, raw)
        elif kind == "MATLAB v5":
            raw = _load_matlab(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)
        elif kind == "NumPy .npy":
            with path.open("rb") as stream:
                raw = {"array": _mapped_npy(path, stream, 0, path.stat().st_size)}
        elif kind == "NumPy .npz":
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            raw = {member.filename[:-4]: _npz_member(path, archive, member) for member in members}
        elif kind == "picture":
            raw = {"picture": _load_picture(path)}
        elif path.stat().st_size == 0:
            raise InputError("the file is empty.")
        else:
            raise InputError("this is not an HDF5, UFF, MATLAB (v5 to v7.3), .npy or .npz file.")
        yield Container(path, kind, Node(raw, decode))


def check_fits_in_memory(name: str, size_bytes: int) -> None:
    if size_bytes > psutil.virtual_memory().available:
        raise InputError(
            f"{name} declares {size_bytes / 1e9:.3g} GB that can only be read whole, more than the free "
            "memory. Save it as MATLAB v7.3, HDF5 or .npy, which are read frame by frame."
        )


def _check_declared(name: str, declared_bytes: int, possible_bytes: int) -> None:
    if declared_bytes > possible_bytes:
        raise InputError(
            f"{name} declares {declared_bytes:,} bytes, more than the file holds: it is truncated or damaged."
        )


def _decode(value: Any) -> Any:
    if isinstance(value, Mapping | list | str | bytes | StoredArray):
        return value
    if hasattr(value, "_fieldnames"):
        return {name: getattr(value, name) for name in value._fieldnames}
    array = np.asarray(value)
    return list(array.ravel("F")) if array.dtype == object and array.ndim else stored(array)


def _decode_hdf5(file: h5py.File, value: Any) -> Any:
    if isinstance(value, h5py.Group):
        return ChainMap(value, value.attrs)  # type: ignore[arg-type]
    if not isinstance(value, h5py.Dataset):
        return _decode(value)
    if value.shape is None:
        return stored(np.empty(0))
    if not (value.is_virtual or value.external):
        _check_declared(value.name or "", value.nbytes, _MAX_COMPRESSION * file.id.get_filesize())
    return stored(value)


def _decode_matlab(file: h5py.File, value: Any) -> Any:
    """MATLAB keeps cells and struct arrays as references, and the axes of every array in reverse."""

    def references(dataset: h5py.Dataset) -> list[h5py.Reference]:
        _check_declared(dataset.name or "", dataset.nbytes, 8 * MAX_METADATA_VALUES)
        return list(dataset[()].ravel())

    def is_references(node: Any) -> bool:
        return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is not None

    if isinstance(value, h5py.Reference):
        value = file[value]
    if isinstance(value, h5py.Group):
        fields = {name: field for name, field in value.items() if not name.startswith("#")}
        if fields and all(
            is_references(field) and "MATLAB_class" not in field.attrs for field in fields.values()
        ):
            rows = zip(*map(references, fields.values()), strict=True)
            structs = [dict(zip(fields, row, strict=True)) for row in rows]
            return structs if len(structs) > 1 else structs[0]
        return fields
    if not isinstance(value, h5py.Dataset):
        return value
    if value.attrs.get("MATLAB_empty"):
        return stored(np.empty(0))
    if is_references(value):
        cell = references(value)
        return cell if len(cell) != 1 else _decode_matlab(file, cell[0])
    array = _decode_hdf5(file, value).transposed()
    if value.attrs.get("MATLAB_class") == b"char" and array.size <= MAX_METADATA_VALUES:
        return "".join(map(chr, array.whole().ravel()))
    return array


@lru_cache(maxsize=1)
def _load_matlab(path: Path, modified_ns: int, size_bytes: int) -> dict[str, Any]:
    """A v5 file can only be loaded whole, so the last one is kept from its checking until its reading."""
    import scipy.io

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # SciPy loads a file with MATLAB objects (strings, dates), but warns of them and cannot list them.
            warnings.simplefilter("ignore", scipy.io.matlab.MatReadWarning)
            with suppress(TypeError):
                for name, shape, _ in scipy.io.whosmat(file):
                    _check_declared(name, prod(shape), _MAX_COMPRESSION * size_bytes)
                    check_fits_in_memory(name, 2 * prod(shape))
            variables = scipy.io.loadmat(file, squeeze_me=True, struct_as_record=False)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


forget_loaded = _load_matlab.cache_clear


def _load_picture(path: Path) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(path) as picture:
            if picture.mode.startswith("I"):
                return np.asarray(picture) / 65_535
            return np.asarray(picture if picture.mode == "F" else picture.convert("L"))
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _mapped_npy(path: Path, stream: IO[bytes], start: int, size_bytes: int) -> StoredArray:
    shape, is_fortran, dtype = _npy_header(stream)
    header_bytes = stream.tell()
    if not dtype.hasobject:
        _check_declared("the array", prod(shape) * dtype.itemsize, size_bytes - header_bytes)

    def read(index: tuple[int | slice, ...]) -> np.ndarray:
        if dtype.hasobject:
            raise InputError("it holds pickled objects, which are never loaded. Save plain arrays.")
        # Mapped afresh each time, so that the pages of earlier frames do not stay resident.
        mapped = np.memmap(path, dtype, "r", start + header_bytes, shape or 1, "F" if is_fortran else "C")
        return np.array(mapped[index] if shape else mapped[0])

    return StoredArray(shape, dtype, read)


def _npz_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredArray:
    with archive.open(member) as stream, path.open("rb") as file:
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset + 26)  # The lengths of the name and extras that precede the data.
            skipped = sum(struct.unpack("<HH", file.read(4)))
            return _mapped_npy(path, stream, file.tell() + skipped, member.file_size)
        shape, _, dtype = _npy_header(stream)

    @cache
    def whole() -> np.ndarray:
        _check_declared(member.filename, prod(shape) * dtype.itemsize, member.file_size)
        check_fits_in_memory(member.filename, member.file_size)
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    return StoredArray(shape, dtype, lambda index: np.array(whole()[index]))
