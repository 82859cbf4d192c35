"""The result file: HDF5, with one row per frame in root datasets named as in the result message."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5o, h5s  # pyright: ignore[reportAttributeAccessIssue]
from natsort import natsorted

from .errors import InputError
from .front_ends.spec import IMAGE_SHAPE
from .growing_file import PAGE_ALIGNED, GrowingFile
from .hdf5_caches import with_small_index_cache
from .outputs import write_new
from .result import ARRAYS, SCORES, Reason, Result
from .signals import held_signals

FORMAT = "sonoedge-results"
VERSION = 2

_TEXT = h5py.string_dtype()
_EXTENTS = ("x_m", "z_m")
_ARRAYS = {**ARRAYS, "reference": np.float32}
_SINCE_VERSION_2 = ("error", "das_error")
_NUMBERS = (*SCORES, "latency_ms", *_SINCE_VERSION_2)
# frame_id is written last, so its length is the number of whole rows.
_COLUMNS = {
    **dict.fromkeys((*_NUMBERS, *_EXTENTS), np.float64),
    **dict.fromkeys(("verdict", "reasons", "calibrated_on", "backend", "bundle"), _TEXT),
    "timestamp_ns": np.int64,
    "frame_id": np.int64,
}
_ROWS_PER_CHUNK = 256
# A flush takes this at most for indexes, numbers and its journal, and the rows' text besides.
_FLUSH_BYTES = 2**19


class ResultWriter:
    """Appends results to a new file. Rows written before `flush` survive whatever becomes of the process."""

    def __init__(
        self,
        path: Path | str | BytesIO,
        *,
        about: Mapping[str, str] | None = None,
        image_shape: tuple[int, ...] | None = None,
    ) -> None:
        """`about` is stored as root attributes. An existing file is never overwritten.

        Without `image_shape` the first picture sets it, and the flush that follows is not safe from a kill.
        """
        self.image_shape = image_shape
        """All of a file's pictures share it."""
        self._stored = self._text_bytes = 0
        self._pending: list[dict[str, Any]] = []
        self._file: h5py.File | None = None
        self._datasets: dict[str, h5d.DatasetID] = {}
        self._settings = {"rdcc_nbytes": 0, **({} if isinstance(path, BytesIO) else PAGE_ALIGNED)}
        empty = path if isinstance(path, BytesIO) else BytesIO()
        with held_signals(), h5py.File(empty, "w", **self._settings) as file:
            file.attrs.update({**(about or {}), "format": FORMAT, "version": VERSION})
            for name, dtype in _COLUMNS.items():
                _create(file, name, (2,) if name in _EXTENTS else (), dtype, _ROWS_PER_CHUNK)
            if image_shape:
                _create_arrays(file, image_shape)
        self._memory, self._disk = empty, None
        if not isinstance(path, BytesIO):
            write_new(Path(path), empty.getvalue())
            self._disk = GrowingFile(Path(path))
        self._is_closed = False

    def __len__(self) -> int:
        """After `close`, the rows that the file holds."""
        return self._stored + len(self._pending)

    def write(self, result: Result, latency_ms: float | None = None) -> None:
        arrays = {
            name: np.ascontiguousarray(array, dtype)
            for name, dtype in _ARRAYS.items()
            if (array := getattr(result, name)) is not None
        }
        row = {name: getattr(result, name) for name in _COLUMNS if name != "latency_ms"}
        row["latency_ms"] = latency_ms
        row["reasons"] = json.dumps([asdict(reason) for reason in result.reasons])
        row["calibrated_on"] = json.dumps(result.calibrated_on)
        row.update({name: row[name] or (None, None) for name in _EXTENTS})
        if self._disk:
            # Room runs out here, while the rows before this one can still be saved.
            self._text_bytes += sum(len(value) for value in row.values() if isinstance(value, str))
            picture_bytes = sum(array.nbytes for array in arrays.values())
            self._disk.reserve(picture_bytes + 2 * self._text_bytes + _FLUSH_BYTES)
        with held_signals():
            for name, array in arrays.items():
                self._write_array(name, array)
            self._pending.append(row)
        if self._disk:
            self._disk.check()
        if len(self._pending) == _ROWS_PER_CHUNK:
            self.flush()

    def flush(self) -> None:
        if self._file is None and not self._pending:
            return
        with held_signals():
            rows, pending = len(self), self._pending
            self._pending, self._text_bytes = [], 0
            file, self._file = self._opened(), None
            with file:
                for name, dataset in self._datasets.items():
                    dataset.set_extent((rows, *dataset.shape[1:]))
                    if pending and name in _COLUMNS:
                        _write_end(dataset, np.array([row[name] for row in pending], _COLUMNS[name]))
                headers = [h5o.get_info(dataset).addr for dataset in self._datasets.values()]
            if self._disk:
                self._disk.commit(headers)
            self._stored = rows

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with held_signals(), self._disk or nullcontext():
            if self.image_shape is None:
                self._set_image_shape(IMAGE_SHAPE)
            self.flush()

    def __enter__(self) -> "ResultWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _opened(self) -> h5py.File:
        """Anew after each flush, as `GrowingFile.commit` asks. HDF5's caches then cannot grow either."""
        if self._file is None:
            self._file = h5py.File(self._disk or self._memory, "r+", **self._settings)
            self._open_datasets(self._file)
        return self._file

    def _open_datasets(self, file: h5py.File) -> None:
        # h5py's low level, here and below: its `Dataset` would double the time that a row takes.
        names = (*_ARRAYS, *_COLUMNS) if self.image_shape else _COLUMNS
        self._datasets = {name: h5d.open(file.id, name.encode()) for name in names}

    def _write_array(self, name: str, array: np.ndarray) -> None:
        if self.image_shape is None:
            self._set_image_shape(array.shape)
        if array.shape != self.image_shape:
            raise InputError(f"the result file holds {self.image_shape} pictures, not {array.shape}.")
        self._opened()
        # A row is one chunk, written whole: this skips h5py's selections and HDF5's cache.
        dataset = self._datasets[name]
        dataset.set_extent((len(self) + 1, *array.shape))
        dataset.write_direct_chunk((len(self), 0, 0), array)

    def _set_image_shape(self, shape: tuple[int, ...]) -> None:
        _create_arrays(file := self._opened(), shape)
        self.image_shape = shape
        self._open_datasets(file)


def _write_end(dataset: h5d.DatasetID, values: np.ndarray) -> None:
    end = dataset.get_space()
    end.select_hyperslab(tuple(np.subtract(end.shape, values.shape)), values.shape)
    dataset.write(h5s.create_simple(values.shape), end, values)


def _create_arrays(file: h5py.File, shape: tuple[int, ...]) -> None:
    for name, dtype in _ARRAYS.items():
        _create(file, name, shape, dtype, 1)


def _create(file: h5py.File, name: str, shape: tuple[int, ...], dtype: Any, rows_per_chunk: int) -> None:
    file.create_dataset(
        name,
        (0, *shape),
        dtype,
        maxshape=(None, *shape),
        chunks=(rows_per_chunk, *shape),
        fillvalue=np.nan if np.dtype(dtype).kind == "f" else None,
    )


@dataclass(frozen=True)
class ResultRow:
    result: Result
    latency_ms: float | None


class ResultFile:
    """The rows of a result file, or of a folder of them in natural order, read on demand."""

    def __init__(self, path: Path) -> None:
        self._paths = natsorted(path.glob("[!.]*.h5")) if path.is_dir() else [path]
        if not self._paths:
            raise InputError(f"{path} holds no result files.")
        self._open: tuple[Path, h5py.File, dict[str, Any]] | None = None
        self.about: dict[str, str] = {}
        """The root attributes that the writer was given."""
        counts = (min(map(len, self._datasets(part).values())) for part in self._paths)
        self._starts = [0, *accumulate(counts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def column(self, name: str) -> np.ndarray:
        """One whole dataset, with text as `str` and NaN for null."""
        parts = zip(self._paths, np.diff(self._starts), strict=True)
        return np.concatenate([self._values(path, name, slice(rows)) for path, rows in parts])

    def __getitem__(self, index: int) -> ResultRow:
        index = range(len(self))[index]
        part = bisect_right(self._starts, index) - 1
        row = index - self._starts[part]
        return next(self._rows(self._paths[part], slice(row, row + 1)))

    def __iter__(self) -> Iterator[ResultRow]:
        for path, rows in zip(self._paths, np.diff(self._starts), strict=True):
            for start in range(0, rows, _ROWS_PER_CHUNK):
                yield from self._rows(path, slice(start, min(start + _ROWS_PER_CHUNK, rows)))

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    def __enter__(self) -> "ResultFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _datasets(self, path: Path) -> dict[str, Any]:
        """A folder can hold more files than may be open at once, so only the last one used stays open."""
        if self._open is None or self._open[0] != path:
            self.close()
            try:
                file = with_small_index_cache(h5py.File(path, "r", rdcc_nbytes=0))
            except OSError as error:
                cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
                raise InputError(f"{path} does not open as a result file: {cause}.") from None
            self.about = {name: str(value) for name, value in file.attrs.items()}
            if self.about.pop("format", None) != FORMAT:
                raise InputError(f"{path} is not a result file. `sonoedge replay --out` writes one.")
            if (version := self.about.pop("version", None)) not in ("1", str(VERSION)):
                raise InputError(f"{path} is a version {version} result file. Upgrade sonoedge to open it.")
            if missing := _COLUMNS.keys() - {*file, *_SINCE_VERSION_2}:
                raise InputError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
            self._open = (path, file, {name: file[name] for name in (*_COLUMNS, *_ARRAYS) if name in file})
        return self._open[2]

    def _values(self, path: Path, name: str, rows: slice | int) -> np.ndarray:
        if name in _SINCE_VERSION_2 and name not in self._datasets(path):
            return np.full(self._datasets(path)["frame_id"][rows].shape, np.nan)
        dataset = self._datasets(path)[name]
        return (dataset.asstr() if dataset.dtype == _TEXT else dataset)[rows]

    def _rows(self, path: Path, rows: slice) -> Iterator[ResultRow]:
        columns = [self._values(path, name, rows).tolist() for name in _COLUMNS]
        for index, values in enumerate(zip(*columns, strict=True), rows.start):
            row: dict[str, Any] = dict(zip(_COLUMNS, values, strict=True))
            row.update({name: None for name in _NUMBERS if np.isnan(row[name])})
            row.update({name: None if np.isnan(row[name][0]) else tuple(row[name]) for name in _EXTENTS})
            row["reasons"] = tuple(Reason(**reason) for reason in json.loads(row["reasons"]))
            sources = json.loads(row["calibrated_on"])
            row["calibrated_on"] = None if sources is None else tuple(sources)
            for name in _ARRAYS.keys() & self._datasets(path).keys():
                if name == "das" or row["verdict"] != "rejected":
                    array = self._values(path, name, index)
                    row[name] = None if np.isnan(array[0, 0]) else array
            latency_ms = row.pop("latency_ms")
            yield ResultRow(Result(**row), latency_ms)


def read_results(path: Path | str) -> ResultFile:
    return ResultFile(Path(path))
