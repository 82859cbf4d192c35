import json
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sonoedge.edge.acquisition import Acquisition, Frame
from sonoedge.edge.errors import InputError
from sonoedge.edge.result import ARRAYS, SCORES, Reason, Result
from sonoedge.streaming.wire import codec

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
SETTINGS = {"sampling_frequency_hz": 20e6, "center_frequency_hz": 5e6, "pitch_m": 3e-4}
HEADER = {
    "version": 1,
    "frame_id": 7,
    "timestamp_ns": 9,
    "shape": [3, 2],
    "dtype": "int16",
    "acquisition": SETTINGS,
}
SAMPLES = struct.pack("<6h", 1, -2, 3, -4, 5, -6)
ids = st.integers(0, 2**63 - 1)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def message(samples=SAMPLES, **changes):
    return [b"rf", json.dumps({**HEADER, **changes}).encode(), samples]


def test_a_frame_written_by_hand_is_read_row_by_row_with_the_defaults():
    frame = codec.decode_frame(message(unknown_key="ignored"))
    assert frame.samples.tolist() == [[1, -2], [3, -4], [5, -6]]
    assert (frame.frame_id, frame.timestamp_ns, frame.source) == (7, 9, None)
    assert (frame.acquisition.sound_speed_m_s, frame.acquisition.depth_m) == (1540, None)


def test_whole_numbers_may_be_floats():
    frame = codec.decode_frame(message(version=1.0, frame_id=7.0, timestamp_ns=1.8e18, shape=[3.0, 2.0]))
    assert (frame.frame_id, frame.timestamp_ns, frame.samples.shape) == (7, 18 * 10**17, (3, 2))


def test_samples_are_not_copied_unless_they_are_misaligned():
    buffer = np.zeros(16, np.uint8)
    assert np.shares_memory(codec.decode_frame(message(buffer[:12].data)).samples, buffer)
    assert codec.decode_frame(message(buffer[1:13].data)).samples.flags.aligned


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([b"rf"], "second the header"),
        ([b"rf2", *message()[1:]], "first part"),
        (message()[:2], "3 parts"),
        ([*message(), b""], "3 parts"),
        ([b"rf", b"\xff\xfe", SAMPLES], "not UTF-8 JSON"),
        ([b"rf", b"[" * 60_000, SAMPLES], "not UTF-8 JSON"),
        ([b"rf", b" " * 70_000, SAMPLES], "limit is 65536"),
        (message(SAMPLES[:-1]), "12 bytes, but 11 came"),
        (message(version=2), "version"),
        (message(frame_id=7.5), "frame_id"),
        (message(frame_id=2**63), "frame_id"),
        (message(dtype="object"), "dtype"),
        (message(shape=[10**12, 10**12]), "65536"),
        (message(shape=[-3, -2]), "shape"),
        (message(shape=[65536, 1024], dtype="complex64"), "33,554,432 values an angle"),
        (message(source="x" * 257), "source"),
        (message(acquisition={**SETTINGS, "start_time": 1e-6}), "start_time: unknown key"),
        (message(acquisition={**SETTINGS, "pitch_m": 0.3}), "Is it in mm"),
        (message(acquisition={**SETTINGS, "pitch_m": float("nan")}), "pitch_m"),
    ],
)
def test_a_malformed_frame_is_refused_by_cause(parts, cause):
    with pytest.raises(InputError, match=cause):
        codec.decode_frame(parts)


def test_the_limits_lie_above_the_largest_real_frame():
    parts = message(bytes(16_384 * 512 * 8), shape=[16_384, 512], dtype="complex64")
    assert codec.decode_frame(parts).samples.shape == (16_384, 512)


@seeded
@given(
    samples=arrays.arrays(
        st.sampled_from(["<i2", ">i2", "u1", "<u2", "<f4", ">f4", "<c8", ">c8"]),
        arrays.array_shapes(min_dims=2, max_dims=2),
    ),
    transposed=st.booleans(),
    frame_id=ids,
    timestamp_ns=ids,
    source=st.none() | st.text(max_size=256),
    start_time_s=st.floats(-1e-3, 1e-3),
)
def test_frames_survive_the_wire(samples, transposed, frame_id, timestamp_ns, source, start_time_s):
    acquisition = Acquisition(**SETTINGS, start_time_s=start_time_s)
    sent = Frame(samples.T if transposed else samples, acquisition, frame_id, timestamp_ns, source)
    got = codec.decode_frame([bytes(part) for part in codec.encode_frame(sent)])
    np.testing.assert_array_equal(got.samples, sent.samples)
    assert {**vars(got), "samples": None} == {**vars(sent), "samples": None}


@seeded
@given(
    scores=st.fixed_dictionaries(dict.fromkeys(SCORES, st.none() | st.floats(-1e9, 1e9))),
    names=st.sets(st.sampled_from(list(ARRAYS))),
    text=st.text(),
    frame_id=ids,
)
def test_results_survive_the_wire(scores, names, text, frame_id):
    pictures = {name: (np.arange(6).reshape(3, 2).T + len(name)).astype(ARRAYS[name]) for name in names}
    reasons = (Reason("code", text),)
    sent = Result(
        frame_id, 5, "uncertain", reasons, "cpu", text, (-1, 1), (0, 2), (text,), **scores, **pictures
    )
    got = codec.decode_result(
        [bytes(p) for p in codec.encode_result(codec.ResultMessage(sent, "r", 3, 2, 0.5))]
    )
    np.testing.assert_equal(vars(got.result), vars(sent))
    assert (got.run_id, got.sequence, got.dropped, got.latency_ms) == ("r", 3, 2, 0.5)


def test_a_number_that_does_not_exist_is_null():
    result = Result(1, 2, "rejected", (), "cpu", "b", snr_db=float("inf"), uq_max=np.float32(0.5))
    header = json.loads(codec.encode_result(codec.ResultMessage(result, "r", 0, 0, 1.0))[1])
    assert (header["mwur"], header["snr_db"], header["uq_max"], header["arrays"]) == (None, None, 0.5, [])


@settings(seeded, max_examples=300)
@given(key=st.sampled_from([*HEADER, "source", *Acquisition.model_fields]), value=anything)
def test_any_header_is_either_refused_or_describes_its_samples(key, value):
    inside = key in Acquisition.model_fields
    with suppress(InputError):
        parts = message(**({"acquisition": {**SETTINGS, key: value}} if inside else {key: value}))
        assert codec.decode_frame(parts).samples.tobytes() == SAMPLES


@seeded
@given(part=st.integers(0, 2), cut=st.integers(0, 200))
def test_every_truncation_is_refused(part, cut):
    parts = message()
    parts[part] = parts[part][: cut % len(parts[part])]
    with pytest.raises(InputError):
        codec.decode_frame(parts)
