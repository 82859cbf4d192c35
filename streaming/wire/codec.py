"""Messages to parts and back, as docs/protocol.md gives them. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, create_model
from pydantic_core import from_json, to_json

from ...edge.acquisition import Acquisition, Frame
from ...edge.errors import InputError
from ...edge.limits import (
    MAX_ELEMENTS,
    MAX_SAMPLES,
    MAX_SOURCE_CHARACTERS,
    MAX_VALUES_PER_ANGLE,
    check_frame_size,
)
from ...edge.result import ARRAYS, SCORES, Reason, Result, Verdict
from .status import Header, Status

VERSION = 1
RF, RESULT, STATUS = b"rf", b"result", b"status"

MAX_ARRAY_BYTES = MAX_VALUES_PER_ANGLE * np.dtype(np.complex64).itemsize
MAX_HEADER_BYTES = 64 * 2**10
MAX_PARTS = 64

Part = bytes | memoryview
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class _FrameHeader(Header):
    version: Literal[1]
    frame_id: _Count
    timestamp_ns: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    shape: tuple[Annotated[int, Field(ge=1, le=MAX_SAMPLES)], Annotated[int, Field(ge=1, le=MAX_ELEMENTS)]]
    dtype: Literal["int16", "float32", "complex64"]
    source: Annotated[str, Field(max_length=MAX_SOURCE_CHARACTERS)] | None = None
    acquisition: Acquisition


class _ArrayHeader(Header):
    name: str
    shape: tuple[_Count, ...]
    dtype: str


class _ResultHeader(Header):
    version: Literal[1]
    frame_id: int
    timestamp_ns: int
    run_id: str
    sequence: int
    dropped: int
    latency_ms: float
    verdict: Verdict
    reasons: tuple[Reason, ...]
    calibrated_on: tuple[str, ...] | None
    x_m: tuple[float, float] | None
    z_m: tuple[float, float] | None
    backend: str
    bundle: str
    arrays: tuple[_ArrayHeader, ...]


_SCORE_FIELDS: dict[str, Any] = dict.fromkeys(SCORES, (float | None, None))
_ScoredHeader = create_model("_ScoredHeader", __base__=_ResultHeader, **_SCORE_FIELDS)
_RESULT_FIELDS = (
    *("frame_id", "timestamp_ns", "verdict", "reasons", *SCORES),
    *("calibrated_on", "x_m", "z_m", "backend", "bundle"),
)


@dataclass(frozen=True, eq=False)
class ResultMessage:
    """A result, with its place in the daemon's run."""

    result: Result
    run_id: str
    sequence: int
    dropped: int
    latency_ms: float


def encode_frame(frame: Frame) -> list[Part]:
    """Samples that int16 cannot hold travel as float32, or as complex64 if they are complex."""
    given = frame.samples.dtype
    dtype = "int16" if np.can_cast(given, np.int16) else "complex64" if given.kind == "c" else "float32"
    values = {
        "version": VERSION,
        "frame_id": frame.frame_id,
        "timestamp_ns": frame.timestamp_ns,
        "shape": frame.samples.shape,
        "dtype": dtype,
        "source": frame.source,
        "acquisition": frame.acquisition,
    }
    header = _FrameHeader.parse(values, f"frame {frame.frame_id}")
    check_frame_size(1, *header.shape)
    return [RF, header.model_dump_json(exclude_none=True).encode(), _pack(frame.samples, dtype)]


def decode_frame(parts: Sequence[Part]) -> Frame:
    """The frame's samples are a view of the last part. Raises InputError, which never quotes samples."""
    header = _header(parts, RF, _FrameHeader)
    if len(parts) != 3:
        raise InputError(f"an rf message has 3 parts (topic, header, samples), not {_count(parts)}.")
    check_frame_size(1, *header.shape)
    samples = _unpack(parts[2], header.shape, header.dtype)
    return Frame(samples, header.acquisition, header.frame_id, header.timestamp_ns, header.source)


def encode_result(message: ResultMessage) -> list[Part]:
    result = message.result
    arrays = [
        (name, array, np.dtype(dtype).name)
        for name, dtype in ARRAYS.items()
        if (array := getattr(result, name)) is not None
    ]
    header = {
        "version": VERSION,
        "run_id": message.run_id,
        "sequence": message.sequence,
        "dropped": message.dropped,
        "latency_ms": message.latency_ms,
        **{name: getattr(result, name) for name in _RESULT_FIELDS},
        "arrays": [{"name": name, "shape": array.shape, "dtype": dtype} for name, array, dtype in arrays],
    }
    text = to_json(header, inf_nan_mode="null", fallback=np.generic.item)
    return [RESULT, text, *(_pack(array, dtype) for _, array, dtype in arrays)]


def decode_result(parts: Sequence[Part]) -> ResultMessage:
    header = _header(parts, RESULT, _ScoredHeader)
    if len(parts) != 2 + len(header.arrays):
        raise InputError(f"a result with {len(header.arrays)} arrays came in {_count(parts)} parts.")
    fields = {name: getattr(header, name) for name in _RESULT_FIELDS}
    for array, part in zip(header.arrays, parts[2:], strict=True):
        if array.name in ARRAYS:
            fields[array.name] = _unpack(part, array.shape, np.dtype(ARRAYS[array.name]).name)
    return ResultMessage(Result(**fields), header.run_id, header.sequence, header.dropped, header.latency_ms)


def encode_status(status: Status) -> list[Part]:
    return [STATUS, status.model_dump_json().encode()]


def decode_status(parts: Sequence[Part]) -> Status:
    return _header(parts, STATUS, Status)


def _header[Kind: Header](parts: Sequence[Part], topic: bytes, schema: type[Kind]) -> Kind:
    origin = f"{topic.decode()} header"
    if len(parts) < 2 or parts[0] != topic:
        raise InputError(f'the first part must be "{topic.decode()}" alone, and the second the header.')
    if len(parts[1]) > MAX_HEADER_BYTES:
        raise InputError(f"{origin} has {len(parts[1])} bytes; the limit is {MAX_HEADER_BYTES}.")
    try:
        values = from_json(bytes(parts[1]))
    except ValueError as error:
        raise InputError(f"{origin} is not UTF-8 JSON: {error}") from None
    return schema.parse(values, origin)


def _count(parts: Sequence[Part]) -> str:
    return f"{MAX_PARTS} or more" if len(parts) >= MAX_PARTS else str(len(parts))


def _size_in_bytes(shape: tuple[int, ...], dtype: str) -> int:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > MAX_ARRAY_BYTES:
        raise InputError(f"{list(shape)} {dtype} is {size} bytes; the limit is {MAX_ARRAY_BYTES}.")
    return size


def _pack(array: np.ndarray, dtype: str) -> memoryview:
    return np.ascontiguousarray(array, np.dtype(dtype).newbyteorder("<")).reshape(-1).view(np.uint8).data


def _unpack(part: Part, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if len(part) != (size := _size_in_bytes(shape, dtype)):
        raise InputError(f"{list(shape)} {dtype} is {size} bytes, but {len(part)} came.")
    array = np.frombuffer(part, np.dtype(dtype).newbyteorder("<")).reshape(shape)
    # ZeroMQ hands out small parts at any offset within its read buffer.
    return array if array.flags.aligned else array.copy()
