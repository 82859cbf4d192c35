from dataclasses import replace

import h5py
import numpy as np
import pytest

from sonoedge.edge.acquisition import Acquisition, Frame, RecordedFrame
from sonoedge.edge.errors import InputError
from sonoedge.edge.recording import RecordingWriter, count_frames, read_frames, with_previous

ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)
FRAME = Frame(np.arange(12, dtype=np.int16).reshape(4, 3), ACQUISITION, 5, 2**62, "lab é")


def test_frames_come_back_as_written_across_changes(tmp_path):
    written = [
        RecordedFrame(FRAME),
        RecordedFrame(
            replace(FRAME, samples=FRAME.samples[:2] * np.complex64(1j), source=None), repeats=False
        ),
        RecordedFrame(
            replace(FRAME, acquisition=ACQUISITION.model_copy(update={"angle_rad": 0.1})), repeats=True
        ),
    ]
    with RecordingWriter(tmp_path / "r.h5") as writer:
        for recorded in written:
            writer.write(recorded)
    with h5py.File(tmp_path / "r.h5", "r+") as file:
        assert count_frames(file) == 3
        for got, recorded in zip(read_frames(file), written, strict=True):
            np.testing.assert_equal(vars(got.frame), vars(recorded.frame))
            assert (got.frame.samples.dtype, got.repeats) == (recorded.frame.samples.dtype, recorded.repeats)
        file.attrs["version"] = 3
        with pytest.raises(InputError, match="version 3"):
            count_frames(file)


def test_a_stored_flag_overrides_the_row_before():
    rows = [RecordedFrame(replace(FRAME), repeats=flag) for flag in (None, None, False, True)]
    assert [each[-1:] for _, each in with_previous(rows)] == [(), (rows[0].frame,), (), (rows[3].frame,)]
