"""Messages to parts and back, as docs/protocol.md gives them. No I/O."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, create_model
from pydantic_core import from_json, to_json

from ...edge.acquisition import Acquisition, Frame, joined_settings, least_steered, split_settings
from ...edge.audits.audit import Audit
from ...edge.errors import InputError
from ...edge.limits import (
    MAX_ANGLES,
    MAX_ELEMENTS,
    MAX_SAMPLES,
    MAX_SOURCE_CHARACTERS,
    MAX_VALUES_PER_ANGLE,
    check_frame_size,
)
from ...edge.result import ARRAYS, SCORES, Reason, Result, Verdict
from .status import AuditFindings, Header, Status

VERSION = 1
RF, RESULT, STATUS, AUDIT = b"rf", b"result", b"status", b"audit"

MAX_ARRAY_BYTES = MAX_VALUES_PER_ANGLE * np.dtype(np.complex64).itemsize
MAX_HEADER_BYTES = 64 * 2**10
MAX_PARTS = 64
_HEADER_BYTES_PER_ANGLE = 64

Part = bytes | memoryview
_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]
_Elements = Annotated[int, Field(ge=1, le=MAX_ELEMENTS)]


class _FrameHeader(Header):
    version: Literal[1]
    frame_id: _Count
    timestamp_ns: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    shape: tuple[_Samples, _Elements]
    dtype: Literal["int16", "float32", "complex64"]
    source: Annotated[str, Field(max_length=MAX_SOURCE_CHARACTERS)] | None = None
    acquisition: Acquisition


_AnglesHeader = create_model(
    "_AnglesHeader",
    __base__=_FrameHeader,
    shape=(tuple[Annotated[int, Field(ge=1, le=MAX_ANGLES)], _Samples, _Elements], ...),
    acquisition=(dict[str, Any], ...),
)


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


class _AuditHeader(AuditFindings):
    version: Literal[1]
    run_id: str
    frame_id: int
    arrays: tuple[_ArrayHeader, ...]


_AUDIT_ARRAYS = {"reference": np.float32}
_AUDIT_FIELDS = [field.name for field in fields(Audit) if field.name not in _AUDIT_ARRAYS]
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


def encode_frame(frame: Frame | Sequence[Frame]) -> list[Part]:
    """One angle, or all the angles of one frame.

    Samples that int16 cannot hold travel as float32, or as complex64 if they are complex.
    """
    angles = [frame] if isinstance(frame, Frame) else frame
    if not angles:
        raise InputError("a frame needs at least one angle.")
    frame = least_steered(angles)
    if len(angles) == 1:
        schema, settings, samples = _FrameHeader, frame.acquisition, frame.samples
    else:
        schema, settings = _AnglesHeader, joined_settings(angles)
        samples = np.stack([each.samples for each in angles])
    dtype = _travelling_type(samples.dtype)
    values = {
        "version": VERSION,
        "frame_id": frame.frame_id,
        "timestamp_ns": frame.timestamp_ns,
        "shape": samples.shape,
        "dtype": dtype,
        "source": frame.source,
        "acquisition": settings,
    }
    header = schema.parse(values, f"frame {frame.frame_id}")
    check_frame_size(len(angles), *header.shape[-2:])
    _size_in_bytes(header.shape, dtype)
    return [RF, header.model_dump_json(exclude_none=True).encode(), _pack(samples, dtype)]


def angles_that_fit(angles: Sequence[Frame]) -> list[Frame]:
    """All, or else as many as a message holds: evenly spread, and with the one nearest 0."""
    straight = least_steered(angles)
    room = MAX_ARRAY_BYTES // _size_in_bytes(straight.samples.shape, _travelling_type(straight.samples.dtype))
    room = min(room, MAX_HEADER_BYTES // _HEADER_BYTES_PER_ANGLE)
    if len(angles) <= room:
        return list(angles)
    others = sorted(
        (each for each in angles if each is not straight), key=lambda each: each.acquisition.angle_rad
    )
    return [straight, *(others[round(place)] for place in np.linspace(0, len(others) - 1, room - 1))]


def _travelling_type(given: np.dtype) -> str:
    if given.kind == "c":
        return "complex64"
    return "int16" if np.can_cast(given, np.int16) else "float32"


def decode_angles(parts: Sequence[Part]) -> tuple[Frame, ...]:
    """Their samples are views of the last part. Raises InputError, which never quotes samples."""
    values = _header_values(parts, RF)
    shape = values.get("shape") if isinstance(values, dict) else None
    has_angles = isinstance(shape, list) and len(shape) == 3
    header = (_AnglesHeader if has_angles else _FrameHeader).parse(values, "rf header")
    if len(parts) != 3:
        raise InputError(f"an rf message has 3 parts (topic, header, samples), not {_count(parts)}.")
    check_frame_size(1, *header.shape[-2:])
    shots = _unpack(parts[2], header.shape, header.dtype).reshape(-1, *header.shape[-2:])
    settings = (
        split_settings(values["acquisition"], len(shots), "rf header: acquisition")
        if has_angles
        else [header.acquisition]
    )
    return tuple(
        Frame(samples, acquisition, header.frame_id, header.timestamp_ns, header.source)
        for samples, acquisition in zip(shots, settings, strict=True)
    )


def decode_frame(parts: Sequence[Part]) -> Frame:
    """The angle that is reconstructed."""
    return least_steered(decode_angles(parts))


def encode_result(message: ResultMessage) -> list[Part]:
    result = message.result
    header = {
        "run_id": message.run_id,
        "sequence": message.sequence,
        "dropped": message.dropped,
        "latency_ms": message.latency_ms,
        **{name: getattr(result, name) for name in _RESULT_FIELDS},
    }
    return _with_arrays(RESULT, header, result, ARRAYS)


def decode_result(parts: Sequence[Part]) -> ResultMessage:
    header = _header(parts, RESULT, _ScoredHeader)
    values = {name: getattr(header, name) for name in _RESULT_FIELDS} | _arrays(header.arrays, parts, ARRAYS)
    return ResultMessage(Result(**values), header.run_id, header.sequence, header.dropped, header.latency_ms)


def encode_audit(audit: Audit, run_id: str) -> list[Part]:
    header = {"run_id": run_id, **{name: getattr(audit, name) for name in _AUDIT_FIELDS}}
    return _with_arrays(AUDIT, header, audit, _AUDIT_ARRAYS)


def decode_audit(parts: Sequence[Part]) -> Audit:
    header = _header(parts, AUDIT, _AuditHeader)
    values = {name: getattr(header, name) for name in _AUDIT_FIELDS} | _arrays(
        header.arrays, parts, _AUDIT_ARRAYS
    )
    return Audit(**values)


def _with_arrays(
    topic: bytes, header: dict[str, Any], owner: object, dtypes: Mapping[str, type]
) -> list[Part]:
    arrays = [
        (name, array, np.dtype(dtype).name)
        for name, dtype in dtypes.items()
        if (array := getattr(owner, name)) is not None
    ]
    listed = [{"name": name, "shape": array.shape, "dtype": dtype} for name, array, dtype in arrays]
    text = to_json(
        {"version": VERSION, **header, "arrays": listed}, inf_nan_mode="null", fallback=np.generic.item
    )
    return [topic, text, *(_pack(array, dtype) for _, array, dtype in arrays)]


def _arrays(
    listed: Sequence[_ArrayHeader], parts: Sequence[Part], dtypes: Mapping[str, type]
) -> dict[str, Any]:
    """Those that we know."""
    if len(parts) != 2 + len(listed):
        raise InputError(f"a message with {len(listed)} arrays came in {_count(parts)} parts.")
    return {
        array.name: _unpack(part, array.shape, np.dtype(dtypes[array.name]).name)
        for array, part in zip(listed, parts[2:], strict=True)
        if array.name in dtypes
    }


def encode_status(status: Status) -> list[Part]:
    return [STATUS, status.model_dump_json().encode()]


def decode_status(parts: Sequence[Part]) -> Status:
    return _header(parts, STATUS, Status)


def _header[Kind: Header](parts: Sequence[Part], topic: bytes, schema: type[Kind]) -> Kind:
    return schema.parse(_header_values(parts, topic), f"{topic.decode()} header")


def _header_values(parts: Sequence[Part], topic: bytes) -> Any:
    origin = f"{topic.decode()} header"
    if len(parts) < 2 or parts[0] != topic:
        raise InputError(f'the first part must be "{topic.decode()}" alone, and the second the header.')
    if len(parts[1]) > MAX_HEADER_BYTES:
        raise InputError(f"{origin} has {len(parts[1])} bytes; the limit is {MAX_HEADER_BYTES}.")
    try:
        return from_json(bytes(parts[1]))
    except ValueError as error:
        raise InputError(f"{origin} is not UTF-8 JSON: {error}") from None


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
