"""A kill can come after any write, or cut one between pages. These tests open the file as each would leave it."""

import errno
import os
from io import BytesIO

import h5py
import numpy as np
import pytest

from sonoedge.edge.acquisition import Acquisition, Frame, RecordedFrame
from sonoedge.edge.errors import InputError
from sonoedge.edge.growing_file import GrowingFile
from sonoedge.edge.recording import RecordingWriter, read_frames
from sonoedge.edge.result import Reason, Result
from sonoedge.edge.result_file import ResultWriter, read_results

PAGE = 4096
SHAPE = (3, 2)
ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)


def result(index):
    reasons = (Reason("x", f"{index} " * 20),)
    return Result(index, 0, "uncertain", reasons, "cpu", "b", image=np.full(SHAPE, index, np.float32))


def after_each_change(patch, path, check):
    """`check` gets the file's bytes after each truncation, and after each page that is written over."""
    pwrite, ftruncate = os.pwrite, os.ftruncate

    def write_one_page(descriptor, content, offset):
        is_over = offset < path.stat().st_size
        written = pwrite(descriptor, content[: PAGE - offset % PAGE] if is_over else content, offset)
        check(path.read_bytes())
        return written

    def truncate(descriptor, size):
        ftruncate(descriptor, size)
        check(path.read_bytes())

    patch.setattr(os, "pwrite", write_one_page)
    patch.setattr(os, "ftruncate", truncate)


# The first rows; the split of an index's root; the split of a leaf; a column's second chunk.
@pytest.mark.parametrize(("before", "after"), [(0, 2), (60, 70), (118, 130), (250, 260)])
def test_plain_h5py_reads_the_flushed_rows_at_every_moment(tmp_path, monkeypatch, before, after):
    counts = []

    def check(content):
        with h5py.File(BytesIO(content)) as file:
            counts.append(rows := len(file["frame_id"]))
            np.testing.assert_array_equal(file["frame_id"], range(rows))
            np.testing.assert_array_equal(file["image"][:rows, 0, 0], range(rows))
            assert all(f'"{n} {n} '.encode() in text for n, text in enumerate(file["reasons"][:]))
            assert len(file["reasons"]) >= rows and file["mwur"][:].size >= rows

    with ResultWriter(tmp_path / "r.h5", image_shape=SHAPE) as writer, monkeypatch.context() as patch:
        for index in range(after):
            if index == before:
                writer.flush()
            writer.write(result(index))
        after_each_change(patch, tmp_path / "r.h5", check)
        writer.flush()
    assert counts == sorted(counts) and set(counts) == {before, after} and len(counts) > 30


@pytest.mark.parametrize("good_writes", [0, 1, 20, 50])
def test_a_write_that_fails_unannounced_spares_the_flushed_rows(tmp_path, monkeypatch, good_writes):
    pwrite, writes = os.pwrite, iter(range(good_writes))

    def failing(*arguments):
        if next(writes, None) is None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return pwrite(*arguments)

    with pytest.raises(OSError, match=r"r\.h5"), ResultWriter(tmp_path / "r.h5", image_shape=SHAPE) as writer:
        writer.write(result(0))
        writer.flush()
        monkeypatch.setattr(os, "pwrite", failing)
        writer.write(result(1))
    with read_results(tmp_path / "r.h5") as rows:
        assert [row.result.image[0, 0] for row in rows] == [0] and len(writer) == 1


def test_a_recording_with_new_groups_is_mended_by_its_journal(tmp_path, monkeypatch):
    def append(path, indices):
        with GrowingFile(path) as file, RecordingWriter(file, append=True) as writer:
            for index in indices:
                frame = Frame(np.full((4, 3), index, np.int16), ACQUISITION, index)
                writer.write(RecordedFrame(frame, clip=str(index)))
                writer.flush()
                file.commit()

    path, copy, states = tmp_path / "scenes.h5", tmp_path / "killed.h5", []
    RecordingWriter(path).close()
    append(path, range(8))
    with monkeypatch.context() as patch:
        after_each_change(patch, path, states.append)
        append(path, [8])  # the ninth splits the group's node
    counts = []
    for content in states:
        copy.write_bytes(content)
        append(copy, [99])
        with h5py.File(copy) as file:
            values = [recorded.frame.samples[0, 0] for recorded in read_frames(file)]
        assert values == [*range(len(values) - 1), 99]
        counts.append(len(values) - 1)
    assert counts == sorted(counts) and set(counts) == {8, 9}


def test_a_file_has_one_writer(tmp_path):
    with ResultWriter(tmp_path / "r.h5"), pytest.raises(InputError, match="in use"):
        GrowingFile(tmp_path / "r.h5")
