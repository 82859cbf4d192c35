"""A disc of 6 mm, on pixels that are far from square, must come out round, in place and measurable."""

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageSequence

from sonoedge.edge.display.cine import frame_time_ms, write_gif, write_png
from sonoedge.edge.display.dicom import write_dicom
from sonoedge.edge.display.pictures import panel, side_by_side
from sonoedge.edge.errors import InputError
from sonoedge.edge.result import Reason, Result
from sonoedge.edge.result_file import ResultWriter, read_results

REJECTED = Result(2, 80_000_000, "rejected", (Reason("blank", "Nothing. " * 200),), "cpu", "b")


def disc(frame_id=0, x_m=(-0.02, 0.02), z_m=(0.005, 0.03)):
    x, z = np.meshgrid(np.linspace(*x_m, 128), np.linspace(*z_m, 256))
    image = (np.hypot(x - 0.005, z - 0.012) < 0.003).astype(np.float32)
    arrays = {"image": image, "das": image, "mask": image.astype(np.uint8), "uncertainty": image / 20}
    return Result(frame_id, frame_id * 40_000_000, "uncertain", (), "cpu", "b", x_m, z_m, mwur=0.01, **arrays)


def stored(folder, results):
    with ResultWriter(folder / "r.h5") as writer:
        for result in results:
            writer.write(result)
    return read_results(folder / "r.h5")


@pytest.fixture
def results(tmp_path):
    with stored(tmp_path, [disc(0), disc(1, z_m=(0.0, 0.05)), REJECTED]) as results:
        yield results


@pytest.mark.parametrize("z_m", [(0.005, 0.03), (0.0, 0.08)])
def test_panels_are_at_true_aspect(z_m):
    rows, columns = np.nonzero((np.asarray(panel(disc(z_m=z_m), "image")) == 255).all(axis=2))
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=4)
    assert np.ptp(rows) > 25


@pytest.mark.parametrize(
    "result", [REJECTED, disc(x_m=(-1e-4, 1e-4), z_m=(0, 0.5)), disc(z_m=(0.01, 0.01001))]
)
def test_odd_results_are_still_drawn(result):
    assert 500 < side_by_side(result).width < 2000


def test_dicom_measures_true_when_the_depth_changes(results, tmp_path):
    write_dicom(results, tmp_path / "a.dcm", frame_time_ms(results))
    cine = pydicom.dcmread(tmp_path / "a.dcm")
    (region,) = cine.SequenceOfUltrasoundRegions
    assert (cine.SOPClassUID.name, cine.FrameTime) == ("Ultrasound Multi-frame Image Storage", 40)
    assert cine.PixelSpacing == pytest.approx([10 * region.PhysicalDeltaY, 10 * region.PhysicalDeltaX])
    for pixels in cine.pixel_array[:2]:
        rows, columns = np.nonzero(pixels > 127)
        assert len(rows) * np.prod(cine.PixelSpacing) == pytest.approx(np.pi * 3**2, rel=0.03)
        assert region.ReferencePixelPhysicalValueX + columns.mean() * region.PhysicalDeltaX == pytest.approx(
            0.5, abs=0.008
        )
        assert region.ReferencePixelPhysicalValueY + rows.mean() * region.PhysicalDeltaY == pytest.approx(
            1.2, abs=0.008
        )
    assert not cine.pixel_array[2].any()
    assert "2 uncertain, 1 rejected" in cine.ImageComments


def test_dicom_of_nothing_is_refused(tmp_path):
    with stored(tmp_path, [REJECTED]) as results, pytest.raises(InputError, match="every frame was rejected"):
        write_dicom(results, tmp_path / "a.dcm", 100)


def test_gif_and_png_show_each_frame(results, tmp_path):
    write_gif(results, tmp_path / "a.gif", 40)
    write_png(results, tmp_path / "frames")
    assert len(list((tmp_path / "frames").iterdir())) == 3
    with Image.open(tmp_path / "a.gif") as gif, Image.open(tmp_path / "frames" / "frame_000000.png") as png:
        frames = [np.asarray(frame.convert("RGB"), float) for frame in ImageSequence.Iterator(gif)]
        assert (len(frames), gif.info["duration"], gif.info["loop"]) == (3, 40, 0)
        assert np.abs(frames[0] - np.asarray(png)).mean() < 4
        assert np.abs(frames[1] - frames[0]).mean() > 1
