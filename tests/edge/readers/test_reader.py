"""Folders, targets, our own format, and damaged files."""

import io
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from sonoedge.edge.acquisition import Acquisition, Frame, RecordedFrame
from sonoedge.edge.readers import open_recording
from sonoedge.edge.recording import RecordingWriter
from sonoedge.edge.result_file import ResultWriter

from . import point
from .checks import read, refusal, save_mat
from .point import SETTINGS

NUMBERS = (1, 2, 10)
SHAPE = (16, 8)


@pytest.fixture
def folder(tmp_path):
    """Frames whose peak is their number."""
    (tmp_path / "rf é").mkdir()
    for number in NUMBERS:
        np.save(tmp_path / "rf é" / f"rf_{number}.npy", point.rf() / point.rf().max() * number)
    return tmp_path / "rf é"


def pictures(folder, names, value, shape=SHAPE):
    folder.mkdir(exist_ok=True)
    for name, number in zip(names, NUMBERS, strict=False):
        if name.endswith(".png"):
            Image.fromarray(np.full(shape, value(number), np.uint8)).save(folder / name)
        else:
            np.save(folder / name, np.full(shape, value(number)))
    return folder


def test_a_folder_is_read_in_natural_order(folder):
    (folder / "notes.txt").write_text("phantom")
    (folder / "._rf_1.npy").write_bytes(b"\0\5")
    ResultWriter(folder / "results.h5").close()
    frames = read(folder, SETTINGS)
    assert [(each.frame.frame_id, each.frame.samples.max()) for each in frames] == [(0, 1), (1, 2), (2, 10)]
    assert len({each.clip for each in frames}) == 3
    assert frames[0].frame.source is None
    assert "left out 2 files" in open_recording(folder, settings=SETTINGS).notes[-1]


def test_a_damaged_file_in_a_folder_is_refused_before_any_frame(folder):
    (folder / "rf_11.npy").touch()
    with pytest.raises(Exception, match=r"rf_11\.npy: the file is empty"):
        open_recording(folder, settings=SETTINGS)


def test_folders_of_targets_and_masks_pair_by_name_or_number(folder, tmp_path):
    targets = pictures(tmp_path / "t", ["RF_1.png", "rf_2.png", "rf_10.png"], lambda n: 10 * n)
    masks = pictures(tmp_path / "m", ["mask001.npy", "mask002.npy", "mask010.npy"], lambda n: 255 * (n == 2))
    frames = read(folder, SETTINGS, targets=targets, target_masks=masks, image_shape=SHAPE)
    assert [each.target[0, 0] for each in frames] == pytest.approx([10 / 255, 20 / 255, 100 / 255])
    assert [each.target_mask[0, 0] for each in frames] == [0, 1, 0]


def test_one_stack_of_targets_for_a_whole_folder(folder, tmp_path):
    np.savez(
        tmp_path / "t.npz", truth=np.ones((3, *SHAPE)) * [[[0.1]], [[0.2]], [[0.3]]], other=np.ones(SHAPE)
    )
    assert "PATH:DATASET" in refusal(folder, SETTINGS, targets=tmp_path / "t.npz")
    frames = read(folder, SETTINGS, targets=f"{tmp_path / 't.npz'}:truth")
    assert [each.target[5, 5] for each in frames] == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_targets_as_datasets_in_the_recording(tmp_path, version):
    truth = np.random.default_rng(0).random((*SHAPE, 2))
    variables = {"RF": np.dstack([point.rf()] * 2), "angle": 0.0, "Bmode": truth, "seg": truth > 0.5}
    first, second = read(
        save_mat(tmp_path / "a.mat", variables, version), SETTINGS, targets="bmode", target_masks="seg"
    )
    np.testing.assert_allclose(second.target, truth[..., 1], rtol=1e-6)
    np.testing.assert_array_equal(second.target_mask, truth[..., 1] > 0.5)
    assert first.clip == second.clip


@pytest.mark.parametrize(
    ("role", "names", "value", "shape", "said"),
    [
        ("targets", ["rf_1.npy", "rf_2.npy"], 0.5, SHAPE, "no partner"),
        ("targets", ["rf_1.npy", "rf_2.npy", "rf_9.npy"], 0.5, SHAPE, "rf_9.npy"),
        ("targets", ["rf_1.npy", "rf_1.png", "rf_2.npy"], 0.5, SHAPE, "cannot be told apart"),
        ("targets", ["1.npy", "2.npy", "10.npy"], -35.0, SHAPE, "runs from -35 to -35"),
        ("targets", ["1.npy", "2.npy", "10.npy"], np.nan, SHAPE, "runs from nan"),
        (
            "targets",
            ["1.npy", "2.npy", "10.npy"],
            0.5,
            SHAPE[::-1],
            "is (8, 16), where [depth, width] must be (16, 8)",
        ),
        ("targets", ["1.npy", "2.npy", "10.npy"], 0.5, (2, *SHAPE), "not one [depth, width] picture"),
        ("target_masks", ["1.npy", "2.npy", "10.npy"], 0.5, SHAPE, "Masks hold 0 and 1"),
    ],
)
def test_bad_targets_are_refused(folder, tmp_path, role, names, value, shape, said):
    where = pictures(tmp_path / "t", names, lambda _: value, shape)
    assert said in refusal(folder, SETTINGS, image_shape=SHAPE, **{role: where})


def test_our_own_recordings_keep_what_is_not_overridden(tmp_path):
    frame = Frame(point.rf().astype(np.int16), Acquisition(**SETTINGS, depth_m=(0, 0.015)), 41, 99, "lab")
    with RecordingWriter(tmp_path / "a.h5") as writer:
        writer.write(RecordedFrame(frame, "one", target=np.ones(SHAPE), repeats=True))
        writer.write(RecordedFrame(replace(frame, frame_id=7), "two"))
    first, second = open_recording(tmp_path / "a.h5", settings={"sound_speed_m_s": 1450})
    assert (first.frame.frame_id, first.frame.timestamp_ns, first.frame.source) == (41, 99, "lab")
    assert first.frame.acquisition == frame.acquisition.model_copy(update={"sound_speed_m_s": 1450})
    assert (first.repeats, first.target.shape, second.frame.frame_id) == (True, SHAPE, 7)
    assert first.clip != second.clip
    assert read(tmp_path / "a.h5", {"source": "other"})[0].frame.source == "other"


def every_container(folder):
    noise = np.random.default_rng(0).normal(size=(480, 64))
    np.save(folder / "a.npy", noise)
    np.savez_compressed(folder / "a.npz", noise)
    mats = [save_mat(folder / f"v{version}.mat", {"RF": noise}, version) for version in ("5", "7.3")]
    return [folder / "a.npy", folder / "a.npz", *mats, Path(__file__).parent / "zea_files" / "old.hdf5"]


@pytest.mark.parametrize("kept", [0.0005, 0.01, 0.5, 0.99])
def test_a_truncated_file_gives_one_line(tmp_path, kept):
    for path in every_container(tmp_path):
        content = path.read_bytes()
        (tmp_path / "cut").write_bytes(content[: int(kept * len(content))])
        assert "truncated" in refusal(tmp_path / "cut", SETTINGS), path


def test_impossible_sizes_are_refused_before_memory_is_taken(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (60_000, 256)}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rf.npy", header.getvalue())
    for name, shape in (("frames.h5", (10**9, 1290, 128)), ("samples.h5", (1, 10**5, 64))):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("rf", shape, "i2", chunks=(1, 256, 64))
            file["padding"] = np.zeros(500)
    tracemalloc.start()
    for name in ("a.npy", "a.npz", "frames.h5"):
        assert "more than the file holds" in refusal(
            tmp_path / name, SETTINGS, axes="frames,samples,elements"
        )
    assert "outside the limits" in refusal(tmp_path / "samples.h5", SETTINGS, axes="frames,samples,elements")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2e6


def test_long_files_are_read_frame_by_frame(tmp_path):
    frames = np.ones((200, 480, 64), np.float32)
    np.save(tmp_path / "a.npy", frames)
    np.savez(tmp_path / "a.npz", frames)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rf"] = frames
    for name in ("a.npy", "a.npz", "a.h5"):
        tracemalloc.start()
        count = sum(
            1 for _ in open_recording(tmp_path / name, settings=SETTINGS, axes="frames,samples,elements")
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count == 200
        assert peak_bytes < frames.nbytes / 10


def test_files_that_are_no_recordings(tmp_path):
    (tmp_path / "a.mat").write_text("1,2,3\n")
    np.save(tmp_path / "a.npy", np.array({"rf": 1}))
    ResultWriter(tmp_path / "r.h5").close()
    (tmp_path / "empty").mkdir()
    assert "not an HDF5" in refusal(tmp_path / "a.mat")
    assert "Pickles are never read" in refusal(tmp_path / "a.npy")
    assert "result file" in refusal(tmp_path / "r.h5")
    assert "no recordings" in refusal(tmp_path / "empty")
    assert "No such file" in refusal(tmp_path / "absent.h5")
